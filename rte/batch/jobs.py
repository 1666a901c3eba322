"""Asking about jobs, waiting for them and cancelling them, whichever scheduler has them."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from sqlite3 import Row
from typing import TYPE_CHECKING

from rte.base.errors import RteError
from rte.batch import transitions, views
from rte.batch.embedded import manager_lock, pool, results
from rte.batch.model import ACTIVE, LOCAL, SLURM, JobId
from rte.batch.store import Store
from rte.batch.task import outputs

if TYPE_CHECKING:
    from rte.batch.slurm.login import Shell

LONGEST_PAUSE = {LOCAL: 0.25, SLURM: 10.0}  # squeue is a load on a controller that many share
_PIECE = 1 << 22


class Jobs:
    """The user's jobs, with one login to each cluster for as long as this is open."""

    def __init__(self, queue: str | None = None) -> None:
        self.store = Store(queue)
        self._shells: dict[str | None, Shell] = {}
        self._said: set[str] = set()

    def __enter__(self) -> Jobs:
        return self

    def __exit__(self, *_: object) -> None:
        for shell in self._shells.values():
            shell.close()
        self.store.db.close()

    def shell(self, via: str | None) -> Shell:
        if via not in self._shells:
            from rte.batch.slurm.login import Shell

            self._shells[via] = Shell(via)
        return self._shells[via]

    def refresh(self, names: Sequence[JobId] = ()) -> None:
        """Bring these jobs up to date, or all. If that fails, say so: what is known still holds."""
        store = self.store
        with store.reading():
            work = transitions.has_work(store)
            which = f"AND id IN ({', '.join(f'{name.job:d}' for name in names)})" if names else ""
            active = f"SELECT 1 FROM {transitions.BY_STATE} WHERE {transitions.IS_ACTIVE}"
            query = f"SELECT details FROM jobs WHERE scheduler = ? {which}"
            query += f" AND EXISTS ({active} AND job = id)"
            clusters = {json.loads(details)["via"] for (details,) in store.rows(query, SLURM)}
        if work and manager_lock.revive(
            store.path
        ):  # as after a reboot: do not wait for the manager
            with suppress(RteError), store.writing():
                results.collect(store)
        if work and (trouble := manager_lock.trouble(store.path)):
            self._say(f"the queue is held up: {trouble}")
        for via in clusters:
            from rte.batch.slurm import tracking

            try:
                tracking.refresh(store, self.shell(via), via)
            except RteError as error:
                self._say(f"Slurm's jobs may have moved on: {error}")
                if shell := self._shells.pop(via, None):
                    shell.close()

    def active(self) -> list[JobId]:
        with self.store.reading():
            query = f"SELECT DISTINCT job FROM tasks WHERE {transitions.IS_ACTIVE} ORDER BY job"
            return [JobId(job) for (job,) in self.store.rows(query)]

    def listed(self, names: Sequence[JobId], ended: bool | None = None) -> list[views.View]:
        """Describe the tasks of these jobs, or of all. `ended` picks the past or the active."""
        condition = {None: "1", False: transitions.IS_ACTIVE, True: f"NOT {transitions.IS_ACTIVE}"}[
            ended
        ]
        self.refresh(names)
        with self.store.reading():
            if names:
                rows = [
                    row for name in names for row in transitions.tasks(self.store, name, condition)
                ]
            else:
                rows = self.store.rows(
                    f"{transitions.TASKS} WHERE {condition} ORDER BY job, number"
                )
            return views.tasks(self.store, rows)

    def nodes(self, scheduler: str, via: str | None) -> list[views.View]:
        """Ask Slurm, or else the pool's hosts, how they are."""
        if via or scheduler == SLURM:
            from rte.batch.slurm import tracking

            return tracking.nodes(self.shell(via))
        pool.check(self.store)
        return self.pool()

    def pool(self) -> list[views.View]:
        """Describe the pool's hosts. They may have changed, so the manager is told to look too."""
        with self.store.reading():
            found, work = views.nodes(self.store), transitions.has_work(self.store)
        if work:
            manager_lock.wake(self.store.path)
        return found

    def wait(self, names: Sequence[JobId], timeout: float | None = None) -> bool:
        """Return whether they all ended in time."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        return all(any(self._polls(name, deadline)) for name in names)

    def cancel(self, names: Sequence[JobId], wait: bool = True) -> None:
        """With `wait`, return once the tasks have gone."""
        store = self.store
        with store.reading():
            active = {name: transitions.tasks(store, name, transitions.IS_ACTIVE) for name in names}
        # The latest first: an earlier job's end might start one that waits for it.
        for name, tasks in sorted(active.items(), key=lambda item: -item[0].job):
            if tasks and tasks[0]["scheduler"] == SLURM:
                from rte.batch.slurm import tracking

                via = transitions.details_of(tasks[0])["via"]
                tracking.cancel(store, self.shell(via), via, name)
        try:
            with store.writing():
                results.collect(store)  # one that has ended keeps its result
                for name in names:
                    transitions.cancel(store, name)
        finally:  # even on a full disk, which this very job may be filling
            for task in (task for tasks in active.values() for task in tasks if task["run"]):
                transitions.interrupt(store, task)
        if any(tasks[0]["scheduler"] == LOCAL for tasks in active.values() if tasks):
            manager_lock.wake(store.path)
        if wait:
            self.wait(names)

    def output(self, name: JobId, follow: bool) -> Iterator[bytes]:
        """Yield what a job has written, one task after another."""
        found = self.listed([name])
        for task in found:
            one = JobId(name.job, task["index"])
            if task["output"] is None:
                raise RteError(f"job {one} ran in the foreground, and wrote to its own terminal.")
            offset = 0
            for _ in self._polls(one) if follow else [None]:
                with self.store.reading():
                    row = transitions.tasks(self.store, one)[0]
                path = outputs.of_task(transitions.details_of(row), row)  # it may name a host
                task |= {"output": path}
                while _may_have_output(row) and (piece := self._read(task, offset)):
                    if len(found) > 1 and not offset:
                        yield f"==> {one} <==\n".encode()
                    offset += len(piece)
                    yield piece

    def _polls(self, name: JobId, deadline: float = float("inf")) -> Iterator[bool]:
        """Yield whether a job has ended, until it has."""
        with self.store.reading():
            scheduler = transitions.job_of(self.store, name)["scheduler"]
        began = time.monotonic()
        while True:
            self.refresh([name])
            with self.store.reading():
                ended = transitions.has_ended(self.store, name)
            yield ended
            if ended or (now := time.monotonic()) >= deadline:
                return
            longest = LONGEST_PAUSE[scheduler]
            time.sleep(min(longest, longest / 40 + (now - began) / 10, deadline - now))

    def _read(self, task: views.View, offset: int) -> bytes:
        if task["via"]:
            from rte.batch.quoting import word

            tail = f"tail -c +{offset + 1} -- {word(task['output'])} | head -c {_PIECE}"
            return self.shell(task["via"]).run(tail).output
        try:
            with open(task["output"], "rb") as file:
                file.seek(offset)
                return file.read(_PIECE)
        except OSError as error:
            if task["state"] in ACTIVE and isinstance(error, FileNotFoundError):
                return b""
            raise RteError(f"cannot read {task['output']!r}: {error.strerror}.") from None

    def _say(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            print(f"rte: {notice}", file=sys.stderr, flush=True)


def status_of(tasks: Sequence[views.View]) -> int:
    """Return the status of the first task that did not succeed, or 0."""
    return next((task["status"] for task in tasks if task["status"]), 0)


def _may_have_output(task: Row) -> bool:
    """Until a task has started, a file of that name is an earlier job's."""
    return bool(task["hosts"]) or task["attempts"] > 0
