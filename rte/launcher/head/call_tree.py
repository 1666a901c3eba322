"""The blocked ranks' callers as one tree, which forks where their paths part.

Its size is bounded, whatever the number of ranks and the depth of their stacks.
"""

from __future__ import annotations

import os
import re
from collections import deque
from itertools import groupby, takewhile

from rte.base.text import counted
from rte.launcher.head import wording

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from rte.launcher.daemon.stack_reader import Frame
    from rte.launcher.head.world import JobRank

    Path = tuple[Sequence[JobRank], Sequence[Frame], str]  # ranks, their frames, and the MPI call

_LIBRARY = re.compile(
    r"<frozen (\w+)|.*/(?:site|dist)-packages/(\w+)|.*/lib(?:64)?/python3\.\d+t?/(\w+)"
)
_LONGEST_CYCLE = 8  # frames of a recursion that is folded
_MOST_BRANCHES, _MOST_LEAVES = 6, 10  # at one fork, and in all
_OUTER_LINES, _INNER_LINES = 3, 7  # of a stretch with no fork
_INNER_FRAMES = 3  # are shown even in a library, since the program may be an installed package
_MOST_NAMES = 3


class _Node:
    """A line of the program, as reached by one path. At a leaf, it is the MPI call."""

    def __init__(self, text: str, function: str = "", library: str = "") -> None:
        self.text = text
        self.function = function
        self.library = library
        self.ranks: list[JobRank] = []
        self.repeats: dict[tuple[int, int], list[JobRank]] = {}  # by a cycle's frames and turns
        self.children: dict[str, _Node] = {}
        self.shown: list[_Node] = []  # those of the children that there is room for

    def stretch(self) -> list[_Node]:
        """Return the nodes from here to the next fork or leaf."""
        nodes = [self]
        while len(nodes[-1].children) == 1:
            nodes += nodes[-1].children.values()
        return nodes


def render(paths: Sequence[Path]) -> list[str]:
    """Return no lines if no rank has a caller to show."""
    if not any(frames[1:] for _, frames, _ in paths):
        return []
    root = _Node("")
    for path in paths:
        _add(root, *path)
    _choose_branches(root)
    title = f"The calls of {wording.ranks(root.ranks)}, outermost first:"
    return [title, *(f"  {line}" for line in _lines(root))]


def _add(root: _Node, ranks: Sequence[JobRank], frames: Sequence[Frame], call: str) -> None:
    """Directories are left out, since hosts may keep the program in different ones."""
    node = root
    node.ranks += ranks
    for (file, line, function), cycle in _folded(frames):
        text = f"{function} at {_short(file)}:{line}"
        if text not in node.children:
            node.children[text] = _Node(text, function, _library(file))
        node = node.children[text]
        node.ranks += ranks
        if cycle:
            node.repeats.setdefault(cycle, []).extend(ranks)
    node.children.setdefault(call, _Node(call)).ranks += ranks


def _folded(frames: Sequence[Frame]) -> Iterator[tuple[Frame, tuple[int, int] | None]]:
    """Yield a recursion's frames once, the last with their number and that of the turns."""
    start = 0
    while start < len(frames):
        for length in range(1, _LONGEST_CYCLE + 1):
            cycle, turns = frames[start : start + length], 1
            while frames[start + turns * length : start + (turns + 1) * length] == cycle:
                turns += 1
            if turns > 1:
                yield from ((frame, None) for frame in cycle[:-1])
                yield cycle[-1], (length, turns)
                start += turns * length
                break
        else:
            yield frames[start], None
            start += 1


def _short(file: str) -> str:
    directory, name = os.path.split(file)
    return os.path.join(os.path.basename(directory), name) if name.startswith("__") else name


def _library(file: str) -> str:
    return match[match.lastindex or 0] if (match := _LIBRARY.match(file)) else ""


def _choose_branches(root: _Node) -> None:
    """Outer forks come first. A fork shows its commonest path, and then the rarest."""
    room = _MOST_LEAVES - 1
    waiting = deque([root])
    while waiting and room:
        fork = waiting.popleft().stretch()[-1]
        if by_size := sorted(fork.children.values(), key=lambda child: len(child.ranks)):
            others = by_size[:-1][: min(room, _MOST_BRANCHES - 1)]
            fork.shown = [each for each in fork.children.values() if each in (by_size[-1], *others)]
            room -= len(others)
            waiting += fork.shown


def _lines(start: _Node) -> list[str]:
    nodes = start.stretch()
    end = nodes[-1]
    lines = _stretch_lines([node for node in nodes if node.text], is_branch=bool(start.text))
    if not end.children:
        return lines
    functions = {child.function for child in end.children.values()}
    where = f"in {functions.pop()}" if len(functions) == 1 and "" not in functions else "here"
    if not end.shown:
        return [*lines, f"Their paths part {where}, {len(end.children):,} ways."]
    lines.append(f"Their paths part {where}:")
    for child in end.shown:
        lines += [f"- {wording.ranks(child.ranks)}:", *(f"    {line}" for line in _lines(child))]
    if rest := [child for child in end.children.values() if child not in end.shown]:
        ranks = wording.ranks(rank for child in rest for rank in child.ranks)
        lines.append(f"- {ranks}: {counted(len(rest), 'more path')}")
    return lines


def _stretch_lines(nodes: Sequence[_Node], is_branch: bool) -> list[str]:
    """A branch always shows its first frame, which is where it differs from the others."""
    kept = {*nodes[:is_branch]}
    if nodes and not nodes[-1].children:
        kept.update(takewhile(lambda node: node.library, reversed(nodes[-_INNER_FRAMES - 1 : -1])))
    entries: list[tuple[str, int]] = []  # each with its number of frames
    for is_hidden, run in groupby(nodes, lambda node: bool(node.library) and node not in kept):
        if len(group := list(run)) > 1 and is_hidden:
            names = list(dict.fromkeys(node.library for node in group))
            listed = ", ".join(names[:_MOST_NAMES]) + ", ..." * bool(names[_MOST_NAMES:])
            entries.append((f"({len(group):,} frames in {listed})", len(group)))
        else:
            entries += [(node.text + _recursion(node), 1) for node in group]
    if len(middle := entries[_OUTER_LINES:-_INNER_LINES]) > 1:
        frames = sum(count for _, count in middle)
        entries[_OUTER_LINES:-_INNER_LINES] = [(f"({frames:,} more frames)", frames)]
    return [text for text, _ in entries]


def _recursion(node: _Node) -> str:
    """Ranks at different depths share the line, so it tells them apart."""
    if not node.repeats:
        return ""
    length = min(length for length, _ in node.repeats)
    depths = {turns: ranks for (each, turns), ranks in node.repeats.items() if each == length}
    if once := set(node.ranks).difference(*node.repeats.values()):
        depths[1] = [rank for rank in node.ranks if rank in once]
    if len(depths) > _MOST_NAMES:
        how_deep = f"{min(depths):,} to {max(depths):,} deep"
    elif len(depths) > 1 or len(node.repeats) > 1:
        each = (f"{turns:,} deep in {wording.ranks(depths[turns])}" for turns in sorted(depths))
        how_deep = "; ".join(each)
    else:
        how_deep = f"{min(depths):,} deep"
    return f" (recursion{f' of the last {length} lines' * (length > 1)}, {how_deep})"
