/* How a message gets from a send to a receive, on any transport.
 *
 * A small message goes at once, as EAGER, while its sender has credit. Any other is announced by a
 * request to send, and moves once its receive is known:
 *
 *     through the transport   RTS ->   <- CTS    DATA ->
 *     by direct copy          RTS ->   <- FIN
 *     by two direct copies    RTS ->   <- HELP   HELPED ->   <- FIN
 *     from device to device   RTS ->   <- CTS    EXPORT ->   <- FIN
 *
 * HELP offers the second half to the sender. If the sender is busy elsewhere and has not taken the
 * offer when the first half is done, the receiver takes it back, so it never waits for help. A
 * receiver that is itself sending asks for none: in an exchange every core has a copy to make.
 *
 * A CTS with an address says that the receiver could map a device's memory. If it then cannot map
 * what EXPORT describes, it sends a CTS without one.
 */
#include "protocol.h"

#include <stdlib.h>
#include <string.h>

#include "credit.h"
#include "matching.h"
#include "memory/memory.h"
#include "outbox.h"
#include "recovery/internal.h"
#include "tokens.h"
#include "transport/transport.h"

enum {
    SHARED_COPY = 128 * 1024, /* from here on, two cores copy faster than one */
    DEFERRED_COPY = 1024 * 1024, /* from here on, starting a receive does not wait for its copy */
    WORTH_MAPPING = 64 * 1024,
    PAGE = 4096,
};

static uint32_t offers;

/* ---- Sending ---- */

static inline void send_payload(struct transfer *send, enum frame_kind kind, int64_t length) {
    send->frame.kind = kind;
    send->frame.length = length;
    if (send->data.memory) send->data.memory->begin_pipeline(send);
    outbox_add(send);
}

bool protocol_send_at_once(struct peer *peer, struct frame *frame, const struct span *data) {
    const struct transport *transport = peer->transport;
    if (!transport->write_at_once || peer->first_out || !credit_allows(peer, data->size))
        return false;
    if (engine.has_trouble && (peer->has_failed || standings_fault(frame))) return false;
    frame->kind = FRAME_EAGER;
    frame->length = data->size;
    if (!transport->write_at_once(peer, frame, data)) return false;
    credit_spend(peer, data->size);
    peer->serial_out++;
    count_frame_out(peer);
    return true;
}

/* A rank that shares its core seldom reads, and a collective's senders would fill its inbox. */
static inline int64_t eager_limit_for(const struct transfer *send,
                                      const struct direct_copy *direct) {
    bool is_one_of_many = engine.is_oversubscribed && send->frame.context % LANES == SCHEDULE_LANE;
    return direct->eager_limit >> is_one_of_many;
}

void protocol_send(struct transfer *send, bool synchronous) {
    struct peer *peer = send->peer;
    const struct direct_copy *direct =
        rte_is_plain(&send->data) ? peer->transport->direct_copy : NULL;
    int64_t size = send->data.size;
    int64_t limit = direct ? eager_limit_for(send, direct) : peer->transport->eager_limit;
    bool is_small = size <= limit;
    send->sends = true;
    if (engine.has_trouble && fail_if_doomed(send)) return;
    send->serial = ++peer->serial_out;
    count_outstanding(send);
    if (engine.simulator) {
        if (engine.simulator->send(send, synchronous)) complete(send);
    } else if (is_small && !synchronous && credit_allows(peer, size)) {
        credit_spend(peer, size);
        send_payload(send, FRAME_EAGER, size);
    } else {
        uint64_t address = direct ? (uintptr_t)send->data.base : 0;
        struct control control = {token_issue(send), is_small && !synchronous, address, size};
        send->frame.kind = FRAME_RTS;
        outbox_add_control(peer, send->frame, control);
    }
}

void protocol_cancel(struct transfer *transfer) {
    if (engine.simulator) {
        engine.simulator->cancel(transfer);
    } else if (transfer->sends) {
        if (transfer->token)
            outbox_reply(transfer->peer, FRAME_CANCEL, transfer->token, (struct control){0});
    } else if (matching_withdraw(transfer)) {
        transfer->cancelled = true;
        complete(transfer);
    }
}

/* ---- Rendezvous ---- */

static inline int64_t first_half(int64_t size) { return size / 2 / PAGE * PAGE; }

static void acknowledge(struct transfer *receive) {
    outbox_reply(receive->peer, FRAME_FIN, receive->remote.token, (struct control){0});
    complete(receive);
}

static void ask_for_data(struct transfer *receive, bool could_map) {
    struct control wanted = {token_issue(receive), 0, could_map, receive->data.size};
    outbox_reply(receive->peer, FRAME_CTS, receive->remote.token, wanted);
}

