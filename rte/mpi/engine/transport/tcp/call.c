/* One socket on its way to being a connection: the handshake, and the choice among several.
 *
 * Two that dial each other must end up with one connection, or no acknowledgement could ride on a
 * reply. So after the handshake the one with the lower name chooses: it gives the connection the
 * next epoch and sends its position. The other drops any connection that it had, and replies with
 * its own. Nothing here blocks.
 */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "../../peers.h"
#include "internal.h"

/* Seconds. */
#define TIME_TO_CONNECT 2.0 /* two SYNs; later ones would come ever more seldom */
#define TIME_FOR_HELLO 10.0
#define TIME_FOR_PROOF 60.0 /* a caller that was merely stopped calls again */

enum { SILENCE_MS = 4000 }; /* of the other host's kernel, until a handshake is given up */

struct call {
    struct node node; /* first, so that each is the address of the other */
    int fd; /* -1 once the call has ended */
    enum stage stage;
    double began, deadline;
    struct dialler *dialler; /* NULL until a caller has proved itself */
    int address; /* of the dialler's, if we called; else -1 */
    struct handshake handshake;
    struct position position;
    size_t bytes_read; /* of what this stage awaits */
    struct call *next_of_dialler;
};

static struct list calls[STAGES], ended; /* the oldest first */

static void set_option(int fd, int level, int name, int value) {
    setsockopt(fd, level, name, &value, sizeof value);
}

static struct call *add_call(int fd, enum stage stage, double seconds) {
    struct call *call = rte_allocate(sizeof *call);
    double now = clock_now();
    *call = (struct call){
        .fd = fd, .stage = stage, .began = now, .deadline = now + seconds, .address = -1};
    list_append(&calls[stage], &call->node);
    service_wake_by(call->deadline);
    if (service_watch(EPOLL_CTL_ADD, fd, stage == CONNECTING ? EPOLLOUT : EPOLLIN, call)) {
        call->deadline = now;
        service_wake_by(now);
    }
    return call;
}

static void enter_stage(struct call *call, enum stage stage) {
    list_remove(&calls[call->stage], &call->node);
    list_append(&calls[stage], &call->node);
    call->stage = stage;
    call->bytes_read = 0;
}

static void attach(struct call *call, struct dialler *dialler) {
    call->dialler = dialler;
    call->next_of_dialler = dialler->calls;
    dialler->calls = call;
}

/* A process that is stopped answers late, so only the silence of its kernel ends a handshake. */
static void expect_live_host(int fd, bool expects) {
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, expects);
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, expects ? SILENCE_MS : 0);
    if (!expects) return;
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 1);
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
}

/* Return its descriptor. The record is freed later, since an event may still point to it. */
static int detach(struct call *call) {
    int fd = call->fd;
    service_watch(EPOLL_CTL_DEL, fd, 0, NULL);
    list_remove(&calls[call->stage], &call->node);
    list_append(&ended, &call->node);
    call->fd = -1;
    if (call->dialler) {
        struct call **link = &call->dialler->calls;
        while (*link != call) link = &(*link)->next_of_dialler;
        *link = call->next_of_dialler;
    }
    return fd;
}

static void hang_up_others(struct dialler *dialler, const struct call *kept, bool only_ours) {
    for (struct call *call = dialler->calls, *next; call; call = next) {
        next = call->next_of_dialler;
        bool is_ours = call->stage == CONNECTING || call->stage == AWAITING_ANSWER;
        if (call != kept && (is_ours || !only_ours)) close(detach(call));
    }
}

static void fail(struct call *call, int failure) {
    struct dialler *dialler = call->dialler;
    bool had_connected = call->stage != CONNECTING;
    close(detach(call));
    if (!dialler) return;
    double now = clock_now();
    if (call->address >= 0) dialler->failures[call->address] = failure;
    if (had_connected && now - call->began > TIME_FOR_HELLO && dialler->since)
        dialler->since = now; /* the network was up meanwhile, and the peer was slow */
    if (!dialler->calls && !(dialler->peer && stream_is_connected(dialler->peer)))
        dialler_retry(dialler);
}

/* A new socket's buffer takes any part of a handshake whole. */
static bool say(struct call *call, const void *bytes, size_t size, enum stage next) {
    ssize_t sent = send(call->fd, bytes, size, MSG_NOSIGNAL);
    if (sent != (ssize_t)size) {
        fail(call, sent < 0 ? errno : ENOBUFS);
        return false;
    }
    enter_stage(call, next);
    return true;
}

