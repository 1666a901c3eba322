"""The parts of the tree that only compute, and a tree of stand-in hosts."""

import json
import random
import sys
from pathlib import Path

import pytest

from rte.cli import listings
from rte.launcher.head import wording
from rte.launcher.overlay import frames, shape
from rte.protocol import pmi_wire
from rte.protocol.pmi_head import Fence, mapping_values
from rte.protocol.pmi_server import Store


def depth(hosts, radix):
    """Grow a tree as the head does, and check every fork."""
    branches = shape.branches(hosts, radix, radix)
    assert len(branches) <= radix and [host for each in branches for host in each] == list(hosts)
    return max((1 + depth(each[1:], radix) for each in branches), default=0)


@pytest.mark.parametrize("radix", [1, 2, 3, 32])
def test_a_tree_is_as_shallow_as_its_radix_allows(radix):
    for count in [*range(70), *([1056, 1057, 4096] if radix > 1 else [])]:
        levels = depth(range(count), radix)
        assert sum(radix**level for level in range(1, levels)) < count or not count


def test_a_batch_merges_equal_frames_and_keeps_each_hosts_order():
    for seed in range(200):
        choose, batch, sent = random.Random(seed), frames.Batch(), {}
        for _ in range(40):
            hosts, data = choose.sample(range(5), choose.randint(1, 2)), choose.choice(b"abc")
            if choose.random() < 0.3:
                batch.add_unique(hosts := hosts[:1], (bytes([data]),))
            else:
                batch.add(hosts, frames.ANSWER, (bytes([data]),))
            for host in hosts:
                sent[host] = sent.get(host, b"") + bytes([data])
        got = {}
        for entry in batch.entries:
            hosts, data = frames.unpack(b"".join(frames.pack(*entry))[10:])
            for host in hosts:
                got[host] = got.get(host, b"") + data
        assert got == sent, seed

    batch = frames.Batch()
    for host in range(100):
        batch.add([host], frames.ANSWER, (b"same",))
    assert batch.entries == [(list(range(100)), frames.ANSWER, [b"same"])]


def test_a_stream_sends_again_just_what_did_not_arrive():
    sender, receiver = frames.Stream(), frames.Stream()
    for piece in (b"one", b"two", b"three", b"four"):
        sender.keep(frames.DAEMON, (piece,))
    receiver.received = 3
    sender.take_ack(receiver.confirm(3))
    receiver.received = 6
    assert receiver.confirm(6) and sender.kept_size == 12  # and that ACK is lost
    receiver.received = 11
    position, _ = frames.POSITION.unpack(receiver.position(1))
    assert list(sender.missing(position)) == [(frames.DAEMON, (b"four",))]


def test_an_address_is_fetched_once_for_each_fence_that_changes_it():
    fence, fetched, replies = Fence(1, holds_back=True), [], []
    store = Store("job", {}, 1, 1, print, lambda *request: fetched.append(request))

    def get(key):
        store.serve({"cmd": "get", "key": key}, 0, replies.append)

    for program in ("first", "second"):
        rest = fence.enter({"rte-address-70": program, "rte-secret": "s", "P70-card": "c"})
        assert rest == {"rte-secret": "s", "P70-card": "c"}
        store.finish_fence(rest, fence.version)
        get("rte-address-70"), get("rte-address-71")
        [(_, block, then)] = fetched
        then(fence.blocks[block])
        get("rte-address-70")
        assert [pmi_wire.decode(each).get("value") for each in replies] == [program, None, program]
        assert len(fetched) == 1
        fetched.clear(), replies.clear()


def test_an_irregular_map_needs_no_exchange_of_host_names():
    from rte.mpi.environment.wireup import expand_mapping

    hosts = [host for host in range(500) for _ in range(random.Random(host).randint(1, 9))]
    assert expand_mapping(mapping_values(hosts)["rte-long-mapping"], len(hosts)) == hosts


def test_ps_folds_a_large_job_onto_a_screen():
    ranks = [
        {"world": 0, "rank": rank, "host": f"n{rank // 64:04}", "pid": 1, "cpu_percent": rank % 3}
        | {"memory_bytes": 5 << 20, "waits_in": None if rank == 777 else f"Recv at a.py:{rank % 2}"}
        for rank in range(64 * 256)
    ]
    job = {"id": "a", "pid": 1, "state": "running", "wall_seconds": 1, "command": [["a"]]}
    _, _, odd_one, *rest = lines = listings.ranks(job | {"ranks": ranks}).splitlines()
    assert odd_one.split() == ["1", "777", "n0012", "0%", "5", "MiB", "-"] and len(rest) == 2
    assert max(map(len, lines)) <= 100 and "0% to 2%" in rest[0]


def test_the_head_has_few_links_and_frames_for_many_hosts(mpirun):
    script = Path(__file__).parents[2] / "benchmarks/stand_in_hosts.py"
    job = mpirun.command(sys.executable, script, 150, 2).wait()
    assert job.returncode == 0, job
    counts = json.loads(job.stdout)
    assert (counts["ranks"], counts["links"], counts["levels"]) == (300, 12, 2), job


def test_scattered_ranks_and_hosts_are_cut_short_in_messages():
    ranks = wording.numbered(range(0, 100_000, 2))
    hosts = wording.hosts(f"n{number:04}" for number in range(0, 4000, 2))
    assert ranks.endswith(",62,... (50,000 in all)") and hosts.endswith(",0062,...]")
