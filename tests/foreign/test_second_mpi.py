"""A library that comes too late for the choice gets our MPI, or is stopped as it starts its own."""

import subprocess

import pytest
from testbed.peers import PEERS, environment

OURS = "from mpi4py import MPI"
LOAD = "import ctypes; solver = ctypes.CDLL('libsolver.so')"
WAYS = {
    "ctypes": f"{OURS}; {LOAD}; print(solver.world_size())",
    "tail call": f"{OURS}; {LOAD}; print(solver.start())",
    "loaded first": f"{LOAD}; {OURS}; print(solver.world_size())",
    "importlib": f"{OURS}; print(__import__('SOLVER'.lower()).size())",
    "only asks": f"{OURS}; {LOAD}; print(solver.modest_size())",
    "Init by ctypes": f"{OURS}; {LOAD}; print(solver.MPI_Init(None, None))",
    "ctypes first": f"{LOAD}; {OURS}; print(solver['PMPI_Init'](None, None))",
    "finalized": f"{OURS}; MPI.Finalize(); {LOAD}; print(solver.world_size())",
}


@pytest.fixture
def run(mpirun, solver):
    def run(*words, program, peer="MPICH 5", np=2):
        env = dict.fromkeys(("PYTHONPATH", "LD_LIBRARY_PATH"), solver(peer))
        return mpirun.run("-n", np, *words, program=program, env=env | {"OMPI_MCA_pml": "ob1"})

    return run


def assert_stopped(job, verb="where each rank is rank 0 of 1"):
    assert job.returncode == 1 and "mpirun --mpi system" in job.stderr, job
    assert job.stderr.count(verb) == 1 and "Traceback" not in job.stderr, job


@pytest.mark.parametrize(
    ("way", "peer"),
    [(way, "MPICH 5") for way in ("ctypes", "loaded first", "importlib", "only asks")]
    + [("importlib", "MPICH 4"), ("loaded first", "MPICH 4")],
)
def test_one_of_mpich_shares_our_world(run, way, peer):
    job = run(program=f"{WAYS[way]}; print(MPI.get_vendor()[0])", peer=peer)
    assert (job.returncode, job.lines, job.stderr) == (0, ["2", "2", "rte", "rte"], ""), job


def test_a_job_that_needs_no_c_library_loads_none(mpirun):
    program = f"{OURS}; import ctypes, psutil; print('/libmpi' in open('/proc/self/maps').read())"
    assert mpirun.check("-n", 2, "--mpi", "rte", program=program).lines == ["False"] * 2


def test_mpi4pys_module_stands_for_its_library(mpirun):
    program = f"""
        {OURS}
        import ctypes
        size, comm = ctypes.c_int(), ctypes.c_int(MPI._handleof(MPI.COMM_WORLD.Dup()))
        print(ctypes.CDLL(MPI.__file__).MPI_Comm_size(comm, ctypes.byref(size)), size.value)
    """
    assert mpirun.check("-n", 2, "--mpi", "rte", program=program).lines == ["0 2"] * 2


@pytest.mark.parametrize("way", WAYS)
def test_another_never_gets_a_world_of_its_own(run, way):
    job = run(program=WAYS[way], peer="Open MPI 5")
    assert_stopped(job)
    assert job.stdout == ""


@pytest.mark.parametrize("peer", ["Open MPI 4", "Open MPI 5"])
def test_behind_a_wrapper(run, peer):
    job = run("env", "python", program=WAYS["loaded first"], peer=peer)
    assert_stopped(job)
    assert job.stdout == ""


@pytest.mark.parametrize("flags", ["--mpi rte", "--mca mpi_check 1"])
def test_where_a_flag_keeps_our_runtime(run, flags):
    program = f"{OURS}; import solver; print(solver.size())"
    assert run(*flags.split(), program=program).lines == ["2", "2"]
    assert_stopped(run(*flags.split(), program=program, peer="Open MPI 5"))


def test_what_python_does_not_open_needs_the_flag(run):
    hidden = "import ctypes; ctypes.CDLL(None).dlopen(b'libsolver.so', 0x102)"
    program = f"{OURS}; {hidden}; print(ctypes.CDLL(None).world_size())"
    job = run(program=program)
    assert_stopped(job)
    assert "mpirun --mpi rte" in job.stderr
    assert run("--mpi", "rte", program=program).lines == ["2", "2"]


