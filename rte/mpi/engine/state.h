/* What the engine's modules share. Functions without the prefix rte_ need the lock to be held. */
#pragma once
#include <time.h>

#include "engine.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

enum { FRAME_SIZE = sizeof(struct frame), MOST_TRANSPORTS = 4 };

struct engine {
    struct peer *self;
    const struct simulator *simulator; /* NULL in a real run */
    const struct transport *transports[MOST_TRANSPORTS]; /* those in use */
    int transport_count;
    bool is_oversubscribed; /* this host has more of the job's ranks than cores */
    uint64_t sent, received; /* frames, for deadlock detection */
    uint64_t posts; /* of sends and receives, by the program */
    int64_t outstanding; /* the caller's transfers that are not done */
    int64_t announced_sends; /* whose RTS has had no final answer */
    bool page_may_show; /* see page_refresh */
    bool has_trouble; /* a process has failed, or a context is revoked */
    struct peer *stalled; /* those with output left */
    struct transfer *deferred; /* receives that have matched, and have yet to fetch their data */
    struct completion *runnable;
    struct peer *wanted; /* see rte_next_unknown_peer */
    struct schedule *reductions; /* see rte_next_reduction */
    struct peer *first_failed;
};

extern struct engine engine;

void engine_lock(void);
/* It also runs what has become runnable, and wakes those who wait for what has happened. */
void engine_unlock(void);

/* Seconds on the monotonic clock. */
double clock_now(void);

static inline struct timespec to_timespec(double seconds) {
    time_t whole = (time_t)seconds;
    return (struct timespec){whole, (long)((seconds - whole) * 1e9)};
}

/* Ask the launcher to end the job. The caller runs on, since it may be saving its state. */
void launcher_abort(const char *reason);

static inline void announce(void) { store_release(&rte_events, load_relaxed(&rte_events) + 1); }

static inline void call_for_caller(void) {
    store_release(&rte_needs_caller, true);
    announce();
}

static inline void count_frame_out(struct peer *peer) {
    peer->frames_out++;
    store_relaxed(&engine.sent, engine.sent + 1);
}

static inline void count_frame_in(struct peer *peer) {
    peer->frames_in++;
    store_relaxed(&engine.received, engine.received + 1);
}

static inline void count_outstanding(struct transfer *transfer) {
    transfer->is_outstanding = true;
    store_relaxed(&engine.outstanding, engine.outstanding + 1);
}

static inline void complete(struct transfer *transfer) {
    struct completion *completion = transfer->completion;
    if (transfer->finish) transfer->finish(transfer);
    store_relaxed(&engine.outstanding, engine.outstanding - transfer->is_outstanding);
    transfer->is_outstanding = false;
    if (completion) {
        if (transfer->fault) completion->fault = MAX(completion->fault, transfer->fault);
        if (--completion->pending == 0) {
            completion->next = engine.runnable;
            engine.runnable = completion;
        }
    }
    store_release(&transfer->done, 1); /* last: its owner may free it from here on */
    announce();
}

static inline void complete_with(struct transfer *transfer, enum fault fault) {
    transfer->fault = fault;
    complete(transfer);
}
