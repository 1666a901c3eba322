"""pdb in a rank. `Debugger` takes the place of `pdb.Pdb`, so that every way into pdb leads here."""

from __future__ import annotations

import pdb
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import partial
from itertools import count, takewhile
from types import FrameType
from typing import Any

from rte.agent.debug_console import Completer, Console
from rte.protocol import debugging

_LONGEST_TRACEBACK = 200_000
_RANK_HELP = """\
rank N [world W]
    Switch to another rank. Without mpirun --pdb, it must be stopped in the debugger.
rank ?
    List the ranks that are stopped.
continue all
    Continue every rank that is stopped."""


class Debugger(pdb.Pdb):
    """One that was given its own streams, or that reads in its own way, stays as it is."""

    console: Console
    stdin: Any
    _unsaid = ""

    def __init__(
        self,
        completekey: str = "tab",
        stdin: Any = None,
        stdout: Any = None,
        *args: Any,
        **options: Any,
    ) -> None:
        if stdin is None and stdout is None and type(self).cmdloop is Debugger.cmdloop:
            stdin = stdout = self.console
        super().__init__(completekey, stdin, stdout, *args, **options)
        if stdin is self.console:
            self.prompt = f"(Pdb rank {self.console.rank}) "
            self.nosigint = True  # once the program runs again, Ctrl-C ends the job
            self.mode = None  # or `quit` would ask a question on the rank's own stdin

    def interaction(self, frame: FrameType | None, traceback: Any) -> None:
        if self.stdin is not self.console:
            super().interaction(frame, traceback)
            return
        with self.console.stopped(debugging.BREAKPOINT) as session:
            self._say_unsaid()
            outer = session.command_prompt
            session.command_prompt = self.prompt
            try:
                with self._completing(self._complete_command):
                    super().interaction(frame, traceback)
            finally:
                session.command_prompt = outer

    def message(self, msg: str, end: str = "\n") -> None:
        """What comes just before a stop, such as a header, waits for the rank's turn."""
        if self.stdin is self.console and not self.console.session:
            self._unsaid += f"{msg}{end}"
        else:
            print(msg, end=end, file=self.stdout)

    def bp_commands(self, frame: FrameType) -> Any:
        try:
            return super().bp_commands(frame)
        finally:
            self._say_unsaid()  # they may continue, and then no stop follows

    def stop_here(self, frame: FrameType) -> bool:
        return super().stop_here(frame) and not _works_for_us(frame)

    def do_run(self, arg: str) -> Any:
        """run [args...] | restart [args...]

        Restart the program, if it was started by `python -m pdb`.
        """
        if self.mainpyfile:
            return super().do_run(arg)
        self.error("one rank cannot be restarted: quit, and run mpirun again")
        return None

    do_restart = do_run

    def do_interact(self, arg: str) -> Any:
        """interact

        Start Python's own prompt, with the names of the current frame. Ctrl-D returns to pdb.
        """
        if self.stdin is not self.console:
            return super().do_interact(arg)
        from code import InteractiveConsole

        names = self._names()
        stdin, sys.stdin = sys.stdin, self.stdin
        try:
            with (
                redirect_stdout(self.stdout),
                redirect_stderr(self.stdout),
                self._completing(partial(_complete_python, names)),
                suppress(SystemExit),
                _plain_prompts(),
            ):
                InteractiveConsole(names).interact("*pdb interact start*", "")
        finally:
            sys.stdin = stdin
        self.message("*exit from pdb interact command*")
        return None

    def help_rank(self) -> None:
        self.message(_RANK_HELP)

    def _say_unsaid(self) -> None:
        if text := self._unsaid:
            self._unsaid = ""
            self.stdout.write(text)

    @contextmanager
    def _completing(self, complete: Completer) -> Iterator[None]:
        session = self.console.session
        assert session
        outer, session.complete = session.complete, complete
        try:
            yield
        finally:
            session.complete = outer

    def _complete_command(self, line: str, begin: int, end: int) -> list[str]:
        """Commands have their own completers, but before 3.13 statements have none."""
        if not line[:begin].strip():
            commands = [name[3:] for name in dir(self) if name.startswith(f"do_{line[begin:end]}")]
            return commands + _complete_python(self._names(), line, begin, end)
        if complete := getattr(self, f"complete_{line.split()[0]}", None):
            start = begin
            if complete.__name__ == "_complete_location":  # the editor's word ends at / and -
                start = line.rfind(" ", 0, begin) + 1
            return [match[begin - start :] for match in complete(line[start:end], line, start, end)]
        return _complete_python(self._names(), line, begin, end)

    def _names(self) -> dict[str, Any]:
        """Before 3.13, reading `f_locals` again would undo the user's assignments."""
        assert self.curframe
        held = vars(self).get("curframe_locals")
        return {**self.curframe.f_globals, **(self.curframe.f_locals if held is None else held)}


