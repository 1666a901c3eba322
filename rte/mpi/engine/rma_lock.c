/* One rank's part of a window: its lock, its attached memory, and atomic updates.
 *
 * The state is in memory that the host's ranks share. Each works on it directly, and the owner does
 * so for ranks of other hosts. Nobody waits for the lock here: whoever lets a rank in tells it so.
 * None of this needs the engine's lock.
 */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "rma.h"
#include "transport/transport.h"

enum { APART = 128, SPINS = 100 };

struct guard_state {
    uint64_t busy; /* held for a moment, round each use of the rest and each update */
    int64_t holders; /* of the lock; -1 if one has it alone */
    int64_t first; /* of those in the queue */
    int64_t queued;
    int64_t attached;
};

static int64_t end_of_queue(int ranks) {
    return (sizeof(struct guard_state) + ranks * sizeof(int32_t) + APART - 1) / APART * APART;
}

int64_t rte_guard_size(int ranks, bool dynamic) {
    return end_of_queue(ranks) + dynamic * MOST_ATTACHED * sizeof(struct extent);
}

struct guard rte_guard_at(char *memory, int ranks, bool dynamic) {
    struct guard_state *state = (struct guard_state *)memory;
    struct extent *extents = dynamic ? (struct extent *)(memory + end_of_queue(ranks)) : NULL;
    return (struct guard){state, (int32_t *)(state + 1), ranks, extents};
}

static struct guard_state *enter(struct guard *guard) {
    uint64_t *busy = &guard->state->busy;
    for (unsigned spins = 0; load_relaxed(busy) || !swap_if_equal(busy, 0, 1); spins++)
        if (spins < SPINS)
            cpu_relax();
        else
            sched_yield();
    return guard->state;
}

static void leave(struct guard *guard) { store_release(&guard->state->busy, 0); }

/* ---- The lock. First come, first served, so that readers cannot starve a writer. ---- */

static bool try_lock(struct guard_state *state, bool exclusive) {
    if (state->holders < 0 || (exclusive && state->holders)) return false;
    state->holders += exclusive ? -1 : 1;
    return true;
}

bool rte_guard_lock_or_queue(struct guard *guard, int rank, bool exclusive) {
    struct guard_state *state = enter(guard);
    bool is_locked = !state->queued && try_lock(state, exclusive);
    if (!is_locked)
        guard->queue[(state->first + state->queued++) % guard->ranks] = 2 * rank + exclusive;
    leave(guard);
    return is_locked;
}

bool guard_unlock(struct guard *guard) {
    struct guard_state *state = enter(guard);
    state->holders = MAX(state->holders - 1, 0);
    bool is_wanted = state->queued;
    leave(guard);
    return is_wanted;
}

int guard_admit_next(struct guard *guard) {
    struct guard_state *state = enter(guard);
    int rank = NOBODY, wish = guard->queue[state->first];
    if (state->queued && try_lock(state, wish % 2)) {
        rank = wish / 2;
        state->first = (state->first + 1) % guard->ranks;
        state->queued--;
    }
    leave(guard);
    return rank;
}

/* ---- The memory of a dynamic window ---- */

bool rte_guard_attach(struct guard *guard, struct extent extent) {
    struct guard_state *state = enter(guard);
    bool fits = state->attached < MOST_ATTACHED;
    if (fits) guard->extents[state->attached++] = extent;
    leave(guard);
    return fits;
}

void rte_guard_detach(struct guard *guard, int64_t start) {
    struct guard_state *state = enter(guard);
    for (int64_t i = 0; i < state->attached; i++)
        if (guard->extents[i].start == start) {
            guard->extents[i] = guard->extents[--state->attached];
            break;
        }
    leave(guard);
}

bool rte_guard_is_attached(struct guard *guard, struct extent wanted, bool has_gaps) {
    bool starts = false, ends = false;
    for (int64_t i = enter(guard)->attached - 1; i >= 0 && !(starts && ends); i--) {
        struct extent extent = guard->extents[i];
        starts &= has_gaps;
        ends &= has_gaps;
        starts |= extent.start <= wanted.start && wanted.start < extent.end;
        ends |= extent.start < wanted.end && wanted.end <= extent.end;
    }
    leave(guard);
    return starts && ends;
}

/* ---- Reading and writing the target ---- */

bool rte_rma_can_access(struct peer *owner) {
    const struct direct_copy *direct = owner->transport->direct_copy;
    return direct && direct->can_access(owner);
}

static bool copy_across(struct peer *owner, const struct span *target, char *packed, bool writing) {
    const struct direct_copy *direct = owner->transport->direct_copy;
    return (writing ? direct->put : direct->get)(owner, packed, (uintptr_t)target->base,
                                                 target->size);
}

bool rte_rma_copy(struct peer *owner, const struct span *target, const struct span *own,
                  bool writing) {
    if (!owner) {
        rte_copy(writing ? own : target, writing ? target : own);
        return true;
    }
    if (rte_is_plain(own)) return copy_across(owner, target, own->base, writing);
    struct span staged = rte_plain(rte_allocate(target->size), target->size);
    if (writing) rte_copy(own, &staged);
    bool copied = copy_across(owner, target, staged.base, writing);
    if (copied && !writing) rte_copy(&staged, own);
    free(staged.base);
    return copied;
}

/* Tell whether the values have changed. */
static bool apply(const struct update *update, char *values, int64_t size) {
    if (update->before) rte_unpack(update->before, 0, values, size);
    if (update->effect == NO_EFFECT || !size ||
        (update->effect == EFFECT_SWAP_IF_EQUAL && memcmp(values, update->operand + size, size)))
        return false;
    if (update->effect == EFFECT_REDUCE)
        update->kernel(values, update->operand, values, size);
    else
        memcpy(values, update->operand, size);
    return true;
}

bool rte_guard_update(struct guard *guard, struct peer *owner, const struct span *target,
                      const struct update *update) {
    bool in_place = !owner && rte_is_plain(target);
    struct span values = in_place ? *target : rte_plain(rte_allocate(target->size), target->size);
    enter(guard);
    bool reached = in_place || rte_rma_copy(owner, target, &values, false);
    if (reached && apply(update, values.base, values.size) && !in_place)
        reached = rte_rma_copy(owner, target, &values, true);
    leave(guard);
    if (!in_place) free(values.base);
    return reached;
}
