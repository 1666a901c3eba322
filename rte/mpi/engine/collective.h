/* Collectives: a call finds its plan in a cache, and a schedule runs that plan on its buffers.
 *
 * A plan holds no sizes. Its steps name blocks of the call's buffers, so one plan serves all counts
 * for which its algorithm is the choice. Python writes the plans; see rte.mpi.coll.
 */
#pragma once
#include "engine.h"

#pragma GCC visibility push(default)

/* ---- Communicators (communicator.c) ---- */

/* Processes in order, by their peers' numbers. It never changes once it is filled in, so groups and
 * communicators share it. */
struct members {
    int32_t references, count, numbers[];
};

/* With one reference. NULL means that there is no memory. */
struct members *rte_members_new(int count);
void rte_members_release(struct members *members);

struct communicator {
    uint64_t context;
    int rank, size, remote_size;
    bool is_inter;
    uint32_t collectives; /* how many it has had */
    uint64_t placement; /* communicators with the same number share their plans */
    uint64_t topology; /* the same for plans among neighbours; 0 until Python has set it */
    int indegree, outdegree;
    bool has_sources, has_destinations; /* other than PROC_NULL */
    uint64_t references;
    /* Those that a rank number addresses. In an intercommunicator the local group follows them. */
    struct members *members;
};

/* Otherwise all zeros, with one reference. NULL means that there is no memory. */
struct communicator *rte_communicator_new(struct members *members);
void rte_communicator_retain(struct communicator *comm);
void rte_communicator_release(struct communicator *comm);

static inline struct peer *rte_member(const struct communicator *comm, int index) {
    int number = comm->members->numbers[index];
    return rte_known_peer(number) ?: rte_peer_in_own_job(number);
}

static inline bool rte_is_member_at(const struct communicator *comm, int index,
                                    const struct peer *peer) {
    return comm->members->numbers[index] == peer->number;
}

enum { KINDS = 32, KIND_BETWEEN_LEADERS = KINDS - 1 }; /* which is no collective's */

/* A persistent call keeps its tag while the others' come round again, so it sets this bit. */
enum { PERSISTENT_TAG = 1 << 30 };

/* The tag of the next collective. Ranks that call different kinds never match. */
static inline int rte_next_tag(struct communicator *comm, int kind) {
    return (++comm->collectives * KINDS + kind) % PERSISTENT_TAG;
}

/* ---- Calls (call.c) ---- */

enum collective {
    BARRIER, BCAST, GATHER, GATHERV, SCATTER, SCATTERV, ALLGATHER, ALLGATHERV,
    ALLTOALL, ALLTOALLV, ALLTOALLW,
    REDUCE, ALLREDUCE, REDUCE_SCATTER_BLOCK, REDUCE_SCATTER, SCAN, EXSCAN,
    NEIGHBOR_ALLGATHER, NEIGHBOR_ALLGATHERV,
    NEIGHBOR_ALLTOALL, NEIGHBOR_ALLTOALLV, NEIGHBOR_ALLTOALLW,
    COLLECTIVES,
};

/* As in "reduce_scatter". */
const char *rte_collective_name(enum collective collective);

struct blocks { /* a buffer argument: one block, or one for each peer. Unused, it is all zeros. */
    int64_t count;
    struct span first; /* the others are as large, and follow it */
    const struct span *listed; /* or, unless this is NULL, each block by itself */
};

static inline struct span rte_block(const struct blocks *blocks, int64_t index) {
    if (blocks->listed) return blocks->listed[index];
    return rte_part(&blocks->first, index * blocks->first.size, blocks->first.size);
}

struct collective_call {
    enum collective collective;
    int kind; /* for the tag, where a call is built on this one; otherwise 0 */
    int root; /* as the program gave it, once checked; 0 where there is none */
    /* A Bcast has `in` at its root, and `out` elsewhere. IN_PLACE leaves that argument unused, but
     * for a Reduce_scatter: its `in` is then the whole buffer, and its `out` starts there too. */
    struct blocks in, out;
    /* The rest is for reductions. */
    int64_t unit; /* the packed size of an item */
    rte_kernel kernel; /* NULL: the caller reduces; see `rte_next_reduction` */
    bool commutes;
    bool overlaps; /* `rte_classify_call` sets it: the plan must run on a copy of the input */
};

