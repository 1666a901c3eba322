/* What the modules for collectives need of each other. */
#pragma once
#include "collective.h"
#include "state.h"

/* The plan for such a call, or NULL. It stays until it is released, which needs no lock. */
const struct plan *plans_find(const struct plan_key *key, int64_t size);
void plans_release(const struct plan *plan);

static inline int64_t blocks_size(const struct blocks *blocks) {
    int64_t size = blocks->listed ? 0 : blocks->count * blocks->first.size;
    for (int64_t i = 0; blocks->listed && i < blocks->count; i++) size += blocks->listed[i].size;
    return size;
}
