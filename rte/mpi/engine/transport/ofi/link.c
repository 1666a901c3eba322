/* Whether the fabric reaches a peer, and goes on doing so.
 *
 *     HELLO ->   <- WELCOME   any numbered packet ->
 *
 * A rank that gets no WELCOME in time calls by TCP, and the callee follows. One that has heard a
 * HELLO never gives up by itself, so the two cannot choose differently. Each packet has a password,
 * and no payload goes to an endpoint before it has shown its own.
 *
 * Most providers connect, retransmit and empty their queues only while they are polled. So a timer
 * has the progress thread poll them whenever the program does not.
 */
#include "internal.h"

#ifdef HAS_LIBFABRIC
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/timerfd.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "../../outbox.h"
#include "../../peers.h"
#include "../../recovery.h"
#include "../tcp/sha256.h"

/* Seconds. */
#define SHORTEST_TICK 1e-3
#define LONGEST_TICK 32e-3
#define CHECK_EVERY 0.5
#define TIME_TO_ANSWER 5.0 /* where TCP can take over */
#define TIME_TO_RECONNECT 2.0 /* while a buffer is open, which an interrupted call must wait for */
#define TIME_TO_ARRIVE 15.0 /* for a packet that others have overtaken */
#define WARN_AFTER 30.0
#define TIME_FOR_FIRST_CAUSE 3.0 /* if the peer has died, its launcher knows more than we do */

enum { POLLS_A_TICK = 64, LONGEST_REASON = 512 };
enum { HOST_UNTRIED, HOST_REACHED, HOST_UNREACHED };

struct early_packet {
    struct early_packet *next;
    size_t size;
    uint32_t number;
    _Alignas(struct packet) char packet[];
};

static struct ofi_settings settings;
static struct link **by_rank, *links;
static uint8_t *hosts;
static struct list greeting;
static int timer = -1;
static double tick;
static bool was_polled;
/* The clock stands still while this process does, as after Ctrl-Z. */
static double now = 1, latest_answer;

static const char *provider(void) { return fabric.info->fabric_attr->prov_name; }

static void set_timer(double seconds) {
    tick = seconds;
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value = to_timespec(seconds)}, NULL);
}

static uint64_t password(int sender, int receiver) {
    struct {
        char purpose[8];
        int32_t sender, receiver;
    } subject = {"rte-ofi", sender, receiver};
    uint8_t digest[SHA256_SIZE];
    uint64_t word;
    hmac_sha256(settings.secret, sizeof settings.secret, &subject, sizeof subject, digest);
    memcpy(&word, digest, sizeof word);
    return word;
}

