"""Tests that go wrong in every way that the run survives. Each is followed by a check."""

import sys
import unittest
import warnings
from array import array
from contextlib import suppress

import pytest

from rte import MPI

comm = MPI.COMM_WORLD
twin = comm.Dup()
ring = comm.Create_cart([comm.size], [True])
pytestmark = pytest.mark.ranks(3)


@pytest.fixture(autouse=True)
def nothing_is_left_over(request):
    """A failure here would show as an error in the teardown."""
    yield
    if request.node.get_closest_marker("skipif"):  # not all ranks have this fixture
        return
    for each in comm, twin, ring, comm.Dup():
        after, before = (comm.rank + 1) % 3, (comm.rank - 1) % 3
        assert each.sendrecv(comm.rank, after) == before
        total = array("i", [comm.rank])
        each.Allreduce(MPI.IN_PLACE, total)
        assert total[0] == 3
    assert sorted(ring.neighbor_allgather(comm.rank)) == sorted([after, before])


def test_passes(record_property):
    record_property("rank", comm.rank)
    record_property("cannot be pickled", sys)
    assert comm.allreduce(1) == comm.size == 3
    if comm.rank == 2:
        warnings.warn("only on the last rank", stacklevel=1)


def test_fails_on_one():
    print("odd" if comm.rank % 2 else "even")
    left_over = [twin.irecv(), ring.isend("stale", 2)] if comm.rank == 0 else []
    if comm.rank == 2:
        comm.Dup()
    assert comm.rank != 1, left_over
    comm.Allreduce(MPI.IN_PLACE, array("i", [100] * 100_000))


def test_fails_alike(tmp_path):
    comm.isend("stale", 0)
    assert object() is None


def test_fails_differently():
    if comm.rank == 2:
        raise ValueError("on the last")
    assert comm.rank == 7


def test_fails_and_blocks_in_finally():
    try:
        assert comm.rank != 2
        comm.allreduce(1)
    finally:
        comm.Barrier()


def test_fails_while_others_poll():
    assert comm.rank != 0
    while not comm.iprobe(0):
        continue


def test_deadlocks():
    if comm.rank:
        comm.recv(source=3 - comm.rank, tag=5)


def test_catches_its_deadlock():
    with suppress(BaseException):
        comm.recv(tag=5)


def test_fails_without_sockets(monkeypatch):
    monkeypatch.setattr("socket.socket", None)
    assert comm.rank != 1
    comm.Barrier()


@pytest.fixture(scope="module")
def fails_once(calls=[]):  # noqa: B006
    calls.append(None)
    assert calls[1:] or comm.rank != 1, "in the fixture"
    return comm.allreduce(1)


def test_fixture_fails(fails_once):
    pass


def test_fixture_is_set_up_again(fails_once):
    assert fails_once == 3


@pytest.fixture
def fails_at_the_end():
    yield
    assert comm.rank != 2, "in the teardown"


def test_teardown_fails(fails_at_the_end):
    pass


@pytest.mark.skipif(comm.rank != 1, reason="serial")
def test_runs_on_one():
    raise RuntimeError("it has run")


@pytest.mark.skipif(comm.rank == 0, reason="not here")
def test_passes_where_it_runs():
    pass


def test_skips_on_one():
    if comm.rank == 2:
        pytest.skip("no GPU")
    comm.Barrier()


@pytest.mark.xfail(strict=True)
def test_is_expected_to_fail_on_one():
    assert comm.rank != 1


class TestCase(unittest.TestCase):
    def test_unittest(self):
        self.assertNotEqual(comm.rank, 2)
        comm.Barrier()

    def test_subtest(self):
        with self.subTest("part"):
            self.assertNotEqual(comm.rank, 1)
            comm.Barrier()


class TestCaseWithTearDown(unittest.TestCase):
    def tearDown(self):
        comm.Barrier()

    def test_blocks_in_tear_down(self):
        self.assertNotEqual(comm.rank, 2)
        comm.allreduce(1)

    @unittest.expectedFailure
    def test_expected_failure(self):
        self.assertNotEqual(comm.rank, 1)


def test_directories(tmp_path, shared_tmp_path):
    assert len(set(comm.allgather(tmp_path))) == 3
    assert set(comm.allgather(shared_tmp_path)) == {comm.bcast(tmp_path)}
