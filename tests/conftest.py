import signal

import pytest
from harness import Mpirun

pytest_plugins = ["testbed.fixtures", "testbed.gridengine"]

# A shell script starts `pytest &` with Ctrl-C ignored, which the jobs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def mpirun(tmp_path):
    """The installed mpirun, run in a directory of the test's own. See `harness.Mpirun`."""
    runner = Mpirun(tmp_path)
    yield runner
    runner.close()
