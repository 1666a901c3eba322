"""``mpirun --queue``: wait for slots, and then run. This process is its own task runner."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from sqlite3 import Row

from rte.base.errors import RteError, UsageError
from rte.base.model import JobSpec
from rte.batch import launch, store, transitions, views
from rte.batch.embedded import manager_lock, pool, task_runner
from rte.batch.model import COMPLETED, FAILED, PENDING, RUNNING, TIMEOUT, JobId, Outcome, Request
from rte.batch.reports import Relay, Reports, headline
from rte.batch.store import Store
from rte.batch.task.runfile import RunFile
from rte.launcher.head.apps import working_directory
from rte.launcher.head.causes import TIMED_OUT

_PATIENCE_SECONDS = 1.0


def run(spec: JobSpec, launcher: Callable[[JobSpec], int]) -> int:
    if "RTE_TASK" in os.environ:  # it has its slots, and could wait for ever for those it holds
        return launcher(spec)
    if any(app.hosts or app.hostfile for app in spec.apps):
        raise UsageError(
            "with --queue, it is the queue that chooses the hosts.",
            remedy="Name them once, with 'rte pool set HOSTFILE'.",
        )
    with closing(Relay()) as relay:
        relay.ask_for_grace(spec.params.number("kill_grace"))
        try:
            status, cause = _take_turn(spec, launcher)
        except RteError as error:
            relay.tell(error.status, str(error))
            raise
        relay.tell(status, cause)
    return status


def _take_turn(spec: JobSpec, launcher: Callable[[JobSpec], int]) -> tuple[int, str]:
    """Return the status and its cause."""
    queue = store.directory()
    with Store(queue) as opened:
        name, run_file = _enter(opened, spec)
        try:
            run_file.begin()
            manager_lock.wake(queue)
            task = _await_turn(opened, name, spec.quiet)
        except BaseException:
            run_file.close()
            manager_lock.wake(queue)
            raise

    os.environ |= launch.thread_pools(os.environ, transitions.need_of(task))
    os.environ |= task_runner.variables(queue, task)
    outcome = Outcome(FAILED, 1, "it could not start")
    with closing(Reports()) as reports:
        os.environ |= reports.variables
        try:
            status = launcher(spec)
            cause = reports.cause(status)
            failure = TIMEOUT if spec.timeout and status == TIMED_OUT else FAILED
            state = failure if status else COMPLETED
            outcome = Outcome(state, status, headline(cause), None, *reports.usage())
            return status, cause
        except RteError as error:
            down = task_runner.unreachable(transitions.seats_of(task))
            outcome = Outcome(FAILED, error.status, headline(error.message), down=down)
            raise
        finally:
            with suppress(OSError):
                run_file.end(outcome)
            run_file.close()
            del os.environ["RTE_QUEUE"]
            manager_lock.wake(queue)


def _enter(opened: Store, spec: JobSpec) -> tuple[JobId, RunFile]:
    command = [word for app in spec.apps for word in (":", *app.argv)][1:]
    details = {"name": os.path.basename(command[0]), "command": command, "foreground": True}
    with opened.writing():
        pool.prepare(opened)
        request = _request(spec, opened)
        pool.require_fit(pool.hosts(opened), request.need())
        details |= {"directory": working_directory(), "output": None}
        name = JobId(transitions.add(opened, request, details))
        run_file = RunFile(opened.run_file(token := os.urandom(8).hex()))
        transitions.update(opened, transitions.tasks(opened, name)[0], run=token)
    return name, run_file


def _request(spec: JobSpec, opened: Store) -> Request:
    """Without -n it takes every slot, as mpirun does; with -N alone, every host."""
    policy = spec.policy
    hosts = [host for host in pool.hosts(opened) if not (host.drained or host.trouble)]
    hosts = hosts or pool.hosts(opened)
    cpus, gpus, each = policy.cpus_per_rank or 1, policy.gpus_per_rank or 0, policy.per_node
    if all(app.np for app in spec.apps):
        ranks = sum(app.np or 0 for app in spec.apps)
    else:
        ranks = sum(each or (host.slots or 0) // cpus for host in hosts) or 1
    return Request(ranks, each and -(-ranks // each), cpus, gpus, time=spec.timeout)


def _await_turn(opened: Store, name: JobId, quiet: bool) -> Row:
    began = time.monotonic()
    while True:
        with opened.reading():
            task = transitions.tasks(opened, name)[0]
            if task["state"] == RUNNING:
                return task
            if task["state"] != PENDING:
                raise RteError(f"job {name}: {task['cause']}.", status=task["status"])
            if not quiet and time.monotonic() - began > _PATIENCE_SECONDS:
                reason, quiet = views.Reasons(opened).of(task), True
                print(f"mpirun: job {name} is waiting ({reason}).", file=sys.stderr, flush=True)
        manager_lock.revive(opened.path)
        time.sleep(min(0.2, 0.01 + (time.monotonic() - began) / 10))
