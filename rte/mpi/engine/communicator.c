#include <stdlib.h>

#include "recovery/internal.h"

struct communicator *rte_communicator_new(int peers) {
    struct communicator *comm = calloc(1, sizeof *comm + peers * sizeof *comm->peers);
    if (comm) comm->references = 1;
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
    free(comm);
}
