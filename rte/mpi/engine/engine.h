/* The engine: all that moves a message. It is plain C, and never calls Python.
 *
 * This is its whole interface but for collectives (collective.h), one-sided communication (rma.h),
 * failures (recovery.h) and the setting up of each transport. Any thread may call any function;
 * those that need it take the engine's one lock. The caller owns the memory of a transfer, and must
 * leave it alone until `done` is set.
 */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "atomics.h"
#include "handles.h"

#pragma GCC visibility push(default)

/* ---- Data: where a datatype's bytes lie (layout.c) ---- */

struct shape { /* one element of a datatype */
    int64_t size; /* bytes once packed */
    int64_t extent;
    int64_t count;
    struct run *runs;
    int64_t true_lb, true_extent; /* only a datatype's own shape has these */
};

struct run { /* `count` equal pieces, `stride` bytes apart */
    int64_t offset;
    int64_t count;
    int64_t stride;
    int64_t length; /* packed bytes of one piece */
    int64_t before; /* packed bytes of the runs before this one */
    struct shape *piece; /* NULL: plain bytes */
};

struct span { /* a stretch of the packed form of an array of elements */
    char *base;
    struct shape *shape; /* NULL: the bytes lie at `base` as they are */
    int64_t skip; /* where the stretch starts; 0 without a shape */
    int64_t size;
    struct memory *memory; /* NULL: the host's. The CPU cannot touch others; see memory/memory.h */
};

static inline struct span rte_plain(void *base, int64_t size) {
    return (struct span){(char *)base, NULL, 0, size, NULL};
}

/* Whether the CPU and the kernel can use `size` bytes at `base`. If not, pack and unpack them. */
static inline bool rte_is_plain(const struct span *span) { return !span->shape && !span->memory; }

/* A base may be NULL, with absolute addresses for offsets, so the sum is one of integers. */
static inline char *rte_displaced(const char *base, int64_t offset) {
    return (char *)((uintptr_t)base + (uintptr_t)offset);
}

static inline struct span rte_part(const struct span *whole, int64_t offset, int64_t size) {
    if (!whole->shape)
        return (struct span){rte_displaced(whole->base, offset), NULL, 0, size, whole->memory};
    return (struct span){whole->base, whole->shape, whole->skip + offset, size, whole->memory};
}

struct run *rte_run_holding(const struct shape *shape, int64_t skip);
void rte_pack(const struct span *source, int64_t offset, char *packed, int64_t size);
void rte_unpack(const struct span *target, int64_t offset, const char *packed, int64_t size);
void rte_copy(const struct span *source, const struct span *target);
/* It may say yes to irregular data that only interleaves. */
bool rte_may_overlap(const struct span *one, const struct span *other);

/* target[i] = left[i] op right[i], on packed elements. The target may be either operand. */
typedef void (*rte_kernel)(void *target, const void *left, const void *right, size_t bytes);
/* NULL if the operation is not defined on that element (kernels.c). */
rte_kernel rte_find_kernel(const char *operation, const char *element);

/* ---- Memory (memory.c) ---- */

/* For the engine's own records. A message cannot be dropped, so failure ends the process. */
void *rte_allocate(size_t size);
/* For a message of any size. NULL means that there is not enough. */
void *rte_take_block(int64_t size);
void rte_give_back_block(void *block, int64_t size);

/* ---- Time (clock.c) ---- */

/* Nanoseconds, for Wtime and tools. The engine's own timeouts never read this clock. */
int64_t rte_clock(void);
void rte_simulate_clock(int64_t (*source)(void));
bool rte_clock_is_simulated(void);

/* ---- Frames and transfers ---- */

/* A communicator's context is a multiple of LANES. Only the user's lane has wildcards. */
enum { USER_LANE, SCHEDULE_LANE, OBJECT_LANE, PARTITION_LANE, LANES };

enum { EAGER_LIMIT = 64 * 1024 }; /* on any transport */

enum frame_kind { /* protocol.c tells how they follow each other */
    FRAME_EAGER,
    FRAME_RTS,
    FRAME_CTS,
    FRAME_DATA,
    FRAME_HELP,
    FRAME_HELPED,
    FRAME_EXPORT,
    FRAME_FIN,
    FRAME_CREDIT,
    FRAME_CANCEL,
    FRAME_CANCELLED,
    FRAME_TRANSPORT, /* its meaning is the transport's own */
};

enum { ALIGNMENT_BITS = 63 };

struct frame { /* goes before each payload */
    uint8_t kind;
    /* Passed on to the receiver. Memory that the engine allocates for the payload starts
     * `flags & ALIGNMENT_BITS` bytes after an aligned address. */
    uint8_t flags;
    uint16_t transport_short; /* these two are the transport's */
    uint32_t transport_long;
    int32_t source; /* the sender's rank in the communicator */
    int32_t tag;
    uint64_t context; /* in a reply: the token of the transfer that it concerns */
    int64_t length; /* payload bytes */
};