class _JobDebugger(Debugger):
    """One that --pdb has opened."""

    def do_quit(self, arg: str) -> bool:
        """q(uit) | exit

        End the job.
        """
        if session := self.console.session:
            session.ask({"quit": True})
        self.set_quit()
        return True

    do_q = do_exit = do_quit

    def do_EOF(self, arg: str) -> bool:
        """EOF

        End the job.
        """
        return self.do_quit(arg)


class _Visitor(_JobDebugger):
    """Stops in a frame that is in the middle of a call, and can step on from there."""

    def __init__(self, frame: FrameType) -> None:
        super().__init__()
        self._visited: FrameType | None = frame

    def stop_now(self) -> None:
        self.set_trace(sys._getframe())
        self._visited = None  # the stop comes before this line

    def stop_here(self, frame: FrameType) -> bool:
        if self._visited:
            return frame.f_code is _Visitor.stop_now.__code__
        return super().stop_here(frame)

    def interaction(self, frame: FrameType | None, traceback: Any) -> None:
        visited, self._visited = self._visited, None
        super().interaction(visited or frame, traceback)


def post_mortem(error: BaseException) -> None:
    from traceback import format_exception

    details = {"kind": type(error).__name__, "traceback": "".join(format_exception(error))}
    details["traceback"] = details["traceback"][-_LONGEST_TRACEBACK:]
    with Debugger.console.stopped(debugging.RAISED, **details) as session:
        if session.is_open:
            debugger = _JobDebugger()
            debugger.reset()
            has_chains = hasattr(debugger, "do_exceptions")
            debugger.interaction(None, error if has_chains else error.__traceback__)


def visit(frame: FrameType | None) -> None:
    """Stop where a signal has found the main thread, or in the thread that it has joined."""
    if Debugger.console.session:
        return
    if frame and _is_joining(frame):
        others = (each for each in sys._current_frames().values() if not _is_agent(each))
        frame = next((each for each in others if not _is_joining(each)), frame)
    caller = frame
    while caller:  # the runtime may be running the standard library's code
        if _is_runtime(caller):
            frame = caller.f_back
        caller = caller.f_back
    if frame:
        with Debugger.console.stopped(debugging.VISIT) as session:
            if session.is_open:
                sys.call_tracing(_Visitor(frame).stop_now, ())


def _is_agent(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("rte.agent.")


def _is_runtime(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("rte.mpi.")


def _works_for_us(frame: FrameType | None) -> bool:
    """Stepping passes over our own code, and over what that runs of the standard library."""
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in sys.stdlib_module_names and not package.startswith("namedtuple_"):
            return package == "rte"
        frame = frame.f_back
    return False


def _is_joining(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "threading"


def _complete_python(names: dict[str, Any], line: str, begin: int, end: int) -> list[str]:
    from rlcompleter import Completer

    if begin == end:
        return list(names)
    matches = map(partial(Completer(names).complete, line[begin:end]), count())
    return [match for match in takewhile(bool, matches) if match]


@contextmanager
def _plain_prompts() -> Iterator[None]:
    """Before 3.14 the console leaves `sys.ps1` set, which would pass for an interactive Python."""
    added = {"ps1", "ps2"} - vars(sys).keys()
    try:
        yield
    finally:
        for name in added:
            vars(sys).pop(name, None)
