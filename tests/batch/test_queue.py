"""The embedded queue on one host, through its commands."""

import json
import os
import signal
import sys

import psutil
from harness import BIN, wait_until

from rte.batch.embedded import manager_lock

HELLO = """
from mpi4py import MPI
if MPI.COMM_WORLD.rank == 0:
    print("size", MPI.COMM_WORLD.size)
"""


def test_a_job_is_what_it_was_at_submission(queue):
    queue.pool("localhost slots=2")
    queue.write("code/helper.py", "WORD = 'neighbour'")
    program = """
        import os, sys, helper
        from mpi4py import MPI
        if MPI.COMM_WORLD.rank == 0:
            print(MPI.COMM_WORLD.size, helper.WORD, os.environ["SECRET"], sys.argv, __file__)
            print(os.environ["OMP_NUM_THREADS"], __name__)
        """
    path = queue.write("code/prog.py", "#RTE -n 2\n" + program.replace("\n        ", "\n"))
    queue.write("job.sh", "#!/bin/sh\r\n#RTE --name 'a b' -n 2\r\necho once\r\nmpirun hello.py\r\n")
    queue.write("hello.py", HELLO)
    first = queue.submit("hold.sh", env={"LANGUAGE_MODEL_KEY": "hunter2"})
    python = queue.submit("code/prog.py", "$(x) 'y'", env={"SECRET": "hunter2"})
    shell = queue.submit("job.sh")
    path.write_text("raise SystemExit(3)")
    queue.write("job.sh", "exit 4")

    assert queue.tasks("queue")[python]["reason"] == "for free slots"
    assert "hunter2" not in queue.managers()[0].environ().values()
    assert queue.path.stat().st_mode & 0o077 == 0
    assert {each.stat().st_mode & 0o777 for each in (queue.path / "captured").iterdir()} == {0o600}
    queue.release()
    ended = queue.tasks("wait", first, python, shell)
    assert [task["state"] for task in ended.values()] == ["completed"] * 3
    argv = ["code/prog.py", "$(x) 'y'"]
    assert queue.lines(f"rte-{python}.out") == [f"2 neighbour hunter2 {argv} {path}", "1 __main__"]
    assert (queue.check("logs", shell), ended[shell]["name"]) == ("once\nsize 2\n", "a b")

    wait_until(lambda: not queue.managers(), "the idle manager to leave")
    files = [each for each in queue.path.rglob("*") if each.is_file()]
    assert not any(b"hunter2" in each.read_bytes() for each in files)


def test_how_jobs_end(queue):
    queue.pool("localhost slots=8")
    queue.write("raises.py", "data = b'x' * (80 << 20)\nsum(range(10**7))\nraise KeyError('k')")
    stubborn = "#!/bin/sh\nsetsid sleep 600 &\ntrap '' TERM\nsleep 600\n"
    raises = queue.submit("raises.py")
    late = queue.submit(
        "--time", "0.3s", queue.write("late.sh", stubborn), env={"OMPI_MCA_kill_grace": 0}
    )
    flaky = queue.submit(
        "--retries", 5, "sh", "-c", "echo $RTE_JOB_ATTEMPT; [ $RTE_JOB_ATTEMPT = 3 ]"
    )
    doomed = queue.submit("--after", f"{flaky},{raises}", "true")
    held = queue.submit("hold.sh")
    queue.await_begun(held)
    queue.check("cancel", held)

    ended = queue.tasks("wait", raises, late, flaky, doomed, held)
    assert [(task["state"], task["status"]) for task in ended.values()] == [
        *(("failed", 1), ("timeout", 110), ("completed", 0), ("cancelled", 143), ("cancelled", 143))
    ]
    assert not queue.job_processes()
    assert ended[raises]["cause"].endswith("raised an exception: KeyError: 'k'")
    assert ended[raises]["peak_memory_bytes"] > 80 << 20 and ended[raises]["cpu_seconds"] > 0.05
    assert f"job {raises}," in ended[doomed]["cause"] and ended[doomed]["attempts"] == 0
    assert queue.lines(f"rte-{flaky}.out") == ["1", "2", "3"]
    traceback = [line for line in queue.lines(f"rte-{raises}.out") if "File" in line]
    assert traceback == [f'  File "{queue.directory}/raises.py", line 3, in <module>']
    assert "time limit" in queue.check("history", late)
    failed = queue.run("submit", "--wait", "sh", "-c", "exit 7")
    assert failed.returncode == 7
    assert failed.stderr == "rte: job 6 did not succeed: it exited with status 7.\n"


