/* Deadlocks in another thread than the one that has started MPI, as in OpenMP's `single`. */
#include <mpi.h>
#include <pthread.h>
#include <stddef.h>

static void *receive(void *value) {
    MPI_Recv(value, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return NULL;
}

int main(void) {
    int level;
    pthread_t thread;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level);
    pthread_create(&thread, NULL, receive, &level);
    pthread_join(thread, NULL);
    return MPI_Finalize();
}
