"""How our commands exit: without tearing the interpreter down.

The threads that serve SSH may still be running, and before Python 3.11.6 one that starts during the
teardown crashes the process (CPython's gh-108987). It would also add a fiftieth to a short job.
"""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn


def exit_after(command: Callable[[], int]) -> NoReturn:
    """Exit handlers run, but `command` must have closed its files and joined its workers."""
    try:
        status = command()
    except SystemExit as ending:
        if not isinstance(ending.code, int):
            raise
        status = ending.code
    atexit._run_exitfuncs()
    try:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
    except OSError:
        sys.exit(status)  # Python tries again, and reports it
    os._exit(status)
