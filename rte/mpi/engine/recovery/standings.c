/* Which contexts are revoked, and how many members of each communicator have failed.
 *
 * A context may be revoked before this process has made its communicator, and messages for it may
 * come after that is freed. So a revocation has a record of its own, which stays.
 */
#include <stdlib.h>

#include "../rma.h"
#include "internal.h"

enum { BUCKETS = 1024 };

enum role { COMMUNICATOR, REVOCATION, DEPENDENCE };

struct standing {
    uint64_t context;
    enum role role;
    uint64_t parent; /* of a dependence */
    const struct communicator *comm;
    int failures, acknowledged;
    int needed; /* acknowledgements, to cover the latest failure that a rank number addresses */
    struct standing *next;
};

static struct standing *buckets[BUCKETS];

static inline struct standing **bucket_of(uint64_t context) {
    return &buckets[context / LANES % BUCKETS];
}

static struct standing *find(uint64_t context, enum role role) {
    struct standing *each = *bucket_of(context);
    while (each && !(each->context / LANES == context / LANES && each->role == role))
        each = each->next;
    return each;
}

static struct standing *add(uint64_t context, enum role role) {
    struct standing *standing = rte_allocate(sizeof *standing), **bucket = bucket_of(context);
    *standing = (struct standing){.context = context, .role = role, .next = *bucket};
    return *bucket = standing;
}

/* ---- Failures ---- */

static void count_failure(struct standing *standing, const struct peer *peer) {
    const struct communicator *comm = standing->comm;
    for (int i = 0; i < comm->members->count; i++) {
        if (!rte_is_member_at(comm, i, peer)) continue;
        standing->failures++;
        if (i < comm->remote_size) standing->needed = standing->failures;
    }
}

void standings_count_failure(const struct peer *peer) {
    for (int i = 0; i < BUCKETS; i++)
        for (struct standing *each = buckets[i]; each; each = each->next)
            if (each->role == COMMUNICATOR) count_failure(each, peer);
}

void rte_watch_communicator(const struct communicator *comm) {
    engine_lock();
    struct standing *standing = add(comm->context, COMMUNICATOR);
    standing->comm = comm;
    for (struct peer *peer = engine.first_failed; peer; peer = peer->next_failed)
        count_failure(standing, peer);
    engine_unlock();
}

bool standings_forget(const struct communicator *comm) {
    for (struct standing **link = bucket_of(comm->context), *each; (each = *link);) {
        if (each->comm == comm || (each->context == comm->context && each->role == DEPENDENCE)) {
            *link = each->next;
            free(each);
        } else {
            link = &each->next;
        }
    }
    return find(comm->context, REVOCATION);
}

int rte_acknowledge(uint64_t context, int count) {
    engine_lock();
    struct standing *standing = find(context, COMMUNICATOR);
    count = standing->acknowledged = MAX(standing->acknowledged, MIN(count, standing->failures));
    engine_unlock();
    return count;
}

bool standings_hold_up(const struct frame *pattern) {
    const struct standing *standing = find(pattern->context, COMMUNICATOR);
    return pattern->source == RTE_ANY_SOURCE && standing &&
           standing->acknowledged < standing->needed;
}

/* ---- Revocation ---- */

bool standings_revoke(uint64_t context) {
    return !find(context, REVOCATION) && add(context, REVOCATION);
}

void rte_revoke_along(uint64_t context, uint64_t parent) {
    engine_lock();
    if (!find(context, DEPENDENCE)) add(context, DEPENDENCE)->parent = parent;
    engine_unlock();
}

static bool is_revoked(uint64_t context) {
    const struct standing *dependence = find(context, DEPENDENCE);
    return find(context, REVOCATION) || (dependence && is_revoked(dependence->parent));
}

/* A collective may wait for a rank that lives, but that waits for one that does not. So may a
 * window's Start and Wait. Partitioned messages, in the same lane, have contexts of their own. */
static bool needs_all_members(const struct frame *envelope) {
    int lane = envelope->context % LANES;
    if (lane == PARTITION_LANE)
        return envelope->tag == TAG_POSTED || envelope->tag == TAG_COMPLETED;
    return lane == SCHEDULE_LANE ||
           (lane == OBJECT_LANE && envelope->tag % KINDS != KIND_BETWEEN_LEADERS);
}

enum fault standings_fault(const struct frame *envelope) {
    if (is_revoked(envelope->context)) return FAULT_REVOKED;
    const struct standing *standing = find(envelope->context, COMMUNICATOR);
    bool is_broken = standing && standing->failures && needs_all_members(envelope);
    return is_broken ? FAULT_PROC_FAILED : NO_FAULT;
}
