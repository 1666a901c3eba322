"""One-sided calls and I/O, with the window, the origin or both on a device."""

import itertools

import numpy as np
from gpu.jobs import on_gpus


def open_windows(MPI, comm, memory):
    """Yield each kind of window on the memory, with where the other rank's part starts."""
    window = MPI.Win.Create(memory, 1, comm=comm)
    yield window, 0
    window.Free()
    window = MPI.Win.Create_dynamic(comm=comm)
    window.Attach(memory)
    yield window, comm.allgather(MPI.Get_address(memory))[1 - comm.rank]
    window.Free()


def store(array, values):
    array.set(values) if hasattr(array, "set") else np.copyto(array, values)


@on_gpus(2, over=("shared-memory", "tcp"))
def test_put_get_and_accumulate(MPI, comm):
    from gpu.arrays import anywhere, values_of

    other = 1 - comm.rank
    for length, kinds, origin in itertools.product([4, 40_000], [(0, 0), (1, 2), (0, 1)], [0, 1]):
        memory = anywhere(np.zeros(2 * length), kinds[comm.rank])
        odd = MPI.DOUBLE.Create_vector(length, 1, 2).Commit()
        for window, base in open_windows(MPI, comm, memory):
            store(memory, 5)  # the fence must wait for this
            window.Fence()
            window.Put(anywhere(np.full(length, 1.0), origin), other, (base + 8, 1, odd))
            window.Fence()
            assert (values_of(memory) == [5, 1] * length).all()
            window.Fence()
            old, got = (anywhere(np.zeros(2 * length), origin) for _ in range(2))
            window.Accumulate(anywhere(np.full(2 * length, 10.0), origin), other, base)
            window.Get_accumulate(anywhere(np.full(2 * length, 2.0), origin), old, other, base)
            window.Fence()
            window.Get(got, other, base)
            window.Fence()
            assert (values_of(old) == [15, 11] * length).all()
            assert (values_of(got) == [17, 13] * length).all()


@on_gpus(2, paths=["default"])
def test_each_kind_of_epoch_waits_for_the_windows_stream(MPI, comm):
    from gpu.arrays import Array

    other, memory, got = 1 - comm.rank, Array(np.zeros(1, "i8")), Array(np.zeros(1, "i8"))
    partner = comm.group.Incl([other])
    for window, base in open_windows(MPI, comm, memory):
        memory.set(1)
        window.Post(partner)
        window.Start(partner)
        window.Get(got, other, base)
        window.Complete()
        window.Wait()
        assert got.get() == 1

        window.Lock(comm.rank)
        memory.set(2)
        window.Unlock(comm.rank)
        comm.Barrier()
        window.Lock_all()
        window.Compare_and_swap(Array([7]), Array([2]), got, other, base)
        window.Flush(other)
        assert got.get() == 2
        comm.Barrier()
        assert memory.get() == 7

        memory.set(3)
        window.Sync()
        comm.Barrier()
        window.Fetch_and_op(Array([1]), got, other, base)
        window.Unlock_all()
        comm.Barrier()
        own = comm.allgather(base)[other]
        window.Lock(comm.rank)
        window.Fetch_and_op(Array([1]), got, comm.rank, own)
        window.Unlock(comm.rank)
        assert (got.get(), memory.get()) == (4, 5)


@on_gpus(2, paths=["default"])
def test_a_device_array_as_the_origin_for_an_allocated_window(MPI, comm):
    from gpu.arrays import Array

    window, got = MPI.Win.Allocate(16, 8, comm=comm), Array(np.zeros(2, "i8"))
    window.Fence()
    window.Put(Array([3, 4]), 1 - comm.rank)
    window.Fence()
    window.Accumulate(Array([1, 1]), 0)
    window.Fence()
    window.Get(got, 0)
    window.Fence()
    assert got.get().tolist() == [5, 6]
    window.Free()


@on_gpus(2)
def test_files(MPI, comm):
    from gpu.arrays import Array, pattern

    length = 150_000
    values = pattern(length, comm.rank, "i4")
    interleaved = MPI.INT.Create_resized(0, 8).Commit()
    for name, datarep in itertools.product(
        ["Write", "Write_all", "Iwrite"], ["native", "external32"]
    ):
        file = MPI.File.Open(comm, f"{name}.{datarep}", MPI.MODE_CREATE | MPI.MODE_RDWR)
        file.Set_view(4 * comm.rank, MPI.INT, interleaved, datarep)
        back = Array(np.zeros(length, "i4"))
        for call, array in (
            (name, Array(values)),
            (name.replace("Write", "Read").replace("write", "read"), back),
        ):
            file.Seek(0)
            if request := getattr(file, call)(array):
                request.Wait()
            file.Sync()
        assert (back.get() == values).all()
        file.Close()
        on_disk = np.fromfile(f"{name}.{datarep}", "i4" if datarep == "native" else ">i4")
        assert (on_disk[comm.rank :: 2] == values).all()

    file = MPI.File.Open(comm, "plain", MPI.MODE_CREATE | MPI.MODE_RDWR)
    file.Write_ordered(Array(values))
    back = Array(np.zeros(length, "i4"))
    file.Read_at_all(4 * length * comm.rank, back)
    assert (back.get() == values).all()
    file.Close()
