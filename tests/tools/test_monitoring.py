"""The .prof files, against what the program does and against Open MPI's own."""

import sys

import pytest
from testbed.needs import require

MONITOR = [
    *("--mca", "pml_monitoring_enable_output", 3),
    *("--mca", "pml_monitoring_enable", 2),
]
PROGRAM = """
import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank = world.rank
assert world.size == 4
room = bytearray(2000)
world.Sendrecv(bytes(1000), (rank + 1) % 4, 0, room, (rank - 1) % 4)
world.Send(room, MPI.PROC_NULL)

if rank in (0, 2):
    request = world.Send_init(bytes(64), 2) if rank == 0 else world.Recv_init(room, 0)
    for turn in range(5):
        request.Start() if turn % 2 else MPI.Prequest.Startall([request])
        request.Wait()
    request.Free()
never_started = world.Send_init(room, 1)
never_started.Free()

column = MPI.DOUBLE.Create_vector(5, 1, 10).Commit()
for size in 0, 1, 2, 3, 4, 1023, 1024:
    if rank == 1:
        world.Send(bytes(size), 0)
    elif rank == 0:
        world.Recv(room, 1)
if rank == 3:
    world.Isend([np.zeros(200), 3, column], 2).Wait()
elif rank == 2:
    world.Recv(np.zeros(15), 3)

half = world.Split(rank % 2, -rank)
half.Set_name("half")
half.Ssend(bytes(300), 1) if half.rank == 0 else half.Recv(room, 0)

quiet = world.Dup()
quiet.Set_name("quiet")
ints = np.zeros(10, "i")
quiet.Bcast(bytearray(100), 0)
quiet.Reduce(ints, ints.copy(), root=1)
quiet.Gather(ints, np.zeros(40, "i"), root=2)
quiet.Scatterv([bytes(10), [3, 2, 1, 0], [0, 3, 5, 6], MPI.BYTE], bytearray(3 - rank), root=3)
quiet.Alltoall(ints[:8], ints[:8].copy())
quiet.Allgather(ints, np.zeros(40, "i"))
quiet.Barrier()
half.Allreduce(ints[:4], ints[:4].copy())
"""
USERS_TRAFFIC = {
    (0, 1): (1000, 1),
    (0, 2): (320, 5),
    (1, 0): (2057, 7),
    (1, 2): (1000, 1),
    (2, 0): (300, 1),
    (2, 3): (1000, 1),
    (3, 0): (1000, 1),
    (3, 1): (300, 1),
    (3, 2): (120, 1),
}


def rows(directory, prefix, size=4):
    files = [directory / f"{prefix}.{rank}.prof" for rank in range(size)]
    return [line.split("\t") for path in files for line in path.read_text().splitlines()]


def amounts(fields):
    return int(fields[0].removesuffix(" bytes")), int(fields[1].removesuffix(" msgs sent"))


def pairs(table, kind):
    return {(int(row[1]), int(row[2])): amounts(row[3:]) for row in table if row[0] == kind}


def collectives(table, name):
    """Each rank's members and three lines for the communicator of this name."""
    return [table[at : at + 4] for at, row in enumerate(table) if row[:2] == ["D", name]]


def monitored(mpirun, program, size=4, level=2):
    flags = [*MONITOR[:-1], level, "--mca", "pml_monitoring_filename", "counts/ours"]
    mpirun.check("-np", size, "--oversubscribe", *flags, program=program)
    return rows(mpirun.directory, "counts/ours", size)


def test_the_same_as_open_mpi_and_the_persistent_sends_that_it_misses(mpirun):
    require("mpirun.openmpi")
    ours = monitored(mpirun, PROGRAM)
    peer = mpirun.command(
        *("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-np", 4, *MONITOR),
        *("--mca", "pml_monitoring_filename", "theirs", "--mca", "pml", "ob1,monitoring"),
        *("--mca", "btl", "self,vader", sys.executable, "prog.py"),
        env={"MPI4PY_MPIABI": "openmpi", "TMPDIR": mpirun.directory},
    ).wait(linger=5)
    assert peer.returncode == 0, peer
    theirs = rows(mpirun.directory, "theirs")
    assert pairs(ours, "E") == pairs(theirs, "E") | {(0, 2): (320, 5)} == USERS_TRAFFIC
    for name in "half", "quiet":
        assert collectives(ours, name) == collectives(theirs, name) != []


