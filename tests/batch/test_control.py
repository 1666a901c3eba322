"""What can be done to a job after its submission, on the embedded queue and on Slurm."""

import json
import os
import random
import sys

import pytest
from harness import wait_until

from rte.batch.model import JobId
from rte.cli.listings import _ids

# It counts to two, one a run, and saves when it is warned.
CHECKPOINTS = """
import os, pathlib, signal, sys, time
saved = pathlib.Path("saved")
step = int(saved.read_text()) if saved.exists() else 0
def save(*_):
    saved.write_text(str(step + 1))
    sys.exit(3)
signal.signal(signal.SIGUSR1, save)
print("attempt", os.environ["RTE_JOB_ATTEMPT"], "from", step, flush=True)
time.sleep(600 * (step < 1))
"""
FAILS_IF_TOLD = 'echo "$RTE_ARRAY_INDEX $MODE" >>ran; [ ! -e "bad.$RTE_ARRAY_INDEX" ]'


@pytest.fixture(params=["local", "slurm"])
def either(request):
    """A queue whose `submit` goes to one scheduler, and then to the other."""
    if request.param == "local":
        queue = request.getfixturevalue("queue")
        queue.pool("localhost slots=4")
        queue.hurry = lambda job: None
    else:
        queue, slurm = map(request.getfixturevalue, ("lab", "slurm"))

        def hurry(job):
            waiting = lambda: queue.tasks("status", job)[job]  # noqa: E731
            wait_until(lambda: waiting()["attempts"] and waiting()["reason"], "a requeue", 90)
            slurm.start_requeued(waiting()["slurm_id"])

        queue.hurry = hurry
    submit = queue.submit
    queue.submit = lambda *words, **more: submit("--on", request.param, *words, **more)
    return queue


def states(queue, command, *jobs):
    return [task["state"] for task in queue.tasks(command, *jobs).values()]


def test_dependencies_and_a_rerun(either):
    (bad := either.directory / "bad.2").touch()
    script = either.write("job.sh", FAILS_IF_TOLD)
    env = {"MODE": "first", "HF_TOKEN": "hf-value"}
    array = either.submit("--hold", "--array", "1-2", script, env=env)
    each = either.submit("--after-each", array, "--array", "1-2", "sh", "-c", ":")
    ended = either.submit("--after-any", array, "sh", "-c", ":")
    failed = either.submit("--after-failure", array, "sh", "-c", ":")
    spared = either.submit("--after-failure", f"{array}_1", "sh", "-c", ":")
    reasons = [task["reason"] for task in either.tasks("queue", each, ended).values()]
    assert reasons == [*["after its task of job 1"] * 2, "after the end of job 1"]
    either.check("release", array)
    assert states(either, "wait", array, each, ended, failed, spared) == [
        *("completed", "failed", "completed", "cancelled", "completed", "completed", "cancelled")
    ]
    assert b"hf-value" not in b"".join(p.read_bytes() for p in either.path.glob("*/*"))
    summary = either.check("status", array).split("\n\n")[0]
    assert "2 tasks: 1 completed, 1 failed" in summary and "1_2  it exited with status 1" in summary

    bad.unlink()
    either.write("job.sh", "exit 9")
    rerun = either.run("rerun", each, array, cwd="/", env={"MODE": "second"})
    assert "without HF_TOKEN" in rerun.stderr and "--fresh takes" in rerun.stderr, rerun
    tasks = either.tasks("wait", array, each).values()
    assert [(task["status"], task["attempts"]) for task in tasks] == [
        (0, 1),
        (0, 2),
        (0, 1),
        (0, 1),
    ]
    assert sorted(either.lines("ran")) == ["1 first", "2 first", "2 first"]
    assert "no task that failed" in either.refuse("rerun", array)


