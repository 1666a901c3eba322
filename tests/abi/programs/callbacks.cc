// What MPICH's C++ library does through the internals of the C library.
#include <mpi.h>

#include <cstdio>

static int handled, deleted;

static void add_twice(const void *in, void *inout, int, const MPI::Datatype &) {
    *static_cast<int *>(inout) += 2 * *static_cast<const int *>(in);
}

static void note(MPI::Comm &, int *code, ...) { handled = *code; }

static int remove(MPI::Comm &, int, void *value, void *) {
    deleted = *static_cast<int *>(value);
    return MPI::SUCCESS;
}

int main() {
    MPI::Init();
    int own = MPI::COMM_WORLD.Get_rank() + 1, result, thrown = 0, value = 41;
    MPI::Op op;
    op.Init(add_twice, false);
    MPI::COMM_WORLD.Allreduce(&own, &result, 1, MPI::INT, op);
    MPI::Intracomm twin = MPI::COMM_WORLD.Dup();
    twin.Set_attr(MPI::Comm::Create_keyval(MPI::Comm::NULL_COPY_FN, remove, nullptr), &value);
    twin.Set_errhandler(MPI::Comm::Create_errhandler(note));
    twin.Call_errhandler(MPI::ERR_RANK);
    twin.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    try {
        twin.Send(&own, 1, MPI::INT, 0, -5);
    } catch (MPI::Exception &failure) {
        thrown = failure.Get_error_class();
    }
    twin.Free();
    std::printf("%d %d %d %d %d\n", MPI::COMM_WORLD.Get_size(), result, deleted, handled, thrown);
    MPI::Finalize();
}
