"""``--profile`` and ``rte report`` on real jobs. The machine may be busy, so faults are gross."""

import html
import json
import os
import re
import signal
from pathlib import Path

import pytest
from harness import BIN
from report import model, programs

from rte.report.trace.export import FORMATS

EXAMPLES = Path(__file__).parents[2] / "examples" / "slow"
PLANTED = {  # the first finding, and the statement that its line must hold
    "one_slow_rank": (r"rank 3 is late to the allreduce at", "comm.allreduce("),
    "serial_ring": (r"ranks 0-3 take turns at the Recv at", "comm.Recv("),
    "tiny_messages": (r"ranks 0-3 send 80,000 tiny messages with the sendrecv at", "(particle,"),
}


def first_of_the_program(headlines):
    """On a busy machine, waiting for a core may really cost more than the planted fault."""
    return next((each for each in headlines if " for a core on " not in each), None)


def first_finding(job):
    headlines = re.findall(r"^  \d\. (.*): \d+% of the run$", job.stderr, re.MULTILINE)
    found = first_of_the_program(headlines)
    assert found, job
    return found


@pytest.mark.parametrize("name", PLANTED)
def test_the_summary_and_the_report_put_the_planted_fault_first(mpirun, name):
    example, (words, statement) = EXAMPLES / f"{name}.py", PLANTED[name]
    job = mpirun.check("-np", 4, "--profile", "--trace", "t", example)
    assert job.stdout.startswith("4 ranks")
    headline = first_finding(job)
    found = re.fullmatch(rf"{words} {name}\.py:(\d+)", headline)
    assert found and statement in example.read_text().splitlines()[int(found[1]) - 1], job

    assert mpirun.rte("report", "t").stdout == "t/report.html\n"
    page = (mpirun.directory / "t" / "report.html").read_text()
    assert first_of_the_program(map(html.unescape, re.findall("<h3>(.*)</h3>", page))) == headline
    assert "time to exec_compound_cmd" in page


def test_the_planted_function_is_named_with_its_line_until_it_is_mended(mpirun):
    flags = "-np", 2, "--oversubscribe", "--profile", "-x", "OMP_NUM_THREADS=1"
    example = EXAMPLES / "slow_function.py"
    job, mended = mpirun.check(*flags, example), mpirun.check(*flags, example, "--fixed")
    assert job.stdout.startswith("2 ranks") and job.stdout == mended.stdout
    words = r"rank 1 is late .* extra time is in fit_boundary at slow_function.py:(\d+)"
    found = re.search(words, " ".join(job.stderr.split()))
    assert found and "polyfit" in example.read_text().splitlines()[int(found[1]) - 1], job
    assert re.search(r"compute longest:\n +\d+%  smooth at", mended.stderr), mended


@pytest.mark.parametrize("name", PLANTED)
def test_the_mended_example_is_rid_of_it(mpirun, name):
    """Simulated, since on a busy machine any rank may really be late."""
    exact = "--simulate", "hosts=4", "--mca", "sim_computation", 0
    job = mpirun.check("-np", 4, *exact, "--profile", EXAMPLES / f"{name}.py", "--fixed")
    assert job.stdout.startswith("4 ranks") and "All times are simulated" in job.stderr
    if name == "tiny_messages":  # it does nothing but send
        assert first_finding(job).startswith("moving data is slow")
    else:
        assert "No fault found: " in job.stderr, job


@pytest.mark.parametrize(
    ("call", "waiting"),
    [
        ("test", "request = comm.irecv(source=1)\nwhile not request.test()[0]: pass"),
        ("iprobe", "while not comm.iprobe(): pass\ncomm.recv()"),
        ("probe", "comm.probe(); comm.recv()"),
        ("mprobe", "comm.mprobe().recv()"),
        ("waitany", "MPI.Request.waitany([comm.irecv()])"),
    ],
    ids=lambda words: words.split()[0][:8],
)
def test_a_late_sender_is_found_however_it_is_awaited(mpirun, call, waiting):
    program = f"""
        import time
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        assert comm.size == 2
        comm.Barrier()
        if comm.rank:
            time.sleep(0.5); comm.send("late", 0)
        else:
            exec(compile({waiting!r}, "waiting.py", "exec"))
    """
    job = mpirun.check("-np", 2, "--profile", program=program)
    assert first_finding(job).startswith(f"rank 1 is late for the {call} at waiting.py"), job
    assert sorted(path.name for path in mpirun.directory.iterdir()) == ["prog.py"]


@pytest.mark.parametrize(
    "statement", ["Win.Allocate(8, comm=comm).Free()", "File.Open(comm, 'prog.py').Close()"]
)
def test_a_rank_is_found_late_to_open_a_window_or_a_file(mpirun, statement):
    program = f"""
        import time
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        assert comm.size == 2
        time.sleep(comm.rank)
        MPI.{statement}
    """
    job = mpirun.check("-np", 2, "--profile", program=program)
    assert first_finding(job).startswith(f"rank 1 is late to the {statement.split('(')[0]}"), job


