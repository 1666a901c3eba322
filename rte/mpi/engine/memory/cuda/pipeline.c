/* Moves a device's data through two chunks of pinned memory, so that the GPU copies one while the
 * CPU fills or empties the other.
 *
 * A transport packs and unpacks in pieces of its own size, and knows nothing of this. During a
 * transfer, its span gets a kind of memory that reads ahead, or writes behind. The chunks are few.
 * A transfer that finds none free copies each piece by itself until it does, so none waits.
 */
#include <stdlib.h>
#include <string.h>

#include "device.h"

struct pipeline {
    struct kind kind; /* first, so that each is the address of the other */
    struct span data; /* with the device's own kind */
    void (*finish)(struct transfer *); /* what the transfer had before */
    struct chunks *chunks;
    bool is_copying[2];
    int64_t holds[2]; /* packing: the number of each chunk in the data, plus one */
    int filling; /* unpacking: the chunk that holds `filled` bytes, from `start` on */
    int64_t start, filled;
};

static void await(struct pipeline *pipeline, int chunk) {
    if (pipeline->is_copying[chunk]) MUST(cuEventSynchronize, pipeline->chunks->copied[chunk]);
    pipeline->is_copying[chunk] = false;
}

static void start(struct pipeline *pipeline, int chunk, int64_t offset, int64_t size,
                  bool packing) {
    copy_start(&pipeline->data, offset, pipeline->chunks->pinned[chunk], size, packing);
    MUST(cuEventRecord, pipeline->chunks->copied[chunk], pipeline->kind.device->stream);
    pipeline->is_copying[chunk] = true;
}

static void read_ahead(struct pipeline *pipeline, int64_t number) {
    int64_t size = MIN(CHUNK, pipeline->data.size - number * CHUNK);
    if (size <= 0 || pipeline->holds[number % 2] == number + 1) return;
    start(pipeline, number % 2, number * CHUNK, size, true);
    pipeline->holds[number % 2] = number + 1;
}

static void read_piece(struct pipeline *pipeline, int64_t offset, char *packed, int64_t size) {
    for (int64_t step; size; offset += step, packed += step, size -= step) {
        int64_t number = offset / CHUNK;
        step = MIN(size, CHUNK - offset % CHUNK);
        read_ahead(pipeline, number);
        read_ahead(pipeline, number + 1);
        await(pipeline, number % 2);
        memcpy(packed, pipeline->chunks->pinned[number % 2] + offset % CHUNK, step);
    }
}

static void write_behind(struct pipeline *pipeline) {
    if (!pipeline->filled) return;
    start(pipeline, pipeline->filling, pipeline->start, pipeline->filled, false);
    pipeline->filling = !pipeline->filling;
    pipeline->filled = 0;
}

static void write_piece(struct pipeline *pipeline, int64_t offset, const char *packed,
                        int64_t size) {
    for (int64_t step; size; offset += step, packed += step, size -= step) {
        if (offset != pipeline->start + pipeline->filled) write_behind(pipeline);
        if (!pipeline->filled) pipeline->start = offset;
        step = MIN(size, CHUNK - pipeline->filled);
        await(pipeline, pipeline->filling);
        memcpy(pipeline->chunks->pinned[pipeline->filling] + pipeline->filled, packed, step);
        if ((pipeline->filled += step) == CHUNK) write_behind(pipeline);
    }
}

static void drain(struct pipeline *pipeline) {
    write_behind(pipeline);
    await(pipeline, 0);
    await(pipeline, 1);
}

/* ---- One piece, by the device's own chunks ---- */

static struct pipeline enter_for(const struct span *span, int64_t offset, int64_t size) {
    struct device *device = device_of(span);
    device_enter(device);
    return (struct pipeline){
        .kind.device = device, .data = rte_part(span, offset, size), .chunks = &device->own};
}

void pipeline_pack_now(const struct span *source, int64_t offset, char *packed, int64_t size) {
    struct pipeline pipeline = enter_for(source, offset, size);
    read_piece(&pipeline, 0, packed, size);
    device_leave(pipeline.kind.device);
}

void pipeline_unpack_now(const struct span *target, int64_t offset, const char *packed,
                         int64_t size) {
    struct pipeline pipeline = enter_for(target, offset, size);
    write_piece(&pipeline, 0, packed, size);
    drain(&pipeline);
    device_leave(pipeline.kind.device);
}

/* ---- A transfer ---- */

/* Return the span's pipeline with its device entered, or NULL if it has no chunks. The span may be
 * a part of the transfer's, so this makes `offset` count from the start of that. */
static struct pipeline *enter(const struct span *span, int64_t *offset) {
    struct pipeline *pipeline = (struct pipeline *)span->memory;
    struct device *device = pipeline->kind.device;
    device_enter(device);
    for (int i = 0; i < PIPELINES && !pipeline->chunks; i++)
        if (!device->shared[i].is_taken) (pipeline->chunks = &device->shared[i])->is_taken = true;
    if (!pipeline->chunks) {
        device_leave(device);
        return NULL;
    }
    *offset += span->skip - pipeline->data.skip + (span->base - pipeline->data.base);
    return pipeline;
}

static void pack(const struct span *source, int64_t offset, char *packed, int64_t size) {
    struct pipeline *pipeline = enter(source, &offset);
    if (pipeline) {
        read_piece(pipeline, offset, packed, size);
        device_leave(pipeline->kind.device);
    } else {
        pipeline_pack_now(source, offset, packed, size);
    }
}

static void unpack(const struct span *target, int64_t offset, const char *packed, int64_t size) {
    struct pipeline *pipeline = enter(target, &offset);
    if (pipeline) {
        write_piece(pipeline, offset, packed, size);
        device_leave(pipeline->kind.device);
    } else {
        pipeline_unpack_now(target, offset, packed, size);
    }
}

static void finish(struct transfer *transfer) {
    struct pipeline *pipeline = (struct pipeline *)transfer->data.memory;
    if (pipeline->chunks) {
        device_enter(pipeline->kind.device);
        drain(pipeline);
        pipeline->chunks->is_taken = false;
        device_leave(pipeline->kind.device);
    }
    transfer->data.memory = pipeline->data.memory;
    transfer->finish = pipeline->finish;
    free(pipeline);
    if (transfer->finish) transfer->finish(transfer);
}

void pipeline_begin(struct transfer *transfer) {
    if (transfer->finish == finish) return;
    struct pipeline *pipeline = rte_allocate(sizeof *pipeline);
    *pipeline = (struct pipeline){
        .kind = *(struct kind *)transfer->data.memory,
        .data = transfer->data,
        .finish = transfer->finish,
    };
    pipeline->kind.memory.pack = pack;
    pipeline->kind.memory.unpack = unpack;
    transfer->data.memory = &pipeline->kind.memory;
    transfer->finish = finish;
}
