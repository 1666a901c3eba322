/* The library's variables, and small calls that need no Python. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "records.h"

EXPORTED const char rte_libmpi[] = "rte"; /* tells this library from MPICH's */

static int unweighted, weights_empty;

EXPORTED int *const MPI_UNWEIGHTED = &unweighted, *const MPI_WEIGHTS_EMPTY = &weights_empty;
EXPORTED void *const MPI_T_PVAR_ALL_HANDLES;

/* MPICH's Fortran library sets or uses these. Each of its releases defines some of them itself. */
EXPORTED MPI_Fint *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE;
EXPORTED MPI_F08_status MPIR_F08_MPI_STATUS_IGNORE_OBJ, MPIR_F08_MPI_STATUSES_IGNORE_OBJ[1];
EXPORTED MPI_F08_status *MPI_F08_STATUS_IGNORE = &MPIR_F08_MPI_STATUS_IGNORE_OBJ;
EXPORTED MPI_F08_status *MPI_F08_STATUSES_IGNORE = MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
EXPORTED int MPIR_F08_MPI_IN_PLACE, MPIR_F08_MPI_BOTTOM;
EXPORTED int *MPIR_C_MPI_UNWEIGHTED = &unweighted, *MPIR_C_MPI_WEIGHTS_EMPTY = &weights_empty;
EXPORTED MPI_Fint MPIR_fortran_true = 1, MPIR_fortran_false;

void end_job(const char *format, ...) {
    char reason[2 * PATH_MAX];
    va_list values;
    va_start(values, format);
    vsnprintf(reason, sizeof reason, format, values);
    va_end(values);
    rte_abort(1, reason);
}

void end_for_lack_of(CALL) {
    end_job("%s is not implemented in rte's MPI.\n  Run with `mpirun --mpi system` to use the MPI "
            "that the program was built with.", call->name);
}

int prepare_abort(int status) {
    if (library.python_has_ended) rte_abort(status, NULL);
    fflush(stdout);
    return DECLINED;
}

double wall_time_resolution(void) {
    struct timespec resolution;
    clock_getres(CLOCK_MONOTONIC, &resolution);
    return resolution.tv_sec + resolution.tv_nsec / 1e9;
}

int supports_gpu(int type) { return type == MPIX_GPU_SUPPORT_CUDA; }

/* A status is the same five integers in every language. */
int convert_status(CALL, const void *from, void *to) {
    if (from <= (void *)MPI_STATUS_IGNORE || to <= (void *)MPI_STATUS_IGNORE)
        return fail(call, MPI_COMM_SELF, MPI_ERR_ARG, "a status is NULL or MPI_STATUS_IGNORE");
    return DONE(memmove(to, from, sizeof(MPI_Status)));
}

int get_fortran_booleans(CALL, int size, void *truth, void *falsehood, int *is_set) {
    *is_set = size == sizeof(MPI_Fint);
    if (!*is_set) return MPI_SUCCESS;
    *(MPI_Fint *)truth = MPIR_fortran_true;
    *(MPI_Fint *)falsehood = MPIR_fortran_false;
    return MPI_SUCCESS;
}

struct communicator *communicator_of(MPI_Comm comm) {
    if (!library.phase.is_running) return NULL;
    struct communicator *found = NULL;
    if (kind_of(comm) == KIND_COMM) found = library.bridge->communicator(comm);
    return found || !library.python_has_ended ? found : late_communicator(comm);
}

int describe_communicator(CALL, MPI_Comm comm, int *answer, enum question question) {
    const struct communicator *it = communicator_of(comm);
    if (!it || (question == COMM_REMOTE_SIZE && !it->is_inter)) return DECLINED;
    const int answers[] = {it->size, it->rank, it->remote_size, it->is_inter};
    return DONE(*answer = answers[question]);
}
