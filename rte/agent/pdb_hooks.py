"""What --pdb adds to a rank: a stop at an uncaught exception, and one at the user's wish."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import sys

from rte.protocol import pmi_wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType, ModuleType
    from typing import Any


def install(tell: Callable[[str], object], shorten: Callable[..., object]) -> None:
    """`shorten` takes the runtime's frames off a traceback."""
    debugged: list[BaseException] = []

    def debugger() -> ModuleType | None:
        import pdb

        if found := sys.modules.get("rte.agent.debugger"):
            return found
        tell(f"--pdb cannot open the debugger, because {pdb.__file__} hides Python's module pdb")
        return None

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        """Unlike `sys.excepthook`, which MPI programs often set to call Abort, this stays."""
        if event == "sys.excepthook" and not (sys._getframe().f_back or sys.flags.inspect):
            error = arguments[2]
        elif event == "rte.abort":
            error = sys.exception()
        else:
            return
        if not isinstance(error, Exception) or type(error).__name__ == "BdbQuit":
            return
        if error.__traceback__ and error not in debugged and (found := debugger()):
            debugged.append(error)
            shorten(type(error), error.__traceback__)
            found.post_mortem(error)

    def on_signal(_: int, frame: FrameType | None) -> None:
        if found := debugger():
            found.visit(frame)

    sys.addaudithook(audit)
    _signal.signal(pmi_wire.VISIT_SIGNAL, on_signal)
