/* Three ranks lose the last, and recover by the calls of ULFM. */
#include <assert.h>
#include <mpi-ext.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>

int main(void) {
    int rank, size, word = 0, flag = 1, index = -1, count;
    MPI_Comm world = MPI_COMM_WORLD, smaller, again, copy;
    MPI_Request requests[2] = {MPI_REQUEST_NULL}, any;
    MPI_Status status;
    MPI_Group failed;
    MPI_Win window;
    MPI_File file;
    MPI_Init(NULL, NULL);
    MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, world, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_File_open(world, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    MPI_Comm_dup(world, &copy);
    MPI_Comm_rank(world, &rank);
    MPI_Irecv(&word, 1, MPI_INT, 2, 0, world, &requests[1]);
    MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 1, world, &any);
    assert(MPIX_Comm_agree(world, &flag) == MPI_SUCCESS);
    if (rank == 2) raise(SIGKILL);

    assert(MPI_Waitany(2, requests, &index, &status) == MPIX_ERR_PROC_FAILED && index == 1);
    assert(requests[1] == MPI_REQUEST_NULL);
    assert(MPI_Send(&rank, 1, MPI_INT, 2, 0, world) == MPIX_ERR_PROC_FAILED);
    assert(MPI_Sendrecv(&rank, 1, MPI_INT, 2, 0, &count, 1, MPI_INT, 1 - rank, 0, world, &status) ==
           MPIX_ERR_PROC_FAILED);
    assert(MPI_Probe(2, 0, world, &status) == MPIX_ERR_PROC_FAILED);
    assert(MPI_Barrier(world) == MPIX_ERR_PROC_FAILED);
    assert(MPI_Comm_disconnect(&copy) == MPIX_ERR_PROC_FAILED && copy == MPI_COMM_NULL);
    assert(MPI_Win_free(&window) == MPIX_ERR_PROC_FAILED && window == MPI_WIN_NULL);
    assert(MPI_File_close(&file) == MPIX_ERR_PROC_FAILED && file == MPI_FILE_NULL);
    assert(MPI_Wait(&any, &status) == MPIX_ERR_PROC_FAILED_PENDING && any != MPI_REQUEST_NULL);
    flag = 4 | rank;
    assert(MPIX_Comm_agree(world, &flag) == MPIX_ERR_PROC_FAILED && flag == 4);

    MPIX_Comm_get_failed(world, &failed);
    MPI_Group_size(failed, &size);
    MPIX_Comm_ack_failed(world, 3, &count);
    assert(size == 1 && count == 1);
    MPI_Send(&rank, 1, MPI_INT, 1 - rank, 1, world);
    assert(MPI_Wait(&any, &status) == MPI_SUCCESS && word == 1 - rank);
    flag = 2 | rank;
    MPIX_Comm_iagree(world, &flag, &any);
    assert(MPI_Wait(&any, &status) == MPI_SUCCESS && flag == 2);

    if (rank == 0) MPIX_Comm_revoke(world);
    assert(MPI_Recv(&word, 1, MPI_INT, 1 - rank, 0, world, &status) == MPIX_ERR_REVOKED);
    MPIX_Comm_is_revoked(world, &flag);
    assert(flag && MPIX_Comm_shrink(world, &smaller) == MPI_SUCCESS);
    MPIX_Comm_ishrink(smaller, &again, &any);
    MPI_Wait(&any, &status);
    MPI_Allreduce(&(int){1}, &size, 1, MPI_INT, MPI_SUM, again);
    printf("%d go on\n", size);
    return MPI_Finalize();
}
