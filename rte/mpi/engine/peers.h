#pragma once
#include "collective.h"
#include "state.h"

int peers_job_size(void);
struct peer *peers_find(uint64_t job, int rank);
struct peer *peers_find_in_own_job(int rank);

/* `rte_member`, for those who hold the lock. */
static inline struct peer *peers_member(const struct communicator *comm, int index) {
    int number = comm->members->numbers[index];
    return rte_known_peer(number) ?: peers_find_in_own_job(number);
}

/* Have the caller look up the peer's address. */
void peers_ask_for_address(struct peer *peer);
void peers_visit(void (*visit)(struct peer *));
/* Give it the ranks of our own job that would get the default transport, now or later. */
void peers_serve_job_by(const struct transport *transport);
