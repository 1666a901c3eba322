/* Carries out orders, in whichever thread moves the target's messages.
 *
 * So they are served while the program computes, and after it has ended. One is taken at a time,
 * which keeps each origin's in sequence: an order's answer vouches for all before it.
 */
#include <stdlib.h>
#include <string.h>

#include "memory/cuda.h"
#include "peers.h"
#include "protocol.h"
#include "recovery/internal.h"
#include "rma.h"

struct job { /* one order, from its arrival to its answer */
    struct completion completion; /* first, so that each is the address of the other */
    struct transfer transfer; /* the one under way */
    struct rma_server *server;
    int origin;
    struct order *order;
    struct span target;
    char *operand; /* of an update, if it is not enclosed */
    char *before;
};

static struct rma_server *servers; /* those that have `holders` */

static void take_order(struct completion *completion);

/* ---- A datatype travels as its tree of shapes, depth first. In place of its pointer, a run says
 * whether its piece follows in the tree or is that of the run before. ---- */

#define NEW_PIECE ((struct shape *)1)
#define SAME_PIECE ((struct shape *)2)

int64_t rte_rma_write_shapes(const struct shape *shape, char *place) {
    int64_t size = sizeof *shape + shape->count * sizeof *shape->runs;
    struct shape *copy = (struct shape *)place;
    const struct shape *last = NULL;
    if (copy) *copy = (struct shape){shape->size, shape->extent, shape->count, NULL, 0, 0};
    for (int64_t i = 0; i < shape->count; i++) {
        struct run run = shape->runs[i];
        if (run.piece && run.piece != last) {
            size += rte_rma_write_shapes(last = run.piece, place ? place + size : NULL);
            run.piece = NEW_PIECE;
        } else if (run.piece) {
            run.piece = SAME_PIECE;
        }
        if (copy) ((struct run *)(copy + 1))[i] = run;
    }
    return size;
}

/* Make the pointers true, and return the end. */
static struct shape *link_shapes(struct shape *shape) {
    shape->runs = (struct run *)(shape + 1);
    struct shape *piece = NULL, *end = (struct shape *)(shape->runs + shape->count);
    for (struct run *run = shape->runs; run < shape->runs + shape->count; run++) {
        if (run->piece == NEW_PIECE) end = link_shapes(piece = end);
        if (run->piece) run->piece = piece;
    }
    return end;
}

/* ---- Jobs ---- */

static struct job *new_job(struct rma_server *server, int origin) {
    struct job *job = rte_allocate(sizeof *job);
    *job = (struct job){.server = server, .origin = origin};
    return job;
}

static void discard(struct completion *completion) {
    struct job *job = (struct job *)completion;
    free(job->order);
    free(job->operand);
    free(job->before);
    free(job);
}

static struct transfer *prepare(struct job *job, int source, int tag, struct span data,
                                void (*then)(struct completion *)) {
    job->completion = (struct completion){.pending = 1, .then = then};
    job->transfer = (struct transfer){
        .frame = rte_envelope(source, tag, job->server->context),
        .data = data,
        .peer = peers_member(job->server->comm, job->origin),
        .completion = &job->completion,
    };
    return &job->transfer;
}

static void answer(struct job *job, struct span data) {
    protocol_send(prepare(job, job->server->rank, job->order->tag + 1, data, discard), false);
}

static void await_order(struct rma_server *server) {
    struct job *job = new_job(server, 0);
    server->listening = prepare(job, ORDER_SOURCE, TAG_ORDER, rte_plain(NULL, 0), take_order);
    server->listening->allocates = true;
    if (server->holders) server->listening->peer = NULL; /* it outlives any one origin */
    protocol_receive(server->listening);
}

/* Send a rank an empty message, in the name of `source`. */
static void notify(struct rma_server *server, int rank, int source, int tag) {
    struct job *job = new_job(server, rank);
    protocol_send(prepare(job, source, tag, rte_plain(NULL, 0), discard), false);
}

static void grant(struct rma_server *server, int rank, int owner) {
    if (server->holders && rank != server->rank) server->holders[rank] = true;
    notify(server, rank, owner, TAG_GRANTED);
}

static void admit(struct rma_server *server, struct guard *guard, int owner) {
    for (int rank; (rank = guard_admit_next(guard)) != NOBODY;)
        if (server->holders && peers_member(server->comm, rank)->has_failed)
            guard_unlock(guard);
        else
            grant(server, rank, owner);
}

static void take_lock_back(struct rma_server *server, int rank) {
    if (server->holders) server->holders[rank] = false;
    if (guard_unlock(&server->guard)) admit(server, &server->guard, server->rank);
}

