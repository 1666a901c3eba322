"""Reads a rank's samples of its stack."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from rte.report.trace import shapes
from rte.report.trace.model import Frame, Stack, StackSample

_MACHINERY = "<frozen importlib.", "<frozen runpy>"
_TRAMPOLINES = "<shim>", "__init__"  # the "files" of frames that the interpreter adds


def read_stacks(path: Path) -> list[StackSample]:
    samples = []
    frames: dict[int, Frame] = {}
    numbers: tuple[int, ...] = ()
    runtime = ""

    @cache
    def stack_of(numbers: tuple[int, ...]) -> Stack:
        return _programs_part(map(frames.__getitem__, numbers), runtime)

    *lines, _unfinished = path.read_bytes().split(b"\n")
    entries: list[Any] = json.loads(b"[%s]" % b",".join(lines))
    for entry in entries:
        if isinstance(entry, list):
            time, length, queued, asleep, call, kept, *new = entry
            if not (isinstance(call, str) and 0 <= length < 2**63 and -1 <= queued < 2**63):
                raise ValueError
            numbers = (*numbers[:kept], *new)
            waited = None if queued < 0 else queued / 1e9
            stack = stack_of(numbers)
            samples.append(StackSample(time / 1e9, length / 1e9, waited, bool(asleep), call, stack))
        elif "frame" in entry:
            shapes.check(entry, shapes.FRAME)
            frames[entry["frame"]] = Frame(*(entry[name] for name in Frame._fields))
        elif "runtime" in entry:
            runtime = entry["runtime"] + "/"
    return samples


def _programs_part(frames: Iterable[Frame], runtime: str) -> Stack:
    """Leave out how rte started the program, how Python imports, and the inside of MPI's calls."""
    kept: list[Frame] = []
    for frame in frames:
        if runtime and frame.file.startswith(runtime):
            if kept and frame.file.startswith(runtime + "mpi/"):
                break
        elif not (frame.file.startswith(_MACHINERY) or frame.file in _TRAMPOLINES):
            kept.append(frame)
    return tuple(kept)
