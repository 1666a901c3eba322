"""Merge the ranks' stacks, so that equal ones are shown once."""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from functools import cache

from rte.launcher.head import call_tree, deadlock, wording

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from rte.launcher.head.hosts import Answers
    from rte.launcher.head.world import JobRank

    Frame = dict[str, Any]

_NOT_THE_USERS = re.compile(r"^<frozen |/rte/(mpi/|agent/|base/|protocol/|MPI\.py)")


def merge(
    ranks: Sequence[JobRank], answers: Answers[Mapping[str, Sequence[int]]]
) -> list[dict[str, Any]]:
    """Return one JSON-able entry for each distinct set of stacks, in the order of their ranks."""
    shown = cache(_shown)
    ids: dict[str, list[int]] = defaultdict(list)
    for host, alike in answers.items():
        for stack, offsets in (alike or {}).items():
            ids[shown(stack)] += [host.first_id + offset for offset in offsets]
    in_order = sorted(ids, key=lambda key: min(ids[key]))
    groups = {key: [ranks[each] for each in sorted(ids[key])] for key in in_order}
    return [
        {
            "title": wording.ranks(group),
            "ranks": [{"world": rank.world.index, "rank": rank.number} for rank in group],
            "hosts": list(dict.fromkeys(rank.host_name for rank in group)),
            **json.loads(key),
        }
        for key, group in groups.items()
    ]


def render(groups: Sequence[Mapping[str, Any]]) -> str:
    lines = []
    for group in groups:
        lines.append(f"{group['title']} {group['where']} (on {wording.hosts(group['hosts'])})")
        for index, frames in enumerate(group["threads"]):
            lines += ["  another thread:"] * bool(index)
            lines += [
                f'    File "{f["file"]}", line {f["line"]}, in {f["function"]}' for f in frames
            ]
    return "\n".join(lines) or "no rank is running"


def callers(ranks: Sequence[JobRank], answers: Answers[Mapping[str, Sequence[int]]]) -> str:
    """Return the part of a deadlock's report that shows how the ranks came to their calls."""
    ids: dict[str, list[int]] = defaultdict(list)
    for host, alike in answers.items():
        for stack, offsets in (alike or {}).items():
            ids[stack] += [host.first_id + offset for offset in offsets]
    paths = []
    for stack in sorted(ids, key=lambda stack: min(ids[stack])):
        waiting, threads = json.loads(stack)
        if waiting and (frames := _blocked_frames(waiting, threads or [])):
            paths.append(([ranks[each] for each in ids[stack]], frames, deadlock.call(waiting)))
    return "".join(f"\n  {line}" for line in call_tree.render(paths))


def _blocked_frames(
    waiting: Mapping[str, Any], threads: Sequence[Sequence[tuple[str, int, str]]]
) -> list[tuple[str, int, str]]:
    """Find the thread that waits. What it runs below the call is the runtime's doing."""
    for frames in threads if waiting["file"] else ():
        for depth, (file, line, _) in reversed(list(enumerate(frames))):
            if line == waiting["line"] and file.endswith(waiting["file"]):
                return [each for each in frames[: depth + 1] if not _NOT_THE_USERS.search(each[0])]
    return []


def _shown(stack: str) -> str:
    """Stacks that differ only in frames of ours come out the same."""
    waiting, all_threads = json.loads(stack)
    threads = _threads(all_threads or [])
    where = _where(waiting, threads, is_unreadable=all_threads == [])
    return json.dumps({"where": where, "threads": threads})


def _threads(stacks: Sequence[Sequence[tuple[str, int, str]]]) -> list[list[Frame]]:
    """Keep the user's frames, and the other threads that have any."""
    threads = [
        [
            {"file": file, "line": line, "function": function}
            for file, line, function in frames
            if not _NOT_THE_USERS.search(file)
        ]
        for frames in stacks
    ]
    return threads[:1] + [frames for frames in threads[1:] if frames]


def _where(
    waiting: Mapping[str, Any] | None, threads: Sequence[Sequence[Frame]], is_unreadable: bool
) -> str:
    if waiting:
        return f"in {deadlock.place(waiting)}"
    if threads and threads[0]:
        frame = threads[0][-1]
        return f"in {frame['function']} at {os.path.basename(frame['file'])}:{frame['line']}"
    if is_unreadable:
        return "in a Python whose memory cannot be read"
    return "outside Python"
