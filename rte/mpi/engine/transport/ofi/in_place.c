/* Large data goes from the sender's buffer into the receiver's, by an RDMA write.
 *
 *     OFFER ->   <- TARGET   write, WRITTEN ->                         if the receive was waiting
 *     OFFER ->   <- REQUEST   RENEWED_OFFER ->   <- TARGET   ...       if it comes later
 *
 * A key cannot be taken back, so an interrupted call must wait for the write. That is why one is
 * given only in answer to a packet that has just come, and never to a sender that stopped or died
 * long ago. If either side cannot register its buffer, the data goes in packets.
 *
 * A registration covers one buffer for one transfer, and none is cached. So no key outlasts its
 * memory, or opens anything else. Meanwhile `awaits_help` keeps the buffer where it is.
 */
#include "internal.h"

#ifdef HAS_LIBFABRIC
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

#include "../../outbox.h"
#include "../../tokens.h"

enum { LARGEST_PIECE = 1 << 30, SOCKET_PIECE = 1 << 20, MOST_SOCKET_PIECES = 8 };

struct target { /* a receive's buffer, as the network knows it */
    uint64_t address, key;
    uint64_t is_open;
};

struct cts_with_target {
    struct control control;
    struct target target;
};

struct hold { /* on a transfer's buffer */
    struct node node; /* first, so that each is the address of the other */
    struct link *link;
    struct transfer *transfer; /* NULL once its peer has failed */
    struct fid_mr *region; /* NULL if the provider needs none */
    struct target target;
    int64_t size;
    /* Of a send only. */
    int64_t posted;
    int users; /* its pieces in flight, and the outbox */
    bool has_left_outbox;
};

struct piece {
    struct operation operation; /* first, so that each is the address of the other */
    struct hold *hold;
};

static const struct link *offering; /* while its OFFER is being matched */

static bool has_mode(int mode) { return fabric.info->domain_attr->mr_mode & mode; }

/* Otherwise a packet could overtake the data that it speaks of. */
static bool sends_follow_writes(void) { return fabric.info->tx_attr->msg_order & FI_ORDER_SAW; }

/* With no `access`, nothing is registered. */
static struct hold *take_hold(struct link *link, struct transfer *transfer, int64_t size,
                              uint64_t access) {
    struct fid_mr *region = NULL;
    if (!rte_is_plain(&transfer->data)) return NULL;
    if (access) {
        if (size > fabric.pinnable || endpoint_register(transfer->data.base, size, access, &region))
            return NULL;
        fabric.pinnable -= size;
    }
    struct hold *hold = rte_allocate(sizeof *hold);
    *hold = (struct hold){.link = link, .transfer = transfer, .region = region, .size = size};
    transfer->awaits_help = true;
    return hold;
}

static void release(struct hold *hold) {
    if (hold->region) {
        fi_close(&hold->region->fid);
        fabric.pinnable += hold->size;
    }
    if (hold->transfer) hold->transfer->awaits_help = false;
    free(hold);
}

static struct control control_of(const struct transfer *transfer) {
    struct control control;
    rte_pack(&transfer->data, 0, (char *)&control, sizeof control);
    return control;
}

static enum write_outcome send_as(struct link *link, enum packet_kind kind,
                                  const struct frame *frame, struct span data) {
    return packet_send(link, kind, frame, &data, 0, data.size) ? WRITE_DONE : WRITE_PARTIAL;
}

/* ---- The receiver ---- */

static void expose(struct link *link, struct transfer *receive, int64_t size) {
    /* A message that no receive holds yet may move to one at any time. */
    if (!receive->is_outstanding || receive->data.size != size) return;
    struct hold *hold = take_hold(link, receive, size, FI_REMOTE_WRITE);
    if (!hold) return;
    uint64_t address = has_mode(FI_MR_VIRT_ADDR) ? (uintptr_t)receive->data.base : 0;
    hold->target = (struct target){address, fi_mr_key(hold->region), true};
    list_append(&link->exposures, &hold->node);
}

