/* Compares where the blocks of two buffers lie, without visiting each piece of their datatypes. */
#include "overlap.h"

enum { MOST_COMPARED_SINGLY = 32, MOST_AXES = 4 };

struct lattice { /* covers a span: `width` bytes, repeated along each axis */
    struct range range;
    int64_t width;
    int axes;
    struct {
        int64_t stride, reach; /* from one repeat to the next, and from the first to the last */
    } axis[MOST_AXES];
};

static inline int64_t divide_down(int64_t number, int64_t by) {
    return number >= 0 && number < by ? 0 : number / by - (number % by < 0);
}

static inline void add_axis(struct lattice *lattice, int64_t stride, int64_t count) {
    int64_t reach = (count - 1) * stride;
    if (!reach) return;
    lattice->range.start += MIN(reach, 0);
    lattice->range.end += MAX(reach, 0);
    lattice->axis[lattice->axes].stride = MAX(stride, -stride);
    lattice->axis[lattice->axes++].reach = MAX(reach, -reach);
}

static inline void cover(struct lattice *lattice, const struct span *span) {
    const struct shape *shape = span->size ? span->shape : NULL;
    int64_t offset = 0;
    lattice->range.start = lattice->range.end = (uintptr_t)span->base;
    lattice->width = span->size;
    lattice->axes = 0;
    if (shape) {
        int64_t first = divide_down(span->skip, shape->size);
        int64_t last = divide_down(span->skip + span->size - 1, shape->size);
        offset = first * shape->extent;
        add_axis(lattice, shape->extent, last - first + 1);
    }
    for (; shape && shape->count == 1 && lattice->axes < MOST_AXES; shape = shape->runs->piece) {
        offset += shape->runs->offset;
        lattice->width = shape->runs->length;
        add_axis(lattice, shape->runs->stride, shape->runs->count);
    }
    if (shape) {
        offset += shape->true_lb;
        lattice->width = shape->true_extent;
    }
    lattice->range.start += offset;
    lattice->range.end += offset + lattice->width;
}

/* How far its bytes spread once their addresses are taken modulo the period. */
static inline int64_t width_modulo(const struct lattice *lattice, int64_t period) {
    int64_t width = lattice->width;
    for (int i = 0; i < lattice->axes; i++)
        if (lattice->axis[i].stride != period && lattice->axis[i].stride % period)
            width += lattice->axis[i].reach;
    return width;
}

/* Whether the other keeps to the gaps along some axis of the one, as two columns of a grid do. */
static bool lies_in_gaps(const struct lattice *one, const struct lattice *other) {
    for (int i = 0; i < one->axes; i++) {
        int64_t period = one->axis[i].stride, apart = other->range.start - one->range.start;
        apart -= divide_down(apart, period) * period;
        if (width_modulo(one, period) <= apart && apart + width_modulo(other, period) <= period)
            return true;
    }
    return false;
}

static inline bool may_meet(const struct lattice *one, const struct lattice *other) {
    return ranges_meet(one->range, other->range) && !lies_in_gaps(one, other) &&
           !lies_in_gaps(other, one);
}

/* Blocks that follow each other count as one span. */
static inline int64_t span_count(const struct blocks *blocks) {
    return blocks->listed ? blocks->count : 1;
}

static void cover_at(struct lattice *lattice, const struct blocks *blocks, int64_t index) {
    struct span all = rte_part(&blocks->first, 0, blocks->count * blocks->first.size);
    cover(lattice, blocks->listed ? &blocks->listed[index] : &all);
}

static inline struct range range_at(const struct blocks *blocks, int64_t index) {
    if (blocks->listed && !blocks->listed[index].shape) { /* the usual case, kept quick */
        uintptr_t base = (uintptr_t)blocks->listed[index].base;
        return (struct range){base, base + blocks->listed[index].size};
    }
    struct lattice lattice;
    cover_at(&lattice, blocks, index);
    return lattice.range;
}

static struct range hull_of(const struct blocks *blocks) {
    struct range hull = {UINTPTR_MAX, 0};
    for (int64_t i = 0; i < span_count(blocks); i++) {
        struct range each = range_at(blocks, i);
        if (each.start != each.end)
            hull = (struct range){MIN(hull.start, each.start), MAX(hull.end, each.end)};
    }
    return hull;
}

bool scattered_blocks_may_overlap(const struct blocks *in, const struct blocks *out) {
    if (!ranges_meet(hull_of(in), hull_of(out))) return false;
    if (span_count(out) > MOST_COMPARED_SINGLY) return true;
    /* A halo exchange sends from between the blocks into which it receives. */
    struct lattice source, targets[MOST_COMPARED_SINGLY];
    for (int64_t i = 0; i < span_count(out); i++) cover_at(&targets[i], out, i);
    for (int64_t i = 0; i < span_count(in); i++) {
        cover_at(&source, in, i);
        for (const struct lattice *each = targets; each != targets + span_count(out); each++)
            if (may_meet(&source, each)) return true;
    }
    return false;
}

bool rte_may_overlap(const struct span *one, const struct span *other) {
    struct lattice first, second;
    cover(&first, one);
    cover(&second, other);
    return may_meet(&first, &second);
}
