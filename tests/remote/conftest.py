import os
import pty
import select
import termios
import time

import pytest
from harness import BIN

# It needs no MPI, so that these tests speak only of how hosts are reached.
WHERE = """
import os, socket
print(os.environ["OMPI_COMM_WORLD_RANK"], os.environ["OMPI_COMM_WORLD_SIZE"], socket.gethostname())
"""


class Terminal:
    """mpirun on a terminal of its own, and a user who answers it."""

    def __init__(self, cluster, *arguments, errors_too):
        self._master, self.tty = pty.openpty()
        self.screen = ""
        self._seen = 0
        command = ("setsid", "--ctty", BIN / "mpirun", *arguments)
        streams = dict.fromkeys(("stdin", "stderr") if errors_too else ("stdin",), self.tty)
        self.job = cluster.command(*command, start_new_session=False, **streams)

    def answer(self, prompt, text):
        deadline = time.monotonic() + 30
        while prompt not in self.screen[self._seen :]:
            assert time.monotonic() < deadline, f"no {prompt!r} in {self.screen!r}: {self.job}"
            self.read(0.05)
        self._seen = len(self.screen)
        os.write(self._master, text.encode())

    def read(self, seconds=0):
        if select.select([self._master], [], [], seconds)[0]:
            self.screen += os.read(self._master, 65536).decode()
        return self.screen

    def echoes(self):
        return bool(termios.tcgetattr(self.tty)[3] & termios.ECHO)

    def close(self):
        os.close(self._master)
        os.close(self.tty)


class Hosts:
    """Jobs of one rank a host, and the SSH files that decide how they go."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.ssh = cluster.home / ".ssh"
        self.terminals = []
        cluster.write("where.py", WHERE)

    def configure(self, *lines):
        (self.ssh / "config").write_text("\n".join(lines) + "\n")

    def reach(self, hosts, *options, names=None, **keywords):
        """Run a job that must succeed. `names` are what the hosts call themselves."""
        job = self.cluster.check(*options, "--host", hosts, "where.py", **keywords)
        self.assert_ran(job, names or hosts.split(","))
        return job

    def assert_ran(self, job, names):
        expected = sorted(f"{rank} {len(names)} {name}" for rank, name in enumerate(names))
        assert (job.returncode, job.lines) == (0, expected), job

    def fail(self, hosts, *options, **keywords):
        """Run a job that must not start, and return its message."""
        job = self.cluster.run(*options, "--host", hosts, "where.py", **keywords)
        assert job.returncode and not job.stdout and "Traceback" not in job.stderr, job
        return job.stderr

    def on_terminal(self, hosts, errors_too=False):
        arguments = ("--host", hosts, "where.py")
        self.terminals.append(Terminal(self.cluster, *arguments, errors_too=errors_too))
        return self.terminals[-1]


@pytest.fixture
def hosts(cluster):
    helper = Hosts(cluster)
    yield helper
    for terminal in helper.terminals:
        terminal.close()
    assert cluster.leftovers() == {}
