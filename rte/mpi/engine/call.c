/* Reads from a collective's arguments what its plan depends on. */
#include "overlap.h"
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

static bool starts_at_a_block(const struct span *span, const struct blocks *blocks) {
    for (int64_t i = 0; i < blocks->count; i++) {
        struct span block = rte_block(blocks, i);
        if (start_alike(span, &block)) return true;
    }
    return false;
}

/* Drop the argument that has one block, if that is this rank's block of the other. */
static void drop_if_own_block(const struct communicator *comm, struct collective_call *call,
                              struct blocks *one, const struct blocks *all) {
    if (!call->overlaps || comm->is_inter) return;
    struct span own = rte_block(all, comm->rank);
    if (own.size != one->first.size || !start_alike(&own, &one->first)) return;
    *one = (struct blocks){0};
    call->overlaps = false;
}

static inline int traits_of_reduction(const struct collective_call *call) {
    return TRAIT_COMMUTES * call->commutes |
           TRAIT_STRIDED * (rte_block(&call->in, 0).shape || call->out.first.shape);
}

int64_t rte_classify_call(const struct communicator *comm, struct collective_call *call,
                          struct plan_key *key) {
    struct blocks *in = &call->in, *out = &call->out;
    *key = (struct plan_key){comm->placement, call->root, call->collective, 0};
    /* The standard forbids it, but programs pass a slice of the one buffer as the other. */
    call->overlaps = may_overlap(in, out);
    switch (call->collective) {
    case BCAST: return MAX(in->first.size, out->first.size);
    case GATHER:
    case GATHERV:
        drop_if_own_block(comm, call, in, out);
        key->traits = TRAIT_IN_PLACE * !in->count;
        return call->collective == GATHERV ? 0 : (out->count ? out : in)->first.size;
    case SCATTER:
    case SCATTERV:
        drop_if_own_block(comm, call, out, in);
        key->traits = TRAIT_IN_PLACE * !out->count;
        return call->collective == SCATTERV ? 0 : (in->count ? in : out)->first.size;
    case ALLGATHER:
    case ALLGATHERV:
        drop_if_own_block(comm, call, in, out);
        key->traits = TRAIT_IN_PLACE * !in->count | TRAIT_IN_A_ROW * lie_in_a_row(out);
        return blocks_size(out);
    case ALLTOALL:
    case ALLTOALLV:
    case ALLTOALLW:
        if (call->overlaps && !comm->is_inter && are_the_same(in, out)) {
            *in = (struct blocks){0};
            call->overlaps = false;
        }
        key->traits = TRAIT_IN_PLACE * !in->count;
        return call->collective == ALLTOALL ? out->first.size : 0;
    case REDUCE:
    case ALLREDUCE:
    case SCAN:
    case EXSCAN:
        if (call->overlaps && start_alike(&in->first, &out->first)) {
            *in = (struct blocks){0};
            call->overlaps = false;
        }
        key->traits = traits_of_reduction(call) | TRAIT_IN_PLACE * !in->count;
        return MAX(in->first.size, out->first.size);
    case REDUCE_SCATTER_BLOCK:
    case REDUCE_SCATTER:
        key->traits = traits_of_reduction(call);
        /* Each segment of the result then replaces only input that has been used. */
        if (call->overlaps && starts_at_a_block(&out->first, in)) {
            key->traits |= TRAIT_IN_PLACE;
            call->overlaps = false;
        }
        return blocks_size(in);
    case BARRIER: return 0;
    default: key->placement = comm->topology; return 0;
    }
}