/* ---- Choosing one connection ---- */

static bool we_choose(const struct peer *peer) {
    const struct peer *self = engine.self;
    return self->job != peer->job ? self->job < peer->job : self->rank < peer->rank;
}

static void log_connection(const struct dialler *dialler, int fd) {
    char text[INET6_ADDRSTRLEN];
    fprintf(stderr, "rte: rank %d reaches rank %d on %s by tcp%s, at %s\n", engine.self->rank,
            dialler->rank, dialler->host, dialler->epoch > 1 ? " again" : "",
            address_text_of_remote(fd, text));
}

static void adopt(struct call *call) {
    struct dialler *dialler = call->dialler;
    hang_up_others(dialler, call, true);
    dialler_stop(dialler);
    int fd = detach(call);
    expect_live_host(fd, false);
    memset(dialler->failures, 0, sizeof dialler->failures);
    if (tcp_settings.logs) log_connection(dialler, fd);
    service_check_streams();
    stream_resume(dialler->peer, fd, call->position);
}

static bool has_chosen(const struct dialler *dialler) {
    for (const struct call *call = dialler->calls; call; call = call->next_of_dialler)
        if (call->stage == AWAITING_POSITION) return true;
    return stream_is_connected(dialler->peer);
}

/* Both ends have proved themselves. */
static void meet(struct call *call, const char *host) {
    struct dialler *dialler = call->dialler;
    memcpy(dialler->host, host, HOST_NAME_SIZE);
    call->deadline = NEVER;
    enter_stage(call, AWAITING_CHOICE);
    if (!we_choose(dialler->peer)) return;
    /* A caller that knows of our latest choice has lost it. Any other has only called twice. */
    if (has_chosen(dialler) && call->handshake.proof.epoch != dialler->epoch) {
        close(detach(call));
        return;
    }
    hang_up_others(dialler, call, false);
    dialler->epoch++;
    struct position received = stream_disconnect(dialler->peer);
    say(call, &received, sizeof received, AWAITING_POSITION);
}

static void take_choice(struct call *call) {
    struct dialler *dialler = call->dialler;
    if ((int32_t)(call->position.epoch - dialler->epoch) <= 0) { /* a later one has overtaken it */
        fail(call, ECONNRESET);
        return;
    }
    dialler->epoch = call->position.epoch;
    struct position received = stream_disconnect(dialler->peer);
    if (say(call, &received, sizeof received, AWAITING_CHOICE)) adopt(call);
}

/* ---- The caller's side ---- */

void call_place(struct dialler *dialler, int address) {
    const union address *callee = &dialler->addresses[address];
    int fd = socket(callee->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connect(fd, &callee->any, address_size(callee)) && errno != EINPROGRESS)) {
        dialler->failures[address] = errno;
        if (fd >= 0) close(fd);
        return;
    }
    struct call *call = add_call(fd, CONNECTING, TIME_TO_CONNECT);
    call->address = address;
    attach(call, dialler);
}

