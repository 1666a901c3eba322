#pragma once
#include "state.h"

int peers_job_size(void);
struct peer *peers_find(uint64_t job, int rank);
/* Have the caller look up the peer's address. */
void peers_ask_for_address(struct peer *peer);
void peers_visit(void (*visit)(struct peer *));
/* Give it the ranks of our own job that would get the default transport, now or later. */
void peers_serve_job_by(const struct transport *transport);
