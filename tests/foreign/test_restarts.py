"""--max-restarts: which endings lead to another attempt, and what the ranks are told."""

import json
import signal
import sys

import psutil
import pytest

FAILS_AT_FIRST = """
    import os, sys
    from mpi4py import MPI
    attempt = int(os.environ["RTE_RESTART_COUNT"])
    total = MPI.COMM_WORLD.allreduce(1)
    if MPI.COMM_WORLD.rank == 1:
        print("attempt", attempt, "of a world of", total)
        if attempt < 2:
            sys.exit(3 + attempt)
"""
ATTEMPTS = [f"attempt {number} of a world of 2" for number in range(3)]


def test_it_goes_on_until_an_attempt_succeeds(mpirun):
    job = mpirun.check(
        *("-q", "-n", 2, "--max-restarts", 5, "--output-filename", "logs"), program=FAILS_AT_FIRST
    )
    assert job.stdout.splitlines() == ATTEMPTS
    assert (mpirun.directory / "logs/1/rank.1/stdout").read_text() == job.stdout
    endings = [line.rpartition(" with ")[2] for line in job.stderr.splitlines()]
    assert endings == [
        "status 3.",
        "mpirun: restart 1 of 5.",
        "status 4.",
        "mpirun: restart 2 of 5.",
    ]


def test_the_status_is_that_of_the_last_attempt(mpirun):
    job = mpirun.run("-n", 2, "--max-restarts", 1, program=FAILS_AT_FIRST)
    assert (job.returncode, job.lines) == (4, ATTEMPTS[:2])


def test_each_attempt_reads_a_file_on_stdin_anew(mpirun):
    with open(mpirun.write("input", "taken\ndeck\n"), "rb", buffering=0) as deck:
        deck.readline()
        job = mpirun.run("-n", 1, "--max-restarts", 1, "sh", "-c", "cat; exit 3", stdin=deck)
    assert (job.returncode, job.stdout) == (3, "deck\n" * 2)


def test_a_batch_job_records_the_cause_of_the_last_attempt(mpirun):
    mpirun.write("prog.py", FAILS_AT_FIRST)
    caller = """
        from rte.batch.reports import Reports
        import os, subprocess
        reports = Reports()
        command = "mpirun -n 2 --max-restarts 1 prog.py".split()
        print(reports.cause(subprocess.run(command, env=os.environ | reports.variables).returncode))
    """
    job = mpirun.command(sys.executable, mpirun.write("caller.py", caller)).wait()
    assert job.stdout.endswith("exited with status 4.\n"), job


def test_a_lost_daemon_is_replaced(cluster):
    script = """
        echo $RTE_RESTART_COUNT/$PMI_SIZE $(hostname) $PPID
        [ $RTE_RESTART_COUNT = 1 ] || sleep 600
    """
    job = cluster.start("--host", "head,node1", "--max-restarts", 1, "sh", "-c", script)
    psutil.Process(int(job.wait_for("0/2", count=2).lines[1].split()[2])).kill()
    assert job.wait().returncode == 0 and "lost the daemon on node1" in job.stderr
    assert [line.rpartition(" ")[0] for line in job.lines[2:]] == ["1/2 head", "1/2 node1"]


@pytest.mark.parametrize(
    ("words", "status"), [(["absent"], 127), (["--timeout", 0.2, "sleep", 600], 110)]
)
def test_what_is_final(mpirun, words, status):
    job = mpirun.run("-n", 1, "--max-restarts", 3, *words)
    assert job.returncode == status and "restart" not in job.stderr


def test_a_signal_is_final_even_after_a_failure(mpirun):
    script = """
        if [ $PMI_RANK = 0 ]; then until [ -e ready ]; do sleep 0.01; done; exit 3; fi
        trap 'echo stopping' TERM; touch ready; until [ -e leave ]; do sleep 0.01; done
    """
    job = mpirun.start("-n", 2, "--max-restarts", 3, "--mca", "kill_grace", 60, "sh", "-c", script)
    job.wait_for("stopping").signal(signal.SIGTERM)
    mpirun.write("leave", "")
    assert job.wait().returncode == 3 and "restart" not in job.stderr


def test_a_later_attempt_is_listed_once_and_takes_signals(mpirun):
    script = "[ $RTE_RESTART_COUNT = 1 ] && echo up && sleep 600"
    job = mpirun.start("-n", 1, "--max-restarts", 3, "sh", "-c", script).wait_for("up")
    listed = json.loads(mpirun.rte("ps", "--json").stdout)["jobs"]
    assert [each["state"] for each in listed if each["pid"] == job.pid] == ["running"]
    job.signal(signal.SIGINT)
    assert job.wait().returncode == 130 and job.stderr.count("mpirun: restart") == 1


def test_attempts_use_up_no_descriptors(mpirun):
    script = "echo at $RTE_RESTART_COUNT; [ $RTE_RESTART_COUNT = 4 ] && sleep 600"
    counts = []
    for first in (4, 0):
        words = ("sh", "-c", f"RTE_RESTART_COUNT=$((RTE_RESTART_COUNT + {first})); {script}")
        job = mpirun.start("-n", 1, "--max-restarts", 4, *words).wait_for("at 4")
        head = psutil.Process(job.pid)
        counts.append(head.num_fds())
        job.signal(signal.SIGTERM)
        job.wait()
    assert counts[0] == counts[1]


def test_the_trace_and_the_timings_are_those_of_the_last_attempt(mpirun):
    program = FAILS_AT_FIRST.replace("attempt < 2", "attempt < 1")
    mpirun.check("-n", 2, "--max-restarts", 1, "--trace", "t", program=program)
    phases = json.loads((mpirun.directory / "t/launch.json").read_text())["phases"]
    assert {"RDS", "PLS", "run", "total"} <= {phase["name"] for phase in phases}
