"""``--mca mpi_check 1`` and ``--mca mpi_param_check 0``."""

import asyncio
import re
import signal
from contextlib import contextmanager

import numpy as np
from runtime.ranks import TRANSPORTS, fails_with, on_ranks

CHECKED = ("--mca", "mpi_check", "1")
BOTH = ("shared-memory", "tcp")


@contextmanager
def finds(pattern):
    """``@`` stands for a line of this file."""
    from rte import MPI

    try:
        yield
    except MPI.Exception as error:
        said = " ".join([str(error), *getattr(error, "__notes__", [])])
        assert re.search("mpi_check: " + pattern.replace("@", r"at test_checks.py:\d+"), said), said
    else:
        raise AssertionError("nothing was found")


@on_ranks(2, over=BOTH, options=CHECKED)
def test_mistakes_between_two_ranks(MPI, comm):
    data = np.arange(4.0)
    if comm.rank == 0:
        request = comm.Send_init(data, 1)
        for _ in range(2):
            request.Start()
            data[0] += 1
            with finds("the buffer of rank 0's Send_init @ to rank 1 changed"):
                request.Wait()
        request.Free()
        for _ in range(3):
            comm.Send(data, 1)
        comm.send([1.5], 1)
        return
    comm.Recv(data, 0)
    request = comm.Irecv(data, 0)
    with finds("the buffer of rank 1's Recv @ overlaps that of rank 1's Irecv @"):
        comm.Recv(data[3:], 0)
    request.Wait()
    with finds("the buffer of rank 1's Sendrecv @ overlaps .* use Sendrecv_replace"):
        comm.Sendrecv(data, 0, 0, data)
    with finds("rank 0's Send @ sent 32 bytes of float64, which rank 1's Irecv @ took as .* int64"):
        comm.Irecv(np.zeros(9, int)).Wait()
    with finds(
        "rank 0's Send @ sent 32 bytes of float64, which rank 1's Recv @ took as .* float32"
    ):
        MPI.Message.Probe(comm).Recv(np.zeros(8, "f4"))
    with finds("the message is 32 bytes of float64 from rank 0's Send @"):
        comm.Recv(np.zeros(4, "f4"))
    with finds("rank 0's send @ sent a Python object"):
        comm.Recv(np.zeros(100))


@on_ranks(2, options=CHECKED)
def test_collectives_that_differ(MPI, comm):
    mine, data = comm.rank, np.zeros(4)
    counts = [[1, 2], [2, 1]][mine]

    def wait_for_uneven_sum(comm):
        request = comm.Iallreduce(None, np.zeros(3 + mine))
        try:
            request.Wait()
        finally:
            request.Free()

    for pattern, mistake in [
        ("Bcast @ has root ., but rank .'s Bcast @ has root .", lambda c: c.Bcast(data, mine)),
        ("gather @ has root .", lambda c: c.gather(data, mine)),
        ("Allreduce @ has M.., but", lambda c: c.Allreduce(None, data, [MPI.MIN, MPI.MAX][mine])),
        (r"Iallreduce @ has \d+ bytes", wait_for_uneven_sum),
        ("Scan @ has 32 bytes of (int|float)64", lambda c: c.Scan(None, data.astype("ld"[mine]))),
        ("Allgatherv @ has 8 bytes .* has 16", lambda c: c.Allgatherv(None, [data, counts])),
        (r"\w+ @ meets rank .'s", lambda c: c.Barrier() if mine else c.bcast(None)),
    ]:
        with finds("rank .'s " + pattern):
            mistake(comm.Dup())
    data[:] = 0
    request = comm.Iallreduce(data, np.zeros(4))
    data[0] = 1
    with finds("the buffer of rank .'s Iallreduce @ changed"):
        request.Wait()