def test_slots_gpus_and_memory_are_never_shared(queue):
    queue.pool("localhost slots=4", env={"CUDA_VISIBLE_DEVICES": "4,5,6"})
    queue.write("gpus.sh", "mpirun sh -c 'echo $CUDA_VISIBLE_DEVICES' >gpus.$RTE_JOB_ID; ./hold.sh")
    memory = json.loads(queue.check("nodes", "--json"))["nodes"][0]["memory_bytes"]
    most = f"{memory * 2 // 3 >> 20}M"
    two = queue.submit("--gpus-per-rank", 2, "--mem-per-rank", most, "gpus.sh")
    one = queue.submit("--gpus-per-rank", 1, "gpus.sh")
    none = queue.submit("gpus.sh")
    queue.await_begun(two, one, none)
    assert [queue.lines(f"gpus.{job}") for job in (two, one, none)] == [["4,5"], ["6"], [""]]

    for options in (("--gpus-per-rank", 1), ("--mem-per-rank", most), ("--cpus-per-rank", 2)):
        queue.submit(*options, "true")
    reasons = [task["reason"] for task in queue.tasks("queue").values()]
    assert reasons[3:] == ["for free GPUs", "for free memory", "for free slots"]
    node = json.loads(queue.check("nodes", "--json"))["nodes"][0]
    assert (node["slots_used"], node["gpus_used"]) == (3, 3) and node["free_memory_bytes"] > 0
    for options in ("-n 5", "--gpus-per-rank 4", "--mem-per-rank 900T", "--nodes 2"):
        assert "can never fit" in queue.refuse("submit", *options.split(), "true")


def test_backfill_and_the_limit_of_an_array(queue):
    queue.pool("localhost slots=4")
    array = queue.submit("--array", "1-3%2", "--time", "1h", "hold.sh")
    wide = queue.submit("-n", 4, "hold.sh")
    long = queue.submit("--time", "2h", "hold.sh")
    short = queue.submit("--time", "10m", "hold.sh")
    queue.await_begun(f"{array}_1", f"{array}_2", short)
    waiting = {
        name: task["reason"] for name, task in queue.tasks("queue").items() if task["reason"]
    }
    assert waiting == {
        f"{array}_3": "the array runs 2 at a time",
        wide: "for free slots",
        long: "for its turn",
    }
    queue.check("cancel", f"{array}_3")
    queue.release()
    assert queue.run("wait", array, wide, long).returncode == 143
    assert queue.lines("begun")[3:] == [wide, long]


def test_ps_stacks_logs_and_kill_take_the_same_id(queue):
    queue.pool("localhost slots=2")
    queue.write("naps.py", "import time\ndef nap():\n    print('here')\n    time.sleep(600)\nnap()")
    job = queue.submit("-n", 2, "--array", 7, "naps.py")
    follower = queue.start("logs", "-f", job).wait_for("here", count=2)
    for words in ((), (job,)):
        assert len(queue.tasks("ps", *words)[f"{job}_7"]["ranks"]) == 2
    assert "ranks 0-1 in nap at naps.py:4" in queue.check("stacks", f"{job}_7")
    queue.check("kill", job)
    assert not queue.job_processes() and queue.ended(follower).returncode == 0
    assert "not running" in queue.refuse("ps", job)
    assert "no job 99" in queue.refuse("status", 99)


