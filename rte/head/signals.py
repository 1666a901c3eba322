"""What each signal to mpirun does to the job."""

from __future__ import annotations

import os
import signal
from functools import partial

from rte.head import causes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.head.job import Job

_EXPLAIN_SECONDS = 1.0


def install(job: Job) -> None:
    on_signal = job.loop.on_signal
    endings = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        endings.append(signal.SIGHUP)
    for number in endings:
        on_signal(number, partial(_end, job, number))
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        on_signal(number, partial(job.hosts.tell, "signal", number=number))
    on_signal(signal.SIGTSTP, partial(job.hosts.ask, "pause", partial(_suspend, job)))
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)


def _end(job: Job, number: int) -> None:
    """Tools such as `timeout` send a signal twice, so only a later Ctrl-C counts as a second."""
    if number == signal.SIGINT and job.stop_heard:
        job.kill()
    elif number == signal.SIGINT and not job.stopped_at:
        job.loop.after(_EXPLAIN_SECONDS, partial(_explain_wait, job))
    job.end(causes.signalled(number), number)
    job.stop_waiting_for_reader()


def _explain_wait(job: Job) -> None:
    if not all(host.reaped for host in job.hosts.connected):
        grace = job.spec.params.number("kill_grace")
        job.output.say(f"giving the ranks up to {grace:g} s to finish. Ctrl-C again kills them.")


def _suspend(job: Job, _: object) -> None:
    """Every daemon has stopped its ranks and its timer, so the head may fall silent."""
    os.kill(os.getpid(), signal.SIGSTOP)
    job.hosts.ask("resume", lambda _: None)