def test_a_start_that_cannot_be_seen_still_fails_the_job(run):
    deep = "import ctypes, os; solver = ctypes.CDLL('libsolver.so', os.RTLD_DEEPBIND)"
    assert_stopped(run(program=f"{OURS}; {deep}; solver.start()", peer="Open MPI 5"), "has started")


@pytest.mark.parametrize("peer", ["Open MPI 4", "Open MPI 5"])
def test_a_library_that_never_starts_its_mpi_fails_and_the_flag_is_named(run, peer):
    job = run(program=f"{OURS}; {LOAD}; print(solver.trusting_size())", peer=peer)
    assert job.returncode and job.stdout == "" and "mpirun --mpi system" in job.stderr, job


def test_the_flag_is_the_remedy(run):
    python = environment("mpich") / "bin/python"
    assert run("--mpi", "system", python, program=WAYS["ctypes"]).lines == ["2", "2"]


@pytest.mark.parametrize(
    ("words", "np", "program", "line"),
    [
        ((), 2, f"{OURS}; {LOAD}; solver.MPI_Init; print(MPI.COMM_WORLD.size)", "2"),
        ((), 2, f"{OURS}; {LOAD}; print(MPI.COMM_WORLD.allreduce(solver.serial_work()))", "84"),
        ((), 2, f"{LOAD}; print(solver.world_size()); solver.finish()", "2"),
        ((), 2, f"{LOAD}; solver.start(); print(solver.trusting_size()); solver.finish()", "2"),
        ((), 2, f"from rte import MPI; {LOAD}; print(solver.modest_size())", "2"),
        ((), 1, WAYS["ctypes"], "1"),
        (("--pmi", "none"), 2, WAYS["ctypes"], "1"),
    ],
)
def test_a_correct_job_runs(run, words, np, program, line):
    job = run(*words, program=program, np=np)
    assert (job.returncode, job.lines, job.stderr) == (0, [line] * np, ""), job


def test_a_forked_worker_may_use_the_library_alone(run):
    program = f"""
        import multiprocessing
        {OURS}

        def work():
            {LOAD}
            return solver.MPI_Init(None, None), solver.trusting_size(), solver.finish()

        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(MPI.COMM_WORLD.size, *pool.apply(work))
    """
    job = run(program=program)
    assert (job.returncode, job.lines) == (0, ["2 0 1 0"] * 2), job


def test_a_library_that_looks_for_an_mpi_and_links_none(mpirun):
    program = f"""
        {OURS}
        import ctypes
        started = ctypes.c_int(7)
        status = ctypes.CDLL(None).MPI_Initialized(ctypes.byref(started))
        print(MPI.COMM_WORLD.size, status, started.value)
    """
    assert mpirun.check("-n", 2, program=program).lines == ["2 0 0"] * 2


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_the_cxx_bindings_ask_as_they_are_loaded(mpirun, level):
    mpirun.write("user.cc", '#include <mpi.h>\nextern "C" int work() { return 42; }')
    compiler = PEERS["Open MPI 4"].command("mpicxx")
    command = compiler, level, "-shared", "-fPIC", "user.cc", "-o", "libuser.so"
    subprocess.run(command, cwd=mpirun.directory, check=True)
    program = (
        f"{OURS}; import ctypes; print(MPI.COMM_WORLD.size, ctypes.CDLL('./libuser.so').work())"
    )
    assert mpirun.check("-n", 2, program=program).lines == ["2 42"] * 2


def test_the_stub_of_a_serial_build_is_no_mpi(mpirun):
    mpirun.write("stub.c", "int MPI_Init(int* count, char*** words) { return 7; }")
    mpirun.write("user.c", "int MPI_Init(); int work(void) { return MPI_Init(0, 0) + 1; }")
    command = "gcc", "-shared", "-fPIC", "stub.c", "user.c", "-o", "libserial.so"
    subprocess.run(command, cwd=mpirun.directory, check=True)
    program = f"""
        {OURS}
        import ctypes
        serial = ctypes.CDLL("./libserial.so")
        print(MPI.COMM_WORLD.size, serial.work(), serial.MPI_Init(None, None))
    """
    assert mpirun.check("-n", 2, program=program).lines == ["2 8 7"] * 2