/* It may be refused, and offered again. */
static enum write_outcome write_cts(struct link *link, struct transfer *transfer) {
    struct cts_with_target cts = {.control = control_of(transfer)};
    struct transfer *receive = token_find(link->peer, cts.control.token, false);
    bool is_answer = offering == link || transfer->frame.transport_short == PACKET_TARGET;
    if (!receive->awaits_help && rte_is_plain(&receive->data)) {
        if (!is_answer) return send_as(link, PACKET_REQUEST, &transfer->frame, transfer->data);
        expose(link, receive, cts.control.size);
    }
    if (receive->awaits_help) cts.target = ((struct hold *)link->exposures.last)->target;
    return send_as(link, PACKET_TARGET, &transfer->frame, rte_plain(&cts, sizeof cts));
}

int64_t in_place_conceal(struct link *link, uint64_t token) {
    for (struct node *node = link->exposures.first; node; node = node->after) {
        struct hold *hold = (struct hold *)node;
        if (hold->transfer->token != token) continue;
        int64_t size = hold->size;
        list_remove(&link->exposures, node);
        release(hold);
        return size;
    }
    return 0;
}

/* ---- The sender, whose writes are in the order of their frames in the outbox ---- */

/* NULL unless the token is that of a send that can be written. */
static struct transfer *writable_send(const struct link *link, uint64_t token) {
    struct transfer *send = token_find(link->peer, token, true);
    return send && rte_is_plain(&send->data) ? send : NULL;
}

static void prepare_write(struct link *link, uint64_t token, int64_t size, struct target target) {
    struct transfer *send = writable_send(link, token);
    if (!send || size <= 0 || size > send->data.size) return;
    struct hold *hold = take_hold(link, send, size, has_mode(FI_MR_LOCAL) ? FI_WRITE : 0);
    if (!hold) return;
    hold->target = target;
    hold->users = 1;
    list_append(&link->writes, &hold->node);
}

static void finish_piece(struct operation *operation, size_t size, const char *failure) {
    struct hold *hold = ((struct piece *)operation)->hold;
    struct link *link = hold->link;
    struct transfer *send = hold->transfer;
    (void)size;
    free(operation);
    operation_finished(link, failure);
    if (--hold->users) return;
    bool is_ours = send && hold->has_left_outbox;
    list_remove(&link->departures, &hold->node);
    release(hold);
    if (link->state != REACHED) {
        if (is_ours) outbox_restore(link->peer, send, send); /* there a failure will find it */
        return;
    }
    if (!sends_follow_writes()) {
        struct transfer *notice = transfer_new(link->peer, 0);
        notice->frame = send->frame;
        notice->disposable = true;
        outbox_add_counted(notice);
    }
    outbox_release(send);
}

/* A socket takes a few pieces faster than one. Many would use up the operations of all peers. */
static size_t piece_size(int64_t whole) {
    int64_t size = uses_sockets() ? MAX(whole / MOST_SOCKET_PIECES + 1, SOCKET_PIECE) : whole;
    return MIN(fabric.info->ep_attr->max_msg_size, (size_t)MIN(size, LARGEST_PIECE));
}

static bool post_piece(struct hold *hold) {
    if (operations_in_flight() >= MOST_IN_FLIGHT) return false;
    size_t size = MIN((size_t)(hold->size - hold->posted), piece_size(hold->size));
    struct iovec here = {hold->transfer->data.base + hold->posted, size};
    struct fi_rma_iov there = {hold->target.address + hold->posted, size, hold->target.key};
    void *descriptor = hold->region ? fi_mr_desc(hold->region) : NULL;
    struct piece *piece = rte_allocate(sizeof *piece);
    *piece = (struct piece){.operation.finish = finish_piece, .hold = hold};
    struct fi_msg_rma message = {&here, &descriptor, 1, hold->link->address, &there, 1, piece, 0};
    uint64_t flags = FI_COMPLETION | (sends_follow_writes() ? 0 : FI_DELIVERY_COMPLETE);
    if (!operation_posted(hold->link, fi_writemsg(fabric.endpoint, &message, flags), true)) {
        free(piece);
        return false;
    }
    hold->posted += size;
    hold->users++;
    return true;
}

/* Tell whether the buffer is free, as no piece is in flight. */
static bool stop_writing(struct hold *hold) {
    list_remove(&hold->link->writes, &hold->node);
    if (--hold->users) {
        list_append(&hold->link->departures, &hold->node);
        return false;
    }
    release(hold);
    return true;
}