@on_ranks(2, options=CHECKED)
def test_arrays_in_different_orders(MPI, comm):
    def array(order, *shape):
        return np.ones(shape or (3, 4), order=order)

    def between(sent, received):
        comm.Sendrecv(sent, 1 - comm.rank, 0, received)

    with finds("rank .'s Sendrecv @ sent a 3x4 array in Fortran order, which .* 3x4 array in C "):
        between(array("F"), array("C"))
    with finds(".* sent a 3x3 array in C order, .* in Fortran order; .*ascontiguousarray"):
        between([array("C", 3, 3), MPI.DOUBLE], array("C", 3, 3).T)
    for mistake in [
        lambda c: c.Bcast(array("CF"[c.rank])),
        lambda c: c.Allgather(array("F"), array("C", 2, 3, 4)),
        lambda c: c.Allgatherv(array("F", 3 + c.rank, 4), [array("C", 7, 4), [12, 16]]),
        lambda c: c.Scatter(array("F", 6, 4), array("C")),
        lambda c: c.Alltoall(array("C", 4, 4), array("F", 4, 4)),
        lambda c: c.Allreduce(MPI.IN_PLACE, array("CF"[c.rank])),
        lambda c: c.Allreduce(array("F"), array("C")),
        lambda c: c.Iscan(array("C"), array("F")),
        lambda c: c.Reduce_scatter_block(array("F", 6, 4), array("C")),
    ]:
        with finds("rank .'s .* array in (C|Fortran) order; the elements would be in the wrong"):
            mistake(comm.Dup())

    transposed = MPI.DOUBLE.Create_vector(4, 1, 3).Create_resized(0, 8).Commit()
    between([array("F"), 3, transposed], array("C"))
    between([array("F"), 3], array("C"))
    between(array("F"), array("F"))
    between(array("F"), array("C", 4, 3))
    between(array("F").ravel("K"), array("C"))
    between(array("F", 1, 4), array("C", 2, 4))
    comm.Allgather(array("F"), array("C", 2, 12))
    comm.Reduce(array("F"), array("FC"[comm.rank]))


UNSAFE = """\
import numpy as np
from rte import MPI
comm, data = MPI.COMM_WORLD, np.zeros(128)
assert comm.size == {size}
after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
"""
NEEDS_BUFFERING = "can complete only if MPI buffers the message"


def test_sends_that_work_only_because_they_are_buffered(mpirun):
    """The jobs run at once, since each takes seconds to be called a deadlock."""
    cases = [
        (2, "comm.Send(data, after)\ncomm.Recv(data)", "Send at 0.py:6 of ranks 0-1"),
        (3, "comm.send(1, after)\ncomm.recv(source=before)", "send at 1.py:6 of ranks 0-2"),
        (2, "r = comm.Isend(data, after)\nr.Wait()\ncomm.Recv(data)", "Isend at 2.py:6 of ranks"),
        (
            2,
            "comm.rank or comm.send(1, 1)\ncomm.Barrier()\ncomm.rank and comm.recv()",
            "send at 3.py:6 of rank 0",
        ),
    ]
    jobs = []
    for index, (size, body, _) in enumerate(cases):
        mpirun.write(f"{index}.py", UNSAFE.format(size=size) + body)
        for flags in [], ["--mca", "mpi_check_buffering", 0]:
            jobs.append(mpirun.start("-np", size, *CHECKED, *flags, f"{index}.py"))
    bystander = "comm.send(1, 0) if comm.rank == 2 else comm.recv(source=1 - comm.rank)"
    other = mpirun.start("-np", 3, *CHECKED, program=UNSAFE.format(size=3) + bystander)
    for (_, _, words), checked, buffered in zip(cases, jobs[::2], jobs[1::2], strict=True):
        assert checked.wait().returncode == 1 and f"mpi_check: the {words}" in checked.stderr
        assert NEEDS_BUFFERING in checked.stderr and "Use Sendrecv" in checked.stderr, checked
        assert buffered.wait().returncode == 0, buffered
    assert "deadlock" in other.wait().stderr and NEEDS_BUFFERING not in other.stderr, other


def test_a_send_that_needs_buffering_between_hosts(cluster):
    program = UNSAFE.format(size=2) + "comm.Send(data, after)\ncomm.Recv(data)"
    job = cluster.run("-np", 2, "--host", "node1,node2", *CHECKED, program=program)
    assert f"the Send at prog.py:6 of ranks 0-1 {NEEDS_BUFFERING}" in job.stderr, job


def test_a_send_that_is_polled_in_vain_is_named(mpirun):
    body = "request = comm.isend(1, after)\nwhile not request.Test(): time.sleep(0.01)"
    flags = *CHECKED, "--mca", "mpi_check_send_warning", 0.3
    job = mpirun.start("-np", 2, *flags, program=f"import time; {UNSAFE.format(size=2)}{body}")
    job.wait_for("mpi_check: rank 1's isend at prog.py:6 has waited 0.3 s for rank 0 to receive")
    job.signal(signal.SIGTERM)
    job.wait()


@on_ranks(2, options=CHECKED)
def test_a_finding_reaches_the_task_that_awaits(MPI, comm):
    async def main():
        if comm.rank:
            await comm.irecv()
        else:
            asyncio.get_running_loop().call_soon(comm.send, "I am waiting", 1)
        request = comm.Iallreduce(None, np.zeros(3), [MPI.MIN, MPI.MAX][comm.rank])
        with finds("rank .'s Iallreduce @ has M.., but"):
            await request
        request.Free()

    asyncio.run(main())


