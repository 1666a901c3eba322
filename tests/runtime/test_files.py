"""MPI-IO."""

import contextlib
import fcntl
import itertools
import os
import random
import tempfile
import time
from pathlib import Path

import numpy as np
from runtime import ranks
from runtime.ranks import fails_with, on_ranks
from runtime.typemaps import random_sample


@contextlib.contextmanager
def new_file(MPI, comm):
    """An open file and its path. Nothing else may be left beside it."""
    path = Path(comm.bcast(tempfile.mkdtemp() if comm.rank == 0 else None), "data")
    file = MPI.File.Open(comm, path, MPI.MODE_RDWR | MPI.MODE_CREATE | MPI.MODE_DELETE_ON_CLOSE)
    yield file, path
    file.Close()
    if comm.rank == 0:
        path.parent.rmdir()


@on_ranks(1)
def test_random_views_agree_with_the_model(MPI, comm):
    with new_file(MPI, comm) as (file, path):
        for seed in range(100):
            rng = random.Random(seed)
            sample = random_sample(MPI, rng, 400_000 if seed % 25 == 1 else 500, seed % 4 > 0)
            if sample.datatype.extent <= 0:
                continue
            before = sample.filled(seed)
            path.write_bytes(b"head" + before.tobytes())
            file.Set_view(4, MPI.BYTE, sample.datatype)
            skip = rng.randrange(len(sample.offsets))
            offsets, status = sample.offsets[skip:], MPI.Status()
            assert file.Get_byte_offset(skip) == 4 + offsets[0], seed

            read = np.zeros((len(offsets), 2), np.uint8)
            first_column = [read, MPI.BYTE.Create_resized(0, 2).Commit()]
            file.Read_at(skip, first_column, status)
            assert status.count == len(offsets), seed
            assert (read[:, 0] == before[offsets]).all() and not read[:, 1].any(), seed

            read += 1
            before[offsets] += 1
            file.Iwrite_at(skip, first_column).Wait()
            assert path.read_bytes() == b"head" + before.tobytes(), seed

            if seed % 4:
                file.Set_size(4 + (offsets[0] + offsets[-1]) // 2)
                file.Seek(0, MPI.SEEK_END)
                assert file.Get_position() == (4 + sample.offsets < file.size).sum(), seed
                file.Iread_at(skip, first_column).Wait(status)
                assert status.count == file.Get_position() - skip, seed


@on_ranks(3, over=("shared-memory", "tcp"))
def test_ranks_write_and_read_a_grid_together(MPI, comm):
    with new_file(MPI, comm) as (file, path):
        shapes = [(4, 5, 1), (300, 50, 2), (900, 500, 7), (3, 60_000, 20_000)]
        for is_local, (rows, columns, block) in itertools.product((True, False), shapes):
            file._state._is_local = is_local  # so few readers trade blocks only on a remote file
            grid = np.arange(rows * columns, dtype="f8").reshape(rows, columns)
            mine = grid[:, np.arange(columns) // block % 3 == comm.rank].copy(order="C")
            dealing = [MPI.DISTRIBUTE_NONE, MPI.DISTRIBUTE_CYCLIC], [1, block]
            share = MPI.DOUBLE.Create_darray(3, comm.rank, grid.shape, *dealing, [1, 3]).Commit()
            file.Set_size(0)
            file.Set_view(8, MPI.DOUBLE, share)
            file.Write_all(mine)
            assert file.Get_position() == mine.size
            assert (np.fromfile(path, offset=8) == grid.ravel()).all()

            spread, status = np.zeros((mine.size, 2)), MPI.Status()
            file.Read_at_all_begin(0, [spread, MPI.DOUBLE.Create_resized(0, 16).Commit()])
            file.Read_at_all_end(spread, status)
            assert status.Get_count(MPI.DOUBLE) == mine.size
            assert (spread[:, 0] == mine.ravel()).all()


@on_ranks(3)
def test_a_collective_write_spares_the_gaps(MPI, comm):
    """Two ranks write the same bytes, so there are enough of them to fill the gaps."""
    with new_file(MPI, comm) as (file, path):
        file.Write_at_all(0, b"." * 3000)
        file.Set_view(comm.rank % 2, MPI.BYTE, MPI.BYTE.Create_resized(0, 3))
        file.Write_all(b"ab"[comm.rank % 2 :][:1] * 1000)
        assert path.read_bytes() == b"ab." * 1000


@on_ranks(2)
def test_a_collective_access_follows_what_a_late_rank_did_before_it(MPI, comm):
    def late(access, data):
        if comm.rank == 0:
            time.sleep(0.05)
            access(0, data)

    for atomic in (False, True):
        with new_file(MPI, comm) as (file, path):
            file.Set_atomicity(atomic)
            late(file.Write_at, b"ab")
            file.Read_at_all(0, seen := bytearray(2))
            assert seen == b"ab"
            late(file.Read_at, seen)
            file.Write_at_all(comm.rank, b"c")
            assert seen == b"ab"
            late(file.Write_at, b"dd")
            file.Write_ordered(b"e")
            assert path.read_bytes() == b"ee"


def share_the_pointer(MPI, comm):
    with new_file(MPI, comm) as (file, path):
        file.Set_view(0, MPI.INT)
        file.Write_ordered(np.full(comm.rank, -comm.rank, "i"))
        for entry in range(200):
            file.Write_shared(np.array([comm.rank, entry], "i"))
        file.Write_ordered(np.array([comm.rank], "i"))
        assert file.Get_position_shared() == 3 + 1200 + 3

        stored = np.fromfile(path, "i").tolist()
        assert stored[:3] == [-1, -2, -2] and stored[-3:] == [0, 1, 2]
        entries = zip(stored[3:-3:2], stored[4:-3:2], strict=True)
        assert [entry for rank, entry in entries if rank == comm.rank] == list(range(200))

        file.Seek_shared(-3, MPI.SEEK_END)
        taken = np.zeros(1, "i")
        file.Iread_shared(taken).Wait()
        assert sorted(comm.allgather(taken[0])) == [0, 1, 2]


@on_ranks(3)
def test_shared_pointer(MPI, comm):
    share_the_pointer(MPI, comm)


def test_shared_pointer_across_hosts(cluster):
    ranks.run_across_hosts(cluster, 3, __file__, "share_the_pointer")


def test_a_file_that_one_host_cannot_see(cluster, tmp_path):
    private = tmp_path / "private"
    private.mkdir()
    cluster.hide(private, hosts=["node2"])
    program = f"""
        from mpi4py import MPI
        MPI.File.Open(MPI.COMM_WORLD, "{private}/data", MPI.MODE_WRONLY | MPI.MODE_CREATE)
    """
    job = cluster.run("--host", "node1,node2", program=program)
    assert job.returncode != 0
    assert "(rank 1, on node2); every rank must see the file" in job.stderr


@on_ranks(3)
def test_interleaved_writes_on_their_own_lose_nothing(MPI, comm):
    with new_file(MPI, comm) as (file, path):
        file.Set_view(comm.rank, MPI.BYTE, MPI.BYTE.Create_resized(0, 3))
        requests = [file.Iwrite(b"abc"[comm.rank :][:1] * size) for size in [1001, 300_000] * 5]
        MPI.Request.Waitall(requests)
        comm.Barrier()
        assert path.read_bytes() == b"abc" * 301_001 * 5


@on_ranks(2)
def test_atomic_writes_do_not_mix(MPI, comm):
    with new_file(MPI, comm) as (file, _):
        file.Set_view(0, MPI.BYTE, MPI.BYTE.Create_resized(0, 2))
        file.Set_atomicity(True)
        seen = bytearray(2000)
        for _ in range(30):
            file.Write_at(0, bytes([comm.rank]) * len(seen))
            file.Read_at(0, seen)
            assert len(set(seen)) == 1


@on_ranks(1)
def test_external32(MPI, comm):
    with new_file(MPI, comm) as (file, path):
        file.Set_view(0, MPI.LONG, MPI.LONG.Create_vector(2, 1, 2), "external32")
        assert file.Get_type_extent(MPI.LONG) == 4
        file.Write(np.array([1, -2, 3], "l"))
        assert np.fromfile(path, ">i4").tolist() == [1, 0, -2, 3]
        back, status = np.zeros(4, "l"), MPI.Status()
        file.Read_at(0, back, status)
        assert (back.tolist(), status.Get_count(MPI.LONG)) == ([1, -2, 3, 0], 3)


@on_ranks(2)
def test_errors_reach_every_rank(MPI, comm):
    with new_file(MPI, comm) as (file, path):
        with fails_with(MPI.ERR_NO_SUCH_FILE, "elsewhere: No such file or directory (rank 1"):
            MPI.File.Open(comm, path.with_name("elsewhere") if comm.rank else path)
        with fails_with(MPI.ERR_FILE_EXISTS):
            MPI.File.Open(comm, path, MPI.MODE_WRONLY | MPI.MODE_CREATE | MPI.MODE_EXCL)
        with fails_with(MPI.ERR_BAD_FILE, "directory"):
            MPI.File.Open(comm, path.parent)
        with fails_with(MPI.ERR_NOT_SAME, "access mode"):
            MPI.File.Open(comm, path, [MPI.MODE_RDONLY, MPI.MODE_RDWR][comm.rank])
        with fails_with(MPI.ERR_AMODE):
            MPI.File.Open(comm, path, MPI.MODE_CREATE)
        with fails_with(MPI.ERR_TYPE, "not made of etypes"):
            file.Set_view(0, MPI.INT, MPI.SHORT if comm.rank else MPI.INT)

        file.Write_at_all(0, b"abc")
        reader = MPI.File.Open(comm, path, MPI.MODE_RDONLY | MPI.MODE_APPEND)
        assert reader.Get_position() == reader.Get_position_shared() == 3
        handled = []
        reader.Set_errhandler(MPI.File.Create_errhandler(lambda *call: handled.append(call)))
        with fails_with(MPI.ERR_READ_ONLY):
            reader.Write(b"x")
        assert handled == [(reader, MPI.ERR_READ_ONLY)]
        copy = MPI.File(reader)
        reader.Close()
        with fails_with(MPI.ERR_FILE, "closed"):
            copy.Read(bytearray(1))

    full = MPI.File.Open(comm, "/dev/full", MPI.MODE_WRONLY)
    with fails_with(MPI.ERR_NO_SPACE, "(rank 1"):
        full.Write_all(b"x" * comm.rank)
    with fails_with(MPI.ERR_NO_SPACE):
        full.Iwrite(os.urandom(1 << 20)).Wait()
    full.Close()


@on_ranks(2)
def test_when_a_file_on_nfs_bypasses_the_cache(MPI, comm):
    """A local file stands in, so no data moves. test_nfs.py has real clients, and is slow."""
    from rte.mpi.io import disk

    def is_direct(file):
        return bool(fcntl.fcntl(file._state.file, fcntl.F_GETFL) & os.O_DIRECT)

    with new_file(MPI, comm) as (local, path):
        disk.is_on_nfs = lambda descriptor: True
        writer = MPI.File.Open(comm, path, MPI.MODE_WRONLY)
        reader = MPI.File.Open(comm, path, MPI.MODE_RDONLY)
        assert is_direct(writer) and not is_direct(reader)
        writer.Preallocate(100)
        reader.Sync()
        local.Sync()
        assert is_direct(writer) and is_direct(reader) and not is_direct(local)
        assert reader.Get_size() == 100
        writer.Close()
        reader.Close()