def test_a_transfer_that_stalls_while_its_sender_is_stopped(mpirun):
    program = """
        import os, signal, threading
        from mpi4py import MPI
        comm, data = MPI.COMM_WORLD, bytearray(16 << 20)
        sender, _ = comm.allgather(os.getpid())
        if comm.rank:
            threading.Timer(0.6, os.kill, [sender, signal.SIGCONT]).start()
            comm.Recv(data, 0)
        else:
            request = comm.Isend(data, 1); os.kill(sender, signal.SIGSTOP); request.Wait()
    """
    flags = "--mca", "btl_sm_single_copy_mechanism", "none"
    job = mpirun.check("-np", 2, "--profile", *flags, program=program)
    assert first_finding(job) == "rank 0 is late for the Recv at prog.py:7"
    assert "Call Test" in job.stderr


def test_ranks_are_world_ranks_on_every_host(cluster):
    program = """
        import time
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        assert world.size == 4
        half = world.Split(world.rank % 2)
        (rest := lambda: time.sleep(1 if world.rank == 3 else 0))()
        half.Ibarrier().Wait()
    """
    job = cluster.check("--host", ",".join(cluster.nodes[:4]), "--profile", program=program)
    assert first_finding(job) == "rank 3 is late for the Wait at prog.py:7"
    assert re.search(r"in <lambda> at prog.py:6 \([^()]*, asleep or blocked\)", job.stderr), job


def test_a_rank_whose_core_is_taken_waits_for_a_core_and_no_call_is_blamed(mpirun):
    program = """
        import os, subprocess, time
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        assert comm.size == 2
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[-comm.rank]])
        rivals = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(comm.rank)]
        end = time.monotonic() + 1
        while comm.allreduce(time.monotonic() < end):
            sum(range(10_000))  # or the calls would be a flood in their own right
        for rival in rivals:
            rival.kill(); rival.wait()
    """
    job = mpirun.check(
        "-np", 2, "--oversubscribe", "--bind-to", "none", "--profile", program=program
    )
    assert re.search(r"\d\. (rank 1 waits|ranks 0-1 wait) for a core on ", job.stderr), job
    assert "slow in itself" not in job.stderr


def test_a_long_job_is_sampled_and_may_be_interrupted(mpirun):
    program = """
        import itertools
        from mpi4py import MPI
        comm, value = MPI.COMM_WORLD, bytearray(8)
        assert comm.size == 1
        for step in itertools.count():
            comm.Sendrecv(b"a number", 0, recvbuf=value)
            if step == 400_000:
                print("under way", flush=True)
    """
    job = mpirun.start("-np", 1, "--profile", program=program).wait_for("under way")
    job.signal(signal.SIGTERM)
    assert job.wait().returncode == 128 + signal.SIGTERM
    found = re.fullmatch(r"rank 0 sends ([\d,]+) tiny .* at prog.py:6", first_finding(job))
    assert found and int(found[1].replace(",", "")) > 200_000, job
    assert "estimated from" in job.stderr and "rank 0 did not reach Finalize" in job.stderr


def test_each_restart_has_a_profile(mpirun):
    program = "from mpi4py import MPI; assert MPI.COMM_WORLD.size == 1; exit(3)"
    job = mpirun.run("-np", 1, "--profile", "--max-restarts", 1, program=program)
    assert job.returncode == 3 and job.stderr.count("Profile of 1 rank") == 2, job


def test_a_program_without_mpi_keeps_its_status(mpirun):
    job = mpirun.run("-np", 1, "--profile", program="exit(3)")
    assert job.returncode == 3 and "there is no profile: no rank used rte's MPI" in job.stderr


@pytest.mark.parametrize(
    ("words", "launch", "message"),
    [
        (["absent"], None, "absent"),
        (["."], None, "holds no trace"),
        (["t", "-o", "absent/page.html"], None, "cannot write absent/page.html"),
        (["t"], "{", "launch.json is damaged"),
        (["t"], json.dumps({"version": 2}), "written by a newer rte"),
    ],
)
def test_what_cannot_be_reported_is_refused(mpirun, words, launch, message):
    model.write(mpirun.directory / "t", programs.ring, 2)
    if launch:
        mpirun.write("t/launch.json", launch)
    job = mpirun.rte("report", *words)
    assert job.returncode == 1 and message in job.stderr and "Traceback" not in job.stderr


def test_a_new_trace_removes_the_old_ones_report_and_exports_but_no_other_page(mpirun):
    job, page = ("-np", 1, "--trace", "t"), mpirun.directory / "t" / "report.html"
    mpirun.check(*job, program="from rte import MPI")
    assert mpirun.command(BIN / "rte", "report", "t").wait().returncode == 0 and page.exists()
    for name in FORMATS:
        assert mpirun.rte("trace", "export", "t", "--format", name).returncode == 0
    mpirun.check(*job, program="from rte import MPI")
    files = "launch.json rank-0.events rank-0.stacks rte-trace.json"
    assert sorted(os.listdir(page.parent)) == files.split()
    page.write_text("<title>My results</title>")
    mpirun.check(*job, program="from rte import MPI")
    assert page.exists()


def test_ranks_that_poll_for_each_other_are_not_told_that_polling_is_slow(mpirun):
    program = """
        import os
        from rte import MPI
        request = MPI.COMM_WORLD.irecv(source=1 - MPI.COMM_WORLD.rank)
        for _ in range(300 + 300 * MPI.COMM_WORLD.rank):
            request.test()
        os._exit(1)
    """
    flags = "--simulate", "hosts=2", "--mca", "sim_computation", 0, "--profile"
    job = mpirun.run(*flags, program=program)
    assert "Profile of 2 ranks" in job.stderr, job
    assert "1. ranks wait for each other in the test at" in job.stderr, job
