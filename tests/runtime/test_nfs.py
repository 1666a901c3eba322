"""MPI-IO on real NFS clients. The machine is slow to boot, so one job runs all the cases.

Each rank stands for a host, and reaches the same directory through a mount of its own.
"""

import contextlib
import os
import sys
from pathlib import Path

MOUNTS = Path("/run/nfs")
SERVER = Path("/run/export")
CASES = []


def test_mpi_io_on_nfs(mpirun):
    from harness import BIN
    from testbed import machine, nfs

    hosts = "--mca", "plm", "local", "--host", "a,b"
    job = nfs.start(mpirun, BIN / "mpirun", *hosts, __file__, *nfs.MOUNTS).wait(560)
    assert machine.succeeded(job), job.stdout
    assert job.stdout.count("passed in a world of 2") == len(CASES) * len(nfs.MOUNTS), job.stdout


def case(body):
    CASES.append(body)


class Trial:
    def __init__(self, mount, name):
        self.has_locks = "nolock" not in mount
        self.path = MOUNTS / mount / "ab"[comm.rank] / f"{mount}-{name}"
        self.letter = b"ab"[comm.rank :][:1]

    @contextlib.contextmanager
    def opened(self, amode=None, group=None):
        file = MPI.File.Open(group or comm, self.path, amode or MPI.MODE_RDWR | MPI.MODE_CREATE)
        yield file
        file.Close()

    def stored(self):
        """What the server has, once all ranks are here."""
        comm.Barrier()
        content = (SERVER / self.path.name).read_bytes()
        comm.Barrier()
        return content


def in_turn(action):
    for rank in range(comm.size):
        if rank == comm.rank:
            action()
        comm.Barrier()


def read(file, offset, size):
    data, status = bytearray(b"?" * size), MPI.Status()
    file.Read_at(offset, data, status)
    assert data[status.count :] == b"?" * (size - status.count)
    return bytes(data[: status.count])


def sync_barrier_sync(file):
    file.Sync()
    comm.Barrier()
    file.Sync()


def refused(action):
    try:
        action()
    except MPI.Exception as error:
        assert error.Get_error_class() == MPI.ERR_UNSUPPORTED_OPERATION, error
        return "mounted with local_lock=all" in str(error)
    return False


@case
def writes_that_share_a_page(trial):
    for write in [
        lambda file, offset, data: in_turn(lambda: file.Write_at(offset, data)),
        lambda file, offset, data: file.Write_at_all(offset, data),
        lambda file, offset, data: file.Iwrite_at(offset, data).Wait(),
        lambda file, offset, data: file.Iwrite_at_all(offset, data).Wait(),
        lambda file, offset, data: file.Write_ordered(data),
    ]:
        for size in (40, 300_001):
            with trial.opened(MPI.MODE_WRONLY | MPI.MODE_CREATE) as file:
                file.Set_size(0)
                write(file, comm.rank * size, trial.letter * size)
            assert trial.stored() == b"a" * size + b"b" * size
            assert trial.path.read_bytes() == b"a" * size + b"b" * size


@case
def writes_through_separate_opens(trial):
    with trial.opened(group=MPI.COMM_SELF) as file:
        comm.Barrier()
        in_turn(lambda: (file.Write_at(comm.rank * 40, trial.letter * 40), file.Sync()))
    assert trial.stored() == b"a" * 40 + b"b" * 40


@case
def interleaved_views(trial):
    for name, count, stride in [("Write", 50, 3), ("Write_all", 20, 3), ("Write_all", 5000, 2)]:
        with trial.opened() as file:
            file.Set_size(0)
            file.Write_at_all(0, b"." * count * stride)
            read(file, 0, 10)
            file.Set_view(comm.rank, MPI.BYTE, MPI.BYTE.Create_resized(0, stride))
            getattr(file, name)(trial.letter * count)
            assert read(file, 0, count) == trial.letter * count  # also what the other wrote for us
            together = bytearray(count)
            file.Read_at_all(0, together)
            assert together == trial.letter * count
        assert trial.stored() == b"ab."[:stride] * count