def test_foreground_launches_take_turns(queue):
    queue.pool("localhost slots=2")
    cores = "import os; print(*os.sched_getaffinity(0), flush=True); os.system('./hold.sh')"
    flags = ("--queue", "--bind-to", "core", "-n", 1, sys.executable, "-c", cores)
    first, second = (queue.runner.start(*flags).wait_for("\n") for _ in range(2))
    if psutil.cpu_count(logical=False) > 1 and len(os.sched_getaffinity(0)) == os.cpu_count():
        assert not set(first.stdout.split()) & set(second.stdout.split())
    leaves = queue.runner.start("--queue", "true").wait_for("job 3 is waiting (for free slots)")
    last = queue.runner.start("--queue", queue.write("hello.py", HELLO))
    assert queue.tasks("ps", 1)["1"]["pid"] == first.pid
    leaves.signal(signal.SIGKILL)
    queue.check("cancel", 1)
    second.signal(signal.SIGKILL)
    assert (queue.ended(first).returncode, queue.ended(last).stdout) == (143, "size 2\n")
    states = [task["state"] for task in queue.tasks("wait", 1, 2, 3, 4).values()]
    assert states == ["cancelled", "lost", "cancelled", "completed"]


def test_cores_that_others_use_are_left_out(queue):
    queue.pool("localhost slots=64")
    colleague = queue.runner.command(
        "timeout", 60, "sh", "-c", "echo; while :; do :; done"
    ).wait_for("\n")
    wait_until(lambda: "busy" in queue.check("pool", "set", "--skip-busy"), "a busy core")
    whole = queue.submit("--cpus-per-rank", 64, "true")
    assert queue.result("true")["state"] == "completed"
    assert queue.tasks("queue")[whole]["reason"].startswith("busy with other work")
    colleague.close()
    queue.check("pool", "set", "--no-skip-busy")
    queue.check("wait", whole)


def test_a_job_may_submit_and_wait_for_another(queue):
    queue.pool("localhost slots=2")
    script = f"{BIN}/rte submit --wait sh -c 'echo inner $RTE_JOB_ID$RTE_ARRAY_INDEX >inner'"
    queue.check("submit", "--wait", "--array", 5, "sh", "-c", script)
    assert queue.lines("inner") == ["inner 2"]


def test_a_job_that_has_ended_unrecorded_cannot_be_cancelled(queue):
    def take_the_managers_place():
        queue.kill_managers()
        return manager_lock.claim(str(queue.path))

    job = queue.submit("hold.sh")
    queue.await_begun(job)
    with open(wait_until(take_the_managers_place, "the manager's lock")):
        queue.release()
        wait_until(lambda: not queue.task_runners(), "the job to end")
        assert queue.tasks("cancel", job)[job]["state"] == "completed"


def test_a_plain_mpirun_can_be_killed_though_the_queue_is_unreadable(queue):
    queue.path.mkdir(0o700, parents=True)
    (queue.path / "queue.db").write_text("This is no database.\n" * 10)
    job = queue.runner.start("-n", 1, "sh", "-c", "echo up; sleep 600").wait_for("up")
    queue.check("kill", job.pid)
    assert job.wait().returncode == 143
    assert "not a database" in queue.refuse("ps", job.pid)


def test_a_job_whose_id_cannot_be_written_is_owned_up_to(queue):
    with open("/dev/full", "w") as full:
        assert "job 1 is queued" in queue.refuse("submit", "true", stdout=full)
    queue.check("wait", 1)


def test_a_syntax_error_shows_only_the_users_file(queue):
    job = queue.result(queue.write("typo.py", "def ("))
    places = [line for line in queue.lines("rte-1.out") if "File" in line]
    assert "SyntaxError" in job["cause"]
    assert places == [f'  File "{queue.directory}/typo.py", line 1']