static inline struct frame rte_envelope(int source, int tag, uint64_t context) {
    return (struct frame){.source = source, .tag = tag, .context = context};
}

struct control { /* the payload of each frame but EAGER and DATA */
    uint32_t token; /* of the transfer at the end that sends this, for the reply */
    uint32_t lacks_credit; /* an RTS that would otherwise have been EAGER */
    uint64_t address; /* of the data, where the transport can copy it directly */
    int64_t size;
};

enum fault { NO_FAULT, FAULT_TRUNCATED, FAULT_NO_MEMORY, FAULT_PROC_FAILED, FAULT_REVOKED };

/* Whether the transfer was broken off, so that its data means nothing; see recovery.h. */
static inline bool rte_is_broken_off(enum fault fault) { return fault >= FAULT_PROC_FAILED; }

struct completion { /* something that goes on once all of its transfers are done */
    int64_t pending;
    enum fault fault;
    bool exact; /* a message that is too short is a fault as well */
    struct completion *next;
    void (*then)(struct completion *);
};

enum { MATCHING_PLACES = 5 };

struct place { /* in a queue of matching.c */
    struct queue *queue;
    struct transfer *before, *after;
};

struct transfer { /* a send, a receive, or an unexpected message. It starts as all zeros. */
    uint64_t done;
    struct frame frame; /* the envelope; once a receive has matched, its message's frame */
    struct span data;
    struct peer *peer;
    struct completion *completion;
    void *block; /* memory that it owns, which holds `data` */
    uint32_t serial; /* its message's number among all from its sender to its receiver */
    enum fault fault;
    bool allocates; /* a receive that gets a `block` if `data` is too small */
    bool cancelled;
    bool sends;

    /* The rest is the engine's own. */
    bool is_outstanding;
    bool disposable; /* the engine made it, and frees it once it is sent */
    bool awaits_help; /* the peer or a network card is using `data` in place */
    bool pull_failed;
    bool on_loan; /* an unexpected message that was taken in beyond its sender's credit */
    uint32_t token; /* 0 unless the peer knows it by one */
    struct control remote; /* what the peer said of its end */
    void (*finish)(struct transfer *); /* if set, it runs just before the transfer is complete */
    struct transfer *next;
    int64_t moved; /* payload bytes sent; negative while the frame itself is not */
    uint64_t order; /* of posting */
    struct place places[MATCHING_PLACES];
};

/* ---- Peers (peers.c) ---- */

struct peer { /* a process that we can exchange messages with, this one too */
    uint64_t job;
    int rank;
    int number; /* its rank in our own job; those of other jobs follow, in the order met */
    bool gone; /* it has failed, or belongs to another job and has ended */
    bool has_failed;

    /* The rest is the engine's own. */
    const struct transport *transport;
    void *link; /* the transport's state */
    struct transfer *first_out, *last_out;
    int64_t credit; /* eager bytes that we may still send */
    int64_t budget; /* what `credit` starts as, at both ends */
    int64_t owed; /* eager bytes of its own that we have consumed and not yet told it */
    int64_t held; /* the credit that its unexpected messages have used */
    int64_t loan; /* credit that it has had beyond its budget */
    uint32_t serial_out, serial_in; /* of the latest message each way */
    uint64_t frames_out, frames_in; /* its share of the counts for deadlock detection */
    struct frame frame; /* the one that is arriving */
    int64_t offset; /* payload bytes that have arrived; negative within the frame itself */
    struct transfer *sink; /* where they go; NULL for `control` */
    struct control control;
    bool stalled, wanted, is_starved;
    struct peer *next_stalled, *next_wanted, *next_in_bucket, *next_failed;
};

/* Say who we are. It comes before any other call on peers. */
void rte_set_identity(uint64_t job, int rank, int job_size);
/* There is one record for each process, which lasts for ever. */
struct peer *rte_peer(uint64_t job, int rank);
/* By number. In our own job, a rank is NULL until something needs its record. */
extern struct peer **rte_peers;
struct peer *rte_peer_in_own_job(int rank);

static inline struct peer *rte_known_peer(int number) {
    struct peer **table = __atomic_load_n(&rte_peers, __ATOMIC_ACQUIRE);
    return __atomic_load_n(table + number, __ATOMIC_ACQUIRE);
}

const char *rte_transport_name(const struct peer *peer);
/* Open the way to a peer ahead of any message. */
void rte_connect(struct peer *peer);

/* ---- Point-to-point (point_to_point.c) ---- */

/* Send a small message with no record of it, if nothing stands in the way. */
bool rte_send_at_once(struct peer *peer, struct frame *frame, const struct span *data,
                      uint32_t *serial);