static void conclude_copy(struct transfer *receive, bool copied) {
    const struct direct_copy *direct = receive->peer->transport->direct_copy;
    bool is_stale = direct->has_moved_sends(receive->peer);
    if (copied && !is_stale) {
        acknowledge(receive);
        return;
    }
    if (!is_stale) direct->give_up(receive->peer);
    ask_for_data(receive, false);
}

static void share_copy(struct transfer *receive, const struct direct_copy *direct) {
    struct peer *peer = receive->peer;
    char *here = receive->data.base;
    uint64_t there = receive->remote.address;
    int64_t size = receive->data.size, half = first_half(size);
    offers = offers % INT32_MAX + 1;
    direct->offer(offers);
    struct frame help = {.kind = FRAME_HELP, .tag = offers, .context = receive->remote.token};
    struct control target = {token_issue(receive), 0, (uintptr_t)here, size};
    outbox_add_control(peer, help, target);
    bool copied = direct->get(peer, here, there, half);
    if (direct->take_offer(engine.self, offers)) {
        token_release(receive);
        conclude_copy(receive, copied && direct->get(peer, here + half, there + half, size - half));
    } else {
        receive->awaits_help = true;
        receive->pull_failed = !copied;
    }
}

static void help_copy(struct transfer *send, uint32_t offer, const struct control *asked) {
    struct peer *peer = send->peer;
    const struct direct_copy *direct = peer->transport->direct_copy;
    int64_t half = first_half(asked->size), rest = asked->size - half;
    if (direct->can_access(peer) && direct->take_offer(peer, offer)) {
        bool copied = direct->put(peer, send->data.base + half, asked->address + half, rest);
        outbox_reply(peer, FRAME_HELPED, asked->token, (struct control){.size = copied});
    }
}

static inline bool shares_our_host(const struct peer *peer) {
    return peer->transport == engine.self->transport && peer->transport->direct_copy;
}

static void fetch_to_device(struct transfer *receive) {
    struct peer *peer = receive->peer;
    const struct span *data = &receive->data;
    struct transfer *own = NULL;
    if (peer == engine.self) own = token_find(peer, receive->remote.token, true);
    if (own) {
        rte_copy(&own->data, data);
        acknowledge(receive);
    } else {
        ask_for_data(receive,
                     data->memory->import && data->size >= WORTH_MAPPING && shares_our_host(peer));
    }
}

static bool export_instead(struct transfer *send, uint32_t receive) {
    struct memory *memory = send->data.memory;
    struct export export;
    if (!memory || !memory->export || !memory->export(send, &export)) return false;
    struct transfer *reply = transfer_new(send->peer, sizeof export);
    memcpy(reply->data.base, &export, sizeof export);
    reply->frame = (struct frame){.tag = send->token, .context = receive};
    reply->disposable = true;
    send_payload(reply, FRAME_EXPORT, sizeof export);
    return true;
}

/* The receive may have been withdrawn since its CTS, and its heir be in any kind of memory. */
static bool take_export(struct peer *peer, struct transfer *arrival) {
    struct export export = *(struct export *)arrival->data.base;
    struct transfer *receive = token_find(peer, peer->frame.context, false);
    free(arrival);
    if (!receive || receive->awaits_help || !shares_our_host(peer)) return false;
    token_release(receive);
    receive->remote.token = peer->frame.tag;
    struct memory *memory = receive->data.memory;
    if (memory && memory->import && memory->import(peer, &export, &receive->data) &&
        !peer->transport->direct_copy->has_moved_sends(peer))
        acknowledge(receive);
    else
        ask_for_data(receive, false);
    return true;
}

/* Get the data of a message that an RTS announced. */
static void fetch(struct transfer *receive) {
    struct peer *peer = receive->peer;
    const struct direct_copy *direct = peer->transport->direct_copy;
    const struct span *data = &receive->data;
    uint64_t there = receive->remote.address;
    if (peer->has_failed)
        complete_with(receive, FAULT_PROC_FAILED);
    else if (data->size == 0)
        acknowledge(receive);
    else if (data->memory)
        fetch_to_device(receive);
    else if (!direct || !there || data->shape || !direct->can_access(peer) ||
             direct->has_moved_sends(peer))
        ask_for_data(receive, false);
    else if (data->size < SHARED_COPY || engine.announced_sends)
        conclude_copy(receive, direct->get(peer, data->base, there, data->size));
    else
        share_copy(receive, direct);
}

bool protocol_fetch_deferred(void) {
    struct transfer *receive = engine.deferred;
    bool any = receive;
    store_relaxed(&engine.deferred, NULL);
    for (struct transfer *next; receive; receive = next) {
        next = receive->next;
        fetch(receive);
    }
    return any;
}

