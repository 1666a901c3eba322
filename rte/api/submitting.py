"""``rte.submit``, and the job that it returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict, Unpack

from rte.api.results import JobError
from rte.api.words import Word, words
from rte.base.errors import RteError, closest
from rte.batch import control, options, store, submission
from rte.batch.jobs import Jobs, status_of
from rte.batch.model import ACTIVE, COMPLETED, PENDING, RUNNING, JobId


class Job:
    """A batch job. ``Job("17")`` is one that was submitted earlier, or by ``rte submit``."""

    __module__ = "rte"

    def __init__(self, id: str | int) -> None:
        with as_job_error():
            self._name = JobId.parse(str(id))
        self._queue = store.directory()
        self.id = str(self._name)

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def state(self) -> str:
        """Return pending, running, completed, failed, timeout, cancelled or lost.

        An array that has ended has the state of its first task that did not complete.
        """
        with self._jobs() as jobs:
            states = [task["state"] for task in jobs.listed([self._name])]
        if any(state in ACTIVE for state in states):
            return PENDING if set(states) == {PENDING} else RUNNING
        return next((state for state in states if state != COMPLETED), COMPLETED)

    def wait(self, timeout: float | None = None) -> int:
        """Return the status that ``rte wait`` exits with. After `timeout`, raise TimeoutError."""
        with self._jobs() as jobs:
            if not jobs.wait([self._name], timeout):
                raise TimeoutError(f"job {self.id} has not ended within {timeout:g} s")
            return status_of(jobs.listed([self._name]))

    def result(self, timeout: float | None = None) -> Any:
        """Wait for a call of `rte.Executor`, and return its result or raise its exception.

        A whole array gives a list of its tasks' results.
        """
        from rte.api import stored_calls

        self.wait(timeout)
        with self._jobs() as jobs:
            tasks = jobs.listed([self._name])
        results = list(map(stored_calls.result, tasks))
        return results[0] if tasks[0]["id"] == self.id else results

    def hold(self) -> None:
        """Keep its tasks that wait from starting."""
        with self._jobs() as jobs:
            control.hold(jobs, [self._name])

    def release(self) -> None:
        with self._jobs() as jobs:
            control.release(jobs, [self._name])

    def update(
        self,
        *,
        time: float | str | None = None,
        priority: int | None = None,
        throttle: int | None = None,
    ) -> None:
        """Change its time limit, its priority, or how many of an array's tasks run at once."""
        given = read({"time": time, "priority": priority})
        with self._jobs() as jobs:
            control.update(jobs, [self._name], given.get("time"), given.get("priority"), throttle)

    def rerun(self) -> None:
        """Run its tasks that did not succeed again."""
        with self._jobs() as jobs:
            control.rerun(jobs, [self._name])

    def cancel(self) -> None:
        """End it, and return once it has gone."""
        with self._jobs() as jobs:
            jobs.cancel([self._name])

    def output(self) -> str:
        """Return what it has printed so far."""
        with self._jobs() as jobs:
            return b"".join(jobs.output(self._name, follow=False)).decode(errors="replace")

    @contextmanager
    def _jobs(self) -> Iterator[Jobs]:
        with as_job_error(), Jobs(self._queue) as jobs:
            yield jobs


Earlier = Job | str | int | Sequence[Job | str | int]


class Options(TypedDict, total=False):
    np: int | None
    nodes: int | None
    cpus_per_rank: int | None
    gpus_per_rank: int | None
    mem_per_rank: str | None
    time: float | str | None
    name: str | None
    output: Word | None
    after: Earlier
    after_any: Earlier
    after_failure: Earlier
    after_each: Earlier
    hold: bool
    priority: int | None
    retries: int | None
    signal: str | None
    requeues: int | None
    hosts: str | Sequence[str]
    exclude: str | Sequence[str]
    torch: bool
    ship: bool
    live_code: bool
    env: Mapping[str, str] | None
    on: str | None
    via: str | None
    partition: str | None
    account: str | None
    directives: Sequence[str]
    template: Word | None
    variables: Mapping[str, str] | None


# The flag of any other keyword is its name, with dashes.
_FLAGS = {"hosts": "--host", "env": "-x", "directives": "--directive", "variables": "--set"}


def submit(
    command: Sequence[Word], /, *, array: range | str | None = None, **keywords: Unpack[Options]
) -> Job:
    """Queue a command, with the options of ``rte submit``.

    A number for `time` is seconds, and `env` is ``-x``.
    """
    return queued(words(command, "the command"), read(keywords, array))


def queued(argv: Sequence[str], given: Mapping[str, Any], modules: Sequence[str] = ()) -> Job:
    with as_job_error():
        return Job(submission.submit(*submission.prepare(argv, given, modules=modules)))


def read(keywords: Options, array: range | str | None = None) -> dict[str, Any]:
    """Return the fields of a request."""
    if unknown := sorted(keywords.keys() - Options.__annotations__.keys()):
        meant = closest(unknown[0], Options.__annotations__)
        raise TypeError(
            f"there is no option {unknown[0]!r}" + f"; did you mean {meant!r}?" * bool(meant)
        )
    if isinstance(array, range):
        array = f"{min(array)}-{max(array)}:{abs(array.step)}" if array else ""
    elif not isinstance(array, str | None):  # 100 would be one task, of that index
        raise TypeError(f"array must be a range, or text such as '1,4,9', not {array!r}")
    given: dict[str, Any] = {}
    with as_job_error():
        for key, value in {**keywords, "array": array}.items():
            flag = _FLAGS.get(key, f"--{key.replace('_', '-')}")
            for text in () if value is None else _texts(key, value):
                options.read(flag, text, given)
    return given


def _texts(key: str, value: Any) -> list[str]:
    """Return what would follow the keyword's flag, for each time that it would be typed."""
    match key, value:
        case ("hold" | "torch" | "ship" | "live_code", _):
            return ["on"] if value else []
        case ("time", int() | float()):
            return [f"{value:.3f}s"]
        case ("env" | "variables", _):
            return [f"{name}={text}" for name, text in value.items()]
        case ("hosts" | "exclude", _) if not isinstance(value, str):
            return [",".join(value)] if value else []
        case ("directives", _):
            return words(value, key)
        case _ if key.startswith("after"):
            earlier = [value] if isinstance(value, Job | str | int) else value
            return words([job.id if isinstance(job, Job) else job for job in earlier], key)
    return words([value], key)


@contextmanager
def as_job_error() -> Iterator[None]:
    try:
        yield
    except RteError as error:
        raise JobError(str(error), error.status) from None
