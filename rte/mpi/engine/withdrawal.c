/* Takes the caller's buffers away from the engine, when a call ends by an exception. */
#include "withdrawal.h"

#include <sched.h>

#include "matching.h"
#include "outbox.h"
#include "protocol.h"
#include "transport/transport.h"

void withdrawal_let_helper_finish(void) {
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
    while (receive->awaits_help) withdrawal_let_helper_finish();
    protocol_cancel(receive);
    if (!receive->cancelled && !rte_is_broken_off(receive->fault) && !engine.simulator)
        give_up_message(receive);
    engine_unlock();
}

void withdrawal_copy_send(struct transfer *send) {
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
    while (send->awaits_help) withdrawal_let_helper_finish();
    withdrawal_copy_send(send);
    engine_unlock();
}
