"""mpi4py's own Python modules on our runtime, and code that wants its C API.

tests/launch/test_identity.py covers the stand-in for an mpi4py that is not installed.
"""

import pytest


@pytest.fixture
def mpirun(mpirun):
    """Even where the machine has an MPI library, mpi4py cannot load it."""
    mpirun.env["MPI4PY_LIBMPI"] = "/nowhere/libmpi.so"
    return mpirun


def test_no_mpi_library_is_loaded_or_needed(mpirun):
    mpirun.write(
        "prog.py", "from mpi4py import MPI; print('libmpi' in open('/proc/self/maps').read())"
    )
    assert mpirun.check("-np", 2, "prog.py").lines == ["False"] * 2
    assert "cannot load MPI library" in mpirun.command("python", "prog.py").wait().stderr


def test_run_passes_on_its_options_and_ends_the_job_with_a_ranks_status(mpirun):
    program = """
        import sys
        from mpi4py import MPI
        assert MPI.Query_thread() == MPI.THREAD_FUNNELED
        MPI.COMM_WORLD.Barrier()
        sys.exit(7) if MPI.COMM_WORLD.rank else MPI.COMM_WORLD.recv()
    """
    words = "python", "-m", "mpi4py", "-rc", "thread_level=funneled"
    assert mpirun.run("-np", 2, *words, program=program).returncode == 7


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["helloworld"], "I am process 1 of 2"),
        (["ringtest", "-l", 3], "time for 3 loops"),
        (["pingpong", "-n", 4, "-l", 3], "Bandwidth"),
        (["pingpong", "-n", 4, "-l", 3, "-o"], "Bandwidth"),
    ],
)
def test_bench(mpirun, words, expected):
    assert expected in mpirun.check("-np", 2, "python", "-m", "mpi4py.bench", *words).stdout


@pytest.mark.parametrize("how", [["-np", 1], ["-np", 3, "python", "-m", "mpi4py.futures"]])
def test_futures_with_spawned_workers_and_with_the_jobs_own(mpirun, how):
    program = """
        from mpi4py import MPI
        from mpi4py.futures import MPIPoolExecutor

        def square(number):
            return number * number, MPI.get_vendor()[0]

        if __name__ == "__main__":
            with MPIPoolExecutor(2) as pool:
                print(pool.num_workers, sorted(pool.map(square, range(3))))
                assert isinstance(pool.submit(square, "a").exception(), TypeError)
    """
    job = mpirun.check("--oversubscribe", *how, program=program)
    assert job.stdout == "2 [(0, 'rte'), (1, 'rte'), (4, 'rte')]\n"


@pytest.mark.parametrize(
    ("how", "options", "cause"),
    [
        (["-np", 1], "python_exe='/no/python'", "/no/python was not found"),
        (["--with-ft", "ulfm", "-np", 1], "", "a process has failed"),
        (["--with-ft", "ulfm", "-np", 3, "python", "-m", "mpi4py.futures"], "", "has failed"),
    ],
    ids=["no worker starts", "a spawned worker dies", "a rank of the job dies"],
)
def test_a_pool_that_breaks_ends_the_job(mpirun, how, options, cause):
    program = f"""
        import signal
        from mpi4py.futures import MPIPoolExecutor

        if __name__ == "__main__":
            with MPIPoolExecutor(2, {options}) as pool:
                print(pool.num_workers)
                pool.submit(signal.raise_signal, signal.SIGKILL).result()
    """
    job = mpirun.run("--oversubscribe", *how, program=program)
    assert (job.returncode, job.stdout) == (1, "" if options else "2\n"), job
    assert cause in job.stderr


def test_other_threads_may_die(mpirun):
    program = """
        import threading
        from mpi4py import MPI

        thread = threading.Thread(target=lambda: 1 / 0)
        thread.start(), thread.join()
        print(MPI.COMM_WORLD.size)
    """
    job = mpirun.check("-np", 1, program=program)
    assert job.stdout == "1\n" and "ZeroDivisionError" in job.stderr


def test_util(mpirun):
    program = """
        import numpy as np
        from mpi4py import MPI
        from mpi4py.futures import MPICommExecutor
        from mpi4py.util import dtlib, pkl5, sync

        comm = MPI.COMM_WORLD
        large = np.arange(100_000)
        assert (pkl5.Intracomm(comm).bcast(large if comm.rank == 0 else None) == large).all()

        records = np.zeros(2, np.dtype("i4,(2,)f8", align=True))
        records["f0"] = comm.rank
        comm.Bcast([records, dtlib.from_numpy_dtype(records.dtype).Commit()], root=2)
        assert records["f0"].tolist() == [2, 2]

        counter, mutex = sync.Counter(comm=comm), sync.Mutex(comm=comm)
        with mutex:
            first, second = next(counter), next(counter)
        assert second == first + 1 and sorted(comm.allgather(first)) == [0, 2, 4]
        counter.free()
        mutex.free()

        with MPICommExecutor(comm) as pool:
            if pool:
                print(comm.size, *pool.map(abs, [-1, -2]))
    """
    assert mpirun.check("-np", 3, "--oversubscribe", program=program).lines == ["3 1 2"]
