"""What both ways of running tests on ranks have in common."""

import json
import signal
import sys

from launch.conftest import terminal  # noqa: F401
from testbed.peers import environment

OUTCOMES = {
    "test_passes": "",
    "test_fails_on_one": "failure: rank 1: AssertionError: []",
    "test_fails_alike": "failure: ranks 0-2: assert <object object at",
    "test_fails_differently": "failure: ranks 0-2: assert 0 == 7",
    "test_fails_and_blocks_in_finally": "failure: rank 2: assert 2 != 2",
    "test_fails_while_others_poll": "failure: rank 0: assert 0 != 0",
    "test_deadlocks": "failure: ranks 1-2: Interrupted: deadlock",
    "test_catches_its_deadlock": "failure: ranks 0-2: Interrupted: deadlock. The test caught",
    "test_fails_without_sockets": "failure: rank 1: assert 1 != 1",
    "test_fixture_fails": 'error: failed on setup with "rank 1: AssertionError: in the fixture',
    "test_fixture_is_set_up_again": "",
    "test_teardown_fails": 'error: failed on teardown with "rank 2: AssertionError: in the tear',
    "test_runs_on_one": "failure: rank 1: RuntimeError: it has run",
    "test_passes_where_it_runs": "",
    "test_skips_on_one": "skipped: no GPU (on rank 2)",
    "test_is_expected_to_fail_on_one": "skipped: ",
    "test_unittest": "failure: rank 2: AssertionError: 2 == 2",
    "test_subtest": "failure: rank 1: AssertionError: 1 == 1",
    "test_blocks_in_tear_down": "failure: rank 2: AssertionError: 2 == 2",
    "test_expected_failure": "skipped: ",
    "test_directories": "",
}
SOLVER = """
    def sign(rank):
        if rank == 0:
            return "zero"
        if rank == 2:
            return "two"
        return "other"
"""


def check_failures(project, *arguments, **options):
    project.copy_suite("failures.py")
    job = project.run("-o", "ranks_grace=1", "--timeout", 60, *arguments, **options)
    outcomes = project.outcomes()
    cut = {name: text[: len(OUTCOMES[name]) or None] for name, text in outcomes.items()}
    assert cut == OUTCOMES and job.returncode == 1, job
    assert job.stdout.count("test session starts") == 1 and "2 errors" in job.stdout
    return job


def test_failures(project, ranks):
    job = check_failures(project, ranks=ranks)
    for text in (
        "Interrupted ranks 0,2, waiting in Allreduce at test_it.py:",
        "Captured stdout call on ranks 0,2 ---",
        "Captured stdout call on rank 1 ---",
        ">       assert object() is None",
        "At the same place on rank 1: assert 1 == 7",
        "E           ValueError: on the last",
        "Interrupted ranks 1-2, still running after ranks_grace.",
        "waiting for a message from rank 2 with tag 5",
        "as rank 0 had finished",
        "UserWarning: only on the last rank",
    ):
        assert job.stdout.count(text) == 1, (text, job.stdout)
    assert "During handling" not in job.stdout and "rte_pytest" not in job.stdout
    recorded = [each.get("value") for each in project.cases()[0].iter("property")]
    assert recorded == ["0", str(sys), "1", "2"]
    failed = json.loads((project.runner.directory / ".pytest_cache/v/cache/lastfailed").read_text())
    assert "test_it.py::test_fails_on_one" in failed and "test_it.py::test_passes" not in failed


def test_failures_on_pytest_8(project, ranks):
    [packages] = environment("pytest8").glob("lib/*/site-packages")
    chosen = "-k", "passes or on_one or fixture or unittest or tear_down"
    project.copy_suite("failures.py")
    job = project.run(*chosen, ranks=ranks, env={"PYTHONPATH": packages})
    assert "pytest-8." in job.stdout and job.returncode == 1, job
    assert len(project.outcomes()) == 11, job
    for name, text in project.outcomes().items():
        assert text[: len(OUTCOMES[name]) or None] == OUTCOMES[name]


def test_failures_across_hosts(project_on_cluster):
    check_failures(project_on_cluster, ranks=3, flags=["--host", "node1,node2,node3"])


def test_maxfail(project, ranks):
    project.write_tests("""
        pytestmark = pytest.mark.ranks(3)

        @pytest.fixture(scope="session")
        def mesh():
            yield
            open(f"freed by {comm.allreduce(1)}", "w").close()

        def test_fails(mesh): assert comm.rank != 2
        def test_never(): pass
    """)
    job = project.run("-x", ranks=ranks)
    assert job.returncode == 1 and list(project.outcomes()) == ["test_fails"], job
    assert (project.runner.directory / "freed by 3").exists()


def test_coverage(project, ranks):
    project.write("solver.py", SOLVER)
    project.write_tests("import solver\n@pytest.mark.ranks(3)\ndef test(): solver.sign(comm.rank)")
    job = project.run("--cov=solver", "--cov-branch", "--cov-fail-under=100", ranks=ranks)
    assert job.returncode == 0 and "warning" not in (job.stdout + job.stderr).lower(), job
    assert [path.name for path in project.runner.directory.glob(".coverage*")] == [".coverage"]


def test_coverage_from_hosts_that_share_no_files(project_on_cluster, cluster):
    project_on_cluster.write("solver.py", SOLVER)
    project_on_cluster.write_tests("import solver\ndef test_sign(): solver.sign(comm.rank)")
    cluster.hide(cluster.directory)
    flags = "--ship", "--host", "node1,node2:2"
    job = project_on_cluster.run("--cov=solver", "--cov-fail-under=100", ranks=3, flags=flags)
    assert job.returncode == 0 and "Total coverage: 100.00%" in job.stdout, job


def test_exit_on_one_rank(project, ranks):
    project.write_tests("""
        pytestmark = pytest.mark.ranks(3)

        def test_exits():
            if comm.rank == 1:
                pytest.exit("out of disk", 7)
            comm.Barrier()

        def test_never(): pass
    """)
    job = project.run(ranks=ranks)
    assert job.returncode == 7 and "rank 1: out of disk" in job.stdout, job


def test_ctrl_c(project, ranks):
    project.write_tests("""
        pytestmark = pytest.mark.ranks(3)

        def test_fails(): assert comm.rank != 2

        def test_waits():
            if comm.rank == 1:
                print("waiting", flush=True)
                time.sleep(100)
    """)
    job = project.start("-s", ranks=ranks).wait_for("waiting")
    job.signal(signal.SIGINT)
    assert job.wait().returncode == (130 if ranks else 2), job
    assert "rank 2: assert 2 != 2" in job.stdout and "KeyboardInterrupt" in job.stdout


def test_pdb_opens_on_the_rank_that_failed(project, ranks, terminal):  # noqa: F811
    project.write_tests("""
        @pytest.mark.ranks(3)
        def test_fails():
            secret = 1000 + comm.rank
            assert comm.rank != 1
            comm.Barrier()
    """)
    launcher = ["mpirun", "-n", ranks] if ranks else []
    job = terminal.start(project.runner, *launcher, sys.executable, "-m", "pytest", "--pdb")
    assert "Pdb rank" not in terminal.expect("(Pdb rank 1) ").removesuffix("(Pdb rank 1) ")
    terminal.type("p secret\n")
    terminal.expect("1001\r\n(Pdb rank 1) ")
    terminal.type("continue\n")
    assert "(Pdb" not in terminal.expect("1 failed")
    assert job.wait().returncode == 1


def test_a_wrong_grace(project):
    job = project.run("-o", "ranks_grace=soon", ranks=2)
    assert job.returncode == 4 and "ranks_grace must be" in job.stderr, job
