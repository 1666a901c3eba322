/* What the parts of the libfabric transport need of each other.
 *
 * A rank has one reliable-datagram endpoint (endpoint.c), and buffers that all its peers share
 * (packets.c). link.c finds out whether a peer can be reached, and watches that it stays so.
 * frames.c cuts frames into packets, but for large data, which in_place.c writes where it belongs.
 */
#pragma once
#include "../../list.h"
#include "../ofi.h"
#include "../transport.h"

#if __has_include(<rdma/fabric.h>)
#define HAS_LIBFABRIC
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

enum packet_kind {
    PACKET_HELLO, /* with the sender's address */
    PACKET_WELCOME,
    /* The rest are numbered. */
    PACKET_PING,
    PACKET_FRAME, /* with the start of its payload */
    PACKET_MORE,
    /* These are in_place.c's. */
    PACKET_OFFER, /* an RTS for data that can be written */
    PACKET_REQUEST, /* a CTS with no key */
    PACKET_RENEWED_OFFER,
    PACKET_TARGET, /* a CTS with a key, or with the news that there will be none */
    PACKET_WRITTEN, /* a DATA frame whose payload is already in its place */
};

struct packet {
    uint64_t password; /* for this sender and this receiver, made from the job's secret */
    int32_t sender;
    uint32_t number;
    struct frame frame; /* `transport_short` is the packet's kind */
    char payload[];
};

struct operation { /* anything that is posted to the endpoint */
    struct fi_context2 context; /* first, so that each is the address of the other */
    /* `failure` is NULL if all went well. */
    void (*finish)(struct operation *operation, size_t size, const char *failure);
};

enum link_state { UNKNOWN, GREETING, REACHED, LOST, LEFT_TO_TCP };

struct link { /* exists only for a peer that we have dealt with */
    struct node node; /* among those that greet; first, so that each is the address of the other */
    struct peer *peer;
    enum link_state state;
    fi_addr_t address;
    uint64_t password_out, password_in;
    uint32_t number_out, number_in; /* of the next packets */
    int in_flight; /* operations whose completions are to come */
    struct early_packet *early; /* those that have overtaken another, in their order */
    struct list exposures, writes, departures; /* see in_place.c */

    int host;
    bool owes_greeting, has_heard_hello, has_warned;
    uint32_t number_checked, number_pinged; /* `number_out` at those times */
    /* Times of link.c's own clock; 0 while there is no such trouble. */
    double since; /* when it began to greet, or was lost */
    double refused_since, missing_since, silent_since;
    char *loss; /* why the job must end */
    struct link *next;
};

/* ---- endpoint.c ---- */

extern struct fabric {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *addresses;
    struct fid_cq *completions;
    struct fid_ep *endpoint; /* NULL unless it can be used */
    int wait_fd; /* -1 if the provider has none */
    int packet_size;
    int64_t pinnable; /* bytes that transfers in place may yet register */
    const char *(*strerror)(int code);
} fabric;

const char *endpoint_load(void);
bool endpoint_describe(int index, struct ofi_offer *offer);
const char *endpoint_open(int index, int packet_size, int64_t most_pinned);
const char *endpoint_address(size_t *size);
/* Returns 0 or a negative code of libfabric's. */
int endpoint_register(void *memory, size_t size, uint64_t access, struct fid_mr **region);
void endpoint_close(void);

/* ---- packets.c ---- */

enum { MOST_IN_FLIGHT = 512, POSTED_RECEIVES = 64 };

/* Returns 0 or a negative code of libfabric's. */
int packets_start(void);
/* Send `frame` and `size` bytes of `data`, from `offset`. False means not now. */
bool packet_send(struct link *link, enum packet_kind kind, const struct frame *frame,
                 const struct span *data, int64_t offset, int64_t size);
/* Take the completions that have come, and tell whether there were any. */
bool packets_poll(void);
int operations_in_flight(void);
/* Take the result of posting an operation, and tell whether the provider has accepted it. */
bool operation_posted(struct link *link, ssize_t result, bool completes);
void operation_finished(struct link *link, const char *failure);

/* Only a provider over sockets is given packets this large. */
static inline bool uses_sockets(void) { return fabric.packet_size > EAGER_LIMIT; }

static inline int64_t packet_room(void) { return fabric.packet_size - sizeof(struct packet); }

/* ---- link.c ---- */

/* Returns 0 or an errno. */
int links_start(const struct ofi_settings *settings);
struct link *link_of(struct peer *peer);
void link_connect(struct peer *peer);
void link_set_address(struct peer *peer, const char *address, size_t size, int host);
void link_give_up(struct peer *peer, const char *reason);
bool link_yield_to_tcp(struct peer *peer);
void link_forget(struct peer *peer);
/* Anyone may have sent it. */
void link_take_packet(const struct packet *packet, size_t size);
void link_refused(struct link *link);
void link_failed(struct link *link, const char *failure);
bool links_poll(void);
int links_timer(void);
void links_serve(void);
void links_leave_to_parent(void);

/* ---- frames.c ---- */

extern const struct transport ofi_transport;

bool frames_begin(struct peer *peer, const struct frame *frame);
/* Packets come in their order. False means that the peer has broken the protocol. */
bool frames_take(struct link *link, const struct packet *packet, int64_t payload_size);

/* ---- in_place.c ---- */

/* Whether `in_place_write` must have this frame. */
bool in_place_concerns(const struct transfer *transfer);
enum write_outcome in_place_write(struct link *link, struct transfer *transfer);
/* As `frames_take`. */
bool in_place_take(struct link *link, const struct packet *packet, int64_t payload_size);
/* Close a receive's buffer, as its DATA has come. Return the bytes that were open. */
int64_t in_place_conceal(struct link *link, uint64_t token);
/* Give the program its buffers back. Their transfers stay unfinished. */
void in_place_abandon(struct link *link);
/* Also those that the provider has yet to be done with, which return to the outbox. */
void in_place_forget(struct link *link);

#endif
