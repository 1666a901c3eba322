"""Nothing of ours turns the GIL back on, and tools see each call of threads that run at once."""

import sysconfig
from collections import Counter

import pytest

from rte.report.trace.reader import read_trace

free_threaded = pytest.mark.skipif(
    not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded Python"
)
WITHOUT_MPI = "import os, sys; print(os.environ['OMPI_COMM_WORLD_SIZE'], sys._is_gil_enabled())"
WITH_MPI = """
    import sys
    from mpi4py import MPI
    print(MPI.COMM_WORLD.allreduce(1), sys._is_gil_enabled())
"""
THREADS, CALLS = 4, 3000
EXCHANGES = f"""
    from concurrent.futures import ThreadPoolExecutor
    from mpi4py import MPI

    def work(comm):
        for _ in range({CALLS}):
            comm.Sendrecv(b"12345678", 0, 0, bytearray(8), 0)

    assert MPI.COMM_WORLD.size == 1
    with ThreadPoolExecutor({THREADS}) as pool:
        list(pool.map(work, [MPI.COMM_WORLD.Dup() for _ in range({THREADS})]))
"""


@free_threaded
@pytest.mark.parametrize("program", [WITHOUT_MPI, WITH_MPI], ids=["without MPI", "with MPI"])
@pytest.mark.parametrize("options", ["", "--profile", "--mca mpi_check 1", "--with-ft ulfm"])
def test_ranks_keep_the_gil_off(mpirun, program, options):
    job = mpirun.check("-np", 2, "--oversubscribe", *options.split(), program=program)
    assert job.lines == ["2 False"] * 2
    assert "GIL" not in job.stderr


@free_threaded
def test_no_compiled_module_turns_it_on(mpirun):
    program = """
        import importlib, pathlib, sys, sysconfig
        import rte
        from rte import MPI

        root, suffix = pathlib.Path(rte.__file__).parent, sysconfig.get_config_var("EXT_SUFFIX")
        for path in root.rglob(f"*{suffix}"):
            name = ".".join(path.relative_to(root.parent).parts).removesuffix(suffix)
            importlib.import_module(name)
        print(MPI.COMM_WORLD.size, "rte.mpi.abi.bridge" in sys.modules, sys._is_gil_enabled())
    """
    assert mpirun.check("-np", 1, program=program).stdout == "1 True False\n"


def test_a_trace_has_every_call_of_every_thread(mpirun):
    mpirun.check("-np", 1, "--bind-to", "none", "--trace", "trace", program=EXCHANGES)
    trace = read_trace(mpirun.directory / "trace")
    calls = [call for call in trace.ranks[0].calls if call.site.name == "Sendrecv"]
    assert [*Counter(call.comm for call in calls).values()] == [CALLS] * THREADS
    assert all(call.finished and call.site.line == 6 for call in calls)
    assert len(trace.messages) == THREADS * CALLS


def test_monitoring_counts_every_message(mpirun):
    monitor = "--mca", "pml_monitoring_enable", 2, "--mca", "pml_monitoring_enable_output", 1
    job = mpirun.check("-np", 1, "--bind-to", "none", *monitor, program=EXCHANGES)
    assert f"E\t0\t0\t{8 * THREADS * CALLS} bytes\t{THREADS * CALLS} msgs sent" in job.stdout