def test_a_task_starts_as_soon_as_its_partner_has_succeeded(either):
    first = either.submit("--array", "1-2", "sh", "-c", "[ $RTE_ARRAY_INDEX = 2 ] || ./hold.sh")
    second = either.submit("--after-each", first, "--array", "1-2", "sh", "-c", ":")
    assert states(either, "wait", f"{second}_2") == ["completed"]
    assert states(either, "queue") == ["running", "pending"]
    assert states(either, "cancel", "--all") == ["cancelled", "completed"] * 2


def test_hold_release_and_update(either):
    job = either.submit("--hold", "--time", "1h", "--array", "1-4%1", "hold.sh")
    either.check("update", job, "--throttle", 3, "--priority", -5)
    either.check("release", f"{job}_[1-2]")
    either.await_begun(f"{job}_1", f"{job}_2")
    tasks = either.tasks("queue").values()
    assert [task["held"] for task in tasks] == [False, False, True, True]
    assert {(task["throttle"], task["priority"]) for task in tasks} == {(3, -5)}
    assert "is not waiting" in either.refuse("hold", f"{job}_1")

    either.check("update", f"{job}_1", "--time", "0.5s")
    assert states(either, "wait", f"{job}_1") == ["timeout"]
    printed = either.check("queue").splitlines()[-1].split()[0]
    assert printed == f"{job}_[3-4]" and states(either, "cancel", printed) == ["cancelled"] * 2
    either.release()
    assert states(either, "wait", f"{job}_2") == ["completed"]


def test_a_warned_job_goes_on_from_its_checkpoint(either):
    script = either.write("train.py", CHECKPOINTS)
    job = either.submit("--time", "1h", "--signal", "USR1@30m", "--requeues", 1, script)
    wait_until(lambda: either.lines("rte-1.out"), "its first run", 60)
    either.check("update", job, "--time", "1806s")  # the second run is warned as early
    wait_until((either.directory / "saved").exists, "the warning", 60)
    either.hurry(job)
    wait_until(lambda: "attempt 2 from 1" in either.lines("rte-1.out"), "its second run", 60)
    assert either.lines("rte-1.out")[0] == "attempt 1 from 0"


def test_a_job_is_requeued_from_inside_and_from_outside(either):
    script = "echo $RTE_JOB_ATTEMPT; case $RTE_JOB_ATTEMPT in 1) rte requeue;; 2) ./hold.sh;; esac"
    either.write("out", "an earlier log")
    job = either.submit("--output", "out", "sh", "-c", script)
    either.hurry(job)
    either.await_begun(job)
    either.check("requeue", job)
    either.hurry(job)
    assert states(either, "wait", job) == ["completed"]
    assert [line for line in either.lines("out") if line.isdigit() or "log" in line] == list("123")


def test_a_higher_priority_starts_first(queue):
    queue.pool("localhost slots=1")
    queue.await_begun(queue.submit("hold.sh"))
    low, usual, raised, held = (queue.submit("--priority", n, "hold.sh") for n in (-1, 0, 0, 9))
    queue.check("update", "--priority", 1, raised)
    queue.check("hold", held)
    queue.release()
    queue.check("wait", low)
    assert queue.lines("begun")[1:] == [raised, usual, low]
    assert queue.tasks("queue")[held]["reason"] == "held"


def test_requeues_run_out_and_a_rerun_may_take_the_edited_script(queue):
    script = queue.write("job.sh", "sleep 600")
    task = queue.result("--time", "0.2s", "--requeues", 2, script)
    assert (task["state"], task["attempts"]) == ("timeout", 3)
    for line in ("#RTE --mem-per-rank 1G", "#SBATCH --mem=1G"):
        queue.write("job.sh", f"{line}\nsleep 600")
        assert "job.sh have changed" in queue.refuse("rerun", "--fresh", 1)
    queue.write("job.sh", "sleep 0.3; echo mended")
    queue.check("update", 1, "--time", "1h")
    queue.check("rerun", "--fresh", 1)
    assert states(queue, "wait", 1) == ["completed"] and queue.lines("rte-1.out")[-1] == "mended"
    assert not list(queue.path.glob("kept/*"))
    assert "has none" in queue.refuse("submit", "--signal", "USR1", "true")


