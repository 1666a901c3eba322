"""One-sided communication, on each kind of window and each way to reach a target."""

import ctypes
import os
import threading
import time

import numpy as np
from runtime.ranks import EVERY_TRANSPORT, TRANSPORTS, fails_with, on_ranks

LARGE = 100_000


def each_kind(MPI, comm, length):
    """Yield a window of zeroed integers, this rank's array, and each rank's first byte."""
    on_one_host = len(set(comm.allgather(MPI.Get_processor_name()))) == 1
    for kind in ["Create", "Allocate", "Create_dynamic"] + ["Allocate_shared"] * on_one_host:
        own, starts = np.zeros(length, int), [0] * comm.size
        if kind == "Create":
            win = MPI.Win.Create(own, comm=comm)
        elif kind == "Create_dynamic":
            win = MPI.Win.Create_dynamic(comm=comm)
            win.Attach(own)
            starts = comm.allgather(MPI.Get_address(own))
        else:
            win = getattr(MPI.Win, kind)(own.nbytes, comm=comm)
            own = np.frombuffer(win, int)
        yield win, own, starts
        win.Free()


@on_ranks(3, over=EVERY_TRANSPORT)
def test_data_moves_in_every_kind_of_epoch(MPI, comm):
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    for win, own, starts in each_kind(MPI, comm, LARGE):
        for length in (1, 2000, LARGE):
            data, back = np.arange(length) + comm.rank, np.zeros(length, int)
            win.Fence()
            win.Put(data, after, starts[after])
            win.Fence(MPI.MODE_NOSUCCEED)
            assert (own[:length] == np.arange(length) + before).all()

            win.Post(comm.group.Incl([before]))
            win.Start(comm.group.Incl([after]))
            win.Accumulate(data, after, starts[after])
            win.Complete()
            win.Wait()
            assert (own[:length] == 2 * (np.arange(length) + before)).all()
            comm.Barrier()

            win.Lock_all()
            win.Rget_accumulate(data, back, after, starts[after], MPI.REPLACE).Wait()
            assert (back == 2 * data).all()
            win.Rget(back, after, starts[after]).Wait()
            assert (back == data).all()
            win.Unlock_all()


