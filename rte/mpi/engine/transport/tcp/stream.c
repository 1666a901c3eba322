/* Frames on TCP connections, which may break at any byte with nothing lost or repeated.
 *
 * Every frame's `transport_long` acknowledges the frames that its sender has received, and a sender
 * keeps each frame until then: a copy of a small one, a large one itself. When call.c has made a
 * new connection, each end says how much it has had, and the other goes on from that byte.
 */
#include <errno.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "../../outbox.h"
#include "../../progress.h"
#include "internal.h"

enum {
    LARGEST_COPIED = 256 * 1024, /* a larger send is complete only once it is acknowledged */
    ACKNOWLEDGE_AFTER = 128 * 1024, /* bytes that a peer keeps for us, if no reply has freed them */
    SMALL = 1024, /* up to here a copy and `send` beat `sendmsg` */
    DIRECT_READ = 4096, /* from here on, payload is read straight into its buffer */
    MOST_READY = 32,
    SEND_FLAGS = MSG_DONTWAIT | MSG_NOSIGNAL,
    /* The kernel doubles its wait at each, and so would oversleep the end of an outage. These take
     * three seconds on a fast network. */
    MOST_RETRANSMISSIONS = 4,
};

enum { ACKNOWLEDGEMENT, GOODBYE }; /* the tag of a FRAME_TRANSPORT */

#define AFTER_CLOSE 0.05 /* seconds until we call a peer that may just have left the job */

struct link {
    struct dialler dialler;
    struct peer *peer;
    int fd; /* -1 while there is no connection */
    bool awaits_room, write_failed;
    bool is_full; /* epoll has not told of room since a write found none */
    bool has_written; /* since the kernel last had nothing unacknowledged */
    bool has_stalled; /* that is why the last connection was given up */
    bool said_goodbye, heard_goodbye, has_warned;
    uint32_t frames_acknowledged, frames_written, frames_received;
    struct transfer *first_kept, *last_kept; /* written, and not acknowledged */
    int64_t kept_for_us; /* bytes that we have yet to acknowledge */
    struct position resumed_from;
    struct link *next;
};

static int epoll = -1;
static int connections;
static struct link *links, *latest; /* to connect, unless it has closed */
static char outgoing[256 * 1024], incoming[64 * 1024];

static struct link *link_of(struct peer *peer) {
    if (!peer->link) {
        struct link *link = peer->link = rte_allocate(sizeof *link);
        *link = (struct link){.peer = peer, .fd = -1, .next = links};
        link->dialler = (struct dialler){.peer = peer, .job = peer->job, .rank = peer->rank};
        links = link;
    }
    return peer->link;
}

static bool is_of_another_job(const struct peer *peer) { return peer->job != engine.self->job; }

static void send_own_frame(struct peer *peer, int tag) {
    outbox_add_control(peer, (struct frame){.kind = FRAME_TRANSPORT, .tag = tag},
                       (struct control){0});
}

/* ---- Keeping what may have to be written again ---- */

static struct transfer *copy_of(struct peer *peer, const struct frame *frame,
                                const struct span *data) {
    struct transfer *copy = transfer_new(peer, frame->length);
    copy->frame = *frame;
    copy->disposable = true;
    rte_pack(data, 0, copy->data.base, frame->length);
    return copy;
}

static enum write_outcome keep(struct link *link, struct transfer *transfer) {
    struct transfer *kept = transfer;
    if (!transfer->disposable && transfer->frame.length <= LARGEST_COPIED)
        kept = copy_of(link->peer, &transfer->frame, &transfer->data);
    kept->next = NULL;
    *(link->first_kept ? &link->last_kept->next : &link->first_kept) = kept;
    link->last_kept = kept;
    link->frames_written++;
    return kept == transfer ? WRITE_RETAINED : WRITE_DONE;
}

/* A count may be old, if its frame was cut in two by a break. False means that it is impossible. */
static bool take_acknowledgement(struct link *link, uint32_t frames) {
    if ((int32_t)(frames - link->frames_written) > 0) return false;
    for (; (int32_t)(frames - link->frames_acknowledged) > 0; link->frames_acknowledged++) {
        struct transfer *kept = link->first_kept;
        if (!kept) return false;
        link->first_kept = kept->next;
        outbox_release(kept);
    }
    return true;
}

/* ---- Connections ---- */

static int watch(struct link *link, int action) {
    struct epoll_event event = {EPOLLIN | (link->awaits_room ? EPOLLOUT : 0), {.ptr = link}};
    return epoll_ctl(epoll, action, link->fd, &event);
}

struct dialler *stream_dialler(struct peer *peer) { return &link_of(peer)->dialler; }

