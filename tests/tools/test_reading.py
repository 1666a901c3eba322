"""Reading a trace, correcting its clocks, and exporting it."""

import json
import random
import re
import shutil
import struct
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from harness import Mpirun
from testbed import perfetto
from testbed.needs import require

from rte.protocol.trace_format import HEADER, MAGIC, MANIFEST, VERSION
from rte.report.trace import causality
from rte.report.trace.model import Message, RankTrace, Trace
from rte.report.trace.reader import TraceError, read_trace

AWKWARD = 'a "b" # \\ é\n<c>'
PROGRAM = f"""
import asyncio, os, threading
from rte import MPI
from rte.tools import region
world = MPI.COMM_WORLD
first, second = region({AWKWARD!r}), region("")
first.__enter__(); second.__enter__()
for tag in range(3):
    world.Sendrecv(bytes(800), 1 - world.rank, tag, bytearray(800))
first.__exit__(); second.__exit__()
world.Send(b"!", 1 - world.rank, 5)
asyncio.run(asyncio.wait_for(world.Irecv(bytearray(1), tag=5), 30))
thread = threading.Thread(target=lambda: world.sendrecv(1, 1 - world.rank, 9))
thread.start(); world.Barrier(); thread.join()
world.Barrier()
if world.rank:
    world.Probe(0)
    os._exit(3)
world.ssend("never taken", 1)
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    mpirun = Mpirun(tmp_path_factory.mktemp("recorded"))
    flags = "-np", 2, "--oversubscribe", "--trace", "trace", "--trace-internals"
    job = mpirun.run(*flags, program=PROGRAM)
    mpirun.close()
    assert job.returncode == 3, job
    return mpirun.directory / "trace"


@pytest.fixture
def directory(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "trace")


def test_paje_as_pj_dump_reads_it(mpirun, directory):
    require("pj_dump")
    assert mpirun.rte("trace", "export", "trace", "-o", "out.paje").returncode == 0
    dump = subprocess.run(["pj_dump", "-u", mpirun.directory / "out.paje"], capture_output=True)
    assert (dump.returncode, dump.stderr) == (0, b"")
    rows, trace = (
        [line.split(", ") for line in dump.stdout.decode().splitlines()],
        read_trace(directory),
    )
    links = [row for row in rows if row[0] == "Link"]
    assert len(trace.ranks) == 2 and len(links) == len(trace.messages)
    assert sorted(
        (*row[7:9], *row[10:]) for row in links if row[6] == "PTP" and int(row[-1]) < 3
    ) == [
        (f"rank-{rank}", f"rank-{1 - rank}", "800", str(tag)) for rank in (0, 1) for tag in range(3)
    ]
    states = Counter((row[2], *row[7:]) for row in rows if row[0] == "State")
    assert states.total() == sum(len(rank.calls + rank.regions) for rank in trace.ranks)
    assert states["MPI_STATE", "Sendrecv", "800", "800", "0"] == 6
    assert states["REGION", "a 'b' # \\ é <c>", "0", "0", "0"] == 2


def test_perfettos_trace_processor_finds_every_call_and_message(mpirun, directory):
    job = mpirun.rte("trace", "export", "trace")
    errors, slices, flows = perfetto.query(
        mpirun.directory / job.stdout.strip(),
        "select name from stats where severity != 'info' and value > 0",
        """select name, dur, track_id, extract_arg(arg_set_id, 'args.sent') as sent,
                  extract_arg(arg_set_id, 'args.unfinished') as unfinished from slice""",
        """select sender.name as sender, receiver.name as receiver from flow
           join slice sender on sender.id = slice_out
           join slice receiver on receiver.id = slice_in""",
    )
    trace = read_trace(directory)
    assert len(trace.ranks) == 2 and errors == []
    recorded = sum(len(rank.calls + rank.regions) for rank in trace.ranks)
    assert len([each for each in slices if each.name != "message"]) == recorded
    assert all(each.dur >= 0 for each in slices)
    assert len({each.track_id for each in slices}) == 4  # two threads of each rank
    by_name = {each.name: each for each in slices}
    assert AWKWARD in by_name and by_name["ssend"].unfinished and by_name["Sendrecv"].sent == 800
    ends = Counter((each.sender, each.receiver) for each in flows)
    assert ends.total() == len(trace.messages)
    assert (ends["Sendrecv", "Sendrecv"], ends["Send", "message"]) == (6, 2)


def test_the_formats_own_sample_is_read(tmp_path):
    page = (Path(__file__).parents[2] / "docs/reference/trace-format.md").read_text()
    content = HEADER.pack(MAGIC, VERSION)
    for line in page.partition("```json\n")[2].partition("```")[0].splitlines():
        text = line.ljust(len(line) // 46 * 46 + 45).encode() + b"\n"
        content += b"".join(b"\1\0" + text[at : at + 46] for at in range(0, len(text), 46))
    layout = struct.Struct(re.search("`(<[a-zA-Z]+)`", page)[1])
    content += layout.pack(2, 0, 1, 1000, 0, 1, -1, -1, 1, 0)
    content += layout.pack(3, 0, 1, 3000, 8, 8, -1, -1, 1, 1)
    (tmp_path / "rank-0.events").write_bytes(content)
    (tmp_path / "rank-0.stacks").write_text(page.split("```json\n")[2].partition("```")[0])
    first, *others = read_trace(tmp_path).ranks
    [sample] = first.samples
    assert (sample.time, sample.seconds, sample.call) == (2e-6, 1.5e-6, "Allreduce")
    assert sample.stack == (("dot", "/home/me/cg.py", 86, 88),)
    assert (first.host, first.cpus, len(others)) == ("n1", (0, 1), 3)
    [call] = first.calls
    assert call.site == ("Allreduce", "collective", "/home/me/cg.py", 88, "dot")
    assert (call.comm.name, call.comm.ranks) == ("MPI_COMM_WORLD", (0, 1, 2, 3))
    assert (call.start, call.end, call.sent) == (1e-6, 3e-6, 8)


def test_a_file_may_end_anywhere(directory):
    path, counts = directory / "rank-1.events", []
    content = path.read_bytes()
    for size in [*range(0, len(content), 29), len(content)]:
        path.write_bytes(content[:size])
        counts.append(len(read_trace(directory).messages))
    assert counts == sorted(counts) and counts[0] == 0 and counts[-1] > 8


def test_damage_is_an_error_of_ours_or_none(directory):
    path, chance = directory / "rank-1.events", random.Random(1)
    content, refused = path.read_bytes(), 0
    for _ in range(400):
        damaged = bytearray(content)
        damaged[chance.randrange(len(content))] = chance.randrange(256)
        path.write_bytes(damaged)
        try:
            read_trace(directory)
        except TraceError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        ({"command": "prog.py"}, "its command cannot be 'prog.py'"),
        ({"command": [[1]]}, "its command"),
        ({"started": "yesterday"}, "its started"),
        ({"started": 1e99}, "its started"),
        ({"speeds": [1e9]}, "a speed for each of 2 ranks"),
        ({"speeds": [1e9, float("nan")]}, "its speeds"),
        ({"version": "1"}, "damaged"),
    ],
)
def test_an_edited_manifest_is_refused_by_name(directory, edit, complaint):
    path = directory / MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | edit))
    with pytest.raises(TraceError, match=f"{MANIFEST} is .*{complaint}"):
        read_trace(directory)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rank-0.events", HEADER.pack(MAGIC, VERSION + 1)),
        (MANIFEST, json.dumps({"version": VERSION + 1}).encode()),
    ],
    ids=["records", "manifest"],
)
def test_a_newer_version_is_refused(directory, name, content):
    (directory / name).write_bytes(content)
    with pytest.raises(TraceError, match=r"version 2 .*\n  Upgrade rte"):
        read_trace(directory)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["."], "holds no trace"),
        (["trace", "--format", "otf2"], "--format takes one of perfetto, paje"),
        (["trace", "-o", "nowhere/out.json"], "cannot write nowhere/out.json"),
    ],
)
def test_what_cannot_be_exported(mpirun, directory, words, complaint):
    job = mpirun.rte("trace", "export", *words)
    assert job.returncode and complaint in job.stderr and "Traceback" not in job.stderr, job


@pytest.mark.parametrize("seed", range(20))
def test_wrong_and_drifting_clocks_are_corrected(seed):
    chance = random.Random(seed)
    clocks = [(chance.uniform(0, 0.01), chance.uniform(0.999, 1.001)) for _ in range(4)]
    ranks = [RankTrace(number, clock=str(number // 2)) for number in range(8)]

    def reading(rank, time):
        offset, rate = clocks[rank // 2]
        return offset + rate * time

    messages = []
    for _ in range(300):
        source, dest, time = *chance.sample(range(8), 2), chance.uniform(0, 10)
        sent, received = reading(source, time), reading(dest, time + chance.uniform(1e-6, 1e-3))
        messages.append(Message(source, dest, 0, 0, None, False, sent, None, received))
    assert any(message.received_at < message.sent_at for message in messages)
    in_order = sorted(messages, key=lambda message: (message.source // 2, message.sent_at))
    before = [message.sent_at for message in in_order]

    causality.restore(Trace(ranks, messages, [], [], False, {}))

    assert all(message.sent_at <= message.received_at for message in messages)
    assert in_order == sorted(in_order, key=lambda message: (message.source // 2, message.sent_at))
    assert all(0 <= m.sent_at - old < 0.04 for m, old in zip(in_order, before, strict=True))