@on_ranks(2, over=EVERY_TRANSPORT)
def test_derived_datatypes_on_both_sides(MPI, comm):
    other = 1 - comm.rank
    for side in (6, 240):
        block = MPI.INT64_T.Create_subarray((side, side), (side // 2, side // 3), (1, 2))
        pairs = MPI.INT64_T.Create_indexed([1, 1], [0, 2]).Create_resized(0, 32)
        spaced = pairs.Create_hvector(side * side // 12, 1, 32).Commit()
        source = np.arange(side * side // 3)
        expected = np.zeros((side, side), int)
        expected[1 : 1 + side // 2, 2 : 2 + side // 3].flat = source[::2]
        for win, own, starts in each_kind(MPI, comm, side * side):
            target, back = (starts[other], 1, block.Commit()), np.zeros_like(source)
            win.Fence()
            win.Put([source, 1, spaced], other, target)
            win.Fence()
            win.Get_accumulate([source, 1, spaced], [back, 1, spaced], other, target)
            win.Fence()
            assert (own == 2 * expected.ravel()).all() and (back[::2] == source[::2]).all()
            win.Get([back, 1, spaced], other, target)
            win.Fence()
            assert (back[::2] == 2 * source[::2]).all() and not back[1::2].any()
            row = (starts[other], len(source) // 2, MPI.INT64_T)
            win.Put([source, 1, spaced], other, row)
            win.Fence()
            win.Get([back, 1, spaced], other, row)
            win.Fence()
            assert (back[::2] == source[::2]).all() and (own[: row[1]] == source[::2]).all()
            irregular = pairs.Create_indexed([1, 2], [4, 0]).Commit()
            win.Get(back[:6], other, (starts[other], 1, irregular))
            win.Fence()
            assert (back[:6] == own[[16, 18, 0, 2, 4, 6]]).all()


def contend(MPI, comm, turns=100):
    one, seen = np.ones(1, int), np.zeros(1, int)
    for win, own, (start, *_) in each_kind(MPI, comm, 3):
        tickets = []
        for _ in range(turns):
            win.Lock(0)
            win.Get(seen, 0, start)
            win.Flush(0)
            win.Put(seen + 1, 0, start)
            win.Unlock(0)

            win.Lock(0, MPI.LOCK_SHARED)
            win.Fetch_and_op(one, seen, 0, start + 8)
            win.Flush(0)
            tickets.append(int(seen[0]))
            guess = seen - 1
            while seen != guess:
                guess = seen.copy()
                win.Compare_and_swap(guess + 1, guess, seen, 0, start + 16)
                win.Flush(0)
            win.Unlock(0)
        assert sorted(comm.allreduce(tickets)) == list(range(turns * comm.size))
        assert comm.rank or (own == turns * comm.size).all()


@on_ranks(4, over=EVERY_TRANSPORT)
def test_locks_exclude_and_atomics_lose_nothing(MPI, comm):
    contend(MPI, comm)


@on_ranks(2, over=("no-direct-copy", "tcp"))
def test_threads_share_an_epoch(MPI, comm):
    own = np.zeros(4, int)
    win, other, failures = MPI.Win.Create(own, 8, comm=comm), 1 - comm.rank, []

    def work(slot):
        back = np.zeros(1, int)
        for value in range(200):
            win.Put(np.array([value]), other, slot)
            win.Flush(other)
            win.Get(back, other, slot)
            win.Flush_local_all()
            failures.extend(back[back != value])

    win.Lock_all()
    threads = [threading.Thread(target=work, args=[slot]) for slot in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    win.Unlock_all()
    win.Free()
    assert not failures and (own == 199).all()


@on_ranks(2, over=EVERY_TRANSPORT)
def test_a_target_serves_while_it_holds_the_gil(MPI, comm):
    nap_with_the_gil = ctypes.PyDLL(None).usleep
    for win, own, starts in each_kind(MPI, comm, LARGE):
        comm.Barrier()
        if comm.rank == 0:
            time.sleep(0.01)
            for value in (1, 2):
                win.Lock(1)
                win.Accumulate(np.full(LARGE, value), 1, starts[1])
                win.Unlock(1)
        else:
            while own[-1] != 3:
                nap_with_the_gil(50_000)


@on_ranks(2)
def test_shared_memory_needs_no_progress_thread(MPI, comm):
    def resources():
        return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

    at_first = resources()
    win = MPI.Win.Allocate_shared(8 * (comm.rank + 1), 8, comm=comm)
    assert resources() == at_first
    (first, unit), (second, _) = win.Shared_query(0), win.Shared_query(1)
    assert (unit, len(second), second.address) == (8, 16, first.address + 8)
    np.frombuffer(second, int)[comm.rank] = comm.rank + 5
    win.Fence()
    win.Free()
    assert list(np.frombuffer(second, int)) == [5, 6]
    assert resources() == at_first

    for win in [MPI.Win.Create(bytearray(1), comm=comm) for _ in range(3)]:
        win.Free()
    assert resources() == (at_first[0] + 1, at_first[1] + 1)  # the progress thread, and its timer


@on_ranks(2, over=("shared-memory", "tcp"))
def test_mistakes_are_named(MPI, comm):
    other, item = 1 - comm.rank, np.ones(1)
    win = MPI.Win.Allocate(16, 8, comm=comm)
    with fails_with(MPI.ERR_RMA_SYNC, "Fence, Lock or Start"):
        win.Put(item, other)
    with fails_with(MPI.ERR_RMA_SYNC, "not locked"):
        win.Unlock(other)
    win.Lock(other)
    with fails_with(MPI.ERR_RMA_RANGE, f"bytes 16 to 24, and rank {other} has 16"):
        win.Put(item, other, 2)
    with fails_with(MPI.ERR_RMA_RANGE):
        win.Get(item, other, 1 << 61)
    with fails_with(MPI.ERR_RANK, "0 to 1"):
        win.Get(item, 2)
    with fails_with(MPI.ERR_OP, "BOR is not defined"):
        win.Accumulate(item, other, op=MPI.BOR)
    with fails_with(MPI.ERR_OP, "predefined"):
        win.Accumulate(item, other, op=MPI.Op.Create(print))
    with fails_with(MPI.ERR_TRUNCATE):
        win.Put(item, other, (0, 1, MPI.INT))
    with fails_with(MPI.ERR_RMA_SYNC, "unlock it first"):
        win.Free()
    win.Unlock(other)
    copy = MPI.Win(win)
    win.Free()
    with fails_with(MPI.ERR_WIN, "freed"):
        copy.Fence()
    with fails_with(MPI.ERR_NO_MEM):
        MPI.Win.Allocate(1 << 55, comm=comm)

    win = MPI.Win.Create_dynamic(comm=comm)
    win.Attach(item)
    address = comm.allgather(MPI.Get_address(item))[other]
    win.Lock_all()
    for access, data in [
        (win.Put, np.zeros(LARGE)),
        (win.Get, item.repeat(2)),
        (win.Accumulate, item.repeat(2)),
    ]:
        with fails_with(MPI.ERR_RMA_RANGE, f"rank {other} has not attached"):
            access(data, other, address)
            win.Flush(other)
    win.Unlock_all()
    win.Free()
    assert item == 1


UNFREED = """
import sys, time, numpy as np
from rte import MPI
comm = MPI.COMM_WORLD
win = MPI.Win.Create(np.full(100_000, 7), comm=comm)
if comm.rank == 0:
    {ending}
elif comm.rank == comm.size - 1:
    time.sleep({pause})
    data = np.zeros(100_000, int)
    win.Lock(0)
    win.Get_accumulate(data + 1, data, 0)
    win.Unlock(0)
    print("read", data.sum(), "of", comm.size)
"""


def test_a_window_outlives_the_program(mpirun):
    for flags in TRANSPORTS.values():
        # With so many, making the window does not connect the last rank to the first.
        job = mpirun.check("-np", 12, *flags, program=UNFREED.format(ending="del win", pause=0.5))
        assert job.stdout == "read 700000 of 12\n"


def test_a_failing_rank_does_not_wait_for_its_window(mpirun):
    job = mpirun.run("-np", 2, program=UNFREED.format(ending="sys.exit(3)", pause=600), timeout=30)
    assert job.returncode == 3


@on_ranks(3, over=("shared-memory", "tcp"))
def test_windows_that_follow_each_other_have_locks_of_their_own(MPI, comm):
    """Create uses the last one's locks again, but only if every rank still has them."""

    def count_to_three(win, own):
        value = np.zeros(1, int)
        win.Lock(0)
        win.Get(value, 0)
        win.Flush(0)
        win.Put(value + 1, 0)
        win.Unlock(0)
        win.Free()
        assert own[0] == (0 if comm.rank else 3)

    for turn in range(6):
        first, second = np.zeros((2, 1), int)
        held, other = MPI.Win.Create(first, comm=comm), MPI.Win.Create(second, comm=comm)
        held.Lock_all()
        count_to_three(other, second)
        held.Unlock_all()
        count_to_three(held, first)
        if turn == comm.rank:
            MPI.Win.Create(None).Free()


@on_ranks(3, over=EVERY_TRANSPORT)
def test_wait_returns_only_when_every_operation_has_landed(MPI, comm):
    """Complete does not wait for its targets, so its notice must not overtake the data."""
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    own = np.zeros((LARGE, 2), int)
    win, column = MPI.Win.Create(own, comm=comm), MPI.LONG.Create_resized(0, 16).Commit()
    for turn, length in enumerate([1, 2000, LARGE] * 5, 1):
        data = np.full(length, turn)
        win.Post(comm.group.Incl([before]))
        win.Start(comm.group.Incl([after]))
        win.Put(data, after, (0, length, column))
        win.Accumulate(data, after, (8, length, column), MPI.REPLACE)
        win.Complete()
        data[:] = 0
        while not (win.Test() if turn % 2 else win.Wait()):
            pass
        assert (own[:length] == turn).all()
    win.Free()
