"""C, Fortran and C++ programs, in which the library starts Python."""

import subprocess
from pathlib import Path

import pytest
from testbed.needs import require
from testbed.peers import environment

PROGRAMS = Path(__file__).with_name("programs")
CHAPTERS = [
    "messages", "requests", "collectives", "datatypes", "errors", "attributes", "windows", "files",
    "constructors",
]  # fmt: skip


@pytest.fixture
def endings(build):
    return build("endings.c", "-D_GNU_SOURCE", "-lm")


@pytest.mark.parametrize(
    ("ranks", "options"),
    [(3, ()), (2, ("--mca", "btl", "tcp,self")), (2, ("--mca", "pml_monitoring_enable", "1"))],
    ids=["direct", "over tcp", "all through Python"],
)
def test_each_chapter(mpirun, build, ranks, options):
    job = mpirun.check("-n", ranks, "--oversubscribe", *options, build("chapters.c"), *CHAPTERS)
    assert job.stdout.splitlines()[: len(CHAPTERS)] == [f"{each} on {ranks}" for each in CHAPTERS]


def test_it_runs_with_no_launcher_and_no_environment(mpirun, endings):
    job = mpirun.command("/usr/bin/env", "-i", "LANG=C.UTF-8", endings, "plain").wait()
    assert (job.returncode, job.stdout, job.stderr) == (0, "rank 0 of 1", "")


def test_finalize_may_be_left_out(mpirun, endings):
    assert mpirun.check("-n", 2, endings, "no-finalize").lines == ["rank 0 of 2", "rank 1 of 2"]


def test_an_exit_handler_from_before_init_can_call_mpi(mpirun, endings):
    assert mpirun.check("-n", 2, endings, "at-exit").lines[:2] == ["finalized 2 at exit"] * 2


@pytest.mark.parametrize(
    ("way", "status", "words"),
    [
        ("abort", 7, "Abort"),
        ("status", 3, "status 3"),
        ("error", 4, "MPI_Send failed, and errors are fatal: invalid tag: tag is -5"),
        ("missing", 1, "MPI_T_finalize is not implemented"),
    ],
)
def test_one_rank_ends_the_job(mpirun, endings, way, status, words):
    job = mpirun.run("-n", 2, endings, way)
    assert job.returncode == status and words in job.stderr, job
    assert "rank 1 of 2" in job.stdout and "Traceback" not in job.stderr


def test_a_deadlock_is_named_in_a_thread_that_takes_turns(mpirun, build):
    job = mpirun.run("-n", 2, build("serialized.c", "-g"))
    assert "deadlock" in job.stderr and "MPI_Recv from receive" in job.stderr, job


def test_a_python_that_cannot_be_embedded_is_named(mpirun, endings):
    empty = mpirun.write("other/bin/python", "")
    (empty.parents[1] / "lib").mkdir()
    for version in range(11, 20):
        mpirun.write(f"other/lib/libpython3.{version}.so.1.0", "")
    job = mpirun.command(endings, "plain", env={"RTE_PYTHON": empty}).wait()
    assert job.returncode == 1 and f"needs the shared library of {empty}" in job.stderr, job


@pytest.mark.parametrize("way", ["linked", "preloaded"])
def test_a_profiling_library_sees_the_programs_calls(mpirun, build, endings, way):
    wrapper = build("wrapper.c", "-shared", "-fPIC")
    if way == "linked":
        words = [build("endings.c", "-D_GNU_SOURCE", "-lm", wrapper)]
    else:
        words = ["-x", f"LD_PRELOAD={wrapper}", endings]
    job = mpirun.check("-n", 2, *words, "plain")
    assert job.lines == ["rank 0 of 2: 1 barrier", "rank 1 of 2: 1 barrier"]


def compile_with(mpich, source, directory):
    compiler, wrapper, library = {
        ".f90": ("gfortran", "mpif90", "mpifort"),
        ".cc": ("g++", "mpicxx", "mpicxx"),
    }[source.suffix]
    if mpich == "Debian":
        require(f"{wrapper}.mpich")
        words = [f"{wrapper}.mpich", source]
    else:
        require(compiler)
        prefix = environment(mpich)
        words = [
            compiler,
            source,
            f"-I{prefix}/include",
            f"-L{prefix}/lib",
            f"-l{library}",
            "-lmpi",
        ]
        words += [f"-Wl,-rpath,{prefix}/lib", "-Wl,--allow-shlib-undefined"]
    subprocess.run([*words, "-w", "-o", "program"], cwd=directory, check=True)
    return directory / "program"


@pytest.mark.parametrize("mpich", ["Debian", "conda"])
@pytest.mark.parametrize(
    ("source", "line"), [("callbacks.f90", "2 4 2147483647 41 6 1"), ("callbacks.cc", "2 4 41 6 4")]
)
def test_mpichs_own_bindings_work_on_top(mpirun, mpich, source, line):
    program = compile_with(mpich, PROGRAMS / source, mpirun.directory)
    job = mpirun.check("-n", 2, "--mpi", "rte", program)
    assert job.lines == [line] * 2
