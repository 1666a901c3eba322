"""How our processes exit. Their own threads may be at work to the last."""

import sys

import pytest

# The crash that a teardown risks is too rare to wait for, so a finalizer shows that there is none.
COMMAND = """
import atexit, os, sys, threading
from rte.cli.{} import main

class Witness:
    def __del__(self, write=os.write):
        write(1, b"torn down")

sys.modules["witness"] = Witness()
atexit.register(print, "handled")
threading.Thread(target=threading.Event().wait, daemon=True).start()
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("module", "word", "status"),
    [("mpirun", "--version", 0), ("main", "--version", 0), ("main", "--unknown", 2)],
)
def test_exit_handlers_run_but_no_teardown(mpirun, module, word, status):
    job = mpirun.command(sys.executable, "-c", COMMAND.format(module), word).wait()
    assert (job.returncode, job.stdout.splitlines()[-1]) == (status, "handled"), job


def test_a_ranks_service_thread_has_begun_before_the_rank_can_exit(mpirun):
    program = """
        import threading
        from rte import MPI
        from rte.mpi.base import threads
        before = len(threads.services)
        threads.start_service(threading.Event().wait)
        print(len(threads.services) - before, MPI.COMM_WORLD.size)
    """
    assert mpirun.check("-np", 1, program=program).stdout == "1 1\n"
