/* One-sided communication: a window's locks (rma_lock.c), and the operations that their origin
 * cannot do itself, as orders to the target (rma_server.c).
 */
#pragma once
#include "collective.h"

#pragma GCC visibility push(default)

/* ---- What guards one rank's part of a window ---- */

enum { MOST_ATTACHED = 65536, NOBODY = -1 };

struct extent {
    int64_t start, end;
};

struct guard { /* one process's pointers to state that the host's ranks share */
    struct guard_state *state; /* NULL for a rank of another host */
    int32_t *queue; /* twice the rank, plus one if it wants the lock alone */
    int ranks;
    struct extent *extents; /* NULL unless the window is dynamic */
};

enum effect { NO_EFFECT, EFFECT_REPLACE, EFFECT_REDUCE, EFFECT_SWAP_IF_EQUAL };

struct update {
    enum effect effect;
    rte_kernel kernel;
    char *operand; /* packed; for a swap, followed by the value to compare */
    struct span *before; /* gets the old values, unless NULL */
};

int64_t rte_guard_size(int ranks, bool dynamic);
/* The memory starts as zeros. */
struct guard rte_guard_at(char *memory, int ranks, bool dynamic);

/* Tell whether the rank got the lock at once. If not, it gets a TAG_GRANTED when it has it. */
bool rte_guard_lock_or_queue(struct guard *guard, int rank, bool exclusive);

bool rte_guard_attach(struct guard *guard, struct extent extent);
void rte_guard_detach(struct guard *guard, int64_t start);
/* A datatype with gaps may reach from one attached piece into another. */
bool rte_guard_is_attached(struct guard *guard, struct extent wanted, bool has_gaps);

/* Change the target atomically, or return false if the kernel denies us its memory. With an
 * `owner`, the target is contiguous and in that process; otherwise it is in ours. */
bool rte_guard_update(struct guard *guard, struct peer *owner, const struct span *target,
                      const struct update *update);

/* ---- Copying with no help from the target ---- */

bool rte_rma_can_access(struct peer *owner);
/* The `owner` is as for `rte_guard_update`. */
bool rte_rma_copy(struct peer *owner, const struct span *target, const struct span *own,
                  bool writing);

/* ---- Orders ---- */

enum { TAG_ORDER, TAG_GRANTED, TAG_POSTED, TAG_COMPLETED, FIRST_FREE_TAG }; /* of a window */
enum { ORDER_SOURCE = 0 }; /* of every order, since only the user's lane has wildcards */

enum verb {
    ORDER_PUT,
    ORDER_GET,
    ORDER_UPDATE,
    ORDER_LOCK_SHARED,
    ORDER_LOCK_EXCLUSIVE,
    ORDER_UNLOCK,
    ORDER_FLUSH, /* nothing but its receipt */
    ORDER_COMPLETE, /* the target gets a TAG_COMPLETED, once all earlier orders are carried out */
};

struct order { /* then the target's shapes, then the operand if it is enclosed */
    enum verb verb;
    int origin;
    enum effect effect;
    bool fetches;
    bool wants_receipt; /* an answer that is empty, or the target's rank if it has refused any */
    bool enclosed;
    int tag; /* of an operand that is not enclosed; the answer has the next */
    int64_t offset; /* of the target span's base from the window's */
    int64_t size; /* of the target span */
    int64_t shapes_size;
    int64_t operand_size;
    struct extent touched;
    char operation[8], element[8]; /* they name a kernel */
};

struct rma_server { /* carries out the orders for this rank's part of one window */
    struct guard guard;
    char *base;
    const struct communicator *comm;
    int rank;
    uint64_t context;
    uint8_t *refused; /* by rank: it has reached outside the window since its last flush */
    bool has_device_memory;
    struct transfer *listening;
    /* Where failures are tolerated, no other process uses the guard, and these are kept. */
    bool *holders; /* by rank: it has our lock */
    struct rma_server *next;
};

static inline struct order rte_new_order(enum verb verb) { return (struct order){.verb = verb}; }

/* Write a datatype for an order, and return the size. With NULL for a `place`, only measure. */
int64_t rte_rma_write_shapes(const struct shape *shape, char *place);
void rte_rma_serve(struct rma_server *server);
/* Every rank's orders must have been carried out. */
void rte_rma_stop(struct rma_server *server);
/* Give up a hold on the owner's lock, and tell those who get it next. */
void rte_rma_unlock(struct rma_server *server, struct guard *guard, int owner);

#pragma GCC visibility pop

/* Tell whether any rank is in the queue. */
bool guard_unlock(struct guard *guard);
/* Give the lock to the first in the queue if it can have it, and return its rank or NOBODY. */
int guard_admit_next(struct guard *guard);
