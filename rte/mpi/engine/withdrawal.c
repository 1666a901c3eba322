/* Takes the caller's buffers away from the engine, when a call ends by an exception. */
#include <sched.h>

#include "matching.h"
#include "outbox.h"
#include "protocol.h"
#include "transport/transport.h"

/* A sender or a network card that is using our buffer in place cannot be stopped. */
static void let_helper_finish(void) {
    engine_unlock();
    sched_yield();
    rte_drain();
    engine_lock();
}

static void put_back(struct transfer *message) {
    struct transfer *receive = matching_take_posted(&message->frame);
    if (receive) {
        protocol_deliver(receive, message);
    } else {
        matching_restore_unexpected(message);
        announce();
    }
}

void rte_put_back(struct transfer *message) {
    engine_lock();
    put_back(message);
    engine_unlock();
}

/* Its match becomes an unexpected message of the kind DATA, which may still be arriving. */
static void give_up_message(struct transfer *receive) {
    struct transfer *message = transfer_new(receive->peer, receive->block ? 0 : receive->data.size);
    if (receive->finish) receive->finish(receive); /* now its data has all that has arrived */
    if (receive->block) {
        message->block = receive->block;
        message->data = receive->data;
        receive->block = NULL;
    } else {
        rte_pack(&receive->data, 0, message->data.base, protocol_arrived(receive));
    }
    message->frame = receive->frame;
    message->frame.kind = FRAME_DATA;
    message->serial = receive->serial;
    message->done = receive->done;
    if (!receive->done) protocol_divert(receive, message);
    receive->cancelled = true;
    receive->fault = NO_FAULT;
    complete(receive);
    put_back(message);
}

void rte_withdraw_receive(struct transfer *receive) {
    engine_lock();
    protocol_fetch_deferred();
    while (receive->awaits_help) let_helper_finish();
    protocol_cancel(receive);
    if (!receive->cancelled && !engine.simulator) give_up_message(receive);
    engine_unlock();
}

static void copy_send(struct transfer *send) {
    if (send->done || send->block || engine.simulator) return;
    const struct direct_copy *direct = send->peer->transport->direct_copy;
    send->block = rte_allocate(send->data.size);
    rte_pack(&send->data, 0, send->block, send->data.size);
    if (direct) direct->count_moved_sends(1);
    if (send->finish) send->finish(send);
    send->data = rte_plain(send->block, send->data.size);
}

void rte_copy_send(struct transfer *send) {
    engine_lock();
    while (send->awaits_help) let_helper_finish();
    copy_send(send);
    engine_unlock();
}

/* ---- Collectives, which go on because the other ranks need them to end ---- */

static bool awaits_help(const struct schedule *schedule) {
    for (int64_t i = 0; i < schedule->used; i++)
        if (schedule->transfers[i].awaits_help) return true;
    return false;
}

/* Point the receive into `target`, if it is under way, at the copy. */
static void redirect(struct schedule *schedule, const struct operand *target, char *copy) {
    struct span old = rte_part(&schedule->slots[target->slot], target->offset, 0);
    for (int64_t i = 0; i < schedule->used; i++) {
        struct transfer *transfer = &schedule->transfers[i];
        struct span *data = &transfer->data;
        if (!transfer->sends && data->base == old.base && data->shape == old.shape &&
            data->skip == old.skip)
            *data = rte_plain(copy, data->size);
    }
}

static char *place_in(const struct span *slots, const struct operand *operand) {
    return rte_displaced(slots[operand->slot].base, operand->offset);
}

static void switch_to(struct schedule *schedule, const struct span *copies, int64_t count) {
    for (const struct step *step = schedule->first; step != schedule->end; step++) {
        const struct operand *operands[] = {&step->target, &step->left, &step->right};
        for (int i = 0; i < 3; i++)
            if (operands[i]->slot)
                rte_pack(&schedule->slots[operands[i]->slot], operands[i]->offset,
                         place_in(copies, operands[i]), step->size);
        if (step->action == STEP_RECEIVE)
            redirect(schedule, &step->target, place_in(copies, &step->target));
    }
    for (int64_t i = 0; i < schedule->used; i++)
        if (schedule->transfers[i].sends) copy_send(&schedule->transfers[i]);
    for (int64_t i = 0; i < count; i++) schedule->slots[i] = copies[i];
}

void rte_schedule_use_copies(struct schedule *schedule, const struct span *copies, int64_t count) {
    engine_lock();
    while (awaits_help(schedule)) let_helper_finish();
    if (!schedule->done) switch_to(schedule, copies, count);
    engine_unlock();
}
