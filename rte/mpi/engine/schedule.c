/* Binds a plan to a call's buffers, and takes its steps as far as they go without waiting. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "memory/memory.h"
#include "peers.h"
#include "plans.h"
#include "progress.h"
#include "protocol.h"
#include "recovery/internal.h"
#include "transport/transport.h"

enum { SMALL_SCRATCH = 256, SCRATCH_ALIGNMENT = 16, LINE = 64, WORTH_ALIGNING = 2048 };

/* ---- Where a piece lies ---- */

static inline struct span blocks_of(const struct schedule *schedule, const struct blocks *blocks,
                                    const struct piece *piece) {
    struct span span = rte_block(blocks, piece->first);
    if (piece->count != 1) {
        if (!blocks->listed) span.size *= piece->count;
        for (int i = 1; blocks->listed && i < piece->count; i++)
            span.size += blocks->listed[piece->first + i].size;
    }
    if (schedule->passes == 1) return span;
    int64_t behind = MIN(schedule->pass * schedule->segment, span.size);
    return rte_part(&span, behind, MIN(span.size - behind, schedule->segment));
}

/* Shares end at fractions of the whole, so those of a share line up with those of the whole. */
static struct span shares_of(struct span whole, const struct piece *piece, int64_t unit) {
    int64_t items = whole.size / unit;
    int64_t start = items * piece->share / piece->parts;
    int64_t end = items * (piece->share + piece->shares) / piece->parts;
    return rte_part(&whole, start * unit, (end - start) * unit);
}

static inline struct span locate(const struct schedule *schedule, const struct piece *piece) {
    struct span span;
    if (piece->slot == SLOT_NONE) return rte_plain(NULL, 0);
    if (piece->slot == SLOT_SCRATCH) {
        const int64_t *edges = schedule->edges + piece->first;
        span = rte_part(&schedule->scratch, edges[0], edges[piece->count] - edges[0]);
    } else {
        const struct collective_call *call = &schedule->call;
        span = blocks_of(schedule, piece->slot == SLOT_IN ? &call->in : &call->out, piece);
    }
    return piece->parts ? shares_of(span, piece, schedule->call.unit) : span;
}

struct span rte_schedule_piece(const struct schedule *schedule, const struct piece *piece) {
    return locate(schedule, piece);
}

/* Returns the size of the scratch. */
static int64_t lay_out_scratch(struct schedule *schedule) {
    const struct plan *plan = schedule->plan;
    int64_t *edges = schedule->edges;
    edges[0] = 0;
    for (int64_t i = 0; i < plan->scratch_count; i++)
        edges[i + 1] = edges[i] + locate(schedule, &plan->scratch[i]).size;
    return edges[plan->scratch_count];
}

/* ---- Making and freeing ---- */

static inline size_t list_size(const struct blocks *blocks) {
    return blocks->listed ? blocks->count * sizeof *blocks->listed : 0;
}

static inline char *keep_list(struct blocks *blocks, char *place) {
    if (blocks->listed) blocks->listed = memcpy(place, blocks->listed, list_size(blocks));
    return place + list_size(blocks);
}

static int64_t longest_block(const struct blocks *blocks) {
    int64_t longest = blocks->first.size;
    for (int64_t i = 0; blocks->listed && i < blocks->count; i++)
        longest = MAX(longest, blocks->listed[i].size);
    return longest;
}

static void cut_into_segments(struct schedule *schedule) {
    const struct collective_call *call = &schedule->call;
    int64_t longest = MAX(longest_block(&call->in), longest_block(&call->out));
    schedule->segment = MAX(schedule->plan->segment / call->unit, 1) * call->unit;
    schedule->passes = MAX((longest + schedule->segment - 1) / schedule->segment, 1);
}

