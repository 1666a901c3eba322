"""``rte.Executor``: the standard interface of futures, with a queued job behind each."""

from __future__ import annotations

import concurrent.futures
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Unpack

from rte.api import call_imports, stored_calls, submitting
from rte.api.submitting import Job, Options
from rte.api.words import Word, word
from rte.batch.jobs import LONGEST_PAUSE, Jobs
from rte.batch.model import ACTIVE, LOCAL, PENDING, SLURM, JobId
from rte.batch.store import directory


class Future(concurrent.futures.Future[Any]):
    """The future of one call. `job` is its job, or its task of an array."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job
        self._has_left_queue = False

    def cancel(self) -> bool:
        """As for any future, this fails once the call runs. ``job.cancel()`` ends it even then."""
        if not self.done():
            _cancel([self], self.job._queue)
        return self.cancelled()

    def _leave_queue(self) -> bool:
        """Mark it as running unless it was cancelled, and return whether it runs."""
        with self._condition:
            if not self._has_left_queue:
                self._has_left_queue = True
                self.set_running_or_notify_cancel()
            return self.running()


class Executor(concurrent.futures.Executor):
    """Run each call as a batch job, with the options of `rte.submit`.

    With `np` or `nodes`, a result is a list of the ranks' values. Calls, results and logs are kept
    under `folder`, which the hosts must share. `throttle` limits the running tasks of each array.
    """

    __module__ = "rte"

    def __init__(
        self,
        *,
        folder: Word = "rte-calls",
        throttle: int | None = None,
        as_is: bool = False,
        **options: Unpack[Options],
    ) -> None:
        given = submitting.read(options)
        if given.get("via") or given.get("ship"):
            raise ValueError(
                "an Executor's calls and results are files in a folder that the hosts share, so "
                "it takes neither via nor ship. Use it on the login host, with on='slurm'."
            )
        if throttle is not None and throttle < 1:
            raise ValueError(f"throttle must be at least 1, not {throttle!r}")
        self._folder = os.path.abspath(word(folder))
        self._throttle = f"%{throttle}" if throttle else ""
        self._as_is = as_is
        self._options = options
        self._by_rank = bool(options.get("np") or options.get("nodes"))
        self._longest_pause = LONGEST_PAUSE[SLURM if given.get("on") == SLURM else LOCAL]
        self._queue = directory()
        self._changed = threading.Condition()
        self._unfinished: dict[str, Future] = {}
        self._watcher: threading.Thread | None = None
        self._last_news = 0.0
        self._is_shut_down = False

    def submit(self, fn: Callable[..., object], /, *args: object, **kwargs: object) -> Future:
        """Queue ``fn(*args, **kwargs)``. The job goes on if this process leaves."""
        return self._submit(fn, [(args, kwargs)], is_array=False)[0]

    def submit_array(self, fn: Callable[..., object], *iterables: Iterable[object]) -> list[Future]:
        """Queue one array, with a task for each set of arguments as `map` pairs them."""
        return self._submit(fn, [(args, {}) for args in zip(*iterables, strict=False)], True)

    def map(
        self,
        fn: Callable[..., Any],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[Any]:
        """Queue one array, with a task for each `chunksize` calls, and yield results in order."""
        deadline = None if timeout is None else time.monotonic() + timeout
        if chunksize < 1:
            raise ValueError(f"chunksize must be at least 1, not {chunksize!r}")
        if chunksize == 1:
            return _results(self.submit_array(fn, *iterables), deadline)
        calls = list(zip(*iterables, strict=False))
        chunks = [calls[start : start + chunksize] for start in range(0, len(calls), chunksize)]
        results = _results(self.submit_array(_Chunks(fn), chunks), deadline)
        if self._by_rank:
            results = (map(list, zip(*ranks, strict=True)) for ranks in results)
        return (value for chunk in results for value in chunk)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._changed:
            self._is_shut_down = True
            unfinished, watcher = list(self._unfinished.values()), self._watcher
        if cancel_futures and unfinished:
            _cancel(unfinished, self._queue)
        if wait and watcher and watcher is not threading.current_thread():
            watcher.join()

    def _submit(
        self, fn: Callable[..., object], tasks: Sequence[stored_calls.Arguments], is_array: bool
    ) -> list[Future]:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if not callable(fn):
            raise TypeError(f"{fn!r} is not callable; rte.submit takes a command")
        if not tasks:
            return []
        args, kwargs = tasks[0]
        imports = call_imports.names(fn, [*args, *kwargs.values()])
        with stored_calls.new_folder(self._folder) as folder:
            stored_calls.store(folder, fn, tasks, by_rank=self._by_rank, as_is=self._as_is)
            options = self._options.copy()
            options["name"] = options.get("name") or _name(fn)
            options["output"] = options.get("output") or f"{folder.replace('%', '%%')}/%a.log"
            options["env"] = {**(options.get("env") or {}), **call_imports.variables(imports)}
            array = f"0-{len(tasks) - 1}{self._throttle}" if is_array else None
            given = submitting.read(options, array)
            job = submitting.queued(
                stored_calls.command(folder), given, call_imports.own_files(imports)
            )
        ids = [f"{job.id}_{index}" for index in range(len(tasks))] if is_array else [job.id]
        futures = [Future(Job(each)) for each in ids]
        with self._changed:
            self._unfinished |= zip(ids, futures, strict=True)
            self._last_news = time.monotonic()
            if not self._watcher:  # a daemon, since the jobs do not need this process
                self._watcher = threading.Thread(target=self._watch, name="rte", daemon=True)
                self._watcher.start()
        return futures

    def _watch(self) -> None:
        """Follow the unfinished jobs, and leave after the last."""
        pause = 0.0
        while True:
            time.sleep(pause)
            with self._changed:
                self._unfinished = {k: v for k, v in self._unfinished.items() if not v.done()}
                if not (futures := dict(self._unfinished)):
                    self._watcher = None
                    return
            began = time.monotonic()
            try:
                tasks = _tasks(futures.values(), self._queue)
            except Exception as error:  # or they would be waited for in vain
                for future in filter(Future._leave_queue, futures.values()):
                    future.set_exception(error)
                continue
            longest, now = self._longest_pause, time.monotonic()
            pause = min(longest, longest / 40 + (now - self._last_news) / 10) + now - began
            for name, future in futures.items():
                if tasks[name]["state"] != PENDING and future._leave_queue():
                    _settle(future, tasks[name])


class _Chunks:
    """A function that makes several calls. It has `func`, as a partial does."""

    def __init__(self, func: Callable[..., object]) -> None:
        self.func = func

    def __call__(self, calls: Sequence[Sequence[object]]) -> list[object]:
        return [self.func(*args) for args in calls]


def _name(function: Callable[..., object]) -> str:
    inner = getattr(function, "func", function)
    return getattr(inner, "__name__", type(inner).__name__).strip("<>")


def _tasks(futures: Iterable[Future], queue: str) -> dict[str, dict[str, Any]]:
    names = {JobId(JobId.parse(future.job.id).job) for future in futures}
    with submitting.as_job_error(), Jobs(queue) as jobs:
        return {task["id"]: task for task in jobs.listed(list(names))}


def _settle(future: Future, task: dict[str, Any]) -> None:
    if task["state"] not in ACTIVE:
        try:
            value = stored_calls.result(task)
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(value)


def _cancel(futures: Sequence[Future], queue: str) -> None:
    """Cancel those that still wait."""
    tasks = _tasks(futures, queue)
    waiting = (each for each in futures if tasks[each.job.id]["state"] == PENDING)
    if cancelled := list(filter(concurrent.futures.Future.cancel, waiting)):
        for future in cancelled:
            future._leave_queue()
        with submitting.as_job_error(), Jobs(queue) as jobs:
            jobs.cancel([JobId.parse(future.job.id) for future in cancelled])


def _results(futures: list[Future], deadline: float | None) -> Iterator[Any]:
    """Unlike the standard pools, this cancels nothing when it is left early."""
    futures.reverse()
    while futures:
        yield futures.pop().result(None if deadline is None else deadline - time.monotonic())
