"""The tree of the flame graph: every rank's stacks merged, with each rank's time in each node."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from rte.report import figures
from rte.report.activity import Activity
from rte.report.charges import summed
from rte.report.trace.model import Stack

_DEEPEST = 250
_LEAST_SHARE = 0.001  # of the run, on the rank that has most: less would be under a pixel wide

_Label = tuple[str, str]  # a function and where it is defined; an MPI call has no place


@dataclass(slots=True, eq=False)
class Node:
    label: _Label
    parent: int  # its index; -1 for the root, which is the whole run
    seconds: dict[int, float] = field(default_factory=lambda: defaultdict(float))  # by rank
    children: dict[_Label, "Node"] = field(default_factory=dict)


def call_tree(activity: Activity, seconds: float) -> list[Node]:
    """Return each node after its parent, or none if no rank was seen to run Python."""
    root = Node(("whole run", ""), -1)
    for rank, moments in activity.moments.items():
        times = summed(((each.stack, each.call), each.seconds) for each in moments)
        for (stack, call), time in times.items():
            node = root
            node.seconds[rank] += time
            for label in _labels(stack, call):
                node = node.children.get(label) or node.children.setdefault(label, Node(label, 0))
                node.seconds[rank] += time
    if not any(place for _, place in root.children):
        return []
    nodes = [root]
    for index, node in enumerate(nodes):
        for label in sorted(node.children, key=lambda label: (not label[1], label)):
            if max(node.children[label].seconds.values()) >= _LEAST_SHARE * seconds:
                nodes.append(node.children[label])
                nodes[-1].parent = index
    return nodes


def _labels(stack: Stack, call: str) -> Iterator[_Label]:
    """A function that calls itself is shown once."""
    distinct = [next(same) for _, same in groupby(stack, lambda frame: frame.identity)]
    for frame in distinct[:_DEEPEST]:
        _, file, first = frame.identity
        yield file if frame.is_top_level else figures.function(frame), f"{file}:{first}"
    if call:
        yield call, ""
