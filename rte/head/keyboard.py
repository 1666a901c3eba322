"""What the user types or pipes in: it goes to the ranks that read stdin, or to a debugger."""

from __future__ import annotations

import os
from contextlib import suppress

from rte.daemon.channel import NO_RANK, STDIN
from rte.registry import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from rte.daemon.channel import Answer
    from rte.daemon.loop import Loop
    from rte.head.hosts import Host
    from rte.head.world import Rank

_BACKGROUND_POLL = 0.2  # a shell's `fg` sends a job that is running no signal
_OUTPUT_SECONDS = 0.05  # for what a rank printed just before its prompt to get here
_TURN_SECONDS = 0.3  # a rank that asks again this soon keeps the terminal


def _in_background(fd: int) -> bool:
    """Reading the terminal would then stop mpirun with SIGTTIN."""
    try:
        return os.tcgetpgrp(fd) != os.getpgrp()
    except OSError:  # not our controlling terminal
        return False


class Stdin:
    """Reads a piece only when every host has written the last, so nothing piles up."""

    def __init__(self, loop: Loop, on_enter: Callable[[], object]) -> None:
        self._loop = loop
        self._on_enter = on_enter
        self._readers: set[Host] = set()
        self.busy: set[Host] = set()  # still writing the last piece; each piece has a new set
        self._lent = False

    def start(self, hosts: Iterable[Host]) -> None:
        self._readers = set(hosts)
        self._update()

    def fed(self, host: Host, wanted: bool) -> None:
        self.busy.discard(host)
        if not wanted:
            self._readers.discard(host)
        self._update()

    def lend(self, lent: bool) -> None:
        """Leave the terminal to a debugger, or take it back."""
        self._lent = lent and os.isatty(STDIN)
        self._update()

    def _update(self) -> None:
        ready = self._readers and not self.busy and not self._lent
        self._loop.on_readable(STDIN, self._read if ready else None)

    def _read(self) -> None:
        if _in_background(STDIN):
            self._loop.on_readable(STDIN, None)
            self._loop.after(_BACKGROUND_POLL, self._update)
            return
        try:
            data = os.read(STDIN, 1 << 18)
        except BlockingIOError:
            return
        except OSError:  # such as the write-only /dev/null that nohup leaves
            data = b""
        if data.endswith(b"\n") and os.isatty(STDIN):
            self._on_enter()
        for host in self._readers:
            host.channel.send_data(STDIN, NO_RANK, data)
        if data:
            self.busy = set(self._readers)
        else:
            self._readers.clear()
        self._update()


class Prompts:
    """Gives the terminal to one rank's debugger at a time."""

    def __init__(self, loop: Loop, stdin: Stdin) -> None:
        self._loop = loop
        self._stdin = stdin
        self._terminal = -1
        self._queue: dict[Rank, tuple[str, Answer]] = {}
        self._turn: Rank | None = None
        self._asking = False
        self._answers = 0

    def ask(self, rank: Rank, prompt: str, answer: Answer) -> None:
        if self._terminal < 0:
            try:
                self._terminal = os.open("/dev/tty", os.O_RDWR)
            except OSError:
                answer(wire.encode("rte_ask_result", rc=-1).decode())
                return
        self._queue[rank] = (prompt, answer)
        if self._turn in (None, rank) and not self._asking:
            self._begin(rank)

    def _begin(self, rank: Rank) -> None:
        self._turn, self._asking = rank, True
        self._stdin.lend(True)
        self._loop.after(_OUTPUT_SECONDS, lambda: self._prompt(rank))

    def _prompt(self, rank: Rank) -> None:
        with suppress(OSError), open(self._terminal, "w", errors="replace", closefd=False) as file:
            file.write(self._queue[rank][0])
        self._listen(rank)

    def _listen(self, rank: Rank) -> None:
        self._loop.on_readable(self._terminal, lambda: self._read(rank))

    def _read(self, rank: Rank) -> None:
        self._loop.on_readable(self._terminal, None)
        if _in_background(self._terminal):
            self._loop.after(_BACKGROUND_POLL, lambda: self._listen(rank))
            return
        line = b""
        with suppress(OSError):
            line = os.read(self._terminal, 1 << 16)
        text = wire.escape(line.decode(errors="replace"))
        self._queue.pop(rank)[1](wire.encode("rte_ask_result", rc=0, line=text).decode())
        self._asking = False
        self._answers += 1
        answers = self._answers
        self._loop.after(_TURN_SECONDS, lambda: self._pass_on(answers))

    def _pass_on(self, answers: int) -> None:
        if self._asking or answers != self._answers:
            return
        self._turn = None
        self._stdin.lend(False)
        if self._queue:
            self._begin(next(iter(self._queue)))
