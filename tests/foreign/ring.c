/* Each rank passes its number on, and prints the world's size and whose MPI this is.
 * Ranks receive first with "stuck", and disagree about the type with "mistyped". With "threads", a
 * second thread of rank 0 sends after a long while.
 */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int rank, size;

void pass_on(const char *mode) {
    int next = (rank + 1) % size, before = (rank + size - 1) % size, number;
    MPI_Datatype type = strcmp(mode, "mistyped") ? MPI_INT : MPI_FLOAT;
    if (strcmp(mode, "stuck")) MPI_Send(&rank, 1, MPI_INT, next, 7, MPI_COMM_WORLD);
    MPI_Recv(&number, 1, type, before, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
}

void stuck_on(MPI_Fint comm) {
    MPI_Probe(MPI_ANY_SOURCE, 0, MPI_Comm_f2c(comm), MPI_STATUS_IGNORE);
    puts("a message came");
}

static void *send_late(void *unused) {
    sleep(5);
    for (int each = 0; each < size; each++) MPI_Send(NULL, 0, MPI_INT, each, 0, MPI_COMM_WORLD);
    return unused;
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int level, length, has_threads = !strcmp(mode, "threads");
    pthread_t thread;

    MPI_Init_thread(&argc, &argv, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (has_threads) {
        if (!rank) pthread_create(&thread, NULL, send_late, NULL);
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (!rank) pthread_join(thread, NULL);
    }
    pass_on(mode);
    MPI_Get_library_version(version, &length);
    printf("%d %s\n", size, strstr(version, "rte") == version ? "rte" : "another");
    return MPI_Finalize();
}
