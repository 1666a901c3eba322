"""Many threads in MPI at once. `.ci/pythons` runs this file on a Python that has no GIL."""

import os
import sys
import sysconfig
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from runtime.ranks import on_ranks

IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
THREADS = 6
ROUNDS = int(os.environ.get("TEST_ROUNDS", 400 if IS_FREE_THREADED else 40))
DTYPES = "i1", "i2", "i4", "i8", "f4", "f8"
BOTH = "shared-memory", "tcp"


def together(work, rounds=ROUNDS):
    """Call ``work(thread, turn)`` for each turn, in all threads at once."""
    sys.setswitchinterval(1e-5)
    start = threading.Barrier(THREADS)

    def run(thread):
        start.wait()
        try:
            for turn in range(rounds):
                work(thread, turn)
        except BaseException:  # the other threads and ranks would wait for this one
            traceback.print_exc()
            os._exit(1)

    for thread in (threads := [threading.Thread(target=run, args=[i]) for i in range(THREADS)]):
        thread.start()
    for thread in threads:
        thread.join()
    assert not (IS_FREE_THREADED and sys._is_gil_enabled())


@on_ranks(2, over=BOTH)
def test_messages(MPI, comm):
    right, left = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size

    def work(thread, turn):
        label = {"thread": thread, "turn": [turn, {turn}]}
        sent = np.full(1 if turn % 50 else 70_000, turn % 100, DTYPES[thread])
        got = np.empty_like(sent)
        comm.Sendrecv(
            sent, right, thread, [got, MPI.Datatype.fromcode(got.dtype.char)], left, thread
        )
        assert (got == sent).all()
        request = comm.isend((label, sent), right, thread)
        back, got = comm.mprobe(left, thread).recv()
        assert back == label and (got == sent).all()
        request.wait()
        comm.bsend(label, right, thread)
        comm.issend(turn, right, thread).Free()
        assert MPI.Request.waitall([comm.irecv(None, left, thread) for _ in "12"]) == [label, turn]

    together(work)
    comm.Flush_buffer()
    comm.Barrier()


@on_ranks(2, over=BOTH)
def test_collectives(MPI, comm):
    comms = [comm.Dup() for _ in range(THREADS)]
    add = MPI.Op.Create(lambda a, b, _: np.frombuffer(b).__iadd__(np.frombuffer(a)), True)

    def work(thread, turn):
        own, values = comms[thread], np.ones(1 + turn, DTYPES[(thread + turn) % len(DTYPES)])
        own.Allreduce(MPI.IN_PLACE, values, MPI.SUM if turn % 2 else MPI.MAX)
        assert (values == (comm.size if turn % 2 else 1)).all()
        own.Iallreduce(MPI.IN_PLACE, values := np.ones(3), add).Wait()
        assert (values == comm.size).all()
        assert own.allgather([{thread}, turn]) == [[{thread}, turn]] * comm.size

    together(work)


@on_ranks(1)
def test_calls_that_never_wait(MPI, comm):
    """With no peer to wait for, the threads spend all their time side by side in the runtime."""
    comms = [comm.Dup() for _ in range(THREADS)]

    def work(thread, turn):
        own, values = comms[thread], np.full(2, thread, DTYPES[thread])
        own.Allreduce(values, total := np.empty_like(values))
        assert total[0] == thread
        comm.bsend([{thread}, turn], 0, thread)
        comm.issend(turn, 0, thread).Free()
        assert [comm.recv(None, 0, thread) for _ in "12"] == [[{thread}, turn], turn]
        record = np.zeros(1, [("a", "i8"), (f"b{thread}", "i8")])  # a new dtype each time
        comm.Sendrecv([record, MPI.BYTE], 0, thread, [record.copy(), MPI.BYTE], 0, thread)

    together(work, 20 * ROUNDS)


@on_ranks(2)
def test_making_and_freeing(MPI, comm):
    parents = [comm.Dup() for _ in range(THREADS)]
    keys = [MPI.Comm.Create_keyval() for _ in range(THREADS)]
    shared = [
        (comm.Dup(), comm.group, MPI.Datatype.Create_struct([1, 2], [0, 8], [MPI.INT, MPI.DOUBLE]))
        for _ in range(ROUNDS)
    ]

    def work(thread, turn):
        common, group, struct = shared[turn]  # what these make on first use, all threads ask for
        common.Set_attr(keys[thread], turn)
        assert group.rank == comm.rank
        vector = struct.Create_vector(2, 1, 3).Commit()
        (status := MPI.Status()).Set_elements(vector, 6)
        assert status.count == 40
        own = parents[thread].Split(0, -comm.rank) if turn % 8 == 0 else parents[thread].Dup()
        request = own.Recv_init(bytearray(1))
        for made in own, vector, request, own.group, MPI.Info.Create():
            assert type(made).fromint(made.toint()) == made
            made.Free()

    together(work)
    for turn, (common, _, _) in enumerate(shared):
        assert [common.Get_attr(key) for key in keys] == [turn] * THREADS


@on_ranks(1)
def test_each_request_completes_once(MPI, comm):
    requests = [comm.irecv(tag=tag) for tag in range(50 * ROUNDS)]
    for tag in range(len(requests)):
        comm.send({tag}, 0, tag)
    results = []
    together(lambda _, turn: results.append(requests[turn].wait()), len(requests))
    assert sorted(each.pop() for each in results if each) == list(range(len(requests)))


@on_ranks(1)
def test_a_thread_cancels_what_another_waits_for(MPI, comm):
    with ThreadPoolExecutor(1) as pool:
        for _ in range(ROUNDS):
            request, status = comm.irecv(), MPI.Status()
            waiter = pool.submit(request.wait, status)
            request.Cancel()
            while not request.Get_status():
                pass
            assert waiter.result() is None and status.cancelled and not request


@on_ranks(2, over=BOTH)
def test_windows(MPI, comm):
    """One window for all threads, and one of each thread's own, each with another element."""
    counter, right = MPI.Win.Allocate(8 * (1 + THREADS), 8, comm=comm), (comm.rank + 1) % comm.size
    np.frombuffer(counter, "i8")[:] = 0
    sums = [np.zeros(64, dtype) for dtype in DTYPES]
    windows = [MPI.Win.Create(each, comm=comm) for each in sums]
    tickets = []
    counter.Lock_all()

    def work(thread, turn):
        ticket, echo = np.empty(1, "i8"), np.empty(1, "i8")
        counter.Fetch_and_op(np.ones(1, "i8"), ticket, right)
        counter.Put(np.full(1, turn, "i8"), right, 1 + thread)
        counter.Flush(right)
        counter.Rget(echo, right, 1 + thread).Wait()
        tickets.append(ticket[0])
        assert echo[0] == turn
        windows[thread].Lock(right)
        for step in 3, -4, 2 if turn == 0 else 1:
            windows[thread].Accumulate(np.full(64, step, DTYPES[thread]), right)
        windows[thread].Unlock(right)

    together(work)
    counter.Unlock_all()
    for window in counter, *windows:
        window.Free()
    assert sorted(tickets) == list(range(THREADS * ROUNDS))
    assert all((each == 1).all() for each in sums)


@on_ranks(2, options=["--mca", "mpi_check", "1"])
def test_under_mpi_check(MPI, comm):
    def work(thread, turn):
        assert comm.sendrecv(turn, 1 - comm.rank, thread, None, 1 - comm.rank, thread) == turn

    together(work)
    test_collectives(MPI, comm)