static void say_hello(struct call *call) {
    int failure = 0;
    getsockopt(call->fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    if (failure || service_watch(EPOLL_CTL_MOD, call->fd, EPOLLIN, call)) {
        fail(call, failure ? failure : errno);
        return;
    }
    struct hello *hello = &call->handshake.hello;
    *hello = (struct hello){
        .caller_port = tcp_settings.port,
        .caller_job = engine.self->job,
        .caller_rank = engine.self->rank,
        .callee_job = call->dialler->job,
        .callee_rank = call->dialler->rank,
    };
    handshake_write_hello(&call->handshake);
    expect_live_host(call->fd, true);
    call->deadline = NEVER;
    say(call, hello, sizeof *hello, AWAITING_ANSWER);
}

static void take_answer(struct call *call) {
    struct dialler *dialler = call->dialler;
    struct handshake *handshake = &call->handshake;
    if (!handshake_answer_is_right(handshake, dialler->secret)) {
        fail(call, WRONG_ANSWER);
        return;
    }
    hang_up_others(dialler, call, true);
    memset(dialler->failures, 0, sizeof dialler->failures); /* it lives, whatever others said */
    handshake->proof.epoch = dialler->epoch;
    handshake_write_proof(handshake, dialler->secret);
    if (!say(call, &handshake->proof, sizeof handshake->proof, AWAITING_CHOICE)) return;
    if (dialler->peer) {
        meet(call, handshake->answer.host);
        return;
    }
    dialler_stop(dialler);
    dialler->outcome = detach(call);
    expect_live_host(dialler->outcome, false);
    announce();
}

/* ---- The callee's side ---- */

void call_answer(int fd) { call_continue(add_call(fd, AWAITING_HELLO, TIME_FOR_HELLO)); }

static const uint8_t *secret_for(const struct hello *hello) {
    if (hello->callee_job == engine.self->job && hello->callee_rank == engine.self->rank)
        return tcp_settings.secret;
    return port_secret(hello->callee_job);
}

static void take_hello(struct call *call) {
    struct handshake *handshake = &call->handshake;
    bool is_ours = handshake_hello_is_ours(handshake);
    const uint8_t *secret = is_ours ? secret_for(&handshake->hello) : NULL;
    if (!secret) {
        if (is_ours) send(call->fd, "", 1, MSG_NOSIGNAL);
        close(detach(call));
        return;
    }
    handshake_write_answer(handshake, secret);
    expect_live_host(call->fd, true);
    call->deadline = clock_now() + TIME_FOR_PROOF;
    say(call, &handshake->answer, sizeof handshake->answer, AWAITING_PROOF);
}

static bool is_ours_to_serve(struct peer *peer) {
    const struct transport *transport = peer->transport;
    return transport == transport_default() ||
           (transport->yield_to_default && transport->yield_to_default(peer));
}

static void take_proof(struct call *call) {
    const struct hello *hello = &call->handshake.hello;
    const uint8_t *secret = secret_for(hello);
    if (!secret || !handshake_proof_is_right(&call->handshake, secret)) {
        close(detach(call));
    } else if (secret != tcp_settings.secret) {
        expect_live_host(call->fd, false);
        port_add_caller(hello->callee_job, detach(call));
    } else {
        struct peer *peer = peers_find(hello->caller_job, hello->caller_rank);
        if (peer->gone || !is_ours_to_serve(peer)) {
            close(detach(call));
            return;
        }
        char text[INET6_ADDRSTRLEN];
        attach(call, stream_dialler(peer));
        dialler_remember(call->dialler, hello->caller_port, address_text_of_remote(call->fd, text));
        meet(call, call->handshake.proof.host);
    }
}

/* ---- Events ---- */

static void take_part(struct call *call) {
    struct handshake *handshake = &call->handshake;
    const struct {
        void *place;
        size_t size;
        void (*take)(struct call *);
    } parts[] = {
        [AWAITING_ANSWER] = {&handshake->answer, sizeof handshake->answer, take_answer},
        [AWAITING_HELLO] = {&handshake->hello, sizeof handshake->hello, take_hello},
        [AWAITING_PROOF] = {&handshake->proof, sizeof handshake->proof, take_proof},
        [AWAITING_CHOICE] = {&call->position, sizeof call->position, take_choice},
        [AWAITING_POSITION] = {&call->position, sizeof call->position, adopt},
    }, *part = &parts[call->stage];
    /* Frames may follow the last part, so never read beyond it. */
    ssize_t size = recv(call->fd, (char *)part->place + call->bytes_read,
                        part->size - call->bytes_read, 0);
    if (size > 0) {
        if ((call->bytes_read += size) == part->size) part->take(call);
    } else if (size == 0) {
        fail(call, call->stage == AWAITING_ANSWER && call->bytes_read ? WRONG_ANSWER : ECONNRESET);
    } else if (errno != EAGAIN && errno != EINTR) {
        fail(call, errno);
    }
}

void call_continue(struct call *call) {
    if (call->fd >= 0) (call->stage == CONNECTING ? say_hello : take_part)(call);
}

void calls_hang_up(struct dialler *dialler) { hang_up_others(dialler, NULL, false); }

bool calls_drop_beyond(enum stage stage, int limit) {
    if (calls[stage].length <= limit) return false;
    close(detach((struct call *)calls[stage].first));
    return true;
}

void calls_end_overdue(double now) {
    for (enum stage stage = 0; stage < STAGES; stage++)
        for (struct node *node = calls[stage].first, *next; node; node = next) {
            struct call *call = (struct call *)node;
            next = node->after;
            if (now >= call->deadline)
                fail(call, ETIMEDOUT);
            else
                service_wake_by(call->deadline);
        }
}

void calls_free_ended(void) {
    for (struct node *node; (node = ended.first); free(node)) list_remove(&ended, node);
}

void calls_leave_to_parent(void) {
    for (enum stage stage = 0; stage < STAGES; stage++)
        while (calls_drop_beyond(stage, 0)) continue;
}
