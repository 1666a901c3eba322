/* Calls that come after Python has ended, as from PETSc's clean-up and from C++ destructors.
 *
 * The process is about to exit. So an object that is freed only loses its attributes, and the
 * engine's exit handler leaves the job. Collectives run the plans that ../shutdown.py has written.
 */
#include <string.h>

#include "records.h"

#define FIRST_LATE_COMM 0x84000000u

static int delete_attributes(CALL, int handle) {
    int code = rte_libmpi_delete_attributes(handle);
    return code ? fail(call, handle, code, "the delete function of an attribute failed") : code;
}

int finalize_late(CALL) {
    delete_attributes(call, MPI_COMM_SELF);
    delete_attributes(call, MPI_COMM_WORLD);
    return DONE(library.phase.is_finalized = true);
}

int free_late(CALL, int *handle, int null) {
    delete_attributes(call, *handle);
    return DONE(*handle = null);
}

void rte_libmpi_keep_window(int window, struct communicator *comm) {
    rte_communicator_retain(comm);
    lock_records();
    record_for(window)->communicator = comm;
    unlock_records();
}

/* Other ranks may use the window's memory until they are here. */
int free_window_late(CALL, MPI_Win *window) {
    return barrier(&(struct launch){call, BLOCKING, NULL}, *window)
               ?: free_late(call, window, MPI_WIN_NULL);
}

int duplicate_late(CALL, MPI_Comm comm, MPI_Comm *duplicate) {
    static uint32_t made;
    const struct communicator *original = communicator_of(comm);
    if (!original) return DECLINED;
    int peers = original->remote_size + original->size * original->is_inter;
    size_t size = sizeof *original + peers * sizeof *original->peers;
    struct communicator *twin = memcpy(rte_allocate(size), original, size);

    lock_records();
    uint64_t number = ++record_for(comm)->duplicates;
    twin->context = (original->context / LANES + number) * 0x9E3779B97F4A7C15u * LANES;
    twin->collectives = 0;
    record_for(*duplicate = FIRST_LATE_COMM + made++)->communicator = twin;
    unlock_records();
    int code = rte_libmpi_copy_attributes(comm, *duplicate);
    return code ? fail(call, comm, code, "the copy function of an attribute failed") : code;
}
