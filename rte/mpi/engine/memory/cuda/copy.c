/* Copies and reductions in which a span is on a device. */
#include <stdlib.h>

#include "device.h"

struct copy {
    struct device *device;
    char *pinned;
    bool packing;
};

static void copy_stretches(const struct stretches *stretches, void *argument) {
    const struct copy *copy = argument;
    cu_stream stream = copy->device->stream;
    char *packed = copy->pinned + stretches->offset;
    int64_t length = stretches->length, stride = stretches->stride;
    if (stretches->count > 1 && length <= stride && stride <= copy->device->max_pitch) {
        struct cu_rows apart = {0, 0, MEMORY_UNIFIED, NULL, stretches->base, NULL, stride};
        struct cu_rows together = {0, 0, MEMORY_UNIFIED, NULL, packed, NULL, length};
        struct cu_copy_2d rows = {copy->packing ? apart : together,
                                  copy->packing ? together : apart, length, stretches->count};
        MUST(cuMemcpy2DAsync, &rows, stream);
        return;
    }
    for (int64_t i = 0; i < stretches->count; i++, packed += length) {
        char *block = rte_displaced(stretches->base, i * stride);
        MUST(cuMemcpyAsync, copy->packing ? packed : block, copy->packing ? block : packed, length,
             stream);
    }
}

void copy_start(const struct span *span, int64_t offset, char *pinned, int64_t size, bool packing) {
    struct device *device = device_of(span);
    if (!span->shape || !device->runs_kernels) {
        memory_walk(span, offset, size, copy_stretches, &(struct copy){device, pinned, packing});
    } else if (packing) {
        kernels_move(span, offset, device->packed, size, true);
        MUST(cuMemcpyAsync, pinned, device->packed, size, device->stream);
    } else {
        MUST(cuMemcpyAsync, device->packed, pinned, size, device->stream);
        kernels_move(span, offset, device->packed, size, false);
    }
}

/* ---- From span to span ---- */

static void copy_by_host(const struct span *source, const struct span *target, int64_t size,
                         int64_t piece) {
    char *packed = rte_allocate(MIN(piece, size));
    for (int64_t done = 0; done < size; done += piece) {
        rte_pack(source, done, packed, MIN(piece, size - done));
        rte_unpack(target, done, packed, MIN(piece, size - done));
    }
    free(packed);
}

static void copy_within_device(const struct span *source, const struct span *target, int64_t size) {
    struct device *device = device_of(source);
    device_enter(device);
    if (!source->shape && !target->shape) {
        MUST(cuMemcpyAsync, target->base, source->base, size, device->stream);
    } else if (!target->shape) {
        kernels_move(source, 0, target->base, size, true);
    } else if (!source->shape) {
        kernels_move(target, 0, source->base, size, false);
    } else {
        for (int64_t done = 0; done < size; done += CHUNK) {
            kernels_move(source, done, device->packed, MIN(CHUNK, size - done), true);
            kernels_move(target, done, device->packed, MIN(CHUNK, size - done), false);
        }
    }
    MUST(cuStreamSynchronize, device->stream);
    device_leave(device);
}

/* The driver need not copy rows within a device, nor stretches that overlap. */
void copy_spans(const struct span *source, const struct span *target) {
    int64_t size = MIN(source->size, target->size);
    bool has_shape = source->shape || target->shape;
    int64_t distance = llabs((intptr_t)source->base - (intptr_t)target->base);
    if (rte_is_plain(source))
        rte_unpack(target, 0, source->base, size);
    else if (rte_is_plain(target))
        rte_pack(source, 0, target->base, size);
    else if (!has_shape && distance < size)
        copy_by_host(source, target, distance ? size : 0, size);
    else if (device_of(source) == device_of(target) &&
             (!has_shape || device_of(source)->runs_kernels))
        copy_within_device(source, target, size);
    else
        copy_by_host(source, target, size, CHUNK);
}

/* ---- Reductions ---- */

/* Where the CPU finds a piece of an operand, once the stream has got this far. */
static char *fetch(const struct span *operand, int64_t offset, char *pinned, int64_t size) {
    if (!operand->memory) return operand->base + offset;
    copy_start(operand, offset, pinned, size, true);
    return pinned;
}

static void reduce_on_host(struct device *device, rte_kernel kernel, const struct span *target,
                           const struct span *left, const struct span *right) {
    char **pinned = device->own.pinned;
    for (int64_t done = 0; done < target->size; done += CHUNK) {
        int64_t size = MIN(CHUNK, target->size - done);
        char *first = fetch(left, done, pinned[0], size);
        char *second = fetch(right, done, pinned[1], size);
        MUST(cuStreamSynchronize, device->stream);
        kernel(target->memory ? pinned[0] : target->base + done, first, second, size);
        if (target->memory) copy_start(target, done, pinned[0], size, false);
    }
}

/* The operand, or a copy on the host if it is on some other device. */
static struct span within_reach(struct device *device, const struct span *operand, int64_t size) {
    if (!operand->memory || device_of(operand) == device) return *operand;
    struct span copy = rte_plain(rte_allocate(size), size);
    rte_pack(operand, 0, copy.base, size);
    return copy;
}

void copy_reduce(rte_kernel kernel, const struct span *target, const struct span *left,
                 const struct span *right) {
    struct device *device = device_of(target) ?: device_of(left) ?: device_of(right);
    struct span first = within_reach(device, left, target->size);
    struct span second = within_reach(device, right, target->size);
    bool suits_device = device->runs_kernels && target->size >= WORTH_A_KERNEL && target->memory &&
                        first.memory && second.memory;
    device_enter(device);
    if (!(suits_device && kernels_reduce(kernel, target, &first, &second)))
        reduce_on_host(device, kernel, target, &first, &second);
    MUST(cuStreamSynchronize, device->stream);
    device_leave(device);
    if (first.base != left->base) free(first.base);
    if (second.base != right->base) free(second.base);
}