static bool take_scratch(struct schedule *schedule, char *small) {
    const struct collective_call *call = &schedule->call;
    int64_t size = lay_out_scratch(schedule);
    /* By rounding, a share of the last segment may have one item more than that of the first. */
    if (schedule->passes > 1) size += schedule->plan->scratch_count * call->unit;
    if (call->overlaps)
        size = (size + SCRATCH_ALIGNMENT - 1) / SCRATCH_ALIGNMENT * SCRATCH_ALIGNMENT +
               blocks_size(&call->in);
    if (size <= SMALL_SCRATCH) {
        schedule->scratch = rte_plain(small, size);
        return true;
    }
    struct memory *near = rte_block(call->in.count ? &call->in : &call->out, 0).memory;
    if (near && rte_take_scratch(near, size, &schedule->scratch)) return true;
    schedule->block = rte_take_block(size + LINE);
    /* Start where the result does within a cache line; see `reduce_step`. */
    uintptr_t like = (uintptr_t)rte_block(&call->out, 0).base & -SCRATCH_ALIGNMENT;
    int64_t shift = (like - (uintptr_t)schedule->block) % LINE;
    schedule->scratch = rte_plain(rte_displaced(schedule->block, shift), size);
    return schedule->block;
}

/* Have the plan read its input from the end of the scratch. `listed` has room for a list. */
static void redirect_input(struct schedule *schedule, struct span *listed) {
    struct blocks *in = &schedule->call.in;
    int64_t offset = schedule->scratch.size - blocks_size(in);
    schedule->original = *in;
    in->first = rte_part(&schedule->scratch, offset, in->first.size);
    if (!in->listed) return;
    for (int64_t i = 0; i < in->count; offset += listed[i++].size)
        listed[i] = rte_part(&schedule->scratch, offset, in->listed[i].size);
    in->listed = listed;
}

static void copy_input(struct schedule *schedule) {
    for (int64_t i = 0; i < schedule->original.count; i++) {
        struct span source = rte_block(&schedule->original, i);
        struct span target = rte_block(&schedule->call.in, i);
        rte_copy(&source, &target);
    }
}

static void resume(struct completion *completion);

int rte_schedule_new(struct communicator *comm, struct collective_call *call,
                     struct schedule **made) {
    struct plan_key key;
    int64_t size = rte_classify_call(comm, call, &key);
    engine_lock();
    const struct plan *plan = plans_find(&key, size);
    engine_unlock();
    if (!plan) return ENOENT;

    size_t transfers = plan->widest * sizeof(struct step_transfer);
    size_t lists = (1 + call->overlaps) * list_size(&call->in) + list_size(&call->out);
    size_t edges = (plan->scratch_count + 1) * sizeof(int64_t);
    struct {
        struct schedule schedule;
        _Alignas(SCRATCH_ALIGNMENT) char scratch[SMALL_SCRATCH];
        char rest[];
    } *memory = rte_allocate(sizeof *memory + transfers + lists + edges);
    struct schedule *schedule = &memory->schedule;
    *schedule = (struct schedule){
        /* A reduction must not combine bytes that were never sent. */
        .completion = {.exact = REDUCE <= call->collective && call->collective <= EXSCAN,
                       .then = resume},
        .comm = comm,
        .call = *call,
        .volume = MAX(blocks_size(&call->in), blocks_size(&call->out)),
        .passes = 1,
        .plan = plan,
        .transfers = (struct step_transfer *)memory->rest,
    };
    call = &schedule->call;
    call->unit = MAX(call->unit, 1);
    char *spare_list = keep_list(&call->out, keep_list(&call->in, memory->rest + transfers));
    schedule->edges = (int64_t *)(memory->rest + transfers + lists);
    rte_communicator_retain(comm);
    if (plan->segment && schedule->volume > plan->segment) cut_into_segments(schedule);
    if (!take_scratch(schedule, memory->scratch)) {
        rte_schedule_free(schedule);
        return ENOMEM;
    }
    if (call->overlaps) redirect_input(schedule, (struct span *)spare_list);
    schedule->tag = rte_next_tag(comm, call->kind ? call->kind : (int)call->collective);
    *made = schedule;
    return 0;
}

