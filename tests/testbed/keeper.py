"""Runs in a host's new namespaces: sets the host up, and ends it when standard input closes."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress


def residents(pid):
    """List the live processes that share the network namespace of `pid`."""
    namespace = os.readlink(f"/proc/{pid}/ns/net")
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.readlink(f"/proc/{entry}/ns/net") == namespace:
                found.append(int(entry))
    return found


def main(name, mount_table):
    assert os.readlink("/proc/self/ns/net") != os.readlink(f"/proc/{os.getppid()}/ns/net")
    socket.sethostname(name)
    subprocess.run(["mount", "--no-mtab", "--all", "--fstab", mount_table], check=True)
    print("up", flush=True)
    sys.stdin.read()
    while others := set(residents("self")) - {os.getpid()}:
        for pid in others:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)


if __name__ == "__main__":
    main(*sys.argv[1:])