void rma_release_locks_of(const struct peer *peer) {
    for (struct rma_server *server = servers; server; server = server->next)
        for (int rank = 0; rank < server->guard.ranks; rank++)
            if (rte_is_member_at(server->comm, rank, peer) && server->holders[rank])
                take_lock_back(server, rank);
}

static void conclude(struct job *job) {
    if (!job->order->wants_receipt) {
        discard(&job->completion);
        return;
    }
    struct rma_server *server = job->server;
    int64_t *rank = &job->order->offset;
    bool has_refused = server->refused[job->origin];
    server->refused[job->origin] = false;
    *rank = server->rank;
    answer(job, rte_plain(rank, has_refused ? sizeof *rank : 0));
}

static void accumulate(struct job *job, char *operand) {
    const struct order *order = job->order;
    struct span before = rte_plain(NULL, job->target.size);
    struct update update = {order->effect, NULL, operand, order->fetches ? &before : NULL};
    if (order->effect == EFFECT_REDUCE)
        update.kernel = rte_find_kernel(order->operation, order->element);
    if (order->fetches) before.base = job->before = rte_allocate(before.size);
    rte_guard_update(&job->server->guard, NULL, &job->target, &update);
    if (order->fetches)
        answer(job, before);
    else
        conclude(job);
}

static void carry_out(struct completion *completion) {
    struct job *job = (struct job *)completion;
    struct rma_server *server = job->server;
    const struct order *order = job->order;
    char *enclosure = (char *)(order + 1) + order->shapes_size;
    await_order(server);
    if (peers_member(server->comm, job->origin)->has_failed) { /* its operand may be cut short */
        discard(completion);
        return;
    }
    switch (order->verb) {
    case ORDER_GET: answer(job, job->target); return;
    case ORDER_UPDATE: accumulate(job, order->enclosed ? enclosure : job->operand); return;
    case ORDER_FLUSH: break;
    case ORDER_COMPLETE: notify(server, server->rank, job->origin, TAG_COMPLETED); break;
    case ORDER_PUT:
        if (order->enclosed) rte_unpack(&job->target, 0, enclosure, job->target.size);
        break;
    case ORDER_UNLOCK: take_lock_back(server, job->origin); break;
    case ORDER_LOCK_SHARED:
    case ORDER_LOCK_EXCLUSIVE:
        if (rte_guard_lock_or_queue(&server->guard, job->origin, order->verb != ORDER_LOCK_SHARED))
            grant(server, job->origin, server->rank);
    }
    conclude(job);
}

/* An order has come. Get its operand, if that is not enclosed. */
static void take_order(struct completion *completion) {
    struct job *job = (struct job *)completion;
    if (job->transfer.cancelled) {
        discard(completion);
        return;
    }
    struct rma_server *server = job->server;
    struct order *order = job->order = job->transfer.block;
    if (rte_is_broken_off(job->transfer.fault)) {
        discard(completion);
        await_order(server);
        return;
    }
    struct shape *shape = order->shapes_size ? (struct shape *)(order + 1) : NULL;
    job->origin = order->origin;
    server->listening = NULL;
    if (shape) link_shapes(shape);
    job->target = rte_plain(rte_displaced(server->base, order->offset), order->size);
    job->target.shape = shape;
    if ((order->size && server->guard.extents &&
         !rte_guard_is_attached(&server->guard, order->touched, shape)) ||
        (server->has_device_memory && rte_cuda_memory_of(&job->target, &job->target.memory))) {
        job->target = rte_plain(NULL, 0);
        server->refused[job->origin] = true;
    }
    if (order->enclosed) {
        carry_out(completion);
        return;
    }
    struct span space = job->target;
    if (order->verb == ORDER_UPDATE)
        space = rte_plain(job->operand = rte_allocate(order->operand_size), order->operand_size);
    protocol_receive(prepare(job, job->origin, order->tag, space, carry_out));
}

void rte_rma_serve(struct rma_server *server) {
    engine_lock();
    if (rte_tolerates_failures) {
        size_t size = server->guard.ranks * sizeof *server->holders;
        server->holders = memset(rte_allocate(size), 0, size);
        server->next = servers;
        servers = server;
    }
    await_order(server);
    engine_unlock();
}

void rte_rma_stop(struct rma_server *server) {
    engine_lock();
    protocol_cancel(server->listening);
    if (server->holders) {
        struct rma_server **link = &servers;
        while (*link != server) link = &(*link)->next;
        *link = server->next;
        free(server->holders);
        server->holders = NULL;
    }
    engine_unlock();
}

void rte_rma_unlock(struct rma_server *server, struct guard *guard, int owner) {
    if (!guard_unlock(guard)) return;
    engine_lock();
    admit(server, guard, owner);
    engine_unlock();
}