bool stream_is_connected(const struct peer *peer) { return ((struct link *)peer->link)->fd >= 0; }

struct position stream_disconnect(struct peer *peer) {
    struct link *link = link_of(peer);
    if (link->fd >= 0) {
        watch(link, EPOLL_CTL_DEL); /* closing would not do while a new child has it too */
        setsockopt(link->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
        close(link->fd);
        store_relaxed(&connections, connections - 1);
        if (latest == link) latest = NULL;
        link->fd = -1;
        link->awaits_room = link->is_full = link->write_failed = false;
    }
    return (struct position){link->frames_received, link->dialler.epoch, peer->offset};
}

static void redial(struct link *link, double delay) {
    stream_disconnect(link->peer);
    if (link->frames_acknowledged != link->resumed_from.frames)
        link->dialler.since = 0; /* this connection has worked, so the trouble is new */
    if (link->heard_goodbye)
        stream_lose(link->peer);
    else
        dialler_start(&link->dialler, delay);
}

static void reject(struct link *link) {
    stream_disconnect(link->peer);
    transport_reject(link->peer);
}

/* Queue again all that the peer lacks. */
static bool rewind_to(struct link *link, struct position delivered) {
    struct peer *peer = link->peer;
    if (!take_acknowledgement(link, delivered.frames)) return false;
    if (peer->first_out) peer->first_out->moved = -FRAME_SIZE;
    for (struct transfer *kept = link->first_kept; kept; kept = kept->next)
        kept->moved = -FRAME_SIZE;
    if (link->first_kept) outbox_restore(peer, link->first_kept, link->last_kept);
    link->first_kept = NULL;
    link->frames_written = link->frames_acknowledged;
    if (delivered.frames != link->frames_written) return false;
    if (delivered.offset == -FRAME_SIZE) return true;
    if (!peer->first_out || delivered.offset < -FRAME_SIZE ||
        delivered.offset >= peer->first_out->frame.length)
        return false;
    peer->first_out->moved = delivered.offset;
    return true;
}

void stream_resume(struct peer *peer, int fd, struct position delivered) {
    struct link *link = link_of(peer);
    /* A path that passes only small packets would otherwise be dialled for ever. */
    bool is_stuck = link->has_stalled && delivered.frames == link->resumed_from.frames &&
                    delivered.offset == link->resumed_from.offset;
    if (!is_stuck) link->dialler.since = 0;
    link->resumed_from = delivered;
    link->has_stalled = link->dialler.was_cut = false;
    link->fd = fd;
    store_relaxed(&connections, connections + 1);
    latest = link;
    if (!rewind_to(link, delivered))
        reject(link);
    else if (watch(link, EPOLL_CTL_ADD))
        redial(link, AFTER_CLOSE);
    outbox_flush(peer);
    announce();
}

void stream_lose(struct peer *peer) {
    struct link *link = link_of(peer);
    store_relaxed(&peer->gone, true);
    take_acknowledgement(link, link->frames_written);
    announce(); /* what is queued will be discarded */
}

/* ---- Writing ---- */

static int64_t write_once(int fd, struct transfer *transfer) {
    int64_t of_frame = MAX(-transfer->moved, 0), offset = MAX(transfer->moved, 0);
    int64_t size = transfer->frame.length - offset;
    char *frame = (char *)(&transfer->frame + 1) - of_frame;
    if (size <= SMALL || !rte_is_plain(&transfer->data)) {
        size = MIN(size, (int64_t)sizeof outgoing - of_frame);
        memcpy(outgoing, frame, of_frame);
        rte_pack(&transfer->data, offset, outgoing + of_frame, size);
        return send(fd, outgoing, of_frame + size, SEND_FLAGS);
    }
    struct iovec pieces[] = {{frame, of_frame}, {transfer->data.base + offset, size}};
    return sendmsg(fd, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 2}, SEND_FLAGS);
}

static enum write_outcome discard(struct link *link, const struct transfer *transfer) {
    bool is_message = transfer->frame.kind == FRAME_EAGER || transfer->frame.kind == FRAME_RTS;
    if (is_message && !link->heard_goodbye && !link->has_warned) {
        link->has_warned = true;
        fprintf(stderr, "rte: rank %d of a connected job has ended, or cannot be reached\n",
                link->peer->rank);
    }
    count_frame_in(link->peer); /* nobody else will count it */
    return WRITE_DONE;
}

static void connect_to(struct peer *peer) {
    struct link *link = link_of(peer);
    if (link->fd < 0 && !peer->gone) dialler_start(&link->dialler, 0);
}

