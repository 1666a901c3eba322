"""Checks that all ranks make the same collective call.

Each tells the next rank which call it makes, with which root and operation, and tells every rank
that it has data for what that data is.
"""

from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from rte.mpi.base.constants import ERR_COUNT, ERR_NOT_SAME, ERR_OP, ERR_ROOT, ERR_TYPE
from rte.mpi.binding.buffers.region import Region, expose, parse
from rte.mpi.binding.core import progress
from rte.mpi.binding.requests.operation import Batch, Operation
from rte.mpi.checks import array_order, notes
from rte.mpi.checks.contents import Contents, contents_of, read_note, write_note
from rte.mpi.checks.watches import Unchanged, Watch, finding, makes_request, run
from rte.mpi.coll.arguments import is_absent, list_blocks
from rte.mpi.comm.communicator import Intracomm
from rte.mpi.context.state import CommState, state_of
from rte.mpi.datatype.memory import bounds
from rte.mpi.datatype.op import Op
from rte.mpi.hooks.interception import Call, intercept

_ON_BUFFERS = """
    Barrier Bcast Gather Gatherv Scatter Scatterv Allgather Allgatherv Alltoall Alltoallv Alltoallw
    Reduce Allreduce Reduce_scatter Reduce_scatter_block Scan Exscan
"""
_ON_OBJECTS = "barrier bcast gather scatter allgather alltoall reduce allreduce scan exscan"

_ByRank = dict[int, Contents]

calls_made: WeakKeyDictionary[CommState, int] = WeakKeyDictionary()


class _Agreement(Watch):
    """Making one sends its notes."""

    def __init__(self, call: Call, state: CommState, sends: _ByRank, expects: _ByRank) -> None:
        self._call, op = call, call.arguments.get("op")
        self._facts = {
            ERR_NOT_SAME: "Barrier" if call.name == "barrier" else call.name,
            ERR_ROOT: f"root {call.arguments.get('root')}",
            ERR_OP: (isinstance(op, Op) and op._live().name) or "the program's own operation",
        }
        calls_made[state] = number = calls_made.get(state, 0) + 1
        tag = 2 * number % (1 << 31)
        after, before = (state.rank + 1) % state.size, (state.rank - 1) % state.size
        notes.send_note(state, after, tag, write_note(str(call), self._facts), True)
        for rank, contents in sends.items():
            notes.send_note(state, rank, tag + 1, write_note(str(call), contents), True)
        self._heading: Operation | None = notes.expect_note(state, before, tag)
        self._awaited = [
            (notes.expect_note(state, rank, tag + 1), contents)
            for rank, contents in expects.items()
        ]

    def insist(self) -> None:
        """Wait for the notes. The heading comes first: if it differs, the rest may never come."""
        assert self._heading
        for operations in [self._heading], [operation for operation, _ in self._awaited]:
            progress.wait_until(Batch(operations).is_done, operations)
            self.is_satisfied()

    def is_satisfied(self) -> bool:
        if self._heading and self._heading.is_done():
            heading, self._heading = self._heading, None
            self._compare_calls(*read_note(heading.finish()))
        while not self._heading and self._awaited and self._awaited[-1][0].is_done():
            operation, expected = self._awaited.pop()
            theirs, contents = read_note(operation.finish())
            self._compare_contents(theirs, Contents(*contents), expected)
        return not (self._heading or self._awaited)

    def _compare_calls(self, theirs: str, facts: dict[int, str]) -> None:
        if facts[ERR_NOT_SAME] != self._facts[ERR_NOT_SAME]:
            raise finding(ERR_NOT_SAME, f"{theirs} meets {self._call}; all must make the same call")
        for code, ours in self._facts.items():
            if facts[code] != ours:
                raise finding(code, f"{theirs} has {facts[code]}, but {self._call} has {ours}")

    def _compare_contents(self, theirs: str, sent: Contents, expected: Contents) -> None:
        if sent.size != expected.size or not sent.suits(expected):
            raise finding(
                ERR_COUNT if sent.suits(expected) else ERR_TYPE,
                f"{theirs} has {sent}, where {self._call} has {expected}",
            )
        if sent.size and array_order.clash(sent.order, expected.order):
            one, other = map(array_order.describe, (sent.order, expected.order))
            text = f"{theirs} has {one}, where {self._call} has {other}"
            raise finding(ERR_TYPE, f"{text}; {array_order.REMEDY}")


