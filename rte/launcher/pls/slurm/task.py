"""The process that Slurm starts on a host. Its child goes on to `bootstrap`, and it passes signals.

Most sites' Slurm signals this process alone. It writes each signal's number to a pipe, which
`rte.launcher.daemon.slurm` reads. Like `bootstrap`, this comes down standard input.
"""

import marshal
import os
import signal
import sys
from contextlib import suppress


def main() -> None:
    grace, head_host, head_cpus, niceness = marshal.load(sys.stdin.buffer)
    if os.environ["SLURMD_NODENAME"] == head_host:
        with suppress(OSError):  # the step has none of them
            os.sched_setaffinity(0, head_cpus)  # as after `taskset mpirun`
        with suppress(PermissionError):  # the site runs steps at a lower priority still
            os.setpriority(os.PRIO_PROCESS, 0, niceness)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    read_fd, write_fd = os.pipe()
    if not (child := os.fork()):
        os.close(write_fd)
        os.environ["RTE_SLURM_TASK"] = f"{read_fd} {'inf' if grace is None else grace}"
        exec(marshal.load(sys.stdin.buffer), {"__name__": "__main__"})
        return
    os.close(0)  # srun would stop feeding all hosts once our pipe was full
    while True:
        if (number := signal.sigwait(signal.valid_signals())) != signal.SIGCHLD:
            os.write(write_fd, bytes([number]))
        elif (ended := os.waitpid(child, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(ended[1])
            os._exit(128 - code if code < 0 else code)


if __name__ == "__main__":
    main()
