"""The daemon's part in debugging: it relays `rte.protocol.debugging`, and signals ranks for it."""

from __future__ import annotations

import json
import signal
from itertools import count
from typing import TYPE_CHECKING

from rte.base import processes
from rte.protocol import debugging, messages, pmi_wire

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping

    from rte.launcher.daemon.rank import LocalRank
    from rte.protocol.link import LinkEnd


class DebugSessions:
    def __init__(self, link: LinkEnd) -> None:
        self._link = link
        self._numbers = count()
        self._open: dict[object, tuple[int, LocalRank, int]] = {}  # each one's number, rank and pid

    def forward(
        self, connection: object, rank: LocalRank, pid: int, text: str, reply: Callable[..., object]
    ) -> None:
        def answer(result: Mapping[str, object] | None) -> None:
            reply("rte_debug_result", answer=pmi_wire.escape(json.dumps(result or {})))

        request = json.loads(pmi_wire.unescape(text))
        is_rank = pid in (rank.pid, rank.holder, rank.python())
        if request.get("reason") == debugging.RAISED and not is_rank:  # its parent may expect that
            answer(None)
            return
        number, _, _ = self._open.setdefault(connection, (next(self._numbers), rank, pid))
        self._link.call(messages.Prompt(rank.id, number, request), answer)

    def close(self, connection: object) -> None:
        if session := self._open.pop(connection, None):
            self._link.send(messages.LeftDebugger(session[1].id, session[0]))

    def interrupt(self, order: messages.Interrupt) -> None:
        for number, rank, pid in self._open.values():
            if (rank.id, number) == (order.rank_id, order.session):
                processes.signal_process(pid, signal.SIGINT)


def visit(running: Iterable[LocalRank], rank_id: int) -> str:
    """Have the rank stop in the debugger, or say why it cannot."""
    if not (rank := next((each for each in running if each.id == rank_id), None)):
        return "it has exited"
    pid, page = rank.python(), (waiting := rank.waiting()) and waiting.report
    if page and not page["file"] and not page.get("c"):
        return "its program has ended"
    if not pid or (page and not page["file"]):
        return f"it runs no Python code. Try `gdb -p {rank.holder or rank.pid}` there"
    if not processes.catches(pid, pmi_wire.VISIT_SIGNAL):
        return "its Python is starting or ending"
    processes.signal_process(pid, pmi_wire.VISIT_SIGNAL)
    return ""
