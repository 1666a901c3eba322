/* Frames in packets, and the transport's two interfaces: to the engine, and to its caller. */
#include "internal.h"

#ifdef HAS_LIBFABRIC
#include <pthread.h>
#include <stdio.h>

#include "../../peers.h"
#include "../../progress.h"

/* ---- Writing ---- */

static bool write_at_once(struct peer *peer, const struct frame *frame, const struct span *data) {
    if (data->size > MIN(packet_room(), EAGER_LIMIT) || !fabric.endpoint) return false;
    struct link *link = link_of(peer);
    return link->state == REACHED && packet_send(link, PACKET_FRAME, frame, data, 0, data->size);
}

static enum write_outcome write_packets(struct link *link, struct transfer *transfer) {
    const struct frame *frame = &transfer->frame;
    while (transfer->moved < frame->length) {
        int64_t offset = MAX(transfer->moved, 0), size = MIN(frame->length - offset, packet_room());
        enum packet_kind kind = transfer->moved < 0 ? PACKET_FRAME : PACKET_MORE;
        if (!packet_send(link, kind, frame, &transfer->data, offset, size)) return WRITE_PARTIAL;
        transfer->moved = offset + size;
    }
    return WRITE_DONE;
}

/* We are a forked child, or the job has ended. */
static enum write_outcome discard(const struct peer *peer, const struct transfer *transfer) {
    static bool has_warned;
    if (!has_warned && (transfer->frame.kind == FRAME_EAGER || transfer->frame.kind == FRAME_RTS)) {
        has_warned = true;
        fprintf(stderr, "rte: a forked child of rank %d cannot send to rank %d\n",
                engine.self->rank, peer->rank);
    }
    return WRITE_DONE;
}

static enum write_outcome write_transfer(struct peer *peer, struct transfer *transfer) {
    if (!fabric.endpoint) return discard(peer, transfer);
    struct link *link = link_of(peer);
    if (link->state != REACHED) {
        link_connect(peer);
        return WRITE_PARTIAL;
    }
    return in_place_concerns(transfer) ? in_place_write(link, transfer)
                                       : write_packets(link, transfer);
}

/* ---- Reading ---- */

bool frames_begin(struct peer *peer, const struct frame *frame) {
    if (peer->offset >= 0) return false;
    peer->frame = *frame;
    return protocol_begin_frame(peer);
}

static bool take_payload(struct peer *peer, const char *payload, int64_t size) {
    return peer->offset >= 0 && size <= peer->frame.length - peer->offset &&
           protocol_take_payload(peer, payload, size);
}

bool frames_take(struct link *link, const struct packet *packet, int64_t size) {
    struct peer *peer = link->peer;
    const struct frame *frame = &packet->frame;
    switch (frame->transport_short) {
    case PACKET_PING: return true;
    case PACKET_FRAME:
        if (frame->kind == FRAME_DATA) in_place_conceal(link, frame->context);
        return frames_begin(peer, frame) && take_payload(peer, packet->payload, size);
    case PACKET_MORE: return take_payload(peer, packet->payload, size);
    default: return in_place_take(link, packet, size);
    }
}

static bool may_have_input(void) { return load_relaxed(&fabric.endpoint); }

static bool read_all(const uint64_t *word, uint64_t seen) {
    (void)word, (void)seen;
    return fabric.endpoint && links_poll();
}

/* A provider with nothing to wait on always says that there is more, so the engine takes naps. */
static int before_sleep(void) {
    if (!fabric.endpoint) return links_timer();
    struct fid *completions = &fabric.completions->fid;
    return fabric.wait_fd < 0 || fi_trywait(fabric.fabric, &completions, 1) ? -1 : fabric.wait_fd;
}

const struct transport ofi_transport = {
    .name = "ofi",
    .eager_limit = EAGER_LIMIT,
    .poll_cost = 8,
    .connect = link_connect,
    .write = write_transfer,
    .write_at_once = write_at_once,
    .may_have_input = may_have_input,
    .poll = read_all,
    .before_sleep = before_sleep,
    .service_fd = links_timer,
    .serve = links_serve,
    .yield_to_default = link_yield_to_tcp,
    .forget = link_forget,
    .close = endpoint_close,
};

/* ---- Setting up ---- */

/* To use or close the endpoint would break it for the parent. */
static void leave_to_parent(void) {
    fabric.endpoint = NULL;
    links_leave_to_parent();
}

static int start(const struct ofi_settings *settings) {
    engine_lock();
    int failure = links_start(settings);
    if (!failure) {
        peers_serve_job_by(&ofi_transport);
        transport_register(&ofi_transport);
        failure = progress_thread_start();
    }
    engine_unlock();
    return failure ? failure : pthread_atfork(NULL, NULL, leave_to_parent);
}

static void set_address(struct peer *peer, const char *address, size_t size, int host) {
    engine_lock();
    if (fabric.endpoint) link_set_address(peer, address, size, host);
    engine_unlock();
}

static void give_up(struct peer *peer, const char *reason) {
    engine_lock();
    link_give_up(peer, reason);
    engine_unlock();
}

static bool has_reached(struct peer *peer) {
    engine_lock();
    bool is_reached = link_of(peer)->state == REACHED;
    engine_unlock();
    return is_reached;
}

const struct ofi_interface *rte_ofi(void) {
    static const struct ofi_interface interface = {
        .load = endpoint_load,
        .describe = endpoint_describe,
        .open = endpoint_open,
        .address = endpoint_address,
        .start = start,
        .set_address = set_address,
        .give_up = give_up,
        .has_reached = has_reached,
    };
    return &interface;
}
#else
const struct ofi_interface *rte_ofi(void) { return NULL; }
#endif
