"""Buffered sends, exchanges, and generalized and partitioned requests."""

import threading

import numpy as np
from runtime.ranks import EVERY_TRANSPORT, fails_with, on_ranks


def neighbours(comm):
    return (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size


@on_ranks(3, over=EVERY_TRANSPORT)
def test_exchanges_round_a_ring(MPI, comm):
    after, before = neighbours(comm)
    status = MPI.Status()
    for length in (0, 3, 300_000):
        data, other = np.full(length, comm.rank), np.empty(length, int)
        comm.Sendrecv_replace(data, after, 5, before, 5, status)
        assert (data == before).all() and (status.source, status.count) == (before, data.nbytes)
        comm.Isendrecv_replace(data, before, 6, after, 6).Wait(status)
        assert (data == comm.rank).all() and (status.source, status.tag) == (after, 6)
        comm.Isendrecv(data, after, 7, other, before, 7).Wait()
        assert (other == before).all()
    comm.Sendrecv_replace(data, MPI.PROC_NULL, source=MPI.PROC_NULL, status=status)
    assert status.source == MPI.PROC_NULL


@on_ranks(2)
def test_a_flush_waits_for_its_own_buffered_sends(MPI, comm):
    space, data, other = bytearray(10), np.arange(100_000), comm.Dup()
    if comm.rank == 1:
        comm.Barrier()
        comm.Recv(data, 0)
        assert data[-1] == 99_999
        return
    MPI.Attach_buffer(space)
    with fails_with(MPI.ERR_BUFFER, "already attached"):
        MPI.Attach_buffer(space)
    comm.Bsend(data, 1)
    data[:] = 0
    flushes = [MPI.Iflush_buffer(), comm.Iflush_buffer()]
    other.Flush_buffer()
    assert MPI.Request.Testsome(flushes) == []
    comm.Barrier()
    assert MPI.Detach_buffer() is space
    assert MPI.Request.Testall(flushes)


@on_ranks(1)
def test_a_thread_completes_a_generalized_request(MPI, comm):
    calls = []
    work = MPI.Grequest.Start(
        lambda status, tag: status.Set_tag(tag),
        lambda tag: calls.append("free"),
        lambda completed, tag: calls.append(("cancel", completed)),
        args=(9,),
    )
    work.Cancel()
    assert not work.Test()
    threading.Timer(0.05, work.complete, ["result"]).start()
    never, status = comm.irecv(), MPI.Status()
    assert MPI.Request.waitany([never, work], status) == (1, "result")
    assert status.tag == 9 and calls == [("cancel", False), "free"]


@on_ranks(2, over=EVERY_TRANSPORT)
def test_partitions_differ_between_the_sides(MPI, comm):
    for length in (0, 12, 12 * 40_001):
        data = np.zeros(length)
        if comm.rank == 0:
            request = comm.Psend_init(data, 4, 1, tag=3)
        else:
            request = comm.Precv_init(data, 3, 0, tag=3)
        for turn in range(3):
            request.Start()
            if comm.rank == 0:
                data[:] = np.arange(length) + turn
                threads = [threading.Timer(0.002, request.Pready, [each]) for each in (2, 0, 3, 1)]
                for thread in threads:
                    thread.start()
            request.Wait(status := MPI.Status())
            assert (data == np.arange(length) + turn).all()
        if comm.rank == 1:
            assert (status.source, status.tag, status.count) == (0, 3, data.nbytes)


@on_ranks(1)
def test_partitions_arrive_early_and_pair_up_in_order(MPI, comm):
    sent, received = np.arange(2 << 16).reshape(2, -1), np.zeros((2, 1 << 16), int)
    sends = [comm.Psend_init(row, 2, 0, 1) for row in sent]
    receives = [comm.Precv_init(row, 2, 0, 1) for row in received]
    MPI.Prequest.Startall(sends + receives)
    sends[1].Pready(1)
    while not receives[1].Parrived(1):
        pass
    assert received[1, -1] == sent[1, -1]
    assert not receives[1].Parrived(0) and not receives[0].Parrived(1) and not sends[1].Test()
    with fails_with(MPI.ERR_ARG, "already ready"):
        sends[1].Pready(1)
    with fails_with(MPI.ERR_ARG, "0 to 1"):
        sends[0].Pready(2)
    with fails_with(MPI.ERR_REQUEST, "Psend_init"):
        receives[0].Pready(0)
    with fails_with(MPI.ERR_RANK, "wildcards"):
        comm.Precv_init(received, 2)
    sends[1].Pready_list([0])
    sends[0].Pready_range(0, 1)
    MPI.Request.Waitall(sends + receives)
    assert (received == sent).all()
