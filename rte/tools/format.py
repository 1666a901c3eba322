"""The files of a trace. docs/trace-format.md describes them; engine/recorder.pyx writes them."""

import os
import struct

VERSION = 1
MAGIC = b"rtetrace"
MANIFEST = "trace.json"
RANK_FILES = "rank-*.events"

HEADER = struct.Struct("<8sQQQ16x")  # magic, version, bytes written, bytes taken by the daemon
RECORD = struct.Struct("<HHIqqqiiII")
NOTHING, TEXT, BEGIN, END, SEND, RECEIVE, INTERNAL_SEND, INTERNAL_RECEIVE, COMPLETE = range(9)


def rank_file(directory: str, rank: int) -> str:
    return os.path.join(directory, RANK_FILES.replace("*", str(rank)))