void protocol_fetch_unexpected(struct transfer *message) {
    matching_forget_rts(message);
    message->frame.kind = FRAME_DATA;
    message->allocates = message->on_loan = true;
    rte_accept(message, message->peer, &message->frame);
    fetch(message);
}

/* ---- Receiving ---- */

void rte_accept(struct transfer *receive, struct peer *sender, const struct frame *message) {
    receive->peer = sender;
    receive->frame = *message;
    if (message->length > receive->data.size && receive->allocates) {
        int misalignment = message->flags & ALIGNMENT_BITS;
        receive->block = rte_take_block(message->length + misalignment);
        receive->data = rte_plain(NULL, 0);
        if (receive->block)
            receive->data = rte_plain((char *)receive->block + misalignment, message->length);
        else
            receive->fault = FAULT_NO_MEMORY;
    } else if (message->length > receive->data.size) {
        receive->fault = FAULT_TRUNCATED;
    } else if (message->length < receive->data.size) {
        if (receive->completion && receive->completion->exact) receive->fault = FAULT_TRUNCATED;
        receive->data.size = message->length;
    }
}

static inline bool is_filling(const struct transfer *sink) {
    return sink->peer->sink == sink && sink->peer->offset >= 0;
}

int64_t protocol_arrived(const struct transfer *sink) {
    if (sink->done) return sink->data.size;
    return is_filling(sink) ? MIN(sink->peer->offset, sink->data.size) : 0;
}

void protocol_divert(struct transfer *sink, struct transfer *heir) {
    if (is_filling(sink))
        sink->peer->sink = heir;
    else
        token_pass_on(sink, heir);
}

/* The message holds its data, or will: it was eager, or has been fetched ahead of this receive. */
static void take_over(struct transfer *receive, struct transfer *message) {
    if (message->block && receive->allocates && receive->data.size == 0) {
        receive->peer = message->peer;
        receive->frame = message->frame;
        receive->block = message->block;
        receive->data = message->data;
    } else {
        rte_accept(receive, message->peer, &message->frame);
        int64_t present = MIN(protocol_arrived(message), receive->data.size);
        rte_unpack(&receive->data, 0, message->data.base, present);
        if (message->block) rte_give_back_block(message->block, message->data.size);
    }
    if (message->data.size < receive->data.size) { /* what took it in had no room for the rest */
        receive->data.size = message->data.size;
        receive->fault = message->fault ? message->fault : FAULT_TRUNCATED;
    }
    if (rte_is_broken_off(message->fault)) receive->fault = message->fault;
    if (message->frame.kind == FRAME_EAGER || message->on_loan)
        credit_release(message->peer, message->frame.length);
    if (message->done)
        complete(receive);
    else
        protocol_divert(message, receive);
}

void protocol_deliver(struct transfer *receive, struct transfer *message) {
    if (engine.simulator) {
        engine.simulator->receive(receive, message);
        return;
    }
    receive->serial = message->serial;
    if (message->frame.kind != FRAME_RTS) {
        take_over(receive, message);
    } else {
        rte_accept(receive, message->peer, &message->frame);
        receive->remote = message->remote;
        if (receive->data.size < DEFERRED_COPY || !receive->remote.address) {
            fetch(receive);
        } else {
            receive->next = engine.deferred;
            store_relaxed(&engine.deferred, receive);
            announce();
        }
    }
    free(message);
}

void protocol_receive(struct transfer *receive) {
    if (engine.has_trouble && fail_if_doomed(receive)) return;
    struct transfer *message = matching_find_unexpected(&receive->frame);
    count_outstanding(receive);
    if (message) {
        matching_remove_unexpected(message);
        protocol_deliver(receive, message);
    } else if (engine.simulator) {
        engine.simulator->receive(receive, NULL);
    } else {
        matching_post(receive);
    }
}

/* ---- Arrivals ---- */

static struct transfer *add_unexpected(struct peer *peer, int64_t size, struct control remote) {
    struct transfer *message = transfer_new(peer, size);
    message->frame = peer->frame;
    message->serial = peer->serial_in;
    message->remote = remote;
    matching_add_unexpected(message);
    announce();
    return message;
}

/* Return the receive that the arriving message matches, if there is one. */
static struct transfer *match(struct peer *peer) {
    struct transfer *receive = matching_take_posted(&peer->frame);
    peer->serial_in++;
    if (receive) {
        receive->serial = peer->serial_in;
        rte_accept(receive, peer, &peer->frame);
    }
    return receive;
}

