/* Calls that come after Python has ended, as from PETSc's clean-up and from C++ destructors.
 *
 * The process is about to exit, on one thread. So an object that is freed only loses its
 * attributes, and the engine's exit handler leaves the job. Collectives run the plans that
 * ../shutdown.py has written.
 */
#include <stdlib.h>
#include <string.h>

#include "records.h"

#define FIRST_LATE_COMM 0x84000000u
#define FIRST_LATE_TYPE 0x8C000100u

typedef void closure(const void *in, void *inout, MPI_Count count, MPI_Datatype type, void *state);

struct late_object {
    /* A communicator or window */
    struct communicator *communicator;
    uint64_t duplicates;
    /* A datatype */
    struct layout layout;
    /* An operation */
    void *function, *state;
    bool takes_state;
};

static struct late_object *late_object_for(int handle) {
    lock_records();
    struct record *record = record_for(handle);
    if (!record->late)
        *(record->late = rte_allocate(sizeof *record->late)) = (struct late_object){0};
    unlock_records();
    return record->late;
}

/* All zeros if there is none. */
static struct late_object find(int handle) {
    lock_records();
    const struct record *record = find_record(handle);
    struct late_object found = record && record->late ? *record->late : (struct late_object){0};
    unlock_records();
    return found;
}

/* ---- Freeing ---- */

static int delete_attributes(CALL, int handle) {
    int code = rte_libmpi_delete_attributes(handle);
    return code ? fail(call, handle, code, "the delete function of an attribute failed") : code;
}

int finalize_late(CALL) {
    delete_attributes(call, MPI_COMM_SELF);
    delete_attributes(call, MPI_COMM_WORLD);
    return DONE(library.phase.is_finalized = true);
}

/* The functions may be collective, so a rank that fails must leave them out. */
static void delete_attributes_of_self(int status, void *unused UNUSED) {
    if (!status && library.phase.is_running)
        delete_attributes(&(struct c_call){"MPI_Finalize", NULL}, MPI_COMM_SELF);
}

/* Registered last, it runs where mpi4py finalizes: after Python, and before C's exit handlers. */
void imply_finalize_at_exit(void) {
#if defined(__GLIBC__)
    on_exit(delete_attributes_of_self, NULL);
#else
    (void)delete_attributes_of_self; /* musl does not tell the status */
#endif
}

int free_late(CALL, int *handle, int null) {
    delete_attributes(call, *handle);
    return DONE(*handle = null);
}

void rte_libmpi_keep_window(int window, struct communicator *comm) {
    rte_communicator_retain(comm);
    late_object_for(window)->communicator = comm;
}

/* Other ranks may use the window's memory until they are here. */
int free_window_late(CALL, MPI_Win *window) {
    return barrier(&(struct launch){call, BLOCKING, NULL}, *window)
               ?: free_late(call, window, MPI_WIN_NULL);
}

/* ---- Communicators ---- */

struct communicator *late_communicator(int handle) { return find(handle).communicator; }

int duplicate_late(CALL, MPI_Comm comm, MPI_Comm *duplicate) {
    static uint32_t made;
    const struct communicator *original = communicator_of(comm);
    if (!original) return DECLINED;
    struct communicator *twin = rte_allocate(sizeof *twin);
    *twin = *original; /* neither is ever freed, so they can share their members */
    uint64_t number = ++late_object_for(comm)->duplicates;
    twin->context = (original->context / LANES + number) * 0x9E3779B97F4A7C15u * LANES;
    twin->collectives = 0;
    late_object_for(*duplicate = FIRST_LATE_COMM + made++)->communicator = twin;
    int code = rte_libmpi_copy_attributes(comm, *duplicate);
    return code ? fail(call, comm, code, "the copy function of an attribute failed") : code;
}

/* ---- A reduction of the program's own, as by which PETSc agrees on what to destroy ---- */

static bool is_plain(const struct layout *layout) {
    return layout && !layout->shape && !layout->lb && !layout->true_lb && layout->size;
}

int make_contiguous_late(CALL, MPI_Count count, MPI_Datatype item, MPI_Datatype *made) {
    static uint32_t number;
    struct layout room;
    const struct layout *layout = layout_of(item, &room);
    int64_t size;
    if (!is_plain(layout) || count < 0 || __builtin_mul_overflow(count, layout->size, &size))
        return DECLINED;
    late_object_for(*made = FIRST_LATE_TYPE + number++)->layout =
        (struct layout){.size = size, .extent = size, .is_committed = true};
    return MPI_SUCCESS;
}

int commit_late(MPI_Datatype datatype) {
    return find(datatype).layout.is_committed ? MPI_SUCCESS : DECLINED;
}

const struct layout *late_layout(MPI_Datatype datatype, struct layout *room) {
    *room = find(datatype).layout;
    return room->is_committed ? room : NULL;
}

void rte_libmpi_keep_operation(int op, void *function, bool takes_state, void *state) {
    *late_object_for(op) =
        (struct late_object){.function = function, .takes_state = takes_state, .state = state};
}

static struct late_object operation;
static MPI_Datatype operands;
static int64_t item_size;

static void call_operation(void *target, const void *left, const void *right, size_t bytes) {
    MPI_Count count = bytes / item_size; /* a function that takes an int reads the low half */
    MPI_Datatype datatype = operands;
    const void *other = target == left ? right : left;
    if (target != left && target != right) memcpy(target, right, bytes);
    if (count && operation.takes_state)
        ((closure *)operation.function)(other, target, count, datatype, operation.state);
    else if (count)
        ((MPI_User_function_c *)operation.function)((void *)other, target, &count, &datatype);
}

rte_kernel late_kernel(MPI_Op op, MPI_Datatype datatype) {
    struct layout room;
    const struct layout *layout = layout_of(datatype, &room);
    operation = find(op);
    if (!operation.function || !is_plain(layout)) return NULL;
    operands = datatype;
    item_size = layout->size;
    return call_operation;
}