static enum write_outcome write_transfer(struct peer *peer, struct transfer *transfer) {
    struct link *link = link_of(peer);
    if (peer->gone) return discard(link, transfer);
    if (link->fd < 0 || link->write_failed) {
        connect_to(peer);
        return WRITE_PARTIAL;
    }
    if (link->is_full && connections > 1) return WRITE_PARTIAL;
    link->has_written = true;
    if (transfer->moved == -FRAME_SIZE) {
        transfer->frame.transport_long = link->frames_received;
        link->kept_for_us = 0;
    }
    while (transfer->moved < transfer->frame.length) {
        int64_t written = write_once(link->fd, transfer);
        if (written >= 0) {
            transfer->moved += written;
        } else if (errno == EFAULT) {
            launcher_abort("the buffer of a send is no longer in memory");
            link->write_failed = true;
            break;
        } else if (errno != EINTR) {
            link->dialler.was_cut |= errno != EAGAIN && errno != EPIPE;
            /* What the peer has sent can still be read, and the reader then finds the break. */
            if ((link->write_failed = errno != EAGAIN)) shutdown(link->fd, SHUT_RDWR);
            break;
        }
    }
    link->is_full = transfer->moved < transfer->frame.length;
    if (link->awaits_room != link->is_full) {
        link->awaits_room = link->is_full;
        watch(link, EPOLL_CTL_MOD);
    }
    return link->awaits_room ? WRITE_PARTIAL : keep(link, transfer);
}

/* The copy that must be kept anyway stands in for the caller's record. */
static bool write_at_once(struct peer *peer, const struct frame *frame, const struct span *data) {
    const struct link *link = peer->link;
    if (data->size > SMALL || !link || link->fd < 0) return false;
    outbox_add_counted(copy_of(peer, frame, data));
    return true;
}

/* ---- Reading ---- */

/* `payload` is NULL if it has been read into its place. */
static bool take_payload(struct link *link, const char *payload, int64_t size) {
    struct peer *peer = link->peer;
    struct frame frame = peer->frame;
    bool is_last = peer->offset + size == frame.length, is_due = false;
    if (is_last) { /* first, so that any reply to the frame acknowledges it */
        link->frames_received++;
        is_due = link->kept_for_us >= ACKNOWLEDGE_AFTER || frame.length > LARGEST_COPIED;
        link->kept_for_us += sizeof(struct transfer) + MIN(frame.length, LARGEST_COPIED);
        link->heard_goodbye |= frame.kind == FRAME_TRANSPORT && frame.tag == GOODBYE;
    }
    if (payload ? !protocol_take_payload(peer, payload, size) : !protocol_count_payload(peer, size))
        return false;
    if (is_due && link->kept_for_us) {
        link->kept_for_us = 0;
        send_own_frame(peer, ACKNOWLEDGEMENT);
    }
    return true;
}

static bool take_bytes(struct link *link, const char *bytes, int64_t size) {
    struct peer *peer = link->peer;
    for (const char *end = bytes + size; bytes < end;) {
        if (peer->offset < 0) {
            int64_t step = MIN(end - bytes, -peer->offset);
            memcpy((char *)&peer->frame + FRAME_SIZE + peer->offset, bytes, step);
            bytes += step;
            if ((peer->offset += step) < 0) break;
            if (!take_acknowledgement(link, peer->frame.transport_long) ||
                !protocol_begin_frame(peer))
                return false;
        }
        int64_t step = MIN(end - bytes, peer->frame.length - peer->offset);
        if (!take_payload(link, bytes, step)) return false;
        bytes += step;
    }
    return true;
}

static bool read_from(struct link *link) {
    struct peer *peer = link->peer;
    const struct span *target = peer->offset >= 0 && peer->sink ? &peer->sink->data : NULL;
    bool is_direct = target && rte_is_plain(target) && target->size - peer->offset >= DIRECT_READ;
    int64_t size = is_direct
        ? recv(link->fd, target->base + peer->offset, target->size - peer->offset, MSG_DONTWAIT)
        : recv(link->fd, incoming, sizeof incoming, MSG_DONTWAIT);
    if (size > 0) {
        if (is_direct ? take_payload(link, NULL, size) : take_bytes(link, incoming, size))
            return true;
        peer->sink = NULL;
        peer->offset = -FRAME_SIZE;
        reject(link);
    } else if (size < 0 && errno == EFAULT) {
        stream_disconnect(peer);
        launcher_abort("the buffer of a receive is no longer in memory");
    } else if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
        link->dialler.was_cut |= size < 0 && errno != EPIPE;
        redial(link, AFTER_CLOSE);
    }
    return false;
}

static bool may_have_input(void) { return load_relaxed(&connections); }

