"""The files of docs/reference/trace-format.md. recorder.pyx and sampler.pyx write them."""

import glob
import os
import struct
from contextlib import suppress

VERSION = 1
MAGIC = b"rtetrace"
MANIFEST = "rte-trace.json"
LAUNCH = "launch.json"
RANK_FILES = "rank-*.events"
STACKS_FILES = "rank-*.stacks"
REPORT = "report.html"
_MADE_FROM_A_TRACE = {  # the report and the exports, and how to tell each from a user's own file
    REPORT: b" rte report</title>",
    "perfetto.json": b'{"displayTimeUnit":"ns","traceEvents":[\n',
    "trace.paje": b"\n2 4 1 REGION\n",
    "trace.ti": b"/trace.ti.actions\n",
    "trace.ti.actions": b"0 init\n",
}

HEADER = struct.Struct("<8sQ32x")  # magic, version
RECORD = struct.Struct("<HHIqqqiiII")
NOTHING, TEXT, BEGIN, END, SEND, RECEIVE, INTERNAL_SEND, INTERNAL_RECEIVE, COMPLETE = range(9)
WINDOW = 8192 * RECORD.size  # what a rank maps at a time: whole pages, of up to 64 KiB


def rank_file(directory: str, rank: int, world: int = 0) -> str:
    inner = f"world-{world}" if world else ""
    return os.path.join(directory, inner, RANK_FILES.replace("*", str(rank)))


def stacks_file(rank_file: str) -> str:
    return os.path.splitext(rank_file)[0] + ".stacks"


def rank_files(directory: str, names: str = RANK_FILES) -> list[str]:
    """Those of all worlds."""
    patterns = names, os.path.join("world-*", names)
    found = (name for pattern in patterns for name in glob.glob(pattern, root_dir=directory))
    return [os.path.join(directory, name) for name in found]


def make_room(directory: str) -> None:
    """Make the directory, or rid it of an earlier trace and what was made from it."""
    os.makedirs(directory, exist_ok=True)
    others = (os.path.join(directory, name) for name in (MANIFEST, LAUNCH))
    for path in [*rank_files(directory), *rank_files(directory, STACKS_FILES), *others]:
        if os.path.exists(path):
            os.unlink(path)
    for name, mark in _MADE_FROM_A_TRACE.items():
        with suppress(OSError), open(path := os.path.join(directory, name), "rb") as file:
            if mark in file.read(1 << 20):
                os.unlink(path)


def filled(window: bytes) -> int:
    """How many bytes of a stretch of records have been written."""
    records = window[:: RECORD.size].find(NOTHING)
    return records * RECORD.size if records >= 0 else len(window)
