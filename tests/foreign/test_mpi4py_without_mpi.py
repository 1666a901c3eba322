"""Outside our mpirun, an mpi4py that has no MPI to load gets our runtime."""

import importlib.util
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from testbed.needs import require, unavailable
from testbed.peers import PEERS

import rte

WORLD = Path(__file__).with_name("world.py")
PTH_FILE = Path(__file__).parents[2] / "rte/agent/startup/rte-job.pth"
LIBRARIES = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))
SIZE = "from mpi4py import MPI; print(MPI.COMM_WORLD.size, MPI.get_vendor()[0])"
NO_LIBRARY = "RuntimeError: cannot load MPI library"
NO_INIT = {"MPI4PY_RC_INITIALIZE": 0}

# The system's libraries as they would be with no MPI installed, for one command.
WITHOUT_MPI = f"""
    #!/usr/bin/env -S unshare --mount sh -e
    layer=$(dirname "$0")/layer
    mount --no-mtab -t tmpfs layer "$layer"
    mkdir "$layer/upper" "$layer/work"
    mount --no-mtab -t overlay libraries {LIBRARIES} \\
        -o "lowerdir={LIBRARIES},upperdir=$layer/upper,workdir=$layer/work"
    rm -f {LIBRARIES}/libmpi*
    exec "$@"
"""


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    """A Python with this one's packages and rte-job.pth, which an editable install lacks."""
    home = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    site = Path(sysconfig.get_path("platlib", vars={"platbase": home}))
    package = Path(rte.__file__).parent
    (site / "packages.pth").write_text(f"{package.parent}\n{sysconfig.get_path('platlib')}\n")
    shutil.copy(PTH_FILE, site)
    return home / "bin/python"


@pytest.fixture
def alone(mpirun, python):
    """The words for that Python on a machine with no MPI."""
    require("unshare", root=True)
    (mpirun.directory / "layer").mkdir()
    return mpirun.write("without-mpi", WITHOUT_MPI), python


@pytest.fixture
def linked_mpi4py(tmp_path):
    """The variables for an mpi4py as a build from source leaves it, linked to Open MPI."""
    package = tmp_path / "built/mpi4py"
    shutil.copytree(Path(importlib.util.find_spec("mpi4py").origin).parent, package)
    next(package.glob("MPI.openmpi.*")).rename(package / "MPI.so")
    return {"PYTHONPATH": package.parent}


def test_plain_python(mpirun, alone):
    job = mpirun.command(*alone, "-c", SIZE).wait()
    assert (job.stdout, job.stderr) == ("1 rte\n", "")


def test_an_mpi4py_that_was_built_for_an_mpi_that_has_gone(mpirun, alone, linked_mpi4py):
    job = mpirun.command(*alone, "-c", SIZE, env=linked_mpi4py).wait()
    assert (job.stdout, job.stderr) == ("1 rte\n", "")


def test_the_rest_of_mpi4py_works_on_it(mpirun, alone):
    program = """
        import mpi4py
        mpi4py.rc.thread_level = "serialized"
        from mpi4py import MPI
        from mpi4py.futures import MPIPoolExecutor

        def where():
            return MPI.COMM_WORLD.size, MPI.get_vendor()[0]

        if __name__ == "__main__":
            assert MPI.Query_thread() == MPI.THREAD_SERIALIZED
            with MPIPoolExecutor(2) as pool:
                print(*pool.submit(where).result())
    """
    env = {"OMPI_MCA_rmaps_base_oversubscribe": 1}
    job = mpirun.command(*alone, mpirun.write("prog.py", program), env=env).wait(linger=5)
    assert (job.returncode, job.stdout) == (0, "2 rte\n"), job


def test_a_notebook(mpirun, alone):
    if not importlib.util.find_spec("ipykernel"):
        unavailable("needs ipykernel")
    notebook = f"""
        from jupyter_client.manager import KernelManager

        manager = KernelManager(transport="ipc")
        manager.start_kernel()
        client = manager.client()
        client.start_channels()
        client.wait_for_ready()
        for cell in {SIZE!r}, "1 / 0", "print(MPI.COMM_WORLD.allreduce(5))":
            client.execute_interactive(cell)
        manager.shutdown_kernel()
    """
    env = {"HOME": mpirun.directory}
    job = mpirun.command(*alone, mpirun.write("notebook.py", notebook), env=env).wait(linger=5)
    assert (job.returncode, job.stdout) == (0, "1 rte\n5\n"), job
    assert "ZeroDivisionError" in job.stderr


def test_an_exception_ends_the_job_under_srun(cluster, slurm, alone):
    program = "from mpi4py import MPI; c = MPI.COMM_WORLD; 1 / (c.size - 1 - c.rank); c.Barrier()"
    job = cluster.command("srun", "--mpi=pmi2", "-N2", *alone, "-c", program).wait(linger=5)
    assert job.returncode and "ZeroDivisionError" in job.stderr, job


