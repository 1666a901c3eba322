"""What each MPI call does once a rank has died, or its communicator is revoked."""

import os
import time
from array import array
from contextlib import suppress

from recovery.victims import EVERY_TRANSPORT, await_failures, die, lose, losing
from runtime.ranks import fails_with

LARGE = 4 << 20


@losing(1, of=3, over=EVERY_TRANSPORT)
def test_transfers_with_the_dead_fail_and_others_go_on(MPI, comm):
    if comm.rank == 2:
        for rank in (0, 1):
            comm.ssend("hello", rank, 9)
            comm.send("last words", rank, 1)
        unsent = [comm.Isend(bytes(LARGE), rank, 2) for rank in (0, 1)]
        for rank in (0, 1):
            comm.recv(source=rank, tag=8)
        assert unsent
        die()
    waiting = [comm.Irecv(bytearray(8), 2, 3), comm.Isend(bytes(LARGE), 2), comm.issend(0, 2)]
    comm.recv(source=2, tag=9)
    comm.Probe(2, 2)
    comm.send(None, 2, 8)
    for request in waiting:
        with fails_with(MPI.ERR_PROC_FAILED, "has lost rank 2"):
            request.Wait()
        assert not request
    assert comm.recv(source=2, tag=1) == "last words"
    for call in (
        lambda: comm.Recv(bytearray(LARGE), 2, 2),
        lambda: comm.recv(source=2),
        lambda: comm.send(0, 2),
        lambda: comm.bsend(0, 2),
        lambda: comm.Probe(2),
        lambda: comm.sendrecv(0, 2, source=2),
    ):
        with fails_with(MPI.ERR_PROC_FAILED):
            call()
    started, statuses = [comm.isend(0, 2), comm.isend(0, MPI.PROC_NULL)], []
    with fails_with(MPI.ERR_IN_STATUS):
        MPI.Request.Waitall(started, statuses)
    assert [status.error for status in statuses] == [MPI.ERR_PROC_FAILED, MPI.SUCCESS]
    other = 1 - comm.rank
    assert comm.sendrecv(bytes([comm.rank]) * LARGE, other, source=other) == bytes([other]) * LARGE


@losing(1, of=3, over=("shared-memory", "tcp"))
def test_a_wildcard_stays_pending_until_the_failure_is_acknowledged(MPI, comm):
    first, second = comm.irecv(), comm.irecv(source=1 - comm.rank % 2)
    lose(comm, 2)
    for call in (first.wait, first.Test, lambda: MPI.Request.Waitany([first])):
        with fails_with(MPI.ERR_PROC_FAILED_PENDING):
            call()
    for call in (lambda: comm.recv(tag=5), comm.Probe, comm.Iprobe, comm.Mprobe):
        with fails_with(MPI.ERR_PROC_FAILED):
            call()
    assert (comm.Ack_failed(0), comm.Ack_failed(), comm.Ack_failed(0)) == (0, 1, 1)
    assert not first.Test() and not comm.Iprobe()
    comm.Agree(0)
    comm.send("a", 1 - comm.rank)
    comm.send("b", 1 - comm.rank)
    assert (first.wait(), second.wait()) == ("a", "b")


@losing(1, of=6, over=EVERY_TRANSPORT)
def test_collectives_fail_on_all_and_spare_other_communicators(MPI, comm):
    half, copies = comm.Split(comm.rank % 2), [comm.Dup() for _ in range(3)]
    comm.Agree(0)
    if comm.rank == 3:
        time.sleep(0.1)
        die()
    waiting = [
        copies[0].Iallreduce(MPI.IN_PLACE, array("d", bytes(LARGE))),
        copies[1].Ialltoall(bytes(6 << 17), bytearray(6 << 17)),
        copies[2].Ibarrier(),
    ]
    for call in (lambda: comm.allgather(bytes(1 << 17)), *(each.Wait for each in waiting)):
        with fails_with(MPI.ERR_PROC_FAILED):
            call()
    for call in (comm.Barrier, comm.Split, lambda: comm.bcast(0), comm.Dup):
        with fails_with(MPI.ERR_PROC_FAILED):
            call()
    if comm.rank % 2 == 0:
        assert half.allreduce(comm.rank) == 6 and not half.Get_failed().size


