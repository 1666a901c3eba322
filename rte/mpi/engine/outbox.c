#include "outbox.h"

#include <stdlib.h>

#include "transport/transport.h"

struct transfer *transfer_new(struct peer *peer, int64_t size) {
    struct transfer *transfer = rte_allocate(sizeof *transfer + size);
    *transfer = (struct transfer){.peer = peer, .data = rte_plain(transfer + 1, size)};
    return transfer;
}

void outbox_release(struct transfer *transfer) {
    if (transfer->disposable) {
        free(transfer);
        return;
    }
    if (transfer->block) { /* see rte_copy_send */
        const struct direct_copy *direct = transfer->peer->transport->direct_copy;
        free(transfer->block);
        transfer->block = NULL;
        if (direct) direct->count_moved_sends(-1);
    }
    complete(transfer);
}

void outbox_fail(struct transfer *transfer) {
    transfer->fault = FAULT_PROC_FAILED;
    outbox_release(transfer);
}

void outbox_abandon(struct peer *peer) {
    for (struct transfer *transfer; (transfer = peer->first_out); outbox_fail(transfer))
        peer->first_out = transfer->next;
}

bool outbox_flush(struct peer *peer) {
    bool moved = false;
    for (struct transfer *transfer; (transfer = peer->first_out); moved = true) {
        struct transfer *next = transfer->next;
        int64_t before = transfer->moved;
        enum write_outcome outcome = peer->transport->write(peer, transfer);
        if (outcome == WRITE_PARTIAL) return moved || transfer->moved != before;
        peer->first_out = next;
        if (outcome == WRITE_DONE) outbox_release(transfer);
    }
    return moved;
}

static void mark_stalled(struct peer *peer) {
    if (peer->stalled) return;
    peer->stalled = true;
    peer->next_stalled = engine.stalled;
    store_relaxed(&engine.stalled, peer);
    announce(); /* a thread that sleeps must now watch for room */
}

void outbox_add_counted(struct transfer *transfer) {
    struct peer *peer = transfer->peer;
    transfer->moved = -FRAME_SIZE;
    transfer->next = NULL;
    if (peer->first_out) {
        peer->last_out->next = transfer;
        peer->last_out = transfer;
        return;
    }
    peer->first_out = peer->last_out = transfer;
    outbox_flush(peer);
    if (peer->first_out) mark_stalled(peer);
}

void outbox_add_control(struct peer *peer, struct frame frame, struct control control) {
    struct transfer *transfer = transfer_new(peer, 0);
    transfer->frame = frame;
    transfer->frame.length = sizeof control;
    transfer->remote = control;
    transfer->data = rte_plain(&transfer->remote, sizeof control);
    transfer->disposable = true;
    outbox_add(transfer);
}

void outbox_restore(struct peer *peer, struct transfer *first, struct transfer *last) {
    if (!peer->first_out) peer->last_out = last;
    last->next = peer->first_out;
    peer->first_out = first;
    mark_stalled(peer);
}

bool outbox_flush_stalled(void) {
    bool moved = false;
    struct peer **link = &engine.stalled;
    for (struct peer *peer; (peer = *link);) {
        moved |= outbox_flush(peer);
        if (peer->first_out) {
            link = &peer->next_stalled;
        } else {
            peer->stalled = false;
            store_relaxed(link, peer->next_stalled);
        }
    }
    return moved;
}