int links_start(const struct ofi_settings *given) {
    settings = *given;
    by_rank = calloc(peers_job_size(), sizeof *by_rank);
    hosts = calloc(peers_job_size(), sizeof *hosts);
    if (!by_rank || !hosts) return ENOMEM;
    if ((timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0) return errno;
    set_timer(SHORTEST_TICK);
    return 0;
}

/* `peer->link` is left to TCP, which may take the peer over. */
struct link *link_of(struct peer *peer) {
    if (by_rank[peer->rank]) return by_rank[peer->rank];
    struct link *link = rte_allocate(sizeof *link);
    *link = (struct link){.peer = peer, .host = -1, .next = links};
    link->password_out = password(engine.self->rank, peer->rank);
    link->password_in = password(peer->rank, engine.self->rank);
    return by_rank[peer->rank] = links = link;
}

static void enter_state(struct link *link, enum link_state state) {
    if (link->state == GREETING) list_remove(&greeting, &link->node);
    if (state == GREETING) list_append(&greeting, &link->node);
    link->state = state;
    link->since = now;
}

/* ---- Losing a peer ---- */

/* All that follows when a peer cannot be served: its transfers never finish, and `check_links` ends
 * the job for that reason. */
static void lose_peer(struct link *link, const char *reason) {
    enter_state(link, LOST);
    in_place_abandon(link);
    link->loss = strcpy(rte_allocate(strlen(reason) + 1), reason);
}

static void lose_connection(struct link *link, const char *why) {
    char reason[LONGEST_REASON];
    struct utsname own;
    uname(&own);
    snprintf(reason, sizeof reason,
             "rank %d on %s has lost its connection to rank %d by %s: %s. Check the network; "
             "'--mca btl ^ofi' uses TCP",
             engine.self->rank, own.nodename, link->peer->rank, provider(), why);
    lose_peer(link, reason);
}

void link_forget(struct peer *peer) {
    if (!fabric.endpoint) return;
    for (int polls = 0; polls < POLLS_A_TICK && packets_poll(); polls++) continue;
    struct link *link = link_of(peer);
    enter_state(link, LOST);
    in_place_forget(link);
    free(link->loss);
    link->loss = NULL;
}

/* Where the job outlives a host, the launcher needs all of its time to find that one gone. */
static double time_for_first_cause(void) {
    if (!rte_tolerates_failures) return TIME_FOR_FIRST_CAUSE;
    return settings.patience ? settings.patience : WARN_AFTER;
}

void link_refused(struct link *link) {
    if (!link->refused_since) link->refused_since = now;
}

void link_failed(struct link *link, const char *failure) {
    if (link->state == REACHED) lose_connection(link, failure);
    link->owes_greeting = true;
}

/* ---- Choosing between the fabric and TCP ---- */

static void leave_to_tcp(struct link *link, const char *reason) {
    char line[LONGEST_REASON];
    struct utsname own;
    uname(&own);
    snprintf(line, sizeof line, "%s uses TCP to rank %d: %s", own.nodename, link->peer->rank,
             reason);
    if (settings.warns) rte_tell_once_a_host(line);
    enter_state(link, LEFT_TO_TCP);
    link->peer->transport = transport_default();
}

void link_give_up(struct peer *peer, const char *reason) {
    struct link *link = link_of(peer);
    if (link->state > GREETING || link->has_heard_hello) return;
    if (settings.falls_back) {
        leave_to_tcp(link, reason);
        peer->transport->connect(peer);
        return;
    }
    char line[LONGEST_REASON];
    snprintf(line, sizeof line, "cannot reach rank %d by ofi: %s. Allow tcp in '--mca btl'",
             peer->rank, reason);
    lose_peer(link, line);
}

bool link_yield_to_tcp(struct peer *peer) {
    struct link *link = link_of(peer);
    if (link->state > GREETING || !settings.falls_back) return false;
    char reason[LONGEST_REASON / 2];
    snprintf(reason, sizeof reason, "that rank has no way here by %s", provider());
    leave_to_tcp(link, reason);
    return true;
}

static void give_up_on_silence(struct link *link) {
    char reason[LONGEST_REASON / 2];
    snprintf(reason, sizeof reason, "it does not answer by %s on %s", provider(),
             fabric.info->domain_attr->name);
    link_give_up(link->peer, reason);
}

/* ---- Greeting ---- */

void link_connect(struct peer *peer) {
    if (fabric.endpoint && link_of(peer)->state == UNKNOWN) peers_ask_for_address(peer);
}

static void greet(struct link *link) {
    size_t size;
    const char *own = endpoint_address(&size);
    struct span address = rte_plain((char *)own, size);
    enum packet_kind kind = link->has_heard_hello ? PACKET_WELCOME : PACKET_HELLO;
    link->owes_greeting = !packet_send(link, kind, &(struct frame){0}, &address, 0, size);
}

static bool begin_greeting(struct link *link, const char *address, size_t size) {
    _Alignas(uint64_t) char padded[OFI_LONGEST_ADDRESS + 1] = "";
    memcpy(padded, address, MIN(size, OFI_LONGEST_ADDRESS));
    if (fi_av_insert(fabric.addresses, padded, 1, &link->address, 0, NULL) != 1) return false;
    enter_state(link, GREETING);
    set_timer(SHORTEST_TICK);
    return true;
}

void link_set_address(struct peer *peer, const char *address, size_t size, int host) {
    struct link *link = link_of(peer);
    if (link->state != UNKNOWN) return;
    link->host = host;
    if (hosts[host] == HOST_UNREACHED) /* to wait for each of its ranks would take minutes */
        give_up_on_silence(link);
    else if (begin_greeting(link, address, size))
        greet(link);
    else
        link_give_up(peer, "libfabric refuses its address");
}

static void take_hello(struct link *link, const char *address, size_t size) {
    if (link->state == UNKNOWN) begin_greeting(link, address, size);
    if (link->state != GREETING) return;
    link->has_heard_hello = true;
    greet(link);
}

static void ping(struct link *link) {
    if (packet_send(link, PACKET_PING, &(struct frame){0}, NULL, 0, 0))
        link->number_pinged = link->number_out;
}

static void establish(struct link *link) {
    enter_state(link, REACHED);
    latest_answer = now;
    link->refused_since = 0;
    if (link->host >= 0) hosts[link->host] = HOST_REACHED;
    if (settings.logs)
        fprintf(stderr, "rte: rank %d reaches rank %d by ofi, with %s on %s\n", engine.self->rank,
                link->peer->rank, provider(), fabric.info->domain_attr->name);
    link->number_pinged = link->number_out - 1;
    ping(link); /* it ends the peer's greeting */
    outbox_flush(link->peer);
    announce();
}

/* When many connect at once they are all slow, so any answer gives the others more time. */
static void end_overdue_greetings(void) {
    double limit = settings.falls_back ? TIME_TO_ANSWER : settings.patience;
    for (struct node *node = greeting.first, *next; node; node = next) {
        struct link *link = (struct link *)node;
        next = node->after;
        if (link->has_heard_hello || !limit || now - MAX(link->since, latest_answer) < limit)
            continue;
        if (hosts[link->host] == HOST_UNTRIED) hosts[link->host] = HOST_UNREACHED;
        give_up_on_silence(link);
    }
}

/* ---- Arrivals. Providers match packets in order, but may complete them in any. ---- */

static void keep_early(struct link *link, const struct packet *packet, size_t size) {
    struct early_packet *early = rte_allocate(sizeof *early + size), **place = &link->early;
    while (*place && (int32_t)((*place)->number - packet->number) < 0) place = &(*place)->next;
    *early = (struct early_packet){*place, size, packet->number};
    memcpy(early->packet, packet, size);
    *place = early;
    if (!link->missing_since) link->missing_since = now;
}

static void take_next(struct link *link, const struct packet *packet, size_t size) {
    link->number_in++;
    if (link->state != REACHED || frames_take(link, packet, size - sizeof *packet)) return;
    transport_reject(link->peer);
    lose_connection(link, "it has broken the protocol");
}

static void take_in_order(struct link *link, const struct packet *packet, size_t size) {
    if (packet->number != link->number_in) {
        if ((int32_t)(packet->number - link->number_in) > 0) keep_early(link, packet, size);
        return;
    }
    take_next(link, packet, size);
    for (struct early_packet *early; (early = link->early) && early->number == link->number_in;) {
        link->early = early->next;
        take_next(link, (struct packet *)early->packet, early->size);
        free(early);
    }
    link->missing_since = link->early ? now : 0;
}

/* NULL unless it comes from a rank of this job that the fabric may serve. */
static struct link *sender_of(const struct packet *packet, size_t size) {
    if (size < sizeof *packet || packet->sender < 0 || packet->sender >= peers_job_size())
        return NULL;
    struct link *link = by_rank[packet->sender];
    if (link) return packet->password == link->password_in ? link : NULL;
    if (packet->password != password(packet->sender, engine.self->rank)) return NULL;
    struct peer *peer = peers_find(engine.self->job, packet->sender);
    return peer->transport == &ofi_transport ? link_of(peer) : NULL;
}

void link_take_packet(const struct packet *packet, size_t size) {
    struct link *link = sender_of(packet, size);
    if (!link) return;
    enum packet_kind kind = packet->frame.transport_short;
    if (kind == PACKET_HELLO)
        take_hello(link, packet->payload, size - sizeof *packet);
    else if (link->state == GREETING)
        establish(link);
    if (kind >= PACKET_PING && link->state == REACHED) take_in_order(link, packet, size);
}

bool links_poll(void) {
    was_polled = true;
    bool has_moved = packets_poll();
    for (struct node *node = greeting.first; node; node = node->after)
        if (((struct link *)node)->owes_greeting) greet((struct link *)node);
    return has_moved;
}

/* ---- While the program is away ---- */

/* A provider may drop what was on its way when a connection broke, and connect again in silence. A
 * ping after the last packet either fails, or shows the receiver that some are missing. */
static void check_connection(struct link *link) {
    bool is_quiet = link->number_out == link->number_checked && !link->in_flight;
    bool has_open_buffers = link->exposures.length;
    bool is_in_doubt = link->number_pinged != link->number_out || link->refused_since;
    double patience = has_open_buffers ? TIME_TO_RECONNECT : settings.patience;
    link->number_checked = link->number_out;
    if (operations_in_flight()) link->refused_since = 0; /* a queue may just be full */
    if (link->missing_since && now - link->missing_since > TIME_TO_ARRIVE)
        lose_connection(link, "messages were lost");
    else if (link->refused_since && patience && now - link->refused_since > patience)
        lose_connection(link, "it cannot be made again");
    else if (is_quiet && (is_in_doubt || has_open_buffers))
        ping(link);
}

/* To us, a peer that is stopped looks like a network that drops all, so neither ends the job. */
static void warn_of_silence(struct link *link) {
    if (!link->in_flight || !link->silent_since) link->silent_since = now;
    if (now - link->silent_since < WARN_AFTER || link->has_warned) return;
    link->has_warned = true;
    fprintf(stderr, "rte: rank %d has had no answer from rank %d by %s for %g s\n",
            engine.self->rank, link->peer->rank, provider(), WARN_AFTER);
}

static void check_links(void) {
    end_overdue_greetings();
    for (struct link *link = links; link; link = link->next) {
        if (link->state == REACHED) check_connection(link);
        if (link->state == REACHED) warn_of_silence(link);
        if (link->loss && now - link->since > time_for_first_cause()) launcher_abort(link->loss);
    }
}

int links_timer(void) { return timer; }

void links_serve(void) {
    static double latest_tick, next_check;
    uint64_t expirations;
    if (read(timer, &expirations, sizeof expirations) < 0 || !fabric.endpoint) return;
    double real = clock_now();
    now += MIN(real - latest_tick, CHECK_EVERY);
    latest_tick = real;
    int polls = 0;
    if (!was_polled)
        while (polls < POLLS_A_TICK && links_poll()) polls++;
    was_polled = false;
    if (now >= next_check) {
        next_check = now + CHECK_EVERY;
        check_links();
    }
    set_timer(polls || greeting.length ? SHORTEST_TICK : MIN(2 * tick, LONGEST_TICK));
}

void links_leave_to_parent(void) {
    close(timer);
    timer = -1;
}
#endif
