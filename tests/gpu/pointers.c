/* Device pointers from C. Each value is written late, on the default stream. */
#include <assert.h>
#include <cuda.h>
#include <mpi.h>
#include <stdio.h>

enum { LENGTH = 100000 };

static int host[LENGTH];

static int *allocate(void) {
    CUdeviceptr address;
    assert(!cuMemAlloc(&address, sizeof host));
    return (int *)address;
}

static void fill(int *array, int value) {
    CUdeviceptr staged = (CUdeviceptr)allocate();
    for (int i = 0; i < LENGTH; i++) host[i] = value + i;
    assert(!cuMemcpyAsync(staged, (CUdeviceptr)host, sizeof host, NULL));
    assert(!cuStreamSynchronize(NULL));
    assert(!cuMemcpyAsync((CUdeviceptr)array, staged, sizeof host, NULL));
}

static int item(int *array, int index) {
    CUstream aside;
    assert(!cuStreamCreate(&aside, CU_STREAM_NON_BLOCKING));
    assert(!cuMemcpyAsync((CUdeviceptr)host, (CUdeviceptr)(array + index), sizeof *host, aside));
    assert(!cuStreamSynchronize(aside));
    return host[0];
}

int main(void) {
    int rank, size;
    CUcontext context;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    assert(MPIX_Query_cuda_support() && !MPIX_Query_hip_support());
    assert(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    int other = 1 - rank, *in = allocate(), *out = allocate();

    for (int count = 10; count <= LENGTH; count *= 100) {
        fill(in, count + rank);
        MPI_Sendrecv(in, count, MPI_INT, other, 0, out, count, MPI_INT, other, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        assert(item(out, count - 1) == 2 * count - 1 + other);
        fill(in, rank);
        MPI_Allreduce(in, out, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        assert(item(out, count - 1) == 2 * count - 1);
    }

    MPI_Datatype odd;
    MPI_Request requests[2];
    MPI_Type_vector(5, 1, 2, MPI_INT, &odd);
    MPI_Type_commit(&odd);
    MPI_Send_init(in + 1, 1, odd, other, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Recv_init(out, 5, MPI_INT, other, 0, MPI_COMM_WORLD, &requests[1]);
    fill(in, 100);
    MPI_Startall(2, requests);
    MPI_Waitall(2, requests, (MPI_Status[2]){0});
    assert(item(out, 4) == 109);

    fill(in, 200 + rank);
    MPI_Allgatherv(in, 2, MPI_INT, out, (int[]){2, 2}, (int[]){6, 0}, MPI_INT, MPI_COMM_WORLD);
    assert(item(out, 1) == 202 && item(out, 6) == 200);

    MPI_Win window;
    MPI_Win_create(in, sizeof host, sizeof *host, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    fill(in, 300);
    MPI_Win_fence(0, window);
    MPI_Get(out, 1, MPI_INT, other, 7, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    assert(item(out, 0) == 307);
    MPI_Win_free(&window);

    printf("%d\n", size);
    return MPI_Finalize();
}