def test_level_1_puts_all_traffic_together(mpirun):
    apart, together = monitored(mpirun, PROGRAM), monitored(mpirun, PROGRAM, level=1)
    users, internal = pairs(apart, "E"), pairs(apart, "I")
    assert users == USERS_TRAFFIC and internal and not pairs(together, "I")
    for pair, total in pairs(together, "E").items():
        parts = users.get(pair, (0, 0)), internal.get(pair, (0, 0))
        assert total == tuple(map(sum, zip(*parts, strict=True)))
    histograms = {(int(row[1]), int(row[2])): row[5] for row in apart if len(row) == 6}
    for pair, (_, count) in pairs(together, "E").items():
        buckets = list(map(int, histograms[pair].split(",")))
        assert (len(buckets), sum(buckets)) == (66, count)
    assert [row[0] for row in apart if row[0][0] == "#"] == [
        *("# POINT TO POINT", "# OSC", "# COLLECTIVES")
    ] * 4


def test_sizes_windows_and_intercommunicators(mpirun):
    program = """
        import sys
        from rte import MPI
        world = MPI.COMM_WORLD
        if parent := MPI.Comm.Get_parent():
            parent.recv()
            sys.exit()
        rank = world.rank
        assert world.size == 3
        inter = world.Split(rank > 0, -rank).Create_intercomm(0, world, 0 if rank else 2)
        window = MPI.Win.Allocate(200, comm=world)
        window.Fence()
        if rank == 0:
            inter.Send(bytes(1023), 0); inter.Bsend(bytes(1024), 0)
            window.Put(bytes(200), 1); window.Get(bytearray(50), 1)
            window.Put(bytes(9), MPI.PROC_NULL)
            MPI.Pcontrol(0); world.send("paused", 1); MPI.Pcontrol(1)
            MPI.COMM_SELF.Spawn(sys.executable, [__file__]).send("outside", 0)
        elif rank == 1:
            world.recv()
        else:
            inter.Recv(bytearray(1024)); inter.Recv(bytearray(1024))
        window.Fence()
    """
    table = monitored(mpirun, program, size=3)
    assert pairs(table, "E") == {(0, 2): (2047, 2)}
    assert next(row for row in table if row[0] == "E")[5].split(",")[10:12] == ["1", "1"]
    assert (pairs(table, "S"), pairs(table, "R")) == ({(0, 1): (200, 2)}, {(0, 1): (50, 1)})


@pytest.mark.parametrize(("output", "stream"), [(1, "stdout"), (2, "stderr")])
def test_the_counts_can_be_printed(mpirun, output, stream):
    program = "from rte import MPI; MPI.COMM_WORLD.Sendrecv_replace(bytearray(5), 0)"
    flags = *MONITOR[3:], "--mca", "pml_monitoring_enable_output", output
    job = mpirun.check("-np", 1, *flags, program=program)
    assert getattr(job, stream).startswith(
        "# POINT TO POINT\nE\t0\t0\t5 bytes\t1 msgs sent\t0,0,0,1,"
    )
    assert "procs: 0\n" in getattr(job, stream)


def test_files_that_cannot_be_written_are_refused_at_the_start(mpirun):
    flags = *MONITOR, "--mca", "pml_monitoring_filename", "prog.py/x"
    job = mpirun.run("-np", 1, *flags, program="from rte import MPI; print('ran')")
    assert job.returncode == 1 and not job.stdout and "cannot write" in job.stderr, job


def test_files_without_a_name_get_one_warning(mpirun):
    job = mpirun.check("-np", 2, *MONITOR, program="from rte import MPI")
    assert job.stderr.count("will not be written; set pml_monitoring_filename") == 1