void rte_send(struct transfer *send, bool synchronous);
void rte_receive(struct transfer *receive);
void rte_cancel(struct transfer *transfer);
bool rte_has_matched(const struct transfer *receive);

/* Find the message that `pattern` would receive, and copy its frame to `found`. One that is taken
 * matches no more, and must be given to `rte_receive_taken` or `rte_put_back`. */
struct transfer *rte_probe(const struct frame *pattern, bool take, struct frame *found);
/* Take one message that has been put back, if it is still there. */
struct transfer *rte_take_again(const struct frame *frame, uint32_t serial);
void rte_receive_taken(struct transfer *receive, struct transfer *message);
void rte_put_back(struct transfer *message);
/* Describe one unexpected message of the user's for each sender and tag. */
int rte_list_unexpected(struct frame *frames, struct peer **senders, int limit);

/* For calls that end by an exception. After these, the engine no longer uses the caller's data. */
void rte_withdraw_receive(struct transfer *receive); /* its message goes to the next receive */
void rte_copy_send(struct transfer *send);

/* ---- Flow control (credit.c) ---- */

enum { RTE_MOST_ON_LOAN = 1 << 30 };
/* Whether a sender waits for credit that we can no longer lend. */
bool rte_is_out_of_credit(void);

/* ---- What the engine cannot do itself ---- */

/* While this is set, waits return, and the caller must serve the two functions below. */
extern uint64_t rte_needs_caller;
/* A peer whose address its transport wants. `rte_connect` lists it again. */
struct peer *rte_next_unknown_peer(void);
/* The owner of a schedule whose next step is a reduction with no kernel; see collective.h. */
void *rte_next_reduction(void);

/* ---- Progress and waiting (progress.c, progress_thread.c) ---- */

/* Counts completions and arrivals: all that anyone can wait for. */
extern uint64_t rte_events;

/* `page` is the descriptor of the status page. Returns 0 or an errno. */
int rte_start(int page, size_t page_size);
bool rte_may_have_work(void);
/* Move what can be moved without waiting, once or until nothing is left. */
void rte_poll(void);
void rte_drain(void);
/* After a test that found nothing. If it returns true, call `rte_yield`. */
bool rte_polled_in_vain(void);
void rte_yield(void);
/* Count an event, so that every waiter looks again. */
void rte_wake(void);

/* The start of a wait, which is mostly all of it. Tell whether `word` is no longer `seen`. */
bool rte_spin(const uint64_t *word, uint64_t seen);

enum wait_outcome {
    WAIT_DONE,
    WAIT_BUSY, /* messages have moved, a signal came, or the caller is needed */
    WAIT_IDLE, /* nothing has happened for a tenth of a second */
};
/* Move messages until `word` is no longer `seen`, but return ten times a second. `idle_since`
 * starts as 0, and is kept between the calls of one wait. */
enum wait_outcome rte_wait(const uint64_t *word, uint64_t seen, double *idle_since);

/* The caller returns to its program with an operation of `size` bytes under way. */
void rte_progress_in_background(int64_t size);

/* ---- The status page (status_page.c); see rte.protocol.status_page ---- */

enum page_activity { PAGE_WAITING, PAGE_IN_HANDLERS, PAGE_IN_REPORT };

void rte_page_write_report(const char *report, size_t length);
/* Show the report: only a message can end the wait for `word`. Any traffic hides it again. */
void rte_page_show(const uint64_t *word, uint64_t seen);
void rte_page_hide(void);
bool rte_page_is_shown(void);
void rte_page_set_activity(enum page_activity activity);

/* ---- The launcher (finalize.c) ---- */

/* From now on a clean exit of this process implies Finalize. `registry` speaks PMI-1. */
void rte_set_launcher(int registry, bool is_ours, bool failure_aborts);
/* Finalize: begin, continue until that returns true, and then end. Only a signal makes it false. */
void rte_finalize_begin(void);
bool rte_finalize_continue(void);
void rte_finalize_end(void);
/* Run `handler` at exit with the status, before the handlers that were given earlier. */
void rte_on_exit(void (*handler)(int status));
/* For a C library that does not tell exit handlers the status, as musl does not. */
void rte_expect_exit_status(int status);

/* ---- Simulation (point_to_point.c) ---- */

struct simulator { /* stands in for the transports; called under the engine's lock */
    bool (*send)(struct transfer *send, bool synchronous); /* true: it is complete at once */
    void (*receive)(struct transfer *receive, struct transfer *message); /* NULL: none has come */
    void (*cancel)(struct transfer *transfer);
};

void rte_simulate(const struct simulator *simulator);
/* Note a receive's match, and make its `data` as long as what will be stored. It takes no lock. */
void rte_accept(struct transfer *receive, struct peer *sender, const struct frame *message);
void rte_add_unexpected(struct transfer *message);
void rte_complete(struct transfer *transfer);

#pragma GCC visibility pop
