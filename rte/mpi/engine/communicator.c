#include <stdlib.h>

#include "recovery/internal.h"

struct members *rte_members_new(int count) {
    struct members *members = malloc(sizeof *members + count * sizeof *members->numbers);
    if (members) *members = (struct members){.references = 1, .count = count};
    return members;
}

void rte_members_release(struct members *members) {
    if (members && !add_and_fetch(&members->references, -1)) free(members);
}

struct communicator *rte_communicator_new(struct members *members) {
    struct communicator *comm = malloc(sizeof *comm);
    if (!comm) return NULL;
    *comm = (struct communicator){.references = 1, .members = members};
    add_and_fetch(&members->references, 1);
    return comm;
}

void rte_communicator_retain(struct communicator *comm) { add_and_fetch(&comm->references, 1); }

void rte_communicator_release(struct communicator *comm) {
    if (!comm || add_and_fetch(&comm->references, -1)) return;
    if (rte_tolerates_failures) {
        engine_lock();
        if (standings_forget(comm)) fail_doomed_transfers();
        engine_unlock();
    }
    rte_members_release(comm->members);
    free(comm);
}
