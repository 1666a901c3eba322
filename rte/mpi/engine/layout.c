/* Packing by a datatype's tree of strided runs.
 *
 * It can start at any byte, so a message moves in pieces with no state and no staging copy.
 */
#include <string.h>

#include "memory/memory.h"
#include "state.h"

enum { BOUNCE_SIZE = 16384 };

static void walk_run(const struct run *, char *, int64_t, char *, int64_t, bool);

struct run *rte_run_holding(const struct shape *shape, int64_t skip) {
    int64_t low = 0, high = skip ? shape->count : 1;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        if (shape->runs[middle].before <= skip)
            low = middle;
        else
            high = middle;
    }
    return &shape->runs[low];
}

/* The two moves may overlap. With a constant `width`, each is one load and one store. */
static inline void copy_ends(char *to, const char *from, int64_t length, int width) {
    memcpy(to, from, width);
    memcpy(to + length - width, from + length - width, width);
}

/* For a short block, the call of memcpy would cost more than the copy. */
__attribute__((always_inline)) static inline void
copy_block(char *to, const char *from, int64_t length) {
    if (__builtin_constant_p(length) || length > 64 || length < 4)
        memcpy(to, from, length);
    else if (length > 32)
        copy_ends(to, from, length, 32);
    else if (length > 16)
        copy_ends(to, from, length, 16);
    else if (length >= 8)
        copy_ends(to, from, length, 8);
    else
        copy_ends(to, from, length, 4);
}

static inline void move_block(char *base, char *packed, int64_t length, bool packing) {
    copy_block(packing ? packed : base, packing ? base : packed, length);
}

__attribute__((always_inline)) static inline void
move_each(char *base, int64_t stride, char *packed, int64_t length, int64_t count, bool packing) {
    if (packing)
        for (int64_t i = 0; i < count; i++)
            copy_block(packed + i * length, base + i * stride, length);
    else
        for (int64_t i = 0; i < count; i++)
            copy_block(base + i * stride, packed + i * length, length);
}

/* With a constant length, the compiler turns each copy into one load and one store. */
static void move_blocks(char *base, int64_t stride, char *packed, int64_t length, int64_t count,
                        bool packing) {
    switch (length) {
    case 1: move_each(base, stride, packed, 1, count, packing); break;
    case 2: move_each(base, stride, packed, 2, count, packing); break;
    case 4: move_each(base, stride, packed, 4, count, packing); break;
    case 8: move_each(base, stride, packed, 8, count, packing); break;
    case 16: move_each(base, stride, packed, 16, count, packing); break;
    default: move_each(base, stride, packed, length, count, packing);
    }
}

static void walk_shape(const struct shape *shape, char *base, int64_t skip, char *packed,
                       int64_t size, bool packing) {
    const struct run *run = skip ? rte_run_holding(shape, skip) : shape->runs;
    for (skip -= run->before; size; skip = 0, run++) {
        int64_t step = MIN(size, run->count * run->length - skip);
        if (run->count == 1 && !run->piece) /* as most of an indexed type's or a struct's are */
            move_block(rte_displaced(base, run->offset + skip), packed, step, packing);
        else
            walk_run(run, base, skip, packed, step, packing);
        packed += step;
        size -= step;
    }
}

static void walk_run(const struct run *run, char *base, int64_t skip, char *packed, int64_t size,
                     bool packing) {
    int64_t length = run->length;
    base = rte_displaced(base, run->offset);
    if (skip >= length) {
        base = rte_displaced(base, skip / length * run->stride);
        skip %= length;
    }
    for (; size; skip = 0) {
        int64_t pieces = 1, step = MIN(size, length - skip);
        if (run->piece) {
            walk_shape(run->piece, base, skip, packed, step, packing);
        } else if (skip == 0 && size >= 2 * length) {
            pieces = size / length;
            step = pieces * length;
            move_blocks(base, run->stride, packed, length, pieces, packing);
        } else {
            move_block(base + skip, packed, step, packing);
        }
        base = rte_displaced(base, pieces * run->stride);
        packed += step;
        size -= step;
    }
}

static void walk_array(const struct span *span, int64_t offset, char *packed, int64_t size,
                       bool packing) {
    struct shape *shape = span->shape;
    struct run elements = {.stride = shape->extent, .length = shape->size, .piece = shape};
    if (shape->count == 1 && shape->runs->count == 1 && !shape->runs->piece) {
        elements.offset = shape->runs->offset;
        elements.piece = NULL;
    }
    int64_t skip = span->skip + offset; /* a collective's displacement may make it negative */
    int64_t behind = skip < 0 ? (shape->size - 1 - skip) / shape->size : 0;
    char *base = rte_displaced(span->base, -behind * shape->extent);
    walk_run(&elements, base, skip + behind * shape->size, packed, size, packing);
}

void rte_pack(const struct span *source, int64_t offset, char *packed, int64_t size) {
    if (size <= 0) return;
    if (source->memory)
        source->memory->pack(source, offset, packed, size);
    else if (source->shape)
        walk_array(source, offset, packed, size, true);
    else
        memcpy(packed, rte_displaced(source->base, offset), size);
}

void rte_unpack(const struct span *target, int64_t offset, const char *packed, int64_t size) {
    if (size <= 0) return;
    if (target->memory)
        target->memory->unpack(target, offset, packed, size);
    else if (target->shape)
        walk_array(target, offset, (char *)packed, size, false);
    else
        memcpy(rte_displaced(target->base, offset), packed, size);
}

void rte_copy(const struct span *source, const struct span *target) {
    int64_t size = MIN(source->size, target->size);
    if (size <= 0) return;
    if (source->memory || target->memory) {
        (source->memory ?: target->memory)->copy(source, target);
    } else if (!source->shape && !target->shape) {
        memmove(target->base, source->base, size);
    } else if (!source->shape) {
        rte_unpack(target, 0, source->base, size);
    } else if (!target->shape) {
        rte_pack(source, 0, target->base, size);
    } else {
        char bounce[BOUNCE_SIZE];
        for (int64_t done = 0; done < size; done += BOUNCE_SIZE) {
            int64_t step = MIN(BOUNCE_SIZE, size - done);
            rte_pack(source, done, bounce, step);
            rte_unpack(target, done, bounce, step);
        }
    }
}
