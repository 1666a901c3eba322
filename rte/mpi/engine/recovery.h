/* Going on after a process has failed (ULFM). None of this runs unless the launcher has asked.
 *
 * The launcher is the only judge of who has failed, and tells all ranks in one order. A transfer
 * that cannot go on completes with FAULT_PROC_FAILED or FAULT_REVOKED.
 */
#pragma once
#include "collective.h"

#pragma GCC visibility push(default)

/* ---- What the launcher tells (recovery/notices.c); see rte.protocol.recovery ---- */

enum notice_kind { NOTICE_FAILED, NOTICE_REVOKED, NOTICE_AGREED };

struct notice {
    uint64_t subject; /* the job of the process that has failed, or else a context */
    uint32_t kind;
    int32_t number; /* the rank of that process, or else the agreement's among its context's */
    /* The rest is for an agreement. */
    int32_t flags[2]; /* of each group */
    int32_t failures; /* how many the launcher had told of by then */
    int32_t is_unacknowledged; /* one of those is a member's, which not all had acknowledged */
};

extern bool rte_tolerates_failures;

/* Obey the notices on this socket, whatever the program does. Returns 0 or an errno. */
int rte_tolerate_failures(int socket);
/* False means that it has not come yet. Its arrival is an event. */
bool rte_take_agreement(uint64_t context, int number, struct notice *outcome);

/* ---- Failed processes and their transfers (recovery/failures.c) ---- */

/* In the launcher's order. NULL follows the last. */
struct peer *rte_failed_peer(int index);
/* What a transfer would end with if it began now, with no message there. `peer` may be NULL. */
enum fault rte_fault_ahead(const struct frame *envelope, const struct peer *peer);
/* Whether it waits for any source, of which one has failed and is not yet acknowledged. */
bool rte_is_held_up(const struct transfer *receive);
/* End such a receive with FAULT_PROC_FAILED, unless it has matched meanwhile. */
void rte_give_up_receive(struct transfer *receive);
void rte_revoke(uint64_t context);

/* ---- How each communicator stands (recovery/standings.c) ---- */

/* Count the failures among its members, until it is released. */
void rte_watch_communicator(const struct communicator *comm);
/* Have a private context be revoked along with the communicator's that it serves. */
void rte_revoke_along(uint64_t context, uint64_t parent);
/* Acknowledge the first so many failures of its members, and return how many are by now. */
int rte_acknowledge(uint64_t context, int count);

#pragma GCC visibility pop
