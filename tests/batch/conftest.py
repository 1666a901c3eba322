import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from harness import BIN, wait_until

# A job that says that it has begun, and ends when the file "go" or "go.NAME" appears.
HOLD = """
#!/bin/sh
echo "$RTE_JOB_ID${RTE_ARRAY_INDEX:+_$RTE_ARRAY_INDEX}" >>begun
for _ in $(seq 2400); do
    if [ -e go ] || [ -e "go.$RTE_JOB_ID" ]; then exit ${1:-0}; fi
    sleep 0.05
done
exit 99
"""


class Queue:
    """The installed commands, with a state directory of the test's own."""

    def __init__(self, runner, root, host):
        self.runner = runner
        self.write = runner.write
        self.directory = runner.directory
        self.host = host
        self.use(root)
        self.write("hold.sh", HOLD)

    def use(self, root):
        self.path = Path(root, self.host)
        self.runner.env["RTE_STATE_DIR"] = str(root)

    def start(self, *words, **options):
        return self.runner.command(BIN / "rte", *words, **options)

    def run(self, *words, **options):
        """Unlike mpirun, these commands are meant to leave processes running."""
        return self.ended(self.start(*words, **options))

    def ended(self, command):
        command.processes = list
        try:
            return command.wait(100)
        finally:
            del command.processes

    def check(self, *words, **options):
        command = self.run(*words, **options)
        assert command.returncode == 0, command
        return command.stdout

    def refuse(self, *words, **options):
        command = self.run(*words, **options)
        assert command.returncode and not command.stdout, command
        assert "Traceback" not in command.stderr, command
        return command.stderr

    def submit(self, *words, **options):
        printed = self.check("submit", *words, **options)
        assert printed.strip().isdigit() and printed.count("\n") == 1
        return printed.strip()

    def tasks(self, command, *words, **options):
        """Return what a command says of each task, by id."""
        tasks = json.loads(self.run(command, "--json", *words, **options).stdout)["jobs"]
        return {task["id"]: task for task in tasks}

    def result(self, *words, **options):
        """Submit a job, and return it once it has ended."""
        job = self.submit(*words, **options)
        return self.tasks("wait", job)[job]

    def pool(self, hostfile, *words, **options):
        return self.check("pool", "set", self.write("hosts", hostfile), *words, **options)

    def lines(self, name):
        path = self.directory / name
        return path.read_text().splitlines() if path.exists() else []

    def await_begun(self, *jobs):
        wait_until(lambda: set(jobs) <= set(self.lines("begun")), f"{jobs} to begin", 60)

    def release(self, job=None):
        (self.directory / (f"go.{job}" if job else "go")).touch()

    def managers(self):
        return self._processes(self._is_manager)

    def kill_managers(self):
        """Return whether there was one.

        A task runner has the manager's command line just after the fork, and may have begun its
        task by the time of the signal. So each process is stopped, and then looked at again.
        """
        killed = False
        for process in self.managers():
            with suppress(psutil.Error):
                process.suspend()
                if self._is_manager(process):
                    process.kill()
                    killed = True
                else:
                    process.resume()
        return killed

    def task_runners(self):
        log = f"{self.path}/manager.log"
        return self._processes(
            lambda p: p.name().startswith("rte-job") and os.readlink(f"/proc/{p.pid}/fd/2") == log
        )

    def links(self):
        return self._processes(lambda p: p.cmdline()[-4:-2] == ["link", str(self.path)])

    def job_processes(self):
        return self._processes(lambda p: p.environ().get("RTE_QUEUE") == str(self.path))

    def crash(self):
        """End every process of the queue at one moment, as a power cut would."""
        frozen = set()
        kinds = self.managers, self.task_runners, self.links, self.job_processes
        while fresh := {process for kind in kinds for process in kind()} - frozen:
            frozen |= fresh
            self.signal(fresh, signal.SIGSTOP)
        self.signal(frozen, signal.SIGKILL)
        wait_until(lambda: not self.managers() + self.task_runners(), "the queue to die")

    def signal(self, processes, number):
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(number)

    def _is_manager(self, process):
        return process.cmdline()[-3:-1] == ["manage", str(self.path)]

    def _processes(self, wanted):
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                if wanted(process := psutil.Process(pid)):
                    found.append(process)
        return found


def _serve(queue):
    yield queue
    if (log := queue.path / "manager.log").exists():
        queue.crash()
        assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
def queue(mpirun, tmp_path):
    yield from _serve(Queue(mpirun, tmp_path / "state", os.uname().nodename))


@pytest.fixture
def lab(cluster, tmp_path):
    """The queue of a cluster's head."""
    yield from _serve(Queue(cluster, tmp_path / "state", "head"))


@pytest.fixture
def api(queue, monkeypatch):
    """Let this process use the test's queue."""
    monkeypatch.setenv("RTE_STATE_DIR", str(queue.path.parent))
    monkeypatch.chdir(queue.directory)
    return queue
