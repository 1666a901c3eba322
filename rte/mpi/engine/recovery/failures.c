/* Ends the transfers that a failure or a revocation has left with no hope.
 *
 * All that involves a failed process ends at once, since nothing there uses our memory any more. A
 * living peer may, so with one of those only what has not matched is taken back: a receive at once,
 * and a send by asking the peer to cancel it. What has matched runs to its end.
 */
#include <stdlib.h>

#include "../credit.h"
#include "../matching.h"
#include "../outbox.h"
#include "../protocol.h"
#include "../tokens.h"
#include "../transport/transport.h"
#include "internal.h"

static enum fault fault_of(const struct frame *envelope, const struct peer *peer) {
    enum fault fault = standings_fault(envelope);
    return fault ? fault : peer && peer->has_failed ? FAULT_PROC_FAILED : NO_FAULT;
}

/* ---- What is about to begin ---- */

/* A message that had come in whole can still be received from a process that has failed. */
bool fail_if_doomed(struct transfer *transfer) {
    bool has_message = !transfer->sends && matching_find_unexpected(&transfer->frame);
    enum fault fault = fault_of(&transfer->frame, has_message ? NULL : transfer->peer);
    if (fault) complete_with(transfer, fault);
    return fault;
}

enum fault rte_fault_ahead(const struct frame *envelope, const struct peer *peer) {
    if (!load_relaxed(&engine.has_trouble)) return NO_FAULT;
    engine_lock();
    enum fault fault = fault_of(envelope, peer);
    if (!fault && standings_hold_up(envelope)) fault = FAULT_PROC_FAILED;
    engine_unlock();
    return fault;
}

/* ---- Receives from any source ---- */

bool rte_is_held_up(const struct transfer *receive) {
    if (!load_relaxed(&engine.has_trouble)) return false;
    engine_lock();
    bool is_held_up = matching_is_posted(receive) && standings_hold_up(&receive->frame);
    engine_unlock();
    return is_held_up;
}

void rte_give_up_receive(struct transfer *receive) {
    engine_lock();
    if (matching_withdraw(receive)) complete_with(receive, FAULT_PROC_FAILED);
    engine_unlock();
}

/* ---- What is under way ---- */

static void end_posted(struct transfer *receive) {
    enum fault fault = fault_of(&receive->frame, receive->peer);
    if (fault && matching_withdraw(receive)) complete_with(receive, fault);
}

static void end_rendezvous(struct transfer *transfer) {
    if (transfer->peer->has_failed) {
        token_release(transfer);
        transfer->awaits_help = false;
        transfer->fault = FAULT_PROC_FAILED;
        (transfer->sends ? outbox_release : complete)(transfer);
    } else if (transfer->sends && !transfer->fault &&
               (transfer->fault = standings_fault(&transfer->frame))) {
        protocol_cancel(transfer);
    }
}

/* A living sender cancels its own RTS. */
static void drop_unexpected(struct transfer *message) {
    bool is_settled = message->frame.kind == FRAME_RTS ? message->peer->has_failed : message->done;
    if (!is_settled || !standings_fault(&message->frame)) return;
    matching_remove_unexpected(message);
    if (message->frame.kind == FRAME_EAGER || message->on_loan)
        credit_release(message->peer, message->frame.length);
    if (message->block) rte_give_back_block(message->block, message->data.size);
    free(message);
}

void fail_doomed_transfers(void) {
    matching_visit_posted(end_posted);
    tokens_visit(end_rendezvous);
    matching_visit_unexpected(drop_unexpected);
    rte_page_hide();
    announce();
}

static void end_arrival(struct peer *peer) {
    if (peer->offset >= 0 && peer->frame.kind == FRAME_EXPORT)
        free(peer->sink);
    else if (peer->offset >= 0 && peer->sink)
        complete_with(peer->sink, FAULT_PROC_FAILED);
    peer->sink = NULL;
    peer->offset = -FRAME_SIZE;
}

void fail_peer(struct peer *peer) {
    if (peer->has_failed) return;
    if (peer->transport->forget) peer->transport->forget(peer);
    peer->has_failed = true;
    store_relaxed(&peer->gone, true);
    store_relaxed(&engine.has_trouble, true);
    struct peer **end = &engine.first_failed;
    while (*end) end = &(*end)->next_failed;
    *end = peer;
    standings_count_failure(peer);

    end_arrival(peer);
    outbox_abandon(peer);
    fail_doomed_transfers();
    rma_release_locks_of(peer);
    /* Its own counts have gone with it, and those of the living must still add up. */
    store_relaxed(&engine.sent, engine.sent - peer->frames_out);
    store_relaxed(&engine.received, engine.received - peer->frames_in);
}

struct peer *rte_failed_peer(int index) {
    engine_lock();
    struct peer *peer = engine.first_failed;
    while (peer && index--) peer = peer->next_failed;
    engine_unlock();
    return peer;
}

void revoke_context(uint64_t context) {
    if (!standings_revoke(context)) return;
    store_relaxed(&engine.has_trouble, true);
    fail_doomed_transfers();
}

void rte_revoke(uint64_t context) {
    engine_lock();
    revoke_context(context);
    engine_unlock();
    rte_progress_in_background(0);
}
