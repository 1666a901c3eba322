"""Run the installed mpirun as a user would, and check that it leaves no process behind."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
MARK = "TEST_RUN_MARK"  # in the environment of every process that a test starts
UNSET = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "OMP_NUM_THREADS")


def wait_until(condition, what, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


class Job:
    """One command. `stdout` and `stderr` hold what it has printed so far; `raw` is the bytes."""

    def __init__(self, command, env, input, **options):
        self.mark = uuid.uuid4().hex
        self.began = time.monotonic()
        self.seconds = None
        self.raw = {"stdout": bytearray(), "stderr": bytearray()}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {**pipes, "start_new_session": True, **options}
        self.process = subprocess.Popen(command, env=env | {MARK: self.mark}, bufsize=0, **options)
        self.pid = self.process.pid
        self._threads = [
            threading.Thread(target=self._collect, args=(name,), daemon=True)
            for name in self.raw
            if getattr(self.process, name)
        ]
        if input is not None and self.process.stdin:
            self._threads.append(threading.Thread(target=self._feed, args=(input,), daemon=True))
        for thread in self._threads:
            thread.start()

    @property
    def stdout(self):
        return self.raw["stdout"].decode(errors="surrogateescape")

    @property
    def stderr(self):
        return self.raw["stderr"].decode(errors="surrogateescape")

    @property
    def lines(self):
        """The lines of stdout, sorted, since ranks print in any order."""
        return sorted(self.stdout.splitlines())

    @property
    def returncode(self):
        return self.process.poll()

    def __repr__(self):
        return f"<status {self.returncode}>\n{self.stdout[-2000:]}\n{self.stderr[-4000:]}"

    def wait_for(self, text, count=1, seconds=30):
        """Wait until `text` has been printed `count` times, on either stream."""

        def printed():
            ended = not any(thread.is_alive() for thread in self._threads)
            found = (self.stdout + self.stderr).count(text) >= count
            assert found or not ended, f"it ended without printing {text!r}: {self}"
            return found

        wait_until(printed, repr(text), seconds)
        return self

    def type(self, text):
        self.process.stdin.write(text.encode())

    def signal(self, number):
        self.process.send_signal(number)

    def processes(self):
        """Return all that descend from this command, wherever they have been reparented."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(MARK) == self.mark and process.pid != self.pid:
                    found.append(process)
        return found

    def wait(self, timeout=60, linger=0):
        """Wait for the end. What it started must be gone by then, or within `linger` seconds."""
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running after {timeout} s: {self}") from None
        self.seconds = time.monotonic() - self.began
        deadline = time.monotonic() + linger
        while (left := self.processes()) and time.monotonic() < deadline:
            time.sleep(0.02)
        assert not left, f"left behind: {left}\n{self}"
        for thread in self._threads:
            thread.join(10)
        return self

    def close(self):
        if self.seconds is None or self.processes():
            self.process.kill()
            self.process.wait()
            for process in self.processes():
                with suppress(psutil.Error):
                    process.send_signal(signal.SIGKILL)
        if self.process.stdin:
            self.process.stdin.close()

    def _collect(self, name):
        with getattr(self.process, name) as pipe:
            while piece := pipe.read(1 << 20):
                self.raw[name] += piece

    def _feed(self, data):
        data = memoryview(data.encode() if isinstance(data, str) else data)
        with suppress(BrokenPipeError, ValueError), self.process.stdin as pipe:
            while data:
                data = data[pipe.write(data) :]


class Mpirun:
    """Starts jobs in `directory`, through the words of `prefix` if there are any.

    ``mpirun.run("-np", 4, program="print('hi')")`` writes the text to prog.py and puts that name
    after the arguments. Other keywords go to Popen; a None in `env` unsets a variable.
    """

    def __init__(self, directory, prefix=(), env=os.environ):
        self.directory = Path(directory)
        self.env = {name: value for name, value in env.items() if name not in UNSET}
        self.env["PATH"] = f"{BIN}:{self.env['PATH']}"
        self.env["RTE_STATE_DIR"] = str(self.directory / "state")  # never the user's own queue
        self._prefix = prefix
        self._jobs = []

    def write(self, name, text):
        """Write a file, dedented. One with a #! line may be run."""
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = textwrap.dedent(text).lstrip("\n")
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)
        return path

    def command(self, *words, env=None, input="", **options):
        """Start any command. With ``input=None``, its stdin stays open for `Job.type`."""
        merged = self.env | (env or {})
        merged = {name: str(value) for name, value in merged.items() if value is not None}
        words = [*self._prefix, *map(str, words)]
        self._jobs.append(Job(words, merged, input, **{"cwd": self.directory, **options}))
        return self._jobs[-1]

    def start(self, *arguments, program=None, **options):
        if program is not None:
            arguments = (*arguments, self.write("prog.py", program).name)
        return self.command(BIN / "mpirun", *arguments, **options)

    def run(self, *arguments, timeout=60, **options):
        return self.start(*arguments, **options).wait(timeout)

    def check(self, *arguments, **options):
        """Run a job that must succeed."""
        job = self.run(*arguments, **options)
        assert job.returncode == 0, job
        return job

    def rte(self, *arguments):
        return self.command(BIN / "rte", *arguments).wait()

    def close(self):
        while self._jobs:
            self._jobs.pop().close()