@losing(0, of=3, over=EVERY_TRANSPORT)
def test_revoke_ends_what_waits_among_the_living(MPI, comm):
    doomed, sibling = comm.Dup(), comm.Split(comm.rank == 2)
    waiting = [
        doomed.irecv(tag=1),
        doomed.Isend(bytes(LARGE), (comm.rank + 1) % 3),
        doomed.issend(0, (comm.rank + 1) % 3),
        doomed.Precv_init(bytearray(8), 2, (comm.rank + 1) % 3, 0),
    ]
    waiting[-1].Start()
    comm.Barrier()
    if comm.rank == 0:
        doomed.Revoke()
        sibling.Revoke()
    for call in (doomed.Barrier, *(each.Wait for each in waiting), doomed.Dup, doomed.Iprobe):
        with fails_with(MPI.ERR_REVOKED):
            call()
    with fails_with(MPI.ERR_REVOKED):
        doomed.send(0, MPI.PROC_NULL)
    assert doomed.Is_revoked() and doomed.Agree(0b1100 | comm.rank) == 0b1100
    assert doomed.Shrink().allreduce(1) == comm.allreduce(1) == 3
    assert sibling.Is_revoked() == (comm.rank != 2)
    alone = MPI.COMM_SELF.Dup()
    alone.Revoke()
    for call in (alone.Barrier, alone.barrier):
        with fails_with(MPI.ERR_REVOKED):
            call()


@losing(2, of=5)
def test_agree_raises_on_all_until_all_have_acknowledged(MPI, comm):
    lose(comm, 4)
    flag = array("i", [~(1 << comm.rank)])
    if comm.rank:
        comm.Ack_failed()
    with fails_with(MPI.ERR_PROC_FAILED, "Ack_failed"):
        comm.Iagree(flag).Wait()
    assert flag[0] == ~0b1111
    comm.Ack_failed(1)
    assert comm.Agree(-1) == -1
    if comm.rank == 1:
        comm.Iagree(array("i", [0]))
        die()
    await_failures(comm, 2)
    with fails_with(MPI.ERR_PROC_FAILED):
        comm.Agree(1)
    assert comm.Get_failed().Translate_ranks(None, comm.group) == [4, 1]
    smaller, request = comm.Ishrink()
    request.Wait()
    assert smaller.allgather(comm.rank) == [0, 2, 3] and smaller.Agree(7) == 7


@losing(1, of=4)
def test_an_intercommunicator_agrees_and_shrinks(MPI, comm):
    side = comm.rank % 2
    inter = comm.Split(side).Create_intercomm(0, comm, 1 - side)
    assert inter.Agree(1 << side | 4) == 1 << (1 - side) | 4
    lose(comm, 3)
    smaller = inter.Shrink()
    assert smaller.allgather(comm.rank) == [[1], [0, 2]][side]


@losing(2, of=4, over=EVERY_TRANSPORT)
def test_a_lock_outlives_those_that_hold_it_or_wait_for_it(MPI, comm):
    window, one, seen = MPI.Win.Allocate(8, 8, comm=comm), array("q", [1]), array("q", [0])
    if comm.rank == 3:
        window.Lock(0)
    comm.Agree(0)
    if comm.rank == 2:
        import signal

        signal.setitimer(signal.ITIMER_REAL, 0.05)
        window.Lock(0)
    if comm.rank == 3:
        await_failures(comm)
        die()
    window.Lock(0)
    window.Accumulate(one, 0)
    window.Unlock(0)
    await_failures(comm, 2)
    comm.Shrink().Barrier()
    window.Lock(0, MPI.LOCK_SHARED)
    window.Get(seen, 0)
    window.Unlock(0)
    assert seen[0] == 2
    with fails_with(MPI.ERR_PROC_FAILED):
        window.Lock(3)
    window.Lock(2, assertion=MPI.MODE_NOCHECK)
    window.Get(seen, 2)
    with fails_with(MPI.ERR_PROC_FAILED):
        window.Unlock(2)
    with fails_with(MPI.ERR_PROC_FAILED):
        window.Fence()


