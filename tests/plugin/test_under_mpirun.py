import pytest
from hypothesis import given, settings
from hypothesis import strategies as st


def test_the_pytest_command_and_tests_that_start_and_end_mpi(project):
    project.write("test_it.py", """
        import mpi4py, pytest
        mpi4py.rc.initialize = False
        from mpi4py import MPI

        def test_init():
            assert not MPI.Is_initialized()
            MPI.Init()

        @pytest.mark.ranks(2, 5)
        def test_size(): assert MPI.COMM_WORLD.allreduce(1) == 2

        def test_a_pytest_within(pytester):
            pytester.makepyfile("def test_inner(): pass")
            pytester.runpytest_inprocess().assert_outcomes(passed=1)
            pytester.runpytest_subprocess().assert_outcomes(passed=1)

        def test_finalize(): MPI.Finalize()
    """)  # fmt: skip
    arguments = "-W", "error", "-p", "pytester", "-p", "no:hypothesispytest", "--basetemp", "base"
    job = project.runner.check("-n", 2, "pytest", "-rs", *arguments)
    assert job.stdout.count(" passed") == 1 and "4 passed, 1 skipped" in job.stdout, job
    assert "needs a job of size 5, and this is 2" in job.stdout


def test_a_module_that_fails_on_one_rank(project):
    project.write_tests("assert comm.rank != 1, 'no mesh'\ncomm.Barrier()\ndef test_a(): pass")
    project.write_tests("def test_b(): assert comm.allreduce(1) == 3", "test_other.py")
    job = project.run("--continue-on-collection-errors", ranks=3)
    assert job.returncode == 1 and "1 passed, 1 error" in job.stdout, job
    assert "ERROR test_it.py - rank 1: AssertionError: no mesh" in job.stdout


def test_different_tests(project):
    project.write_tests("""
        @pytest.mark.parametrize("mine", [comm.rank, comm.rank + 1])
        def test_pairs_up(mine): pass

        if comm.rank == 0:
            def test_first(): pass
        else:
            def test_others(): pass
    """)
    job = project.run(ranks=3)
    assert job.returncode == 2 and "test_pairs_up" not in job.stdout, job
    assert "test_it.py::test_first is missing on ranks 1-2" in job.stdout
    assert "test_it.py::test_others is only on ranks 1-2" in job.stdout


@settings(derandomize=True, database=None)
@given(st.lists(st.from_regex(r"[a-c](\[[0-3]\])?", fullmatch=True), unique=True), st.randoms())
def test_ranks_take_the_order_of_rank_0(names, random):
    from rte_pytest.pairing import pair

    own = random.sample(names, len(names))
    partners, extra = pair(names, own, is_selection=False)
    assert [own[partners[name]] for name in names] == names and not extra


def test_a_crash_leaves_a_report(project):
    project.write_tests("""
        def test_fails(): assert comm.rank != 1

        def test_crashes():
            comm.Barrier()
            if comm.rank == 1:
                os._exit(9)
            comm.Barrier()
    """)
    job = project.run(ranks=2)
    assert job.returncode == 9 and "rank 1 on" in job.stderr and "2 failed" in job.stdout, job
    assert project.outcomes() == {
        "test_fails": "failure: rank 1: assert 1 != 1",
        "test_crashes": "failure: the job was ended, for the reason that mpirun gives",
    }


def test_a_second_pytest_in_the_same_job(project):
    project.write_tests("def test_it(): assert comm.rank == 0; comm.Barrier()")
    command = "pytest -p no:hypothesispytest"
    job = project.runner.run("-n", 2, "sh", "-c", f"{command} --collect-only && {command}")
    assert job.returncode == 1 and "test_it - rank 1: assert 1 == 0" in job.stdout, job


def test_xdist_is_refused(project):
    job = project.run("-n", 2, ranks=3)
    assert job.returncode == 4 and job.stderr.count("xdist cannot run under mpirun") == 1, job


@pytest.mark.parametrize("rank", [0, 1])
def test_abort_with_its_default_code_fails_the_run(project, rank):
    project.write_tests(f"def test_it(): comm.Abort() if comm.rank == {rank} else comm.Barrier()")
    job = project.run(ranks=2)
    assert job.returncode == 1 and "called Abort with code 0" in job.stderr, job


def test_a_hook_fails_the_run_on_one_rank(project):
    hook = "def pytest_sessionfinish(session): session.exitstatus = 7 * comm.rank"
    project.write_tests(hook, "conftest.py")
    project.write_tests("def test_it(): assert comm.size == 2")
    job = project.run(ranks=2)
    assert job.returncode == 7 and "1 passed" in job.stdout, job


def test_a_doctest(project):
    project.write_tests('def rank():\n    """\n    >>> comm.rank\n    0\n    """')
    job = project.run("--doctest-modules", ranks=2)
    assert project.outcomes() == {"test_it.rank": "failure: rank 1: DocTestFailure"}, job


def test_only_one_rank_runs_pytest(project):
    project.write_tests("if comm.rank == 0: pytest.main(['-p', 'no:hypothesispytest'])", "main.py")
    job = project.runner.run("-n", 2, "main.py")
    assert job.returncode == 1 and "pass it -p no:rte" in job.stderr, job
