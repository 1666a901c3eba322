"""How a C or Fortran program comes to run on rte's C library, and what it gains there."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BIN, wait_until
from testbed import require
from testbed.peers import PEERS, environment

import rte

HERE = Path(__file__).parent
RING = HERE / "ring.c"
OURS = ["2 rte"] * 2


def line_of(text):
    return next(n for n, line in enumerate(RING.read_text().splitlines(), 1) if text in line)


SEND, RECEIVE = line_of("MPI_Send(&rank"), line_of("MPI_Recv(&number")


@pytest.fixture(scope="session")
def ring(tmp_path_factory):
    """Built for MPICH, with an RPATH to it."""
    program = tmp_path_factory.mktemp("ring") / "ring"
    PEERS["MPICH 5"].build(RING, program, "-g", "-Wl,--disable-new-dtags")
    return program


def compile_(runner, *words, **env):
    command = [BIN / "rte", *map(str, words)]
    subprocess.run(command, cwd=runner.directory, env=runner.env | env, check=True)


# The compilers


@pytest.mark.parametrize("words", [("cc",), ("c++", "-x", "c++")])
def test_a_program_of_our_compiler_needs_no_flag(mpirun, words):
    compile_(mpirun, *words, "-c", RING, "-o", "a ring.o")
    compile_(mpirun, words[0], "a ring.o", "-o", "ring")
    assert mpirun.check("-n", 2, "./ring").lines == OURS
    assert mpirun.command("./ring").wait().lines == ["1 rte"]


def test_show_runs_nothing(mpirun):
    job = mpirun.command(BIN / "rte", "cc", "-show", "-c", "a b.c", env={"RTE_CC": "no cc"}).wait()
    assert job.stdout.startswith("no cc -I") and job.stdout.endswith(" -c 'a b.c'\n")
    assert mpirun.rte("cc", "-show").stdout.endswith(" -lrte-mpi\n")


@pytest.mark.parametrize(("language", "variable"), [("cc", "RTE_CC"), ("fort", "RTE_MPIFORT")])
def test_a_missing_compiler_is_named(mpirun, language, variable):
    job = mpirun.command(BIN / "rte", language, "x", env={variable: "absent"}).wait()
    assert job.returncode == 1 and variable in job.stderr and "Traceback" not in job.stderr


def test_cmake_finds_it(mpirun):
    require("cmake", "make", "mpifort.mpich")
    project = f"""
        cmake_minimum_required(VERSION 3.16)
        project(rings C Fortran)
        find_package(MPI REQUIRED)
        add_executable(ring {RING})
        target_link_libraries(ring MPI::MPI_C)
        add_executable(world {HERE / "world.f90"})
        target_link_libraries(world MPI::MPI_Fortran)
    """
    mpirun.write("CMakeLists.txt", project)
    flags = [
        f"-DMPI_{language}_COMPILER{setting}"
        for language, word in [("C", "cc"), ("Fortran", "fort")]
        for setting in (f"={BIN / 'rte'}", f"_FLAGS={word}")
    ]
    for words in [*flags, "."], ["--build", "."]:
        assert (job := mpirun.command("cmake", *words).wait(100)).returncode == 0, job
    assert mpirun.check("-n", 2, "./ring").lines == OURS
    assert mpirun.command("./world").wait().stdout.startswith("0 1 0 1 ")
    linked = mpirun.command("ldd", "world").wait().lines
    assert ["/rte/mpi/abi/" in line for line in linked if ".so.12" in line] == [True, True, False]


# The flag


def test_a_binary_keeps_its_mpi_unless_asked(mpirun, ring):
    assert mpirun.check("-n", 2, ring).lines == ["2 another"] * 2
    assert mpirun.check("-n", 2, "--mpi", "rte", "sh", "-c", f"{ring}; exit").lines == OURS


def test_a_job_within_a_job_chooses_for_itself(mpirun, ring):
    job = mpirun.check("-n", 1, "--mpi", "rte", "mpirun", "-n", 2, ring)
    assert job.lines == ["2 another"] * 2


def test_hosts_that_have_neither_rte_nor_mpich(cluster, ring):
    compile_(cluster, "cc", RING, "-o", "ours")
    shutil.copy(ring, cluster.directory)
    cluster.hide(rte.__path__[0], sys.prefix, environment("mpich").resolve())
    for words in ["--mpi", "rte", "./ring"], ["./ours"]:
        assert cluster.check("--host", "node1,node2", *words).lines == OURS


@pytest.mark.parametrize("way", ["linked", "preloaded"])
def test_a_pmpi_wrapper_stays_ahead(mpirun, way):
    wrapper = """
        #include <mpi.h>
        #include <stdio.h>
        int MPI_Barrier(MPI_Comm comm) { puts("wrapped"); return PMPI_Barrier(comm); }
    """
    library, program = mpirun.directory / "libwrapper.so", mpirun.directory / "ring"
    PEERS["MPICH 5"].build(mpirun.write("wrapper.c", wrapper), library, "-shared", "-fPIC")
    linked = [f"-I{environment('mpich')}/include", RING, *[library] * (way == "linked")]
    mpich = environment("mpich") / "lib/libmpi.so.12"
    subprocess.run(["gcc", *linked, mpich, "-o", program], check=True)
    flags = ["-x", f"LD_PRELOAD={library}"] * (way == "preloaded")
    assert mpirun.check("-n", 2, "--mpi", "rte", *flags, program).lines == OURS + ["wrapped"] * 2


@pytest.mark.parametrize("peer", ["Open MPI 4", "Open MPI 5"])
@pytest.mark.parametrize("flags", ["-n 1 --mpi rte", "-n 2 --trace t"])
def test_a_binary_of_open_mpi_is_refused(mpirun, build, peer, flags):
    job = mpirun.run(*flags.split(), build(peer))
    assert (job.returncode, job.stdout) == (1, "") and "is starting Open MPI" in job.stderr, job


def test_so_is_an_mpich_under_another_name(mpirun):
    """As a wheel that carries its own has it."""
    (mpirun.directory / "libmpi-1a2b.so").symlink_to(environment("mpich") / "lib/libmpi.so.12")
    opener = """
        #include <dlfcn.h>
        int main(void) {
            int (*init)(void *, void *) = dlsym(dlopen("./libmpi-1a2b.so", RTLD_NOW), "MPI_Init");
            return init(0, 0);
        }
    """
    mpirun.write("opener.c", opener)
    subprocess.run(["gcc", "opener.c", "-o", "opener"], cwd=mpirun.directory, check=True)
    env = {"LD_LIBRARY_PATH": environment("mpich") / "lib/mpich"}
    job = mpirun.run("-n", 1, "--mpi", "rte", "./opener", env=env)
    assert job.returncode == 1 and "is starting an MPI of the MPICH family" in job.stderr, job


def test_so_is_a_program_that_links_two(mpirun, solver):
    compile_(mpirun, "cc", RING, "-Wl,--no-as-needed", solver("Open MPI 4") / "libsolver.so")
    job = mpirun.run("-n", 2, "./a.out")
    assert (job.returncode, job.stdout) == (1, "") and "has also loaded" in job.stderr, job


# What it gains


def test_a_deadlock_is_named_with_its_source_and_shown_by_ps(mpirun, ring):
    place = f"MPI_Recv from pass_on at ring.c:{RECEIVE}"
    job = mpirun.run("-n", 2, "--mpi", "rte", ring, "stuck")
    assert job.returncode == 1 and "deadlock" in job.stderr, job
    assert f"in {place}, waiting for a message from rank 1 with tag 7" in job.stderr, job

    job = mpirun.start("-n", 2, "--mpi", "rte", "--mca", "deadlock_detection", 0, ring, "stuck")
    wait_until(lambda: mpirun.rte("ps", job.pid).stdout.count(place) == 2, "both ranks' waits")


def test_a_deadlock_in_fortran(mpirun):
    require("mpifort.mpich")
    source = """
        subroutine settle(rank)
            use mpi
            integer :: rank, error
            if (rank == 0) call MPI_Barrier(MPI_COMM_WORLD, error)
        end subroutine
        program stuck
            use mpi
            integer :: rank, error
            call MPI_Init(error)
            call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
            call settle(rank)
            call MPI_Finalize(error)
        end program
    """
    compile_(mpirun, "fort", "-g", mpirun.write("stuck.f90", source))
    job = mpirun.run("-n", 2, "./a.out")
    assert job.returncode == 1 and "MPI_Barrier from settle_ at stuck.f90:4" in job.stderr, job
    assert "MPI_Finalize from " in job.stderr and "stuck.f90:12" in job.stderr, job


def test_a_deadlock_in_a_library_has_the_python_line_above_it(mpirun):
    PEERS["MPICH 5"].build(RING, mpirun.directory / "libring.so", "-shared", "-fPIC", "-s")
    program = """
        from mpi4py import MPI
        import ctypes
        ctypes.CDLL("./libring.so").stuck_on(MPI.COMM_WORLD.py2f())
    """
    job = mpirun.run("-n", 2, program=program)
    assert "MPI_Probe from stuck_on in libring.so under prog.py:3" in job.stderr, job


def test_a_thread_that_may_yet_send_is_no_deadlock(mpirun, ring):
    assert mpirun.check("-n", 2, "--mpi", "rte", ring, "threads").lines == OURS


def test_a_trace_and_its_report_have_the_lines(mpirun, ring):
    assert mpirun.check("-n", 2, "--trace", "t", ring).lines == OURS
    assert mpirun.rte("trace", "export", "t").returncode == 0
    exported = (mpirun.directory / "t/perfetto.json").read_text()
    assert f"ring.c:{SEND}" in exported and f"ring.c:{RECEIVE}" in exported
    assert mpirun.rte("report", "t", "-o", "page.html").returncode == 0
    assert "ring.c" in (mpirun.directory / "page.html").read_text()


def test_monitoring_counts_its_messages(mpirun, ring):
    flags = "--mca", "pml_monitoring_enable", 2, "--mca", "pml_monitoring_enable_output", 1
    job = mpirun.check("-n", 2, *flags, ring)
    assert job.stdout.count("2 rte") == 2 and "E\t0\t1\t4 bytes\t1 msgs" in job.stdout, job


def test_mpi_check_names_both_lines(mpirun, ring):
    checks = "--mca", "mpi_check", 1, "--mca", "mpi_check_buffering", 0  # its ranks all send first
    job = mpirun.run("-n", 2, *checks, ring, "mistyped")
    assert job.returncode and f"Send at ring.c:{SEND} sent 4 bytes of int32" in job.stderr, job
    assert f"Recv at ring.c:{RECEIVE} took as 4 bytes of float32" in job.stderr, job


def test_simulation_places_it_on_hosts_that_do_not_exist(mpirun, build):
    job = mpirun.check("-n", 4, "--simulate", "hosts=4", build("MPICH 5"))
    rows = [line.split() for line in job.lines]
    assert [row[:4] for row in rows] == [[str(rank), "4", "6", "1"] for rank in range(4)]
    assert len({row[5] for row in rows}) == 4 and "simulated" in job.stderr, job


def test_a_long_wait_keeps_no_object_alive(mpirun):
    """PETSc's destructors are collective, so they must run at the same point on every rank."""
    program = """
        import gc, time, weakref
        from mpi4py import MPI

        def work():
            local = set()
            time.sleep(0.5 * MPI.COMM_WORLD.rank)
            MPI.COMM_WORLD.barrier()
            return weakref.ref(local)

        gc.disable()
        print(MPI.COMM_WORLD.size, work()())
    """
    assert mpirun.check("-n", 2, program=program).lines == ["2 None"] * 2
