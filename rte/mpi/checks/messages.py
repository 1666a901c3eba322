"""Checks of point-to-point calls. Each send is announced by a note of its place and contents."""

from typing import Any

from rte.mpi.base.constants import ERR_BUFFER, ERR_TYPE, PROC_NULL
from rte.mpi.binding.buffers.region import Region, parse
from rte.mpi.binding.requests.message import Message
from rte.mpi.binding.requests.operation import Batch
from rte.mpi.binding.requests.status import Status
from rte.mpi.checks import array_order, buffering, notes
from rte.mpi.checks.contents import (
    Contents,
    checksum,
    contents_of,
    overlap,
    read_note,
    write_note,
)
from rte.mpi.checks.watches import Unchanged, Watch, finding, makes_request, run
from rte.mpi.comm.communicator import Comm
from rte.mpi.context.state import CommState, state_of
from rte.mpi.datatype.memory import bounds, packed
from rte.mpi.hooks.interception import Call, intercept

_PICKLE_MARK = b"\x80"

_Note = list[Any] | None  # the call, the contents (None for an object), and their checksum

_receives: dict["_Receive", None] = {}  # those under way, in the order of posting
_probed: dict[object, tuple[str, _Note]] = {}  # by a Message's state


class _Announced(Watch):
    def __init__(self, call: Call, spec: Any, region: Region | None, tag: int) -> None:
        self._call, self._spec, self._region, self._tag = call, spec, region, tag
        self._state, self._dest = state_of(call.arguments["self"]), call.arguments["dest"]

    def begin(self) -> None:
        region = self._region
        if region and not self._call.name.endswith("_replace"):
            _check_apart(self._call, region, "send from other memory, or use Sendrecv_replace")
        details = (contents_of(self._spec, region), checksum(region)) if region else (None, None)
        notes.send_note(self._state, self._dest, self._tag, write_note(str(self._call), *details))


class _Receive(Watch):
    """`state` is None if a probe has already found the note."""

    def __init__(self, call: Call, state: CommState | None, spec: Any, note: _Note = None) -> None:
        self.call, self.state, self._spec, self._probed_note = call, state, spec, note
        self.region = parse(spec, True) if spec is not _NO_BUFFER else None
        self.start, self.stop = bounds(self.region) if self.region else (0, 0)
        self.note: _Note = None

    def begin(self) -> None:
        if self.region:
            _check_apart(self.call, self.region, "give each pending receive memory of its own")
        self.note, _receives[self] = self._probed_note, None

    def forget(self) -> None:
        _receives.pop(self, None)

    def end(self, status: Status, failure: BaseException | None) -> None:
        if self.state and status.source >= 0 and not status.cancelled:
            self._take_notes(self.state, status.source, status.tag)
        if self.note is None:
            return
        sender, sent, _ = self.note
        what = Contents(*sent) if sent else "a Python object"
        if failure:
            failure.add_note(f"mpi_check: the message is {what} from {sender}.")
        elif self.region and (mistake := self._find_mistake(self.region, status.count)):
            raise finding(ERR_TYPE, f"{sender} sent {mistake}")

    def _take_notes(self, state: CommState, source: int, tag: int) -> None:
        """Receives end in any order, but get like messages in the order of their posting."""
        for other in list(_receives):
            if other.note is None and (other is self or other._has_matched(state, source, tag)):
                note = notes.take_note(state, source, tag)
                other.note = note and read_note(note)
            if other is self:
                return

    def _has_matched(self, state: CommState, source: int, tag: int) -> bool:
        receive = self.operation.parts[0] if isinstance(self.operation, Batch) else self.operation
        if self.state is not state or receive is None or not notes.has_matched(receive):
            return False
        receive.report(status := Status())
        return (status.source, status.tag) == (source, tag)

    def _find_mistake(self, region: Region, size: int) -> str:
        assert self.note
        _, details, sum_sent = self.note
        wanted = contents_of(self._spec, region, size)
        if details is None:
            is_pickle = size and wanted.signature and packed(region)[:1] == _PICKLE_MARK
            return f"a Python object, which {self.call} took as {wanted}" if is_pickle else ""
        sent = Contents(*details)
        if not wanted.suits(sent):
            mistake = f"{sent}, which {self.call} took as {wanted}"
        elif array_order.clash(sent.order, wanted.order):
            theirs, ours = map(array_order.describe, (sent.order, wanted.order))
            mistake = f"{theirs}, which {self.call} took as {ours}; {array_order.REMEDY}"
        else:
            return ""
        # A cancelled send leaves its note behind, so make sure that this one is ours.
        return mistake if size == sent.size and checksum(region, size) == sum_sent else ""


_NO_BUFFER: Any = object()


def _check_apart(call: Call, region: Region, remedy: str) -> None:
    start, stop = bounds(region)
    for other in list(_receives):
        if other.start < stop and start < other.stop:
            assert other.region
            if overlap(region, other.region):
                text = f"the buffer of {call} overlaps that of {other.call}, which is not complete"
                raise finding(ERR_BUFFER, f"{text}; {remedy}")


def _transfer(call: Call) -> Any:
    given, watches = call.arguments, list[Watch]()
    of_objects = call.name.islower()
    if given.get("dest", PROC_NULL) != PROC_NULL:
        spec = given.get("sendbuf", given.get("buf"))
        region = None if of_objects else parse(spec)
        watches.append(_Announced(call, spec, region, given.get("sendtag", given.get("tag", 0))))
        watches += buffering.watches_for(call)
        if region and makes_request(call.name) and not call.name.endswith("_replace"):
            watches.append(Unchanged(call, region, f" to rank {given['dest']}"))
    if given.get("source", PROC_NULL) != PROC_NULL:
        spec = _NO_BUFFER if of_objects else given.get("recvbuf", given.get("buf"))
        watches.insert(0, _Receive(call, state_of(given["self"]), spec))
    return run(call, watches)


def _probe(call: Call) -> Any:
    comm = call.arguments["comm" if "comm" in call.arguments else "self"]
    watch = _Receive(call, state_of(comm), _NO_BUFFER)
    message = run(call, [watch])
    if message is not None and call.arguments["source"] != PROC_NULL:
        _probed[message._state] = str(call), watch.note
    return message


def _receive_probed(call: Call) -> Any:
    if (found := _probed.pop(call.arguments["self"]._state, None)) is None:
        return call.proceed()
    return run(call, [_Receive(call, None, call.arguments.get("buf", _NO_BUFFER), found[1])])


def install() -> None:
    transfers = """
        Send Ssend Bsend Rsend Isend Issend Ibsend Irsend Send_init Ssend_init Bsend_init Rsend_init
        Recv Irecv Recv_init Sendrecv Sendrecv_replace Isendrecv Isendrecv_replace
        send ssend bsend isend issend ibsend recv irecv sendrecv
    """
    for kind, names, tool in [
        (Comm, transfers, _transfer),
        (Comm, "Mprobe Improbe mprobe improbe", _probe),
        (Message, "Probe Iprobe probe iprobe", _probe),
        (Message, "Recv Irecv recv irecv", _receive_probed),
    ]:
        for name in names.split():
            intercept(kind, name, tool)


def leftovers() -> list[str]:
    """Messages that wait in the engine are for its own audit."""
    return [
        f"the message from {note[0] if note else 'another rank'} that {call} set aside was never "
        "received"
        for call, note in _probed.values()
    ]
