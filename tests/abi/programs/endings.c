/* Starts and ends in the way that its argument names. */
#include <fenv.h>
#include <locale.h>
#include <signal.h>

#include "check.h"

int MPI_T_finalize(void);

static void finalize(void) {
    int size;
    MPI_Comm twin;
    MPI_Comm_dup(MPI_COMM_WORLD, &twin);
    MPI_Allreduce(&(int){1}, &size, 1, MPI_INT, MPI_SUM, twin);
    MPI_Finalize();
    printf("finalized %d at exit\n", size);
}

int main(int argc, char **argv) {
    const char *way = argv[argc - 1];
    int rank, size, flag;
    struct sigaction interrupt;
    MPI_Initialized(&flag);
    CHECK(!flag);
    if (!strcmp(way, "at-exit")) atexit(finalize);
    signal(SIGINT, SIG_DFL);
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    sigaction(SIGINT, NULL, &interrupt);
    CHECK(interrupt.sa_handler == SIG_DFL && !strcmp(setlocale(LC_CTYPE, NULL), "C"));
    printf("rank %d of %d", rank, size); /* with no newline, it stays in the buffer */
    if (!strcmp(way, "at-exit") || !strcmp(way, "no-finalize")) return puts(""), 0;
    if (rank == size - 1) {
        if (!strcmp(way, "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        if (!strcmp(way, "error")) MPI_Send(&rank, 1, MPI_INT, 0, -5, MPI_COMM_WORLD);
        if (!strcmp(way, "missing")) MPI_T_finalize();
        if (!strcmp(way, "status")) return 3;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