void rte_schedule_free(struct schedule *schedule) {
    if (schedule->block) rte_give_back_block(schedule->block, schedule->scratch.size + LINE);
    if (schedule->scratch.memory) rte_give_back_scratch(&schedule->scratch);
    if (schedule->copies) free(schedule->copies);
    plans_release(schedule->plan);
    rte_communicator_release(schedule->comm);
    free(schedule);
}

/* ---- Steps ---- */

/* Note the message of the step that is about to be taken. */
static void log_message(struct schedule *schedule, int64_t size, struct transfer *receive) {
    struct peer *peer = peers_member(schedule->comm, schedule->step->peer);
    schedule->log[schedule->logged++] =
        (struct logged_message){rte_clock(), size, peer, receive, peer->serial_out + 1};
}

/* Complete the notes of the round that has just ended. */
static void log_arrivals(struct schedule *schedule) {
    int64_t now = rte_clock();
    for (; schedule->log_start < schedule->logged; schedule->log_start++) {
        struct logged_message *logged = &schedule->log[schedule->log_start];
        if (!logged->receive) continue;
        logged->time = now;
        logged->serial = logged->receive->serial;
    }
}

static inline struct frame envelope_from(const struct schedule *schedule, int source) {
    return rte_envelope(source, schedule->tag, schedule->comm->context + SCHEDULE_LANE);
}

static struct transfer *next_transfer(struct schedule *schedule, int source, struct span data) {
    struct step_transfer *next = &schedule->transfers[schedule->used++];
    next->step = schedule->step;
    next->transfer = (struct transfer){
        .frame = envelope_from(schedule, source),
        .data = data,
        .peer = peers_member(schedule->comm, schedule->step->peer),
        .completion = &schedule->completion,
    };
    schedule->completion.pending++;
    return &next->transfer;
}

static void send_step(struct schedule *schedule) {
    const struct step *step = schedule->step;
    const struct communicator *comm = schedule->comm;
    struct span data = locate(schedule, &step->left);
    if (!data.size && step->action == STEP_SEND_IF_ANY) return;
    /* Within its own group of an intercommunicator, a rank's number follows the remote group's. */
    int source = comm->rank + comm->remote_size * (step->peer >= comm->remote_size);
    struct frame frame = envelope_from(schedule, source);
    if (schedule->log) log_message(schedule, data.size, NULL);
    if (!protocol_send_at_once(peers_member(comm, step->peer), &frame, &data))
        protocol_send(next_transfer(schedule, source, data), false);
}

static void receive_step(struct schedule *schedule) {
    const struct step *step = schedule->step;
    struct span data = locate(schedule, &step->target);
    if (!data.size && step->action == STEP_RECEIVE_IF_ANY) return;
    struct transfer *receive = next_transfer(schedule, step->peer, data);
    if (schedule->log) log_message(schedule, data.size, receive);
    protocol_receive(receive);
}

static void copy_step(struct schedule *schedule) {
    struct span source = locate(schedule, &schedule->step->left);
    struct span target = locate(schedule, &schedule->step->target);
    if (source.size > target.size) schedule->completion.fault = FAULT_TRUNCATED;
    rte_copy(&source, &target);
}

/* False means that the caller has to take it. */
static bool reduce_step(struct schedule *schedule) {
    const struct step *step = schedule->step;
    struct span target = locate(schedule, &step->target);
    if (!target.size) return true;
    if (!schedule->call.kernel) return false;
    struct span left = locate(schedule, &step->left), right = locate(schedule, &step->right);
    /* NumPy's arrays start within a cache line, and vectors that straddle two run at half speed. */
    int64_t head = -(uintptr_t)target.base % LINE;
    if (head && target.size >= WORTH_ALIGNING && !target.memory &&
        head % schedule->call.unit == 0) {
        struct span start = rte_part(&target, 0, head);
        rte_reduce(schedule->call.kernel, &start, &left, &right);
        target = rte_part(&target, head, target.size - head);
        left = rte_part(&left, head, target.size);
        right = rte_part(&right, head, target.size);
    }
    rte_reduce(schedule->call.kernel, &target, &left, &right);
    return true;
}

