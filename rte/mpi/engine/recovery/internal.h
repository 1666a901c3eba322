/* What the engine needs of recovery.h's modules, and they of each other. All need the lock. */
#pragma once
#include "../recovery.h"
#include "../state.h"

/* ---- failures.c ---- */

void fail_peer(struct peer *peer);
void revoke_context(uint64_t context);
/* End all that waits in vain on communicators, and drop what nothing can receive any more. */
void fail_doomed_transfers(void);
/* Complete a transfer that is about to begin with its fault, if it has one. Tell whether it has. */
bool fail_if_doomed(struct transfer *transfer);

/* ---- standings.c ---- */

void standings_count_failure(const struct peer *peer);
/* False means that it was revoked already. */
bool standings_revoke(uint64_t context);
/* Tell whether messages for it may have been left over. */
bool standings_forget(const struct communicator *comm);
/* That of all transfers with this envelope, whoever their peer is. */
enum fault standings_fault(const struct frame *envelope);
bool standings_hold_up(const struct frame *pattern);

/* ---- rma_server.c ---- */

void rma_release_locks_of(const struct peer *peer);