enum trait { /* of a call, on which its plan depends */
    TRAIT_IN_PLACE = 1,
    TRAIT_COMMUTES = 2,
    TRAIT_STRIDED = 4, /* a reduction's data must be packed first */
    TRAIT_IN_A_ROW = 8, /* each block of an Allgather's output follows the one before */
};

struct plan_key {
    uint64_t placement;
    int32_t root;
    uint16_t collective, traits;
};

/* Find what tells the call's plan from others. Returns the size by which its algorithm is chosen,
 * which is the same on all ranks. Buffers that lie as IN_PLACE has them become IN_PLACE. */
int64_t rte_classify_call(const struct communicator *comm, struct collective_call *call,
                          struct plan_key *key);

/* ---- Plans (plans.c) ---- */

enum slot { SLOT_NONE, SLOT_IN, SLOT_OUT, SLOT_SCRATCH };

struct piece {
    int32_t slot;
    int32_t first, count; /* blocks, which lie in a row */
    int32_t share, shares, parts; /* unless `parts` is 0, only so many of that many even shares */
};

enum action {
    STEP_SEND,
    STEP_RECEIVE,
    STEP_SEND_IF_ANY, /* these two are left out if the piece is empty, as both ends know */
    STEP_RECEIVE_IF_ANY,
    STEP_COPY,
    STEP_REDUCE,
    STEP_WAIT, /* for every send and receive so far */
};

struct step {
    int32_t action, peer;
    struct piece target;
    struct piece left; /* what is sent or copied */
    struct piece right;
};

struct plan {
    struct plan_key key;
    int64_t least, most; /* the sizes that it serves */
    int64_t segment; /* unless 0, the steps are repeated for each so many bytes of every block */
    int64_t step_count, scratch_count;
    int64_t widest; /* the most sends and receives between two waits; the cache works it out */
    struct step *steps; /* the last is a wait */
    struct piece *scratch; /* each block of scratch is as large as such a piece */
};

enum { PLAN_CACHE_BYTES = 4 * 1024 * 1024 };

/* Keep a copy. Those that were used longest ago make room. */
void rte_add_plan(const struct plan *plan);
int64_t rte_plan_cache_bytes(void);

/* ---- Schedules (schedule.c) ---- */

struct logged_message { /* for tools */
    int64_t time;
    int64_t size;
    struct peer *peer;
    struct transfer *receive; /* NULL for a send */
    uint32_t serial;
};

struct step_transfer {
    struct transfer transfer;
    const struct step *step;
};

struct schedule {
    struct completion completion; /* first, so that each is the address of the other */
    uint64_t done;
    struct communicator *comm;
    struct collective_call call;
    int tag;
    int64_t volume; /* bytes in the larger buffer */
    int64_t passes; /* through the plan, one for each segment */
    const struct plan *plan;
    const struct step *step; /* the next to take */
    struct step_transfer *transfers; /* since the last wait */
    int64_t used;
    void *owner;
    struct logged_message *log; /* has room for every step of every pass, or is NULL */
    int64_t logged;

    /* The rest is the engine's own. */
    int64_t pass, segment;
    struct span scratch;
    struct blocks original; /* the caller's input, if `call.in` is a copy in the scratch */
    int64_t *edges; /* where each block of scratch starts, and the last ends */
    void *block; /* holds the scratch, if that is large */
    void *copies; /* see `rte_schedule_use_copies` */
    int64_t log_start; /* of the messages since the last wait */
    struct schedule *next_reduction;
};

/* Make the call the communicator's next collective, and return 0. The schedule has its own copy of
 * the call and its lists. On ENOENT, for which Python must write the plan, and on ENOMEM, nothing
 * has happened. */
int rte_schedule_new(struct communicator *comm, struct collective_call *call,
                     struct schedule **made);
/* Once it is `done`, `completion.fault` tells whether the ranks' counts differed. It may then be
 * started again. Follow this with `rte_wait`, or with `rte_schedule_continue_in_background`. */
void rte_schedule_start(struct schedule *schedule);
void rte_schedule_continue_in_background(struct schedule *schedule);
/* It must be done, or never have started. */
void rte_schedule_free(struct schedule *schedule);

struct span rte_schedule_piece(const struct schedule *schedule, const struct piece *piece);
/* The caller has taken the step for which `rte_next_reduction` gave it this schedule's owner. */
void rte_schedule_reduced(struct schedule *schedule);
/* For a call that ends by an exception: go on with copies, since the other ranks need it to end. */
void rte_schedule_use_copies(struct schedule *schedule);

#pragma GCC visibility pop
