/* Each rank prints: rank, size, sum of the ranks, ranks on its host, app, host.
 * With "abort", the last rank aborts instead. With "wait", each prints its pid and stays.
 * With "spawn", they try to start one more. With "err", they send to a rank that is not there.
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    char host[MPI_MAX_PROCESSOR_NAME];
    int rank, size, sum, neighbours, length, found, *app;
    MPI_Comm other;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &app, &found);
    MPI_Get_processor_name(host, &length);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &other);
    MPI_Comm_size(other, &neighbours);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

    if (!strcmp(mode, "abort") && rank == size - 1) MPI_Abort(MPI_COMM_WORLD, 7);
    if (!strcmp(mode, "err")) MPI_Send(&sum, 1, MPI_INT, size, 0, MPI_COMM_WORLD);
    if (!strcmp(mode, "spawn"))
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other,
                       MPI_ERRCODES_IGNORE);
    if (!strcmp(mode, "wait")) {
        printf("rank %d of %d is process %d\n", rank, size, getpid());
        fflush(stdout);
        sleep(600);
    }
    printf("%d %d %d %d %d %s\n", rank, size, sum, neighbours, found ? *app : 0, host);
#if MPICH_NUMVERSION && MPICH_NUMVERSION < 40200000
    /* Its Finalize can hang, under any launcher, if a rank is still in an earlier call. */
    fflush(stdout);
    usleep(500000);
#endif
    return MPI_Finalize();
}
