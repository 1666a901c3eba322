"""The ``mpirun`` and ``mpiexec`` commands, and ``rte run``."""

from __future__ import annotations

import os
import sys

from rte import __version__
from rte.base import quick_imports, shutdown
from rte.base.errors import RteError, UsageError, of_the_machine
from rte.cli import grammar, jobspec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import NoReturn


def main() -> NoReturn:
    quick_imports.switch_on()
    shutdown.exit_after(lambda: run(sys.argv[1:], os.path.basename(sys.argv[0])))


def run(words: Sequence[str], command: str) -> int:
    return reporting(command, lambda: _run(words, command))


def reporting(command: str, action: Callable[[], int]) -> int:
    """Run a command's work, and turn what a user can cause into a message and a status."""
    if sys.stderr is None:  # it was closed, and `print` would take stdout in its place
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    try:
        status = action()
        print(end="", flush=True)
        return status
    except RteError as error:
        print(f"{command}: {error}", file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        sys.stdout = None  # or the flush at exit would fail again
        return 141
    except (OSError, RuntimeError) as error:
        if not (explained := of_the_machine(error)):
            raise
        sys.stdout = None
        print(f"{command}: {explained}", file=sys.stderr)
        return explained.status


def _run(words: Sequence[str], command: str) -> int:
    segments = grammar.split(words)
    flags = [flag for segment in segments for flag in segment.flags]
    asked = {flag.option.name for flag in flags}
    if "--help" in asked:
        from rte.cli.help import print_help

        print_help(command)
        return 0
    if "--version" in asked:
        # Tools such as Horovod look for "Open MPI" here to learn which flags to pass.
        print(f"{command} (rte) {__version__}\nIt takes the command line of Open MPI.")
        return 0
    spec = jobspec.build(segments)
    if spec.pdb and not spec.dry_run:
        _check_debuggable(has_time_limit="--queue" in asked and bool(spec.timeout))
    for flag in flags:
        if flag.option.name == "--report-pid":
            _report_pid(flag.values[0])

    from rte.launcher import head

    if "--queue" in asked:
        from rte.batch.embedded import foreground

        return foreground.run(spec, head.run)
    return head.run(spec)


def _check_debuggable(has_time_limit: bool) -> None:
    if has_time_limit:
        raise UsageError(
            "--pdb cannot stop the clock of --timeout under --queue, where other jobs count on it.",
            remedy="Leave out the timeout.",
        )
    try:
        os.close(os.open("/dev/tty", os.O_RDWR))
    except OSError:
        raise UsageError(
            "--pdb needs a terminal, and mpirun has none.",
            remedy="Run it from an interactive shell, as `ssh -t` and `salloc` give you.",
        ) from None


def _report_pid(target: str) -> None:
    if target in ("-", "+"):
        print(os.getpid(), file=sys.stdout if target == "-" else sys.stderr, flush=True)
        return
    try:
        with open(target, "w") as file:
            print(os.getpid(), file=file)
    except OSError as error:
        raise RteError(f"--report-pid cannot write {target!r}: {error.strerror}.") from None


if __name__ == "__main__":
    shutdown.exit_after(lambda: run(sys.argv[1:], "mpirun"))