static bool take_rts(struct peer *peer, const struct control *control) {
    int64_t largest = control->lacks_credit ? EAGER_LIMIT : INT64_MAX / 2;
    if (!control->token || control->size < 0 || control->size > largest) return false;
    peer->frame.length = control->size;
    struct transfer *receive = match(peer);
    if (receive) {
        receive->remote = *control;
        fetch(receive);
    } else {
        add_unexpected(peer, 0, *control);
    }
    return true;
}

/* Drop the RTS, unless a receive or a probe has taken it. */
static void take_cancel(struct peer *peer, uint32_t token) {
    struct transfer *message = matching_find_rts(peer, token);
    if (!message) return;
    matching_remove_unexpected(message);
    free(message);
    outbox_reply(peer, FRAME_CANCELLED, token, (struct control){0});
}

static bool take_reply_to_send(struct peer *peer, const struct control *control) {
    struct transfer *send = token_find(peer, peer->frame.context, true);
    if (!send || control->size < 0 || control->size > send->data.size) return false;
    if (peer->frame.kind == FRAME_HELP) {
        if (!peer->transport->direct_copy || !rte_is_plain(&send->data)) return false;
        help_copy(send, peer->frame.tag, control);
        return true;
    }
    if (peer->frame.kind == FRAME_CTS && control->address && export_instead(send, control->token))
        return true;
    token_release(send);
    if (peer->frame.kind == FRAME_CTS) {
        send->frame.context = control->token;
        send_payload(send, FRAME_DATA, control->size);
    } else {
        send->cancelled = peer->frame.kind == FRAME_CANCELLED && !send->fault;
        outbox_release(send);
    }
    return true;
}

static bool take_helped(struct peer *peer, bool copied) {
    struct transfer *receive = token_find(peer, peer->frame.context, false);
    if (!receive || !receive->awaits_help) return false;
    token_release(receive);
    receive->awaits_help = false;
    conclude_copy(receive, copied && !receive->pull_failed);
    return true;
}

static bool take_control(struct peer *peer) {
    const struct control *control = &peer->control;
    switch (peer->frame.kind) {
    case FRAME_RTS: return take_rts(peer, control);
    case FRAME_CTS:
    case FRAME_HELP:
    case FRAME_FIN:
    case FRAME_CANCELLED: return take_reply_to_send(peer, control);
    case FRAME_HELPED: return take_helped(peer, control->size);
    case FRAME_CANCEL: take_cancel(peer, peer->frame.context); return true;
    case FRAME_CREDIT:
        if (control->size < -RTE_MOST_ON_LOAN || control->size > RTE_MOST_ON_LOAN + peer->budget)
            return false;
        peer->credit += control->size;
        return true;
    default: return peer->frame.kind == FRAME_TRANSPORT;
    }
}

bool protocol_is_expected(const struct frame *frame) {
    return frame->kind == FRAME_EAGER && matching_has_receive_for(frame);
}

bool protocol_begin_frame(struct peer *peer) {
    const struct frame *frame = &peer->frame;
    struct transfer *sink = NULL;
    if (frame->kind == FRAME_EAGER) {
        if (frame->length < 0 || frame->length > EAGER_LIMIT) return false;
        if ((sink = match(peer))) {
            credit_refund(peer, frame->length);
        } else {
            credit_hold(peer, frame->length);
            sink = add_unexpected(peer, frame->length, (struct control){0});
        }
    } else if (frame->kind == FRAME_DATA) {
        sink = token_find(peer, frame->context, false);
        if (!sink || sink->awaits_help || frame->length < sink->data.size) return false;
        token_release(sink);
    } else if (frame->kind == FRAME_EXPORT) {
        if (frame->length != sizeof(struct export)) return false;
        sink = transfer_new(peer, frame->length);
    } else if (frame->length != sizeof peer->control) {
        return false;
    }
    peer->sink = sink;
    peer->offset = 0;
    return true;
}

bool protocol_count_payload(struct peer *peer, int64_t size) {
    peer->offset += size;
    if (peer->offset < peer->frame.length) return true;
    peer->offset = -FRAME_SIZE;
    count_frame_in(peer);
    if (!peer->sink) return take_control(peer);
    if (peer->frame.kind == FRAME_EXPORT) return take_export(peer, peer->sink);
    complete(peer->sink);
    return true;
}

bool protocol_take_payload(struct peer *peer, const char *payload, int64_t size) {
    struct transfer *sink = peer->sink;
    if (sink && sink->data.memory && size < peer->frame.length)
        sink->data.memory->begin_pipeline(sink);
    if (sink)
        rte_unpack(&sink->data, peer->offset, payload, MIN(size, sink->data.size - peer->offset));
    else
        memcpy((char *)&peer->control + peer->offset, payload, size);
    return protocol_count_payload(peer, size);
}
