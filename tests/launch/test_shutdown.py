"""How the commands exit. Their threads for SSH may be at work to the last."""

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
