import array
import time

import numpy as np
from runtime.ranks import EVERY_TRANSPORT, fails_with, on_ranks

# Around each limit of the protocol: a cache line, a ring record, eager, shared copy, the ring.
SIZES = [0, 1, 24, 25, 16344, 16345, 65536, 65537, 131071, 131072, 300_001, 5_000_003]


def pattern(size, seed):
    return np.random.default_rng(seed).integers(0, 256, size, dtype=np.uint8)


def neighbours(comm):
    return (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size


@on_ranks(1, 3, over=EVERY_TRANSPORT)
def test_every_size_arrives_whole_early_or_late(MPI, comm):
    left, right = neighbours(comm)
    status = MPI.Status()
    for size in SIZES:
        for receive_first in (True, False):
            got = np.zeros(size + 7, np.uint8)
            if receive_first:
                receive = comm.Irecv(got, left, 5)
                comm.Barrier()
            send = comm.Isend(pattern(size, comm.rank), right, 5)
            if not receive_first:
                comm.Probe(left, 5)
                receive = comm.Irecv(got)
            receive.Wait(status)
            send.Wait()
            assert (status.source, status.tag, status.Get_count()) == (left, 5, size)
            assert (got[:size] == pattern(size, left)).all() and not got[size:].any()
            comm.Barrier()


@on_ranks(2)
def test_buffers_of_each_kind(MPI, comm):
    left, right = neighbours(comm)
    for make in (bytearray, lambda items: array.array("d", items), np.array):
        got = make([0, 0, 0])
        comm.Sendrecv(make([comm.rank, 2, 3]), right, recvbuf=got, source=left)
        assert list(got) == [left, 2, 3]
    got = np.zeros(6, "i")
    comm.Sendrecv([np.arange(6, dtype="i"), (2, 3), MPI.INT], right, 0, [got, 2, 1, "i"], left)
    assert list(got) == [0, 3, 4, 0, 0, 0]


@on_ranks(2, over=EVERY_TRANSPORT)
def test_objects_have_no_size_limit_and_arrive_writable(MPI, comm):
    left, right = neighbours(comm)

    def parcel(rank):
        return {"text": "x" * 200_000, "arrays": [pattern(n, rank) for n in (3, 70_001, 3_000_000)]}

    receive = comm.irecv(source=left)
    sent = parcel(comm.rank)
    send = comm.isend(sent, right)
    sent["arrays"][2][:] = 0  # isend has taken its copy
    for got in (receive.wait(), comm.sendrecv(parcel(comm.rank), right, source=left)):
        assert got["text"] == "x" * 200_000
        for mine, expected in zip(got["arrays"], parcel(left)["arrays"], strict=True):
            assert (mine == expected).all() and mine.flags.writeable and mine.flags.aligned
    send.wait()


@on_ranks(2, over=EVERY_TRANSPORT)
def test_ssend_waits_for_its_receive(MPI, comm):
    if comm.rank == 0:
        request = comm.Issend(b"x", 1, 1)
        comm.sendrecv(None, 1, 2, source=1)
        assert not request.Test()
        comm.send(None, 1, 3)
        request.Wait()
    else:
        comm.send(comm.recv(tag=2), 0)
        comm.recv(tag=3)
        comm.Recv(bytearray(1), 0, 1)


@on_ranks(1)
def test_proc_null(MPI, comm):
    status = MPI.Status()
    comm.Send(b"x", MPI.PROC_NULL)
    assert comm.recv(source=MPI.PROC_NULL, status=status) is None
    assert (status.source, status.tag, status.count) == (MPI.PROC_NULL, MPI.ANY_TAG, 0)
    assert comm.Iprobe(MPI.PROC_NULL) and comm.Irecv(bytearray(1), MPI.PROC_NULL).Test()


@on_ranks(1)
def test_any_all_and_some(MPI, comm):
    Request, status, statuses = MPI.Request, MPI.Status(), []
    requests = [comm.irecv(tag=tag) for tag in range(5)]
    assert Request.Testany(requests) == (MPI.UNDEFINED, False)
    assert Request.Testsome(requests) == [] and not Request.Testall(requests)
    comm.send("d", 0, 3)
    assert Request.waitany(requests, status) == (3, "d") and status.tag == 3
    assert requests[3] == MPI.REQUEST_NULL
    comm.send("a", 0, 0)
    comm.send("c", 0, 2)
    assert not Request.Testall(requests) and requests[0]
    assert Request.waitsome(requests, statuses) == ([0, 2], ["a", "c"])
    assert [each.tag for each in statuses] == [0, 2]
    comm.send("b", 0, 1)
    comm.send("e", 0, 4)
    assert Request.waitall(requests) == [None, "b", None, None, "e"]
    assert Request.Waitany(requests) == MPI.UNDEFINED and Request.Waitsome(requests) is None
    assert Request.Testany(requests) == (MPI.UNDEFINED, True)


@on_ranks(2, over=EVERY_TRANSPORT)
def test_persistent_requests(MPI, comm):
    left, right = neighbours(comm)
    for size in (3, 200_000):
        sent, got = np.zeros(size), np.zeros(size)
        requests = [comm.Recv_init(got, left), comm.Send_init(sent, right)]
        assert MPI.Request.Testall(requests)  # inactive
        for turn in range(3):
            sent[:] = turn + comm.rank
            MPI.Prequest.Startall(requests)
            with fails_with(MPI.ERR_REQUEST, "still active"):
                requests[0].Start()
            MPI.Request.Waitall(requests)
            assert (got == turn + left).all() and all(requests)
        for request in requests:
            request.Free()
        assert not any(requests)


@on_ranks(2, over=EVERY_TRANSPORT)
def test_matched_message_goes_to_no_other_receive(MPI, comm):
    left, right = neighbours(comm)
    for size in (4, 1_000_000):
        sends = [comm.Isend(pattern(size, seed), right) for seed in (1, 2)]
        status, first, second = MPI.Status(), np.zeros(size, "B"), np.zeros(size, "B")
        message = comm.Mprobe(status=status)
        assert (status.source, status.count) == (left, size)
        comm.Recv(second)
        request = message.Irecv(first)
        assert message == MPI.MESSAGE_NULL
        MPI.Request.Waitall([request, *sends])
        assert (first == pattern(size, 1)).all() and (second == pattern(size, 2)).all()
        assert comm.Improbe(tag=9) is None


@on_ranks(1)
def test_null_messages(MPI, comm):
    message, status = comm.Mprobe(MPI.PROC_NULL), MPI.Status()
    assert message == MPI.MESSAGE_NO_PROC
    assert message.Irecv(bytearray(4)).Test(status)
    assert (status.source, status.count) == (MPI.PROC_NULL, 0)
    assert message == MPI.MESSAGE_NULL and MPI.MESSAGE_NO_PROC != MPI.MESSAGE_NULL
    with fails_with(MPI.ERR_REQUEST):
        message.Irecv(bytearray(4))


@on_ranks(2, over=EVERY_TRANSPORT)
def test_truncation_is_an_error_and_spares_the_memory_beyond(MPI, comm):
    left, right = neighbours(comm)
    for size in (10, 40_000, 1_000_000):
        send = comm.Isend(np.ones(size, "B"), right)
        room = np.zeros(size, "B")
        with fails_with(MPI.ERR_TRUNCATE, f"{size} bytes from rank {left}"):
            comm.Recv(room[: size // 2], left)
        send.Wait()
        assert room.sum() == size // 2


@on_ranks(2, over=EVERY_TRANSPORT)
def test_cancel(MPI, comm):
    status = MPI.Status()
    for request in (comm.Irecv(bytearray(1), tag=7), comm.Issend(b"x", 1 - comm.rank, 8)):
        request.Cancel()
        request.Wait(status)
        assert status.Is_cancelled()
    comm.Barrier()
    assert not comm.Iprobe()


@on_ranks(2, over=EVERY_TRANSPORT)
def test_dropped_requests_and_buffered_sends_still_deliver(MPI, comm):
    if comm.rank == 0:
        for seed in range(20):
            comm.Isend(pattern(300_000, seed), 1)
        data = pattern(300_000, 20)
        comm.Bsend(data, 1)
        data[:] = 0
    else:
        time.sleep(0.3)  # rank 0 has reached its exit by now
        got = np.zeros(300_000, "B")
        for seed in range(21):
            comm.Recv(got)
            assert (got == pattern(300_000, seed)).all()


@on_ranks(1)
def test_bad_arguments(MPI, comm):
    data = np.zeros(4)
    for error_class, call in [
        (MPI.ERR_RANK, lambda: comm.Send(data, 1)),
        (MPI.ERR_RANK, lambda: comm.Send(data, MPI.ANY_SOURCE)),
        (MPI.ERR_RANK, lambda: comm.recv(source=5)),
        (MPI.ERR_TAG, lambda: comm.send(1, 0, MPI.ANY_TAG)),
        (MPI.ERR_TAG, lambda: comm.Irecv(data, 0, -7)),
        (MPI.ERR_COUNT, lambda: comm.Send([data, -1, MPI.DOUBLE], 0)),
        (MPI.ERR_COUNT, lambda: comm.Send([data, 5, MPI.DOUBLE], 0)),
        (MPI.ERR_COUNT, lambda: comm.Send([data, 2**62, MPI.DOUBLE], 0)),
        (MPI.ERR_COUNT, lambda: comm.Send([data, 1.5, MPI.DOUBLE], 0)),
        (MPI.ERR_COUNT, lambda: comm.Send([b"abc", MPI.INT], 0)),
        (MPI.ERR_TYPE, lambda: comm.Send([data, MPI.DATATYPE_NULL], 0)),
        (MPI.ERR_TYPE, lambda: comm.Send([data, 4, float], 0)),
        (MPI.ERR_TYPE, lambda: comm.Send(np.zeros(1, ">f8"), 0)),
        (MPI.ERR_BUFFER, lambda: comm.Send({}, 0)),
        (MPI.ERR_BUFFER, lambda: comm.Send(data[::2], 0)),
        (MPI.ERR_BUFFER, lambda: comm.Send([None, 1, MPI.INT], 0)),
        (MPI.ERR_BUFFER, lambda: comm.Irecv(b"read-only")),
        (MPI.ERR_COMM, lambda: MPI.COMM_NULL.Send(data, 0)),
        (MPI.ERR_REQUEST, lambda: MPI.Request.Waitall([None])),
    ]:
        with fails_with(error_class):
            call()
    with fails_with(MPI.ERR_REQUEST, "sequence"):
        MPI.Request.Waitsome(iter([comm.irecv()]))
    assert not comm.Iprobe()


@on_ranks(2)
def test_calls_after_finalize(MPI, comm):
    MPI.Finalize()
    assert MPI.Is_initialized() and MPI.Is_finalized()
    for call in (comm.Barrier, comm.Get_rank, lambda: comm.send(1, 0), MPI.Finalize, MPI.Init):
        with fails_with(MPI.ERR_OTHER):
            call()


@on_ranks(3, over=["shared-memory", "tcp"])
def test_sendrecv_sends_what_its_buffer_held_though_the_receive_overlaps_it(MPI, comm):
    right, left = (comm.rank + 1) % 3, (comm.rank - 1) % 3
    for size in (24, 65537, 5_000_003):
        for shift in (0, 8):
            for call in (comm.Sendrecv, lambda *arguments: comm.Isendrecv(*arguments).Wait()):
                memory = pattern(size + shift, comm.rank)
                call(memory[:size], right, 0, memory[shift:], left)
                assert np.array_equal(memory[shift:], pattern(size + shift, left)[:size])