@losing(1, of=4)
def test_an_epoch_does_not_wait_for_a_rank_that_has_given_up_on_the_dead(MPI, comm):
    window = MPI.Win.Allocate(8, comm=comm)
    comm.Agree(0)
    if comm.rank == 3:
        time.sleep(0.1)
        die()
    with fails_with(MPI.ERR_PROC_FAILED):
        if comm.rank:
            window.Start(comm.group.Incl([comm.rank + 1]))
        else:
            window.Post(comm.group.Incl([1]))
            window.Wait()
    assert comm.Shrink().size == 3


@losing(1, of=3)
def test_a_window_that_has_lost_a_rank_is_released_once_all_have_freed_it(MPI, comm):
    memory = bytearray(8)
    window = MPI.Win.Create(memory, comm=comm)
    lose(comm, 2)
    if comm.rank == 1:
        comm.recv(source=0)
        window.Lock(0)
        window.Put(b"too late", 0)
        window.Unlock(0)
    with fails_with(MPI.ERR_PROC_FAILED):
        window.Free()
    assert not window
    if comm.rank == 0:
        comm.send("freed", 1)
    MPI.Win.Allocate(8, comm=comm.Shrink()).Free()
    memory.clear()  # no export of it is left


@losing(1, of=3)
def test_a_file_and_shared_memory_wait_for_no_dead_rank(MPI, comm):
    file = MPI.File.Open(comm, "data", MPI.MODE_CREATE | MPI.MODE_RDWR)
    window = MPI.Win.Allocate_shared(8, comm=comm)
    window.Shared_query(comm.rank)[0][0] = 10 + comm.rank
    lose(comm, 2)
    parts = [window.Shared_query(rank)[0] for rank in range(3)]
    for call in (
        lambda: file.Write_at_all(comm.rank, b"x"),
        lambda: MPI.Win.Allocate_shared(8, comm=comm),
        window.Free,
        file.Close,
    ):
        with fails_with(MPI.ERR_PROC_FAILED):
            call()
    assert parts[2][0] == 12


@losing(1, of=3)
def test_a_file_outlives_its_first_rank(MPI, comm):
    file = MPI.File.Open(comm, "data", MPI.MODE_CREATE | MPI.MODE_RDWR | MPI.MODE_DELETE_ON_CLOSE)
    if comm.rank == 0:
        file.Write_shared(b"0")
    lose(comm, 0)
    file.Write_shared(b"x")
    survivors = comm.Shrink()
    survivors.Barrier()
    file.Read_at(0, written := bytearray(3))
    assert (written, file.Get_position_shared()) == (b"0xx", 3)
    with fails_with(MPI.ERR_PROC_FAILED):
        file.Close()
    survivors.Barrier()
    assert not file and not os.path.exists("data")


@losing(1, of=3, over=EVERY_TRANSPORT)
def test_persistent_and_partitioned_requests_fail_each_time(MPI, comm):
    """What had arrived of a partitioned message stays good."""
    if comm.rank == 2:
        halves = [comm.Psend_init(b"x" * LARGE, 2, rank, 1) for rank in (0, 1)]
        for half in halves:
            half.Start()
            half.Pready(0)
    else:
        partitioned = comm.Precv_init(arrived := bytearray(LARGE), 2, 2, 1)
        partitioned.Start()
        while not partitioned.Parrived(0):
            pass
    total = comm.Allreduce_init(MPI.IN_PLACE, array("i", [1]))
    lose(comm, 2)
    assert partitioned.Parrived(0) and arrived.count(b"x") == LARGE // 2
    for call in (lambda: partitioned.Parrived(1), partitioned.Wait):
        with fails_with(MPI.ERR_PROC_FAILED):
            call()
    plain = comm.Send_init(bytes(LARGE), 2), comm.Recv_init(bytearray(8), 2)
    for request in 2 * (partitioned, total, *plain):
        request.Start()
        with fails_with(MPI.ERR_PROC_FAILED):
            request.Wait()