@on_ranks(3, over=BOTH, options=CHECKED)
def test_a_correct_program_passes(MPI, comm):
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    grid, column = np.zeros((4, 4)), MPI.DOUBLE.Create_vector(4, 1, 4).Commit()
    record = MPI.Datatype.Create_struct([1, 2], [0, 8], [MPI.DOUBLE, MPI.INT]).Commit()
    receives = [
        comm.Irecv([grid.ravel()[0:], 1, column], before, 1),
        comm.Irecv(np.zeros(2, "i4"), tag=1),
        comm.Irecv([grid.ravel()[3:], 1, column]),
        comm.Irecv(bytearray(8), before),
        comm.Irecv([bytearray(32), 1, record.Create_contiguous(2).Commit()], before),
        comm.irecv(),
    ]
    cancelled = comm.Irecv(np.zeros(1), tag=9)
    cancelled.Cancel()
    cancelled.Wait()
    for message in np.ones(4), np.ones(2, "i4"), np.ones(4), np.ones(1), [bytes(32), 2, record]:
        comm.Send(message, after, 1)
    comm.isend("object", after).Free()
    assert [request.wait() for request in reversed(receives)] == ["object"] + 5 * [None]
    assert grid.sum() == 8

    data = np.ones(3)
    comm.Sendrecv_replace(data, after, 5, before, 5)
    request = comm.Isend(data, after)
    comm.Recv(grid, before)
    while not request.Get_status():
        pass
    data[0] = 2
    request.Wait()
    comm.Gatherv(data[: comm.rank], [grid, [0, 1, 2]] if comm.rank == 1 else None, 1)
    comm.Iscatter(data, MPI.IN_PLACE if comm.rank == 0 else grid[0, :1]).Wait()
    comm.Reduce_scatter_block(data, grid[0, :1])
    comm.Iallreduce(data[:-1], data[1:]).Wait()


LEFTOVERS = """
from rte import MPI
comm = MPI.COMM_WORLD
if comm.rank == 0:
    comm.bsend("unwanted", 1, tag=7)
    comm.bsend("probed", 1, tag=8)
else:
    comm.mprobe(tag=8)
    for _ in range(3):
        comm.irecv(tag=9)
"""


def test_leftovers_fail_the_job(mpirun):
    for transport, ending in zip(BOTH, ["", "MPI.Finalize()"], strict=True):
        job = mpirun.run("-np", 2, *CHECKED, *TRANSPORTS[transport], program=LEFTOVERS + ending)
        assert job.returncode == 1, job
        assert [line for line in job.stderr.splitlines() if "mpi_check" in line] == [
            "mpi_check: the request of rank 1's irecv at prog.py:9 was never waited for or freed"
            " (3 times).",
            "mpi_check: the message from rank 0's bsend at prog.py:5 that rank 1's mprobe at"
            " prog.py:7 set aside was never received.",
            "mpi_check: rank 1 never received the message with tag 7 from rank 0's bsend at"
            " prog.py:4.",
        ]


def test_a_failing_rank_is_not_blamed_for_its_leftovers(mpirun):
    job = mpirun.run("-np", 2, *CHECKED, program=LEFTOVERS + "    raise SystemExit(3)")
    assert job.returncode == 3 and "mpi_check" not in job.stderr, job


def test_a_traceback_ends_at_the_programs_call(mpirun):
    program = "from rte import MPI\nMPI.COMM_WORLD.Bcast(bytearray(1), MPI.COMM_WORLD.rank)"
    job = mpirun.run("-np", 2, *CHECKED, program=program)
    assert "mpi_check: rank" in job.stderr, job
    assert set(re.findall(r'File ".*?([^/]+)"', job.stderr)) == {"prog.py"}, job


def test_a_deadlock_still_names_the_programs_call(mpirun):
    program = "from rte import MPI\nMPI.COMM_WORLD.recv()"
    assert "in recv at prog.py:2" in mpirun.run("-np", 2, *CHECKED, program=program).stderr


@on_ranks(1, options=("--mca", "mpi_param_check", "0"))
def test_without_argument_checks_memory_is_still_guarded(MPI, comm):
    data, uncommitted = np.zeros(4), MPI.DOUBLE.Create_contiguous(3)
    comm.Sendrecv([np.ones(4), uncommitted], 0, 0, data)
    assert list(data) == [1, 1, 1, 0]
    comm.Sendrecv([np.arange(4.0)[1:2], 3, MPI.DOUBLE], 0, 0, data)
    assert list(data) == [1, 2, 3, 0]
    win = MPI.Win.Create(data, 8)
    win.Put(np.full(1, 5.0), 0, 3)
    assert data[3] == 5
    with fails_with(MPI.ERR_RMA_RANGE):
        win.Put(np.ones(1), 0, 4)
    with fails_with(MPI.ERR_COUNT):
        comm.Send([data, 2, uncommitted], 0)
    with fails_with(MPI.ERR_RANK):
        comm.Send(data, 1)
