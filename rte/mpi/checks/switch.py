"""Switches the checks on, and lists at Finalize what they found left over."""

import os

from rte.mpi.binding.core import process
from rte.mpi.checks import buffering, collectives, messages, notes, watches
from rte.mpi.runtime import lifecycle


def install() -> None:
    """Call this before the job is joined."""
    messages.install()
    buffering.install()
    collectives.install()
    watches.install()
    notes.audit_at_exit()
    lifecycle.finalizers.append(_list_leftovers)


def _list_leftovers() -> None:
    lines = [f"mpi_check: {finding}.\n" for finding in watches.leftovers() + messages.leftovers()]
    notes.add_to_audit(process.me.rank, os.fsencode("".join(lines)))
