"""Lets a test's body run on ranks of which some die, like `on_ranks` of tests/runtime.

@losing(1, of=3, over=EVERY_TRANSPORT)
def test_something(MPI, comm): ...
"""

import os
import signal
import sys
import time

from runtime import ranks

EVERY_TRANSPORT = ranks.EVERY_TRANSPORT
ULFM = ("--with-ft", "ulfm", "--oversubscribe")


def flags_for(transport):
    if transport == "ofi":
        from testbed.fabric import require_libfabric

        require_libfabric()
    return (*ULFM, *ranks.TRANSPORTS[transport])


def losing(lost, of, over=("shared-memory",)):
    def decorate(body):
        if "pytest" not in sys.modules:
            return body
        import pytest

        @pytest.mark.parametrize("transport", over)
        def test(mpirun, transport):
            program = ranks.__file__, body.__code__.co_filename, body.__name__
            job = mpirun.check("-np", of, *flags_for(transport), *program)
            assert job.stdout.count(f"{ranks.PASSED} {of}\n") == of - lost, job
            assert job.stderr.count("was killed by") == lost, job

        return test

    return decorate


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def await_failures(comm, count=1):
    """Without any call that moves messages."""
    while comm.Get_failed().size < count:
        time.sleep(0.002)


def lose(comm, rank):
    """Have it die once all are here, and wait until that is known."""
    comm.Agree(0)
    if comm.rank == rank:
        die()
    await_failures(comm)
