"""Real libraries that link a C MPI, as conda-forge builds them: on that MPI, and on ours."""

import re
import shutil
from pathlib import Path

import pytest
from testbed.peers import ENVIRONMENTS, environment

import rte

NOTICE = "mpirun: using the system's MPI, since "

VECTOR = """
    from mpi4py import MPI
    {import_petsc}

    vector = PETSc.Vec().createMPI(8)
    start, end = vector.getOwnershipRange()
    vector.array[:] = range(start + 1, end + 1)
    print(MPI.COMM_WORLD.size, vector.sum())
    vector.view(PETSc.Viewer().createASCII("vector.txt"))
"""


@pytest.fixture
def conda(tmp_path_factory):
    """Start a command with the environment active, and our package in its Python."""
    if not (shutil.which("micromamba") or (ENVIRONMENTS / "conda").exists()):
        pytest.skip("needs micromamba, with which .ci/peers installs conda-forge's builds")
    programs = environment("conda").resolve() / "bin"
    site = tmp_path_factory.mktemp("rte") / "site-packages"
    site.mkdir()
    (site / "rte").symlink_to(rte.__path__[0])

    def run(runner, *words):
        env = {"PATH": f"{programs}:{runner.env['PATH']}", "PYTHONPATH": site}
        env["XDG_CACHE_HOME"] = tmp_path_factory.getbasetemp() / "cache"
        return runner.command(programs / "python", *words, env=env).wait(110)

    return run


def launch(conda, runner, *words, program):
    return conda(runner, "-m", "rte.cli.mpirun", *words, runner.write("prog.py", program).name)


@pytest.mark.parametrize("mpi", ["auto", "rte"])
def test_a_fenicsx_solve_on_two_hosts_writes_parallel_hdf5(conda, cluster, mpi):
    cluster.write("hosts", "node1 slots=2\nnode2 slots=2\n")
    program = Path(__file__).with_name("poisson.py").read_text()
    job = launch(conda, cluster, "-np", 4, "--hostfile", "hosts", "--mpi", mpi, program=program)
    assert (job.returncode, job.stderr.count(f"{NOTICE}dolfinx links ")) == (0, mpi == "auto"), job
    rows = [line.split() for line in job.lines]
    assert [row[:3] for row in rows] == [[str(n), "4", f"node{1 + n // 2}"] for n in range(4)]
    assert sum(int(row[3]) for row in rows) == 81

    reader = """if True:
        import h5py
        file = h5py.File("result.h5")
        x, y = file["Mesh/mesh/geometry"][:].T
        print(len(x), abs(file["Function/u/0"][:, 0] - (1 + x * x + 2 * y * y)).max() < 1e-12)
    """
    assert conda(cluster, "-c", reader).stdout == "81 True\n"


def test_petsc4py(conda, mpirun):
    program = VECTOR.format(import_petsc="from petsc4py import PETSc")
    job = launch(conda, mpirun, "-n", 2, program=program)
    assert (job.returncode, job.lines) == (0, ["2 36.0"] * 2), job
    lines = (mpirun.directory / "vector.txt").read_text().splitlines()
    assert [float(line) for line in lines if line[0].isdigit()] == [1, 2, 3, 4, 5, 6, 7, 8]


def test_petsc4py_that_comes_too_late_gets_our_library(conda, mpirun):
    late = "import importlib; PETSc = importlib.import_module('petsc4py.' + 'PETSc')"
    job = launch(conda, mpirun, "-n", 2, program=VECTOR.format(import_petsc=late))
    assert (job.returncode, job.lines, job.stderr) == (0, ["2 36.0"] * 2, ""), job


def test_a_deadlock_in_petsc_is_named(conda, mpirun):
    program = """
        from petsc4py import PETSc
        vector = PETSc.Vec().createMPI(8)
        vector.setValue(0, 1)
        vector.assemble() if vector.comm.rank else vector.comm.tompi4py().recv()
    """
    job = launch(conda, mpirun, "-n", 2, "--mpi", "rte", program=program)
    assert job.returncode == 1 and "recv at prog.py:4" in job.stderr, job
    assert re.search(r"in MPI_\w+ from \w+ in libpetsc\S* under prog.py:4", job.stderr), job


H5PY = """
    import h5py
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    with h5py.File("data.h5", "w", driver="mpio", comm=comm) as file:
        file.create_dataset("ranks", (comm.size,), "i")[comm.rank] = comm.rank + 1
    with h5py.File("data.h5", "r", driver="mpio", comm=comm) as file:
        print(comm.size, file["ranks"][:].sum())
"""
NETCDF = """
    from mpi4py import MPI
    from netCDF4 import Dataset

    comm = MPI.COMM_WORLD
    with Dataset("data.nc", "w", parallel=True, comm=comm, info=MPI.Info()) as file:
        file.createDimension("rank", comm.size)
        file.createVariable("ranks", "i4", "rank")[comm.rank] = comm.rank + 1
    with Dataset("data.nc", parallel=True, comm=comm, info=MPI.Info()) as file:
        print(comm.size, file["ranks"][:].sum())
"""
NUMBA = """
    import numba_mpi
    import numpy as np

    total = np.zeros(1, int)
    numba_mpi.allreduce(np.array([numba_mpi.rank() + 1]), total)
    print(numba_mpi.size(), total[0])
"""


@pytest.mark.parametrize("package", ["h5py", "netCDF4", "numba_mpi"])
def test_libraries_that_take_mpi4pys_handles(conda, mpirun, package):
    program = {"h5py": H5PY, "netCDF4": NETCDF, "numba_mpi": NUMBA}[package]
    job = launch(conda, mpirun, "-n", 2, program=program)
    assert (job.returncode, job.lines) == (0, ["2 3"] * 2) and NOTICE + package in job.stderr, job


@pytest.mark.parametrize("program", [H5PY, NETCDF, NUMBA], ids=["h5py", "netCDF4", "numba_mpi"])
def test_they_take_ours_on_two_hosts(conda, cluster, program):
    program += "    from mpi4py import MPI; assert MPI.get_vendor()[0] == 'rte'"
    job = launch(conda, cluster, "--host", "node1,node2", "--mpi", "rte", program=program)
    assert (job.returncode, job.lines, job.stderr) == (0, ["2 3"] * 2, ""), job


def test_other_programs_of_the_environment_keep_our_runtime(conda, mpirun):
    program = """
        import basix, numpy, cffi
        from mpi4py import MPI
        print(MPI.COMM_WORLD.size, MPI.get_vendor()[0])
    """
    job = launch(conda, mpirun, "-n", 2, program=program)
    assert (job.returncode, job.lines, job.stderr) == (0, ["2 rte"] * 2, "")


@pytest.mark.parametrize(("package", "flags"), [("rte", ()), ("mpi4py", ("--mpi", "rte"))])
def test_serial_h5py_beside_our_runtime(conda, mpirun, package, flags):
    program = f"""
        from {package} import MPI
        import h5py

        comm = MPI.COMM_WORLD
        with h5py.File(f"{{comm.rank}}.h5", "w") as file:
            file["size"] = comm.allreduce(1)
            print(file["size"][()], MPI.get_vendor()[0])
    """
    job = launch(conda, mpirun, "-n", 2, *flags, program=program)
    assert (job.returncode, job.lines, job.stderr) == (0, ["2 rte"] * 2, "")