@case
def writes_are_seen_after_sync(trial):
    with trial.opened() as file, trial.opened(MPI.MODE_RDONLY) as reader:
        for turn in range(1, 4):
            file.Write_at(comm.rank * turn, trial.letter * turn)
            sync_barrier_sync(file)
            reader.Sync()
            for each in (file, reader):
                assert each.Get_size() == 2 * turn
                assert read(each, 0, 100) == b"a" * turn + b"b" * turn
            sync_barrier_sync(file)


@case
def writes_are_seen_after_close_and_open(trial):
    for turn in range(4):
        with trial.opened() as file:
            file.Write_at(comm.rank, bytes([turn]))
        with trial.opened(MPI.MODE_RDONLY) as reader:
            assert read(reader, 0, 100) == bytes([turn, turn])


@case
def sizes(trial):
    with trial.opened() as file:
        assert read(file, 0, 1) == b""
        file.Set_size(100)
        assert file.Get_size() == 100
        assert read(file, 0, 200) == bytes(100)
        file.Write_at_all(comm.rank * 50, trial.letter * 50)
        file.Set_size(60)
        file.Seek(0, MPI.SEEK_END)
        assert file.Get_position() == 60
        file.Preallocate(20_001)
        assert file.Get_size() == len(read(file, 0, 1_000_000)) == 20_001
        comm.Barrier()
        file.Write_at_all(19_999 + comm.rank, trial.letter)
    assert trial.stored() == (b"a" * 50 + b"b" * 10).ljust(19_999, b"\0") + b"ab"


@case
def appending(trial):
    for _ in range(3):
        with trial.opened(MPI.MODE_WRONLY | MPI.MODE_CREATE | MPI.MODE_APPEND) as file:
            file.Write_ordered(trial.letter * 3)
    assert trial.stored() == b"aaabbb" * 3


@case
def shared_pointer(trial):
    with trial.opened() as file:
        assert file.Get_position_shared() == 0
        comm.Barrier()
        if not trial.has_locks:
            assert refused(lambda: file.Write_shared(b"x"))
            return
        if comm.rank == 0:
            file.Write_shared(b"head")
        comm.Barrier()
        assert file.Get_position_shared() == 4
        comm.Barrier()
        for _ in range(8):
            file.Write_shared(trial.letter * 5)
        file.Write_ordered(trial.letter)
    stored = trial.stored()
    assert stored[:4] == b"head" and stored[84:] == b"ab"
    assert stored[4:84].count(b"aaaaa") == stored[4:84].count(b"bbbbb") == 8
    assert not list(SERVER.glob(".*"))


@case
def atomic_mode(trial):
    with trial.opened() as file:
        if not trial.has_locks:
            assert refused(lambda: file.Set_atomicity(True))
            return
        file.Set_view(0, MPI.BYTE, MPI.BYTE.Create_resized(0, 3000))
        file.Set_atomicity(True)
        for _ in range(4):
            file.Write_at(0, trial.letter * 6)
            assert read(file, 0, 6) in (b"aaaaaa", b"bbbbbb")


@case
def names_that_were_missing(trial):
    trial.path /= "data"
    assert not trial.path.exists()
    comm.Barrier()
    if comm.rank == 0:
        trial.path.parent.mkdir()
    for _ in range(2):
        with trial.opened(MPI.MODE_RDWR | MPI.MODE_CREATE | MPI.MODE_DELETE_ON_CLOSE):
            pass
        os.listdir(trial.path.parent)
        assert not trial.path.exists()
        comm.Barrier()
    if comm.rank == 0:
        trial.path.touch()
    comm.Barrier()
    if comm.rank == 1:
        MPI.File.Delete(trial.path)


if __name__ == "__main__":
    from rte import MPI

    comm = MPI.COMM_WORLD
    for mount in sys.argv[1:]:
        for body in CASES:
            body(Trial(mount, body.__name__))
            comm.Barrier()
            if comm.rank == 0:
                print(mount, body.__name__, "passed in a world of", comm.size, flush=True)
else:
    import pytest

    pytestmark = pytest.mark.timeout(600)