/* Tell whether the plan's end has been reached. */
static bool take_steps(struct schedule *schedule) {
    const struct step *end = schedule->plan->steps + schedule->plan->step_count;
    for (; schedule->step != end; schedule->step++) {
        switch (schedule->step->action) {
        case STEP_SEND:
        case STEP_SEND_IF_ANY: send_step(schedule); break;
        case STEP_RECEIVE:
        case STEP_RECEIVE_IF_ANY: receive_step(schedule); break;
        case STEP_COPY: copy_step(schedule); break;
        case STEP_REDUCE:
            if (reduce_step(schedule)) break;
            schedule->completion.pending++; /* until the step has been taken */
            schedule->next_reduction = engine.reductions;
            engine.reductions = schedule;
            call_for_caller();
            return false;
        case STEP_WAIT:
            if (schedule->completion.pending > 1) return false;
            if (schedule->log) log_arrivals(schedule);
            schedule->used = 0;
            if (rte_is_broken_off(schedule->completion.fault)) {
                schedule->pass = schedule->passes - 1;
                return true;
            }
        }
    }
    return true;
}

static void begin_pass(struct schedule *schedule, int64_t pass) {
    schedule->pass = pass;
    schedule->step = schedule->plan->steps;
    if (schedule->passes > 1) lay_out_scratch(schedule);
}

static void resume(struct completion *completion) {
    struct schedule *schedule = (struct schedule *)completion;
    bool has_ended;
    completion->pending++; /* or a transfer that ends at once would make us runnable */
    while ((has_ended = take_steps(schedule)) && schedule->pass + 1 < schedule->passes)
        begin_pass(schedule, schedule->pass + 1);
    completion->pending--;
    if (!has_ended) return;
    store_release(&schedule->done, 1); /* last: its owner may free it from here on */
    announce();
}

void rte_schedule_start(struct schedule *schedule) {
    schedule->done = schedule->logged = schedule->log_start = 0;
    schedule->completion.fault = NO_FAULT;
    copy_input(schedule);
    begin_pass(schedule, 0);
    engine_lock();
    if (engine.has_trouble) { /* the plan may have no message that would fail */
        struct frame envelope = envelope_from(schedule, 0);
        if ((schedule->completion.fault = standings_fault(&envelope)))
            schedule->step += MAX(schedule->plan->step_count - 1, 0);
    }
    resume(&schedule->completion);
    engine_unlock();
    progress_thread_inherit_replies(&schedule->done);
}

void rte_schedule_continue_in_background(struct schedule *schedule) {
    if (load_acquire(&schedule->done)) return;
    const struct plan *plan = schedule->plan;
    engine_lock(); /* connect now: only the caller can look up an address, and it will be away */
    for (const struct step *step = plan->steps; step != plan->steps + plan->step_count; step++) {
        bool sends = step->action == STEP_SEND ||
                     (step->action == STEP_SEND_IF_ANY &&
                      (schedule->passes > 1 || locate(schedule, &step->left).size));
        struct peer *peer = sends ? peers_member(schedule->comm, step->peer) : NULL;
        if (peer && peer->transport->connect) peer->transport->connect(peer);
    }
    engine_unlock();
    rte_progress_in_background(schedule->volume);
}

void *rte_next_reduction(void) {
    engine_lock();
    struct schedule *schedule = engine.reductions;
    if (schedule) engine.reductions = schedule->next_reduction;
    store_release(&rte_needs_caller, engine.wanted || engine.reductions);
    engine_unlock();
    return schedule ? schedule->owner : NULL;
}

void rte_schedule_reduced(struct schedule *schedule) {
    engine_lock();
    schedule->step++;
    schedule->completion.pending--;
    resume(&schedule->completion);
    engine_unlock();
    progress_thread_program_leaves();
}
