"""What real programs do, though the standard does not ask for it or forbids it."""

import multiprocessing
import os
import pickle
import warnings

import numpy as np
from runtime.ranks import fails_with, on_ranks


def in_a_fork(function):
    """Return the function's result in a forked child."""
    reader, writer = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: writer.send(function()))
    child.start()
    writer.close()
    result = reader.recv()
    child.join()
    return result


@on_ranks(2, over=("shared-memory", "tcp"))
def test_a_forked_child_knows_its_rank_and_cannot_take_its_messages(MPI, comm):
    def meddle():
        with fails_with(MPI.ERR_OTHER, f"forked from rank {comm.rank}"):
            comm.recv()
        MPI.Finalize()
        return comm.rank, comm.Get_size()

    comm.send("for the rank", 1 - comm.rank)
    assert in_a_fork(meddle) == (comm.rank, 2)
    assert comm.recv() == "for the rank"


@on_ranks(1)
def test_the_forked_child_of_a_world_of_one_is_another(MPI, comm):
    def work():
        large = np.full(1 << 18, os.getpid())
        return (comm.gather(large)[0] == os.getpid()).all(), comm.recv()

    comm.send("for both", 0)
    assert in_a_fork(work) == (True, "for both")
    assert comm.recv() == "for both" and not comm.iprobe()


@on_ranks(2, options=("--mca", "mpi_check", "1"))
def test_in_place_with_a_count_and_a_datatype(MPI, comm):
    for _ in range(2):  # the second call takes another way
        values = np.array([comm.rank + 1.0] * 2)
        comm.Allgather([MPI.IN_PLACE, 0, MPI.DATATYPE_NULL], values)
        comm.Allreduce([MPI.IN_PLACE, MPI.DOUBLE], values)
        assert values.tolist() == [2, 4]


@on_ranks(2)
def test_one_buffer_as_both_sides_of_an_alltoall(MPI, comm):
    for call in comm.Alltoall, comm.Alltoall, comm.Alltoallv:
        blocks = np.full((2, 1 << 13), comm.rank)
        call(blocks, blocks)
        assert (blocks.T == [0, 1]).all()


@on_ranks(1)
def test_a_loads_of_the_programs_own_gets_one_pickle(MPI, comm):
    MPI.pickle.__init__(pickle.dumps, lambda data: pickle.loads(data))
    assert comm.sendrecv(np.ones(1 << 16), 0).sum() == 1 << 16


@on_ranks(1)
def test_sizes_that_come_from_a_division(MPI, comm):
    assert MPI.DOUBLE.Create_vector(6 / 2, 1, 4).size == 24
    assert len(MPI.Win.Allocate_shared(160 / 2, 8, comm=comm).tomemory()) == 80
    assert MPI.Compute_dims(8 / 2, 2) == [2, 2]
    file = MPI.File.Open(comm, "data", MPI.MODE_CREATE | MPI.MODE_RDWR)
    file.Set_size(4 / 2)
    file.Write_at(16 / 2, b"ab")
    assert file.size == 10


@on_ranks(1)
def test_an_empty_buffer_is_received_as_none(MPI, comm):
    comm.Send([None, 0, MPI.BYTE], 0)
    assert comm.recv() is None


@on_ranks(1)
def test_recv_warns_that_its_first_argument_is_no_source(MPI, comm):
    comm.send(1, 0)
    with warnings.catch_warnings(record=True) as caught:
        assert comm.recv(0) == 1
    assert "source=" in str(caught[0].message) and caught[0].filename == __file__


@on_ranks(1)
def test_mistakes_that_would_crash(MPI, comm):
    ragged = np.array([[1], [2, 3]], dtype=object)
    with fails_with(MPI.ERR_BUFFER, "Python objects"):
        comm.Allgather(np.ones(2), [ragged, MPI.DOUBLE])
    with fails_with(MPI.ERR_TYPE, "Python objects"):
        comm.Bcast(ragged)
    with fails_with(MPI.ERR_COMM):
        comm.Compare(None)
    with fails_with(MPI.ERR_ARG, "too large"):
        MPI.INT.Create_hindexed([2], [2**63 - 1])
    with fails_with(MPI.ERR_ARG):
        comm.Create_dist_graph([0], [2**62], [0])