static bool read_all(const uint64_t *word, uint64_t seen) {
    (void)word, (void)seen;
    if (!connections) return false;
    if (connections == 1 && latest) return read_from(latest); /* trying is quicker than asking */
    struct epoll_event events[MOST_READY];
    bool moved = false;
    for (int i = 0, count = epoll_wait(epoll, events, MOST_READY, 0); i < count; i++) {
        struct link *link = events[i].data.ptr;
        if (events[i].events & EPOLLOUT) link->is_full = false;
        if (events[i].events != EPOLLOUT && link->fd >= 0) moved |= read_from(link);
    }
    return moved;
}

static int before_sleep(void) { return epoll; }

/* ---- While the program is away ---- */

static bool kernel_has_delivered(const struct link *link) {
    int unacknowledged = 0;
    ioctl(link->fd, TIOCOUTQ, &unacknowledged); /* SIOCOUTQ, by the name that musl has too */
    return !unacknowledged;
}

static void check_connection(struct link *link) {
    struct tcp_info info;
    if (getsockopt(link->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info})) return;
    if (info.tcpi_state != TCP_ESTABLISHED) {
        while (link->fd >= 0 && read_from(link)) continue;
    } else if (MAX(info.tcpi_retransmits, info.tcpi_probes) >= MOST_RETRANSMISSIONS) {
        link->has_stalled = link->dialler.was_cut = true;
        redial(link, 0);
    } else if (kernel_has_delivered(link)) {
        link->has_written = false;
        link->dialler.since = 0;
    }
}

/* What a send has left with the kernel must arrive even if no more calls of MPI follow it. */
bool stream_check_all(void) {
    for (struct link *link = links; link; link = link->next)
        if (link->fd >= 0 && link->has_written) check_connection(link);
    return connections;
}

/* ---- The interface ---- */

static void forget(struct peer *peer) {
    struct link *link = peer->link;
    if (!link) return;
    while (link->fd >= 0 && read_from(link)) continue;
    stream_disconnect(peer);
    calls_hang_up(&link->dialler);
    dialler_stop(&link->dialler);
    for (struct transfer *kept; (kept = link->first_kept); outbox_fail(kept))
        link->first_kept = kept->next;
}

const struct transport tcp_transport = {
    .name = "tcp",
    .eager_limit = EAGER_LIMIT,
    .poll_cost = 8,
    .connect = connect_to,
    .write = write_transfer,
    .write_at_once = write_at_once,
    .may_have_input = may_have_input,
    .poll = read_all,
    .before_sleep = before_sleep,
    .service_fd = service_descriptor,
    .serve = service_run,
    .forget = forget,
    .close = diallers_stop_for_good,
};

/* A forked child must neither take what comes for its parent, nor keep the parent's port open. */
static void leave_to_parent(void) {
    close(epoll);
    epoll = -1;
    connections = 0;
    for (struct link *link = links; link; link = link->next) {
        if (link->fd >= 0) close(link->fd);
        link->fd = -1;
        link->peer->gone = true;
    }
    service_leave_to_parent();
}

int rte_tcp_start(int listener, const uint8_t secret[TCP_SECRET_SIZE], double patience, bool logs) {
    if ((epoll = epoll_create1(EPOLL_CLOEXEC)) < 0) return errno;
    engine_lock();
    tcp_settings = (struct tcp_settings){.patience = patience, .logs = logs};
    memcpy(tcp_settings.secret, secret, SECRET_SIZE);
    int failure = service_start(listener);
    if (!failure) {
        transport_register(&tcp_transport);
        announce(); /* a thread that sleeps must watch us too */
        failure = progress_thread_start();
    }
    engine_unlock();
    return failure ? failure : pthread_atfork(NULL, NULL, leave_to_parent);
}

void rte_tcp_set_address(struct peer *peer, int port, const char *addresses,
                         const uint8_t secret[TCP_SECRET_SIZE]) {
    engine_lock();
    if (peer->transport == &tcp_transport || peer->transport->yield_to_default)
        dialler_set_address(stream_dialler(peer), port, addresses, secret);
    engine_unlock();
}

bool rte_tcp_say_goodbye(void) {
    bool is_delivered = true;
    engine_lock();
    for (struct link *link = links; link; link = link->next) {
        struct peer *peer = link->peer;
        if (!is_of_another_job(peer) || peer->gone || !(link->dialler.epoch || peer->first_out))
            continue;
        if (!link->said_goodbye) send_own_frame(peer, GOODBYE);
        link->said_goodbye = true;
        is_delivered &= link->fd >= 0 && !peer->first_out && kernel_has_delivered(link);
    }
    engine_unlock();
    return is_delivered;
}
