/* The cache of plans: a hash table, bounded in bytes. */
#include "plans.h"

#include <stdlib.h>
#include <string.h>

#include "list.h"

enum { BUCKET_BITS = 10 };

struct entry {
    struct node by_use; /* first, so that each is the address of the other */
    struct entry *next; /* in its bucket */
    uint64_t references; /* the cache has one, and each schedule */
    int64_t bytes;
    struct plan plan;
    struct step steps[]; /* and then the pieces for its scratch */
};

static struct entry *buckets[1 << BUCKET_BITS];
static struct list by_use; /* the latest last */
static int64_t bytes_held;

static inline struct entry **bucket_of(const struct plan_key *key) {
    uint64_t mixed = (key->placement << 24) + ((uint64_t)key->root << 5) + key->collective;
    return &buckets[mixed * UINT64_C(0x9E3779B97F4A7C15) >> (64 - BUCKET_BITS)];
}

const struct plan *plans_find(const struct plan_key *key, int64_t size) {
    for (struct entry *entry = *bucket_of(key); entry; entry = entry->next) {
        const struct plan *plan = &entry->plan;
        if (memcmp(&plan->key, key, sizeof *key) || size < plan->least || size > plan->most)
            continue;
        list_remove(&by_use, &entry->by_use);
        list_append(&by_use, &entry->by_use);
        add_and_fetch(&entry->references, 1);
        return plan;
    }
    return NULL;
}

void plans_release(const struct plan *plan) {
    struct entry *entry = (struct entry *)((char *)plan - offsetof(struct entry, plan));
    if (!add_and_fetch(&entry->references, -1)) free(entry);
}

static void evict(struct entry *entry) {
    struct entry **link = bucket_of(&entry->plan.key);
    while (*link != entry) link = &(*link)->next;
    *link = entry->next;
    list_remove(&by_use, &entry->by_use);
    store_relaxed(&bytes_held, bytes_held - entry->bytes);
    plans_release(&entry->plan);
}

static int64_t widest_round(const struct plan *plan) {
    int64_t widest = 0;
    for (int64_t i = 0, width = 0; i < plan->step_count; i++) {
        int action = plan->steps[i].action;
        width = action == STEP_WAIT ? 0 : width + (action != STEP_COPY && action != STEP_REDUCE);
        widest = MAX(widest, width);
    }
    return widest;
}

void rte_add_plan(const struct plan *plan) {
    size_t steps = plan->step_count * sizeof *plan->steps;
    size_t scratch = plan->scratch_count * sizeof *plan->scratch;
    size_t bytes = sizeof(struct entry) + steps + scratch;
    struct entry *entry = rte_allocate(bytes), **bucket = bucket_of(&plan->key);
    *entry = (struct entry){.references = 1, .bytes = bytes, .plan = *plan};
    entry->plan.steps = memcpy(entry->steps, plan->steps, steps);
    entry->plan.scratch = memcpy(entry->steps + plan->step_count, plan->scratch, scratch);
    entry->plan.widest = widest_round(plan);
    engine_lock();
    while (by_use.first && bytes_held + entry->bytes > PLAN_CACHE_BYTES)
        evict((struct entry *)by_use.first);
    entry->next = *bucket;
    *bucket = entry;
    list_append(&by_use, &entry->by_use);
    store_relaxed(&bytes_held, bytes_held + entry->bytes);
    engine_unlock();
}

int64_t rte_plan_cache_bytes(void) { return load_relaxed(&bytes_held); }
