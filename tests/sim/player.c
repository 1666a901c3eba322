/* player.py for SimGrid: plays a script of sends and receives, and prints each rank's time. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define IS(word) (strcmp(verb, word) == 0)

int main(int argc, char **argv) {
    static MPI_Request requests[4096];
    int rank, who, peer, tag, size, index, open = 0;
    char verb[16], *data = malloc(1 << 24);
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(world, &rank);
    FILE *script = fopen(argv[1], "r");
    while (fscanf(script, "%d %15s %d %d %d", &who, verb, &peer, &tag, &size) == 5) {
        if (who != rank) continue;
        if (peer < 0) peer = MPI_ANY_SOURCE;
        if (tag < 0) tag = MPI_ANY_TAG;
        if (IS("compute")) smpi_execute_flops(size);
        if (IS("Send")) MPI_Send(data, size, MPI_BYTE, peer, tag, world);
        if (IS("Ssend")) MPI_Ssend(data, size, MPI_BYTE, peer, tag, world);
        if (IS("Recv")) MPI_Recv(data, size, MPI_BYTE, peer, tag, world, MPI_STATUS_IGNORE);
        if (IS("Isend")) MPI_Isend(data, size, MPI_BYTE, peer, tag, world, &requests[open++]);
        if (IS("Issend")) MPI_Issend(data, size, MPI_BYTE, peer, tag, world, &requests[open++]);
        if (IS("Sendrecv"))
            MPI_Sendrecv(data, size, MPI_BYTE, peer, tag, data + (1 << 23), 1 << 23, MPI_BYTE,
                         MPI_ANY_SOURCE, tag, world, MPI_STATUS_IGNORE);
        if (IS("Irecv")) MPI_Irecv(data, size, MPI_BYTE, peer, tag, world, &requests[open++]);
        if (IS("Waitany")) MPI_Waitany(open, requests, &index, MPI_STATUS_IGNORE);
        if (IS("Waitall")) MPI_Waitall(open, requests, MPI_STATUSES_IGNORE), open = 0;
    }
    printf("%d %.12f\n", rank, MPI_Wtime());
    MPI_Finalize();
}