@losing(1, of=4)
def test_a_session_makes_a_communicator_of_the_survivors(MPI, comm):
    session = MPI.Session.Init()
    everyone = session.Create_group("mpi://WORLD")
    whole = MPI.Intracomm.Create_from_group(everyone, "whole")
    lose(whole, 3)
    with fails_with(MPI.ERR_PROC_FAILED):
        MPI.Intracomm.Create_from_group(everyone, "again").Barrier()
    living = MPI.Group.Difference(everyone, whole.Get_failed())
    assert MPI.Intracomm.Create_from_group(living, "living").allreduce(1) == 3
    assert comm.Create_group(living).allreduce(1) == 3
    with fails_with(MPI.ERR_PROC_FAILED):
        whole.Disconnect()
    assert not whole
    session.Finalize()


@losing(1, of=4)
def test_the_root_of_accept_or_connect_does_not_wait_for_a_broken_group(MPI, comm):
    """Nobody calls at the first port, and nobody accepts at the second."""
    ports = comm.bcast([MPI.Open_port(), MPI.Open_port()])
    pair = comm.Split(MPI.UNDEFINED if comm.rank == 0 else 0)
    accepting = comm.Split(MPI.UNDEFINED if comm.rank in (1, 2) else 0)
    comm.Agree(0)
    if comm.rank == 3:
        time.sleep(0.1)
        die()
    with fails_with(MPI.ERR_PROC_FAILED):
        accepting.Accept(ports[0]) if accepting else pair.Connect(ports[1])
    assert comm.Shrink().size == 3


@losing(2, of=4)
def test_ranks_that_die_while_they_write_to_an_inbox_block_nobody(MPI, comm):
    """The copy into the record faults, after its room has been reserved."""
    import mmap
    import tempfile

    comm.Agree(0)
    if comm.rank >= 2:
        with tempfile.TemporaryFile() as file:
            file.truncate(4096)
            vanished = mmap.mmap(file.fileno(), 4096)
            file.truncate(0)
            comm.Send([vanished, 1000 * comm.rank, MPI.BYTE], 0)
    await_failures(comm, 2)
    for number in range(100):
        assert comm.sendrecv(number, 1 - comm.rank, source=1 - comm.rank) == number


@losing(1, of=3)
def test_agreements_under_way_together_outlive_a_rank_that_joined_only_one(MPI, comm):
    copy, flags = comm.Dup(), [array("i", [~(1 << comm.rank)]) for _ in range(2)]
    comm.Agree(0)
    requests = [comm.Iagree(flags[0])]
    if comm.rank == 2:
        die()
    if comm.rank == 1:
        await_failures(comm)
    requests.append(copy.Iagree(flags[1]))
    with fails_with(MPI.ERR_PROC_FAILED):
        requests[1].Wait()
    with suppress(MPI.Exception):  # it may have been settled in time
        requests[0].Wait()
    assert flags[1][0] == ~0b11 and len(set(comm.Shrink().allgather(flags[0][0]))) == 1


@losing(0, of=2)
def test_agreements_start_afresh_after_a_failed_test(MPI, comm):
    from rte.mpi.environment import renewal

    left_over = comm.Iagree(array("i", [0])) if comm.rank else MPI.REQUEST_NULL
    comm.Barrier()
    renewal.renew_communicators()
    request = comm.Iagree(flag := array("i", [~(1 << comm.rank)]))
    if comm.rank == 0:
        request.Wait()
    comm.Barrier()
    assert left_over.Test() == (comm.rank == 0)
    request.Wait()
    assert flag[0] == ~0b11
