/* Each peer's queue of frames on their way to its transport. */
#pragma once
#include "state.h"

/* A transfer of the engine's own, with room for `size` bytes behind it. */
struct transfer *transfer_new(struct peer *peer, int64_t size);

/* Queue a frame that `engine.sent` already has, or will get from the caller. */
void outbox_add_counted(struct transfer *transfer);
void outbox_add_control(struct peer *peer, struct frame frame, struct control control);
/* The transport has no more use for a transfer: complete it, or free it. */
void outbox_release(struct transfer *transfer);
/* The same, since its peer has failed. */
void outbox_fail(struct transfer *transfer);
void outbox_abandon(struct peer *peer);
/* Put a chain of transfers back at the front, to be written again. */
void outbox_restore(struct peer *peer, struct transfer *first, struct transfer *last);
/* Write what the transport now takes, and tell whether that was anything. */
bool outbox_flush(struct peer *peer);
bool outbox_flush_stalled(void);

static inline void outbox_add(struct transfer *transfer) {
    if (transfer->peer->has_failed) {
        outbox_fail(transfer);
        return;
    }
    count_frame_out(transfer->peer);
    outbox_add_counted(transfer);
}

static inline void outbox_reply(struct peer *peer, enum frame_kind kind, uint32_t token,
                                struct control control) {
    outbox_add_control(peer, (struct frame){.kind = kind, .context = token}, control);
}
