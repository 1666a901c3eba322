/* Reads from a collective's arguments what its plan depends on. */
#include "plans.h"

static const char *const names[COLLECTIVES] = {
    [BARRIER] = "barrier", [BCAST] = "bcast",
    [GATHER] = "gather", [GATHERV] = "gatherv", [SCATTER] = "scatter", [SCATTERV] = "scatterv",
    [ALLGATHER] = "allgather", [ALLGATHERV] = "allgatherv",
    [ALLTOALL] = "alltoall", [ALLTOALLV] = "alltoallv", [ALLTOALLW] = "alltoallw",
    [REDUCE] = "reduce", [ALLREDUCE] = "allreduce", [SCAN] = "scan", [EXSCAN] = "exscan",
    [REDUCE_SCATTER_BLOCK] = "reduce_scatter_block", [REDUCE_SCATTER] = "reduce_scatter",
    [NEIGHBOR_ALLGATHER] = "neighbor_allgather", [NEIGHBOR_ALLGATHERV] = "neighbor_allgatherv",
    [NEIGHBOR_ALLTOALL] = "neighbor_alltoall", [NEIGHBOR_ALLTOALLV] = "neighbor_alltoallv",
    [NEIGHBOR_ALLTOALLW] = "neighbor_alltoallw",
};

const char *rte_collective_name(enum collective collective) { return names[collective]; }

static inline bool start_alike(const struct span *one, const struct span *other) {
    return one->base == other->base && one->shape == other->shape && one->skip == other->skip;
}

static bool are_the_same(const struct blocks *in, const struct blocks *out) {
    int64_t to_compare = in->listed ? in->count : 1;
    if (in->count != out->count) return false;
    for (int64_t i = 0; i < to_compare; i++) {
        struct span source = rte_block(in, i), target = rte_block(out, i);
        if (source.size != target.size || !start_alike(&source, &target)) return false;
    }
    return true;
}

static bool lie_in_a_row(const struct blocks *blocks) {
    for (int64_t i = 1; blocks->listed && i < blocks->count; i++) {
        struct span next = rte_part(&blocks->listed[i - 1], blocks->listed[i - 1].size, 0);
        if (!start_alike(&next, &blocks->listed[i])) return false;
    }
    return true;
}

struct range {
    uintptr_t start, end;
};

/* From the lowest byte to the highest, of the blocks that are contiguous. */
static inline struct range range_of(const struct blocks *blocks) {
    uintptr_t first = (uintptr_t)blocks->first.base;
    if (!blocks->listed)
        return (struct range){first, blocks->first.shape ? first : first + blocks_size(blocks)};
    struct range range = {UINTPTR_MAX, 0};
    for (const struct span *each = blocks->listed; each != blocks->listed + blocks->count; each++) {
        if (each->shape || !each->size) continue;
        range.start = MIN(range.start, (uintptr_t)each->base);
        range.end = MAX(range.end, (uintptr_t)each->base + each->size);
    }
    return range;
}

/* The standard forbids it, but programs pass a slice of the one buffer as the other. */
static inline bool may_overlap(const struct collective_call *call) {
    struct range in = range_of(&call->in), out = range_of(&call->out);
    return MAX(in.start, out.start) < MIN(in.end, out.end);
}

static inline int traits_of_reduction(const struct collective_call *call) {
    struct span source = rte_block(&call->in, 0);
    return TRAIT_COMMUTES * call->commutes |
           TRAIT_STRIDED * (source.shape || call->out.first.shape) |
           TRAIT_IN_PLACE * (!call->in.count || (call->out.count && source.size &&
                                                 start_alike(&source, &call->out.first)));
}

int64_t rte_classify_call(const struct communicator *comm, struct collective_call *call,
                          struct plan_key *key) {
    struct blocks *in = &call->in, *out = &call->out;
    *key = (struct plan_key){comm->placement, call->root, call->collective, 0};
    switch (call->collective) {
    case BCAST: return MAX(in->first.size, out->first.size);
    case GATHER:
    case GATHERV:
        key->traits = TRAIT_IN_PLACE * !in->count;
        return call->collective == GATHERV ? 0 : (out->count ? out : in)->first.size;
    case SCATTER:
    case SCATTERV:
        key->traits = TRAIT_IN_PLACE * !out->count | TRAIT_OVERLAPS * may_overlap(call);
        return call->collective == SCATTERV ? 0 : (in->count ? in : out)->first.size;
    case ALLGATHER:
    case ALLGATHERV:
        key->traits = TRAIT_IN_PLACE * !in->count | TRAIT_IN_A_ROW * lie_in_a_row(out) |
                      TRAIT_OVERLAPS * may_overlap(call);
        return blocks_size(out);
    case ALLTOALL:
    case ALLTOALLV:
    case ALLTOALLW: /* or blocks could be overwritten before they are sent */
        if (!comm->is_inter && are_the_same(in, out) && blocks_size(in)) *in = (struct blocks){0};
        key->traits = TRAIT_IN_PLACE * !in->count | TRAIT_OVERLAPS * may_overlap(call);
        return call->collective == ALLTOALL ? out->first.size : 0;
    case REDUCE:
    case ALLREDUCE:
    case SCAN:
    case EXSCAN:
        key->traits = traits_of_reduction(call);
        if (key->traits & TRAIT_IN_PLACE) *in = (struct blocks){0};
        return MAX(in->first.size, out->first.size);
    case REDUCE_SCATTER_BLOCK:
    case REDUCE_SCATTER:
        key->traits = traits_of_reduction(call);
        if (may_overlap(call) || (in->listed && start_alike(in->listed, &out->first)))
            key->traits |= TRAIT_IN_PLACE;
        return blocks_size(in);
    case BARRIER: return 0;
    default: key->placement = comm->topology; return 0;
    }
}
