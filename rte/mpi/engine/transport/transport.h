/* What a transport is to the engine, and the engine to a transport.
 *
 * A transport carries frames to a peer reliably and in order. To add one, fill in a `struct
 * transport`, register it, and set it as the `transport` of the peers that it should serve. Its
 * functions are called under the engine's lock, unless they say otherwise.
 */
#pragma once
#include "../state.h"

enum write_outcome {
    WRITE_PARTIAL, /* `moved` tells how far it got; it is offered again */
    WRITE_DONE,
    WRITE_RETAINED, /* the transport has the transfer until it calls `outbox_release` */
};

/* Copying straight between the memories of two processes. */
struct direct_copy {
    int64_t eager_limit; /* for contiguous data, beyond which one copy beats two */
    bool (*can_access)(struct peer *peer);
    void (*give_up)(struct peer *peer);
    /* These two need no lock. */
    bool (*get)(struct peer *peer, char *here, uint64_t there, int64_t size);
    bool (*put)(struct peer *peer, char *here, uint64_t there, int64_t size);
    /* While the data of some send is not where its RTS said, peers must not trust their copies. */
    void (*count_moved_sends)(int change);
    bool (*has_moved_sends)(struct peer *peer);
    /* Put up a piece of work that exactly one `take_offer`, ours or a peer's, will get. */
    void (*offer)(uint32_t offer);
    bool (*take_offer)(struct peer *maker, uint32_t offer);
};

struct transport {
    const char *name;
    int64_t eager_limit; /* at most EAGER_LIMIT */
    int poll_cost; /* of a poll that finds nothing, in reads of memory */

    enum write_outcome (*write)(struct peer *peer, struct transfer *transfer);
    /* A hint, which needs no lock. */
    bool (*may_have_input)(void);
    /* Hand over what has arrived, but once `word` is no longer `seen`, an unexpected message is
     * better left for the receive to come. Tell whether there was anything. */
    bool (*poll)(const uint64_t *word, uint64_t seen);
    /* Return a descriptor that becomes readable when there is more, or -1 if there is already. */
    int (*before_sleep)(void);

    /* The rest may be NULL. */
    void (*after_sleep)(void);
    void (*connect)(struct peer *peer);
    /* Take a whole frame, with no further use of its data, or refuse it. */
    bool (*write_at_once)(struct peer *peer, const struct frame *frame, const struct span *data);
    /* Work that must go on whatever the program does, such as answering calls. The progress thread
     * runs `serve` whenever the descriptor is readable. */
    int (*service_fd)(void);
    void (*serve)(void);
    /* The peer has called by the default transport. Give it over to that, or refuse. */
    bool (*yield_to_default)(struct peer *peer);
    /* The peer has failed. Hand over what has come from it, let go of its transfers by
     * `outbox_fail` or `outbox_restore`, and neither hear it nor call it again. */
    void (*forget)(struct peer *peer);
    /* The job has ended, so peers may leave. */
    void (*close)(void);
    const struct direct_copy *direct_copy;
};

void transport_register(const struct transport *transport);
/* That of any peer for which no other has been set. */
const struct transport *transport_default(void);

/* A transport puts each frame into `peer->frame` and begins it. Then it hands over the payload in
 * any number of pieces, of which even an empty payload has one. Where it has stored a piece in
 * `peer->sink` itself, it only counts it. False means that the peer has broken the protocol. */
bool protocol_begin_frame(struct peer *peer);
bool protocol_take_payload(struct peer *peer, const char *payload, int64_t size);
bool protocol_count_payload(struct peer *peer, int64_t size);
/* Whether it is a small message whose receive has been posted. */
bool protocol_is_expected(const struct frame *frame);
/* End the job for that reason. */
void transport_reject(const struct peer *peer);
