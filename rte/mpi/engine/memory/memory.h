/* Kinds of memory other than the host's. A span's kind chooses how it is copied and reduced.
 *
 * Each function here returns once the data has moved and any stream can use it. None needs the
 * engine's lock, and none waits for the program's own work on the device: that is for whoever makes
 * the span. A copy cannot be left half done, so an error of the driver ends the job.
 */
#pragma once
#include "../engine.h"

struct export { /* tells a process of this host where a message lies */
    uint64_t allocation; /* its identity: an address can be freed and come back */
    uint64_t start;
    int64_t size;
    int64_t offset; /* of the message */
    char handle[64];
};

struct memory {
    void (*pack)(const struct span *source, int64_t offset, char *packed, int64_t size);
    void (*unpack)(const struct span *target, int64_t offset, const char *packed, int64_t size);
    /* These two are for spans of which any one is of this kind. */
    void (*copy)(const struct span *source, const struct span *target);
    void (*reduce)(rte_kernel kernel, const struct span *target, const struct span *left,
                   const struct span *right);
    /* A transport is about to pack or unpack the data piece by piece. Sets `finish`. */
    void (*begin_pipeline)(struct transfer *transfer);

    /* The rest may be NULL, in pairs, and may refuse. */
    bool (*take_scratch)(struct memory *near, int64_t size, struct span *scratch);
    void (*give_back_scratch)(const struct span *scratch);
    bool (*export)(struct transfer *send, struct export *export);
    bool (*import)(struct peer *owner, const struct export *export, const struct span *target);
};

/* As the kernel does, for `target->size` bytes. The spans have no shapes. */
static inline void rte_reduce(rte_kernel kernel, const struct span *target, const struct span *left,
                              const struct span *right) {
    struct memory *memory = target->memory ?: left->memory ?: right->memory;
    if (memory)
        memory->reduce(kernel, target, left, right);
    else
        kernel(target->base, left->base, right->base, target->size);
}

/* Get room for partial results beside `near`. If this refuses, the host's memory serves. */
static inline bool rte_take_scratch(struct memory *near, int64_t size, struct span *scratch) {
    return near && near->take_scratch && near->take_scratch(near, size, scratch);
}

static inline void rte_give_back_scratch(struct span *scratch) {
    if (!scratch->memory) return;
    scratch->memory->give_back_scratch(scratch);
    *scratch = rte_plain(NULL, 0);
}

/* ---- For the kinds themselves (walk.c) ---- */

struct stretches { /* of a span, which follow each other once packed */
    char *base;
    int64_t stride, length, count;
    int64_t offset; /* in packed bytes, from the start of the walk */
};

/* Tell `visit` where the bytes lie that `rte_pack` would move. */
void memory_walk(const struct span *span, int64_t offset, int64_t size,
                 void (*visit)(const struct stretches *stretches, void *argument), void *argument);
