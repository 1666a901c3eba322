/* Whether a call's output may share bytes with its input. */
#pragma once
#include "collective.h"
#include "state.h"

struct range {
    uintptr_t start, end;
};

static inline bool ranges_meet(struct range one, struct range other) {
    return MAX(one.start, other.start) < MIN(one.end, other.end);
}

bool scattered_blocks_may_overlap(const struct blocks *in, const struct blocks *out);

/* It may say yes to irregular data that only interleaves. */
static inline bool may_overlap(const struct blocks *in, const struct blocks *out) {
    if (!in->count || !out->count) return false;
    if (in->listed || out->listed || in->first.shape || out->first.shape)
        return scattered_blocks_may_overlap(in, out);
    uintptr_t source = (uintptr_t)in->first.base, target = (uintptr_t)out->first.base;
    return ranges_meet((struct range){source, source + in->count * in->first.size},
                       (struct range){target, target + out->count * out->first.size});
}