def test_srun_with_pmi2(cluster, slurm, alone):
    srun = "srun", "--mpi=pmi2", "--nodelist=node1,node2", "-N2", "-n4"
    job = cluster.command(*srun, *alone, WORLD, "mpi4py").wait(linger=5)
    assert job.lines == [f"{rank} 4 6 2 0 node{rank // 2 + 1} rte" for rank in range(4)], job


@pytest.mark.parametrize("plugin", ["none", "pmix"])
def test_srun_without_pmi2_fails_unless_it_starts_one_task(cluster, slurm, alone, plugin):
    srun = "srun", f"--mpi={plugin}", "--nodelist=node1", "-N1"
    job = cluster.command(*srun, "-n2", *alone, "-c", SIZE).wait(linger=5)
    assert job.returncode and job.stdout == "", job
    assert NO_LIBRARY in job.stderr and "Pass --mpi=pmi2 to srun" in job.stderr, job
    job = cluster.command(*srun, "-n1", *alone, "-c", SIZE).wait(linger=5)
    assert job.stdout == "1 rte\n", job


def test_it_fails_under_open_mpi(mpirun, alone):
    launcher = PEERS["Open MPI 4"].command("mpirun"), "--allow-run-as-root", "--oversubscribe"
    job = mpirun.command(*launcher, "-n", 2, *alone, "-c", SIZE).wait(linger=5)
    assert job.returncode and job.stdout == "" and NO_LIBRARY in job.stderr, job


def test_both_kinds_fail_under_pmix_unless_the_copies_run_alone(mpirun, alone, linked_mpi4py):
    env = {"PMIX_RANK": 1, "SLURM_STEP_NUM_TASKS": 2}
    assert NO_LIBRARY in mpirun.command(*alone, "-c", SIZE, env=env).wait().stderr
    job = mpirun.command(*alone, "-c", SIZE, env=env | linked_mpi4py).wait()
    assert "ImportError: libmpi.so.40: cannot open" in job.stderr
    job = mpirun.command(*alone, "-c", SIZE, env=env | {"RTE_SINGLETON": 1}).wait()
    assert job.stdout == "1 rte\n", job


@pytest.mark.parametrize(
    ("choice", "error"),
    [
        ("os.environ['MPI4PY_LIBMPI'] = '/no/libmpi.so'", NO_LIBRARY),
        ("os.environ['MPI4PY_MPIABI'] = 'mpich'", "ImportError: libmpi.so.12"),
        ("mpi4py._mpiabi.LIBMPI = '/no/libmpi.so'", NO_LIBRARY),
    ],
)
def test_an_explicit_choice_stands(mpirun, alone, choice, error):
    job = mpirun.command(*alone, "-c", f"import os, mpi4py; {choice}; {SIZE}").wait()
    assert job.returncode == 1 and error in job.stderr, job


def test_so_does_that_of_our_mpirun(mpirun, alone):
    job = mpirun.run("-n", 1, "--mpi", "system", *alone, "-c", SIZE)
    assert job.returncode == 1 and NO_LIBRARY in job.stderr, job


def test_a_broken_mpi_keeps_its_error(mpirun, alone):
    mpirun.write("lib/libmpi.so.12", "cut short")
    job = mpirun.command(*alone, "-c", SIZE, env={"LD_LIBRARY_PATH": "lib"}).wait()
    assert NO_LIBRARY in job.stderr and "libmpi.so.12: file too short" in job.stderr, job


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_working_mpi4py_is_left_alone(mpirun, python, linked_mpi4py, is_linked):
    PEERS["Open MPI 4"].command("mpicc")
    mpirun.write("rte.py", "raise SystemExit('a radiative transfer equation')")
    program = "from mpi4py import MPI; print(MPI.get_vendor()[0], type(MPI.__loader__).__name__)"
    env = NO_INIT | (linked_mpi4py if is_linked else {})
    job = mpirun.command(python, "-c", program, env=env).wait()
    assert job.stdout in [f"{name} ExtensionFileLoader\n" for name in ("Open MPI", "MPICH")], job


def test_python_imports_only_the_finder_as_it_starts(mpirun, python):
    program = f"""
        import os, sys
        sys.path.append({str(Path(rte.__file__).parents[1])!r})
        before = set(sys.modules)
        {PTH_FILE.read_text()}
        print(*set(sys.modules) - before)
    """
    job = mpirun.command(python, "-S", mpirun.write("prog.py", program)).wait()
    assert job.stdout == "rte_for_mpi4py\n", job


def test_the_finder_upsets_no_user_of_meta_path(mpirun, python):
    program = """
        import importlib.metadata, pickle, pkgutil, sys
        importlib.invalidate_caches()
        assert importlib.metadata.version("mpi4py")
        assert "mpi4py" in [module.name for module in pkgutil.iter_modules()]
        ours = [finder for finder in sys.meta_path if finder.__module__.startswith("rte")]
        print(len(pickle.loads(pickle.dumps(ours))))
    """
    job = mpirun.command(python, "-Werror", mpirun.write("prog.py", program)).wait()
    assert (job.stdout, job.stderr) == ("1\n", "")
