"""``@pytest.mark.ranks`` under a plain pytest."""

import pytest
from harness import wait_until


@pytest.mark.parametrize("xdist", [(), ("-n", 2)], ids=["alone", "xdist"])
def test_sizes_parameters_fixtures_and_coverage(project, xdist):
    project.write("solver.py", "def on(rank):\n    if rank == 1:\n        return 'one'\n")
    project.write_tests("""
        import solver

        @pytest.fixture(scope="module")
        def size():
            with open("setups", "a") as file:
                print(comm.size, file=file)
            return comm.allreduce(1)

        def test_unmarked(): assert comm.size == 1

        @pytest.mark.ranks(1, 2)
        @pytest.mark.parametrize("x", "ab")
        def test_sizes(x, size, request):
            solver.on(comm.rank)
            assert request.node.name == f"test_sizes[{size}ranks-{x}]"

        @pytest.mark.parametrize("n", [pytest.param(2, marks=pytest.mark.ranks(2))])
        def test_case(n): assert comm.rank != n - 1
    """)
    job = project.run(*xdist, "--cov=solver")
    assert job.returncode == 1 and "1 failed, 5 passed" in job.stdout and "100%\n" in job.stdout, (
        job
    )
    assert project.outcomes()["test_case[2]"] == "failure: rank 1: assert 1 != (2 - 1)"
    if not xdist:
        assert (project.runner.directory / "setups").read_text().split() == ["1", "2", "2"]


def test_the_run_outlives_a_crash_and_a_timeout(project):
    project.write_tests("""
        import ctypes
        pytestmark = pytest.mark.ranks(2)

        def test_crashes():
            if comm.rank == 1:
                ctypes.string_at(0)

        @pytest.mark.timeout(1)
        def test_sleeps():
            time.sleep(100 * comm.rank)

        def test_goes_on(): assert comm.allreduce(1) == 2
    """)
    job = project.run()
    assert job.returncode == 1 and "2 failed, 1 passed" in job.stdout, job
    assert "killed by SIGSEGV" in job.stdout and "in test_crashes" in job.stdout
    assert project.outcomes()["test_sleeps"].startswith("failure: rank 1: Failed: Timeout")


def test_a_module_that_fails_only_on_the_ranks(project):
    project.write_tests("1 / (1 - comm.rank)\n@pytest.mark.ranks(2)\ndef test_it(): pass")
    job = project.run()
    assert job.returncode == 1 and "On rank 1:" in job.stdout and "ZeroDivision" in job.stdout, job


def test_the_ranks_end_when_pytest_is_killed(project):
    project.write_tests("@pytest.mark.ranks(2)\ndef test_it(): print('here'); time.sleep(100)")
    job = project.start("-s").wait_for("here", 2)
    job.process.kill()
    wait_until(lambda: not job.processes(), "the ranks to end")


@pytest.mark.parametrize("given", ["0", "n=2"])
def test_a_wrong_marker(project, given):
    project.write("test_it.py", f"import pytest\n@pytest.mark.ranks({given})\ndef test_it(): pass")
    job = project.run()
    assert job.returncode and f"test_it.py::test_it: ranks({given}) is not" in job.stdout, job


def test_cases_that_only_the_ranks_have_are_not_dropped(project):
    project.write_tests("""
        pytestmark = pytest.mark.ranks(2)

        @pytest.mark.parametrize("root", range(comm.size))
        def test_roots(root): assert root == 0

        @pytest.mark.parametrize("root", range(2))
        def test_chosen(root): assert comm.size == 2
    """)
    job = project.run("test_it.py::test_roots", "test_it.py::test_chosen[1]")
    assert job.returncode == 1 and "1 passed, 1 error" in job.stdout, job
    assert "would never run" in project.outcomes()["test_roots[0]"]
