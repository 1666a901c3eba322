"""All the processes of a job run the code that was submitted, however it is edited meanwhile."""

import os
import shutil
import sys
import venv

import pytest

from rte.batch import submission
from rte.batch.task import snapshot

# It starts itself again as Lightning does, and has workers as a DataLoader does.
TRAIN = """
import __main__, importlib, inspect, multiprocessing, os, subprocess, sys
import settings
RATE = "old"

def report(who):
    layer = importlib.import_module("model." + "layer")
    seen = RATE, settings.RATE, layer.RATE, inspect.getsource(settings).split('"')[1]
    print(who, *seen, flush=True)

if __name__ == "__main__":
    assert __main__.__spec__ is None and sys.path[0] == os.path.dirname(__file__)
    report(sys.argv[1])
    if sys.argv[1] == "first":
        subprocess.run([sys.executable, os.path.abspath(sys.argv[0]), "second"], check=True)
        for method in ("spawn", "forkserver"):
            worker = multiprocessing.get_context(method).Process(target=report, args=[method])
            worker.start()
            worker.join()
"""
EXPECTED = [f"{who} old old old old" for who in ("first", "second", "spawn", "forkserver")]


def submit_and_edit(queue, *words):
    """Return the lines of a job whose files are edited, or deleted, while it waits."""
    files = {"train.py": TRAIN, "settings.py": 'RATE = "old"', "model/layer.py": 'RATE = "old"'}
    for name, text in (files | {"model/__init__.py": ""}).items():
        queue.write(name, text)
    job = queue.submit("--hold", *words)
    for name, text in files.items():
        queue.write(name, text.replace('"old"', '"new"'))
    shutil.rmtree(queue.directory / "model")
    queue.check("release", job)
    task = queue.tasks("wait", job)[job]
    lines = queue.lines(task["output"])
    assert task["status"] == 0 and "settings.py has changed" in "".join(lines), lines
    return [line for line in lines if not line.startswith(("rte: ", "mpirun: "))]


@pytest.mark.parametrize(
    "command",
    [
        ["train.py", "first"],
        ["mpirun", "train.py", "first"],
        [
            "sh",
            "-c",
            f"mkdir run; cp train.py run/train.py; PYTHONPATH=/ {sys.executable} train.py first",
        ],
    ],
    ids=["program", "mpirun", "script"],
)
def test_an_edit_reaches_no_process(queue, command):
    assert submit_and_edit(queue, *command) == EXPECTED
    fresh = queue.runner.command(sys.executable, "-c", "import settings; print(settings.RATE)")
    assert fresh.wait().stdout == "new\n"  # the bytecode cache has not been given the old text


def test_nor_on_another_host(lab):
    lab.pool("node1 slots=1")
    assert submit_and_edit(lab, "train.py", "first") == EXPECTED


def test_nor_in_a_shipped_copy(lab):
    lab.pool("node1 slots=1")
    lab.runner.hide(lab.directory)
    assert submit_and_edit(lab, "--ship", lab.directory / "train.py", "first") == EXPECTED


def test_nor_on_slurm(lab, slurm):
    assert submit_and_edit(lab, "--on", "slurm", "train.py", "first") == EXPECTED


def test_code_that_is_too_much_to_capture_must_not_change(queue):
    queue.write("table.py", f"DATA = '{os.urandom(600_000).hex()}'")
    queue.write("prog.py", "import table\nprint(len(table.DATA))")
    submitted = queue.run("submit", "--hold", "prog.py")
    assert "1 file must not change" in submitted.stderr
    queue.write("table.py", "DATA = 'edited'")
    queue.check("release", 1)
    task = queue.tasks("wait", 1)["1"]
    assert task["state"] == "failed" and task["cause"].startswith("table.py has changed")
    queue.check("rerun", "--fresh", 1)
    assert queue.run("wait", 1).returncode == 0 and queue.lines("rte-1.out")[-1] == "6"


@pytest.mark.parametrize(
    ("options", "step"),
    [((), "echo 'N = 22' >params.py"), (["--live-code"], "sh generate.sh")],
)
def test_a_job_may_write_a_module_of_its_own(queue, options, step):
    queue.write("params.py", "N = 1")
    queue.write("generate.sh", "name=params; echo 'N = 22' >$name.py")
    queue.write("prog.py", "import params\nprint(params.N)")
    queue.result(*options, "sh", "-c", f"{step}\n{sys.executable} prog.py")
    assert queue.lines("rte-1.out") == ["22"]


@pytest.mark.parametrize(
    ("command", "remark", "captured"),
    [
        ("python train.py >train.py.log", "", True),
        ("cp train.py train.py.bak; python train.py | tee train.py-1.log", "", True),
        ('echo "==> train.py"; python -m train --mode patch --code train.py', "", True),
        ("python train.py  # then cp it over model.py", "# a patch for model.py", True),
        ("python train.py", '"""To compare: git show HEAD~:model.py > model.py"""', True),
        ("bash steps/run.sh", "", True),
        ("python $(pwd)/train.py", "", True),
        ("if true; then cp other.py model.py; fi; python train.py", "", False),
        ("cat x | tee model.py; python train.py", "", False),
        ("sh -c 'sed -i s/1/2/ model.py'; python train.py", "", False),
        ("python train.py", 'os.system("sed -i s/1/2/ model.py")', False),
        ("python train.py", 'open("model.py", "w")', False),
    ],
)
def test_only_a_file_that_the_job_writes_is_left_out(api, command, remark, captured):
    api.write("train.py", f"import model\n{remark}")
    api.write("model.py", "N = 1")
    api.write("steps/run.sh", '. steps/run.sh\npython "$PWD/train.py"')
    _, program = submission.prepare([str(api.write("job.sh", command))], {})
    assert sorted(snapshot.paths(program.code)) == ["model.py"] * captured + ["train.py"]


@pytest.mark.parametrize("scheduler", ["local", "slurm"])
def test_a_slurm_script_runs_the_files_of_its_own_directory(lab, slurm, scheduler):
    lab.pool("node1 slots=1")
    lab.write("train.py", "print('outer')")
    lab.write("inner/train.py", "print('inner')")
    lab.write("job.sh", f"#!/bin/sh\n#SBATCH -D inner -o log\n{sys.executable} train.py")
    job = lab.submit("--on", scheduler, "--hold", "job.sh")
    lab.write("inner/train.py", "print('edited')")
    lab.check("release", job)
    lab.check("wait", job)
    assert lab.lines("inner/log")[-1] == "inner"


@pytest.mark.parametrize(("value", "state"), [("$PWD", "failed"), ("$PYTHONPATH:.", "completed")])
def test_a_python_without_rte_runs_no_edit_either(queue, value, state):
    venv.create(queue.directory / "other", symlinks=True)
    queue.write("prog.py", "print('old')")
    queue.write("job.sh", f". other/bin/activate\nexport PYTHONPATH={value}\npython prog.py")
    submitted = queue.run("submit", "--hold", "job.sh")
    assert ("must not change" in submitted.stderr) == (state == "failed")
    queue.write("prog.py", "print('new')")
    queue.check("release", 1)
    assert queue.tasks("wait", 1)["1"]["state"] == state and "new" not in queue.lines("rte-1.out")


def test_a_job_that_updates_its_code_is_told_that_none_is_captured(api, capsys):
    api.write("train.py", "pass")
    _, program = submission.prepare(["sh", "-c", "git pull; python train.py"], {})
    assert not program.code and "runs 'git pull'" in capsys.readouterr().err