static enum write_outcome write_data(struct link *link) {
    struct hold *hold = (struct hold *)link->writes.first;
    while (hold->posted < hold->size)
        if (!post_piece(hold)) return WRITE_PARTIAL;
    if (sends_follow_writes() &&
        !packet_send(link, PACKET_WRITTEN, &hold->transfer->frame, NULL, 0, 0))
        return WRITE_PARTIAL;
    hold->has_left_outbox = true;
    return stop_writing(hold) ? WRITE_DONE : WRITE_RETAINED;
}

/* ---- Frames ---- */

bool in_place_concerns(const struct transfer *transfer) {
    switch (transfer->frame.kind) {
    case FRAME_RTS:
    case FRAME_CTS: return control_of(transfer).size > EAGER_LIMIT;
    case FRAME_DATA: return transfer->awaits_help || transfer->data.size < transfer->frame.length;
    default: return transfer->frame.kind == FRAME_TRANSPORT;
    }
}

enum write_outcome in_place_write(struct link *link, struct transfer *transfer) {
    const struct frame *frame = &transfer->frame;
    if (frame->kind == FRAME_CTS) return write_cts(link, transfer);
    if (transfer->awaits_help) return write_data(link);
    enum packet_kind kind = frame->kind == FRAME_DATA ? PACKET_WRITTEN : PACKET_RENEWED_OFFER;
    if (frame->kind == FRAME_RTS)
        kind = writable_send(link, control_of(transfer).token) ? PACKET_OFFER : PACKET_FRAME;
    return send_as(link, kind, frame, transfer->data);
}

static bool deliver(struct peer *peer, const struct frame *frame, const struct control *control) {
    return frame->kind != FRAME_EAGER && frame->kind != FRAME_DATA && frames_begin(peer, frame) &&
           protocol_take_payload(peer, (const char *)control, sizeof *control);
}

/* Count a frame that the protocol must not act on, and answer it with the same words. */
static bool echo(struct peer *peer, struct frame frame, struct control control,
                 enum frame_kind kind) {
    frame.kind = FRAME_TRANSPORT;
    if (!deliver(peer, &frame, &control)) return false;
    frame.kind = kind;
    frame.transport_short = kind == FRAME_CTS ? PACKET_TARGET : PACKET_RENEWED_OFFER;
    outbox_add_control(peer, frame, control);
    return true;
}

bool in_place_take(struct link *link, const struct packet *packet, int64_t size) {
    struct peer *peer = link->peer;
    const struct frame *frame = &packet->frame;
    enum packet_kind kind = frame->transport_short;
    struct cts_with_target payload;
    if (kind == PACKET_WRITTEN)
        return frame->kind == FRAME_DATA &&
               in_place_conceal(link, frame->context) == frame->length &&
               frames_begin(peer, frame) && protocol_count_payload(peer, frame->length);
    size_t expected = kind == PACKET_TARGET ? sizeof payload : sizeof payload.control;
    if ((size_t)size != expected) return false;
    memcpy(&payload, packet->payload, size);
    if (kind == PACKET_RENEWED_OFFER)
        return token_find(peer, payload.control.token, false) &&
               echo(peer, *frame, payload.control, FRAME_CTS);
    if (kind == PACKET_REQUEST && writable_send(link, frame->context))
        return echo(peer, *frame, payload.control, FRAME_TRANSPORT);
    if (kind == PACKET_TARGET && payload.target.is_open)
        prepare_write(link, frame->context, payload.control.size, payload.target);
    offering = kind == PACKET_OFFER ? link : NULL;
    bool is_sound = deliver(peer, frame, &payload.control);
    offering = NULL;
    return is_sound;
}

void in_place_abandon(struct link *link) {
    for (struct node *node; (node = link->exposures.first); release((struct hold *)node))
        list_remove(&link->exposures, node);
    while (link->writes.first) stop_writing((struct hold *)link->writes.first);
}

/* A write to a host that is cut off may take minutes to fail. It only reads our buffer. */
void in_place_forget(struct link *link) {
    in_place_abandon(link);
    for (struct node *node = link->departures.first; node; node = node->after) {
        struct hold *hold = (struct hold *)node;
        hold->transfer->awaits_help = false;
        if (hold->has_left_outbox) outbox_restore(link->peer, hold->transfer, hold->transfer);
        hold->transfer = NULL;
    }
}
#endif
