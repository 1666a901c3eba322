"""Starts and stops a rank's sampler of stacks."""

import json
import os
import sys
from contextlib import suppress

import rte
from rte.base import python_layout
from rte.mpi.base import threads
from rte.mpi.binding.core import process
from rte.mpi.hooks.focus import Focus
from rte.mpi.runtime import lifecycle
from rte.tools.sampler import Sampler
from rte.tools.spool import Spool


def start(spool: Spool, offset: int, ranks: int) -> Focus:
    """Return the observer that the sampler needs. Without samples, the job and its trace go on."""
    focus = Focus()
    most = min(max(100_000 // ranks, 50), 4000)  # so that a large job's can still be read at once
    try:
        output = spool.open_stacks()
        os.write(output, b"%s\n" % json.dumps({"runtime": rte.__path__[0]}).encode())
        _run_until_finalize(Sampler(output, python_layout.describe(), focus.address, offset, most))
    except OSError as error:
        what = f"rank {process.me.rank} cannot sample its stacks"
        print(f"rte: {what}: {error.strerror}.", file=sys.stderr)
    return focus


def _run_until_finalize(sampler: Sampler) -> None:
    """Its thread ends for the moment of a fork, or Python would warn the program of it."""

    def resume() -> None:
        if not lifecycle.is_ending:
            with suppress(OSError):  # the program has used up its threads
                threads.start_without_signals(sampler.start)

    threads.start_without_signals(sampler.start)
    os.register_at_fork(before=sampler.stop, after_in_parent=resume)
    lifecycle.finalizers.append(sampler.stop)