def _compare_own_buffers(call: Call) -> None:
    """The ranks compare only the inputs of a reduction."""
    sendbuf, recvbuf = call.arguments["sendbuf"], call.arguments["recvbuf"]
    if is_absent(sendbuf) or is_absent(recvbuf):
        return
    source, target = _whole(sendbuf).order, _whole(recvbuf).order
    if array_order.clash(source, target):
        one, other = map(array_order.describe, (source, target))
        raise finding(ERR_TYPE, f"{call} reduces {one} into {other}; {array_order.REMEDY}")


def _whole(spec: Any) -> Contents:
    return contents_of(spec, parse(spec))


def _blocks(kind: str, spec: Any, ranks: int) -> _ByRank:
    """What a buffer holds for each rank."""
    blocks = enumerate(list_blocks(kind, spec, ranks))
    return {rank: contents_of(spec, region, size, is_block=True) for rank, (region, size) in blocks}


def _traffic(kind: str, given: dict[str, Any], state: CommState) -> tuple[_ByRank, _ByRank]:
    """What this rank has for others, and what it expects of them."""
    rank, ranks, root = state.rank, state.size, given.get("root", 0)
    sendbuf, recvbuf = given.get("sendbuf", given.get("buf")), given.get("recvbuf")
    if kind.startswith(("Gather", "Scatter")):
        gathers = kind.startswith("Gather")
        own, everyones = (sendbuf, recvbuf) if gathers else (recvbuf, sendbuf)
        at_root = _blocks(kind, everyones, ranks) if rank == root else {}
        to_root = {root: at_root[root] if at_root and is_absent(own) else _whole(own)}
        return (to_root, at_root) if gathers else (at_root, to_root)
    if kind.startswith("Allgather"):
        expects = _blocks(kind, recvbuf, ranks)
        own = expects[rank] if is_absent(sendbuf) else _whole(sendbuf)
        return dict.fromkeys(expects, own), expects
    if kind.startswith("Alltoall"):
        expects = _blocks(kind, recvbuf, ranks)
        return expects if is_absent(sendbuf) else _blocks(kind, sendbuf, ranks), expects
    spec = recvbuf if is_absent(sendbuf) and kind != "Bcast" else sendbuf
    own = _blocks(kind, spec, ranks)[0] if kind == "Reduce_scatter_block" else _whole(spec)
    return {(rank + 1) % ranks: own}, {(rank - 1) % ranks: own}


def _reaches(output: Any, source: Region) -> bool:
    """Then the call itself may change its input."""
    if is_absent(output):
        return False
    target = expose(output[0] if isinstance(output, list | tuple) else output, "B", False)
    start, end = bounds(source)
    return start < target.address + target.capacity and target.address < end


def _check(kind: str, call: Call) -> Any:
    given, watches = call.arguments, list[Watch]()
    state = state_of(given["self"])
    if state.is_inter:
        return run(call, watches)
    is_root = state.is_root(given.get("root", 0))
    has_buffers = not kind.islower() and kind != "Barrier"
    agreement = _Agreement(
        call, state, *(_traffic(kind, given, state) if has_buffers else ({}, {}))
    )
    if has_buffers and "op" in given and (is_root or kind != "Reduce"):
        _compare_own_buffers(call)
    if call.name[0] == "I":
        watches.append(agreement)
    else:
        agreement.insist()
    if has_buffers and makes_request(call.name):
        spec = given["buf"] if kind == "Bcast" else given["sendbuf"]
        is_read = is_root or not kind.startswith(("Bcast", "Scatter"))
        is_plain = kind not in ("Scatterv", "Alltoallv", "Alltoallw")
        is_written = is_root or kind not in ("Reduce", "Gather", "Gatherv")
        output = given.get("recvbuf") if is_written else None
        if is_read and is_plain and not is_absent(spec) and not _reaches(output, parse(spec)):
            watches.append(Unchanged(call, parse(spec)))
    return run(call, watches)


def install() -> None:
    for kind in _ON_BUFFERS.split():
        for name in (kind, f"I{kind.lower()}", f"{kind}_init"):
            intercept(Intracomm, name, partial(_check, kind))
    for kind in _ON_OBJECTS.split():
        intercept(Intracomm, kind, partial(_check, kind))