def test_history_filters(queue):
    queue.submit("--name", "train-a", "--array", "0-2", "sh", "-c", "exit $RTE_ARRAY_INDEX")
    queue.result("--name", "plot", "--after-any", 1, "sh", "-c", ":")
    for words, expected in {
        "--state failed,lost": ["1_1", "1_2"],
        "--name train* --state Completed": ["1_0"],
        "--last 1 --since 1h": ["2"],
        "--host elsewhere": [],
    }.items():
        assert list(queue.tasks("history", *words.split())) == expected
    assert "not 'broken'" in queue.refuse("history", "--state", "broken")


def test_every_id_that_is_printed_names_just_its_tasks():
    draw = random.Random(3)
    for _ in range(200):
        every = range(draw.randrange(9), 400, draw.randint(1, 3))
        indexes = sorted(draw.sample(every, draw.choice([1, 2, 30, len(every)])))
        printed = _ids([{"job": "7", "index": index, "id": f"7_{index}"} for index in indexes])
        names = list(map(JobId.parse, printed))
        assert [index for name in names for index in name.among or [name.index]] == indexes


def test_a_log_never_replaces_that_of_another_queue(either):
    """The second and third state directories stand for other login nodes."""
    root, jobs = either.path.parent, []
    for number, words in enumerate([["--array", "1-2"], ["--array", "2-3"], [], []]):
        either.use(root.with_name(f"state{number}") if number else root)
        jobs.append((either.path.parent, either.submit("--hold", *words, "sh", "-c", ":")))
    assert [job for _, job in jobs] == ["1", "2", "1", "2"]
    for state, job in reversed(jobs):
        either.use(state)
        either.check("cancel", job)


def test_ps_and_stacks_of_a_job_without_mpirun(either):
    either.write(
        "naps.py", "import time\ndef nap():\n    print('here')\n    time.sleep(600)\nnap()"
    )
    job = either.submit("sh", "-c", f"{sys.executable} -u naps.py; true")
    wait_until(lambda: either.lines("rte-1.out"), "it to begin", 60)
    theirs = either.tasks("queue")[job]["slurm_id"]
    name = f"slurm:{theirs}" if theirs else job
    programs = [rank["program"] for rank in either.tasks("ps", name)[job]["ranks"]]
    assert programs == ["sh", os.path.basename(sys.executable)]
    assert "in nap at naps.py:4" in either.check("stacks", name)


def test_ps_and_stacks_of_a_job_that_only_slurm_knows(lab, slurm):
    lab.write("naps.py", "import time\ndef nap():\n    print('here')\n    time.sleep(600)\nnap()")
    for wrapped in ("mpirun naps.py", f"srun {sys.executable} -u naps.py"):
        words = ("sbatch", "--parsable", "--nodes=2", "--ntasks=2", "--wrap", wrapped)
        job = lab.ended(lab.runner.command(*words)).stdout.strip()
        wait_until(lambda job=job: lab.lines(f"slurm-{job}.out") == ["here"] * 2, "its ranks", 60)
        ranks = [each for each in lab.tasks("ps", job)[job]["ranks"] if each["rank"] is not None]
        assert sorted(each["rank"] for each in ranks) == [0, 1]
        (group,) = json.loads(lab.check("stacks", "--json", job))["stacks"]
        assert (group["where"], len(group["hosts"])) == ("in nap at naps.py:4", 2)


def test_hosts_that_are_asked_for_or_excluded_on_slurm(lab, slurm):
    where = ("--on", "slurm", "sh", "-c", ":")
    assert lab.result("--host", "node3", *where)["hosts"] == ["node3"]
    assert lab.result("--host", "node[2-4]", "--exclude", "node2", *where)["hosts"][0] > "node2"
    assert "no node 'node9'" in lab.refuse("submit", "--host", "node1,node9", *where)
