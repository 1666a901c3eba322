"""The calls of one job of ``rte.Executor``, and their answers, as files in a folder of their own.

    call          sys.path, the function, and where each task's arguments begin
    arguments     those of all tasks, one after another
    INDEX.RANK    what that rank of that task returned or raised

So the caller need not stay. The job's command names the folder, and the queue keeps the command.
"""

from __future__ import annotations

import os
import pickle
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import cloudpickle

from rte.api import call_pickles
from rte.api.results import JobError
from rte.launcher.mpi_choice.commands import CALL_MODULE

Arguments = tuple[Sequence[object], Mapping[str, object]]

_ENTRY = ["-P", "-m", CALL_MODULE]


@contextmanager
def new_folder(parent: str) -> Iterator[str]:
    """It goes again if the job is refused. Only its owner can enter it."""
    os.makedirs(parent, exist_ok=True)
    folder = tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent)
    try:
        yield folder
    except Exception:
        shutil.rmtree(folder)
        raise


def store(
    folder: str,
    function: Callable[..., object],
    tasks: Iterable[Arguments],
    *,
    by_rank: bool,
    as_is: bool,
) -> None:
    with call_pickles.sending_module_of(function), _synced(Path(folder, "arguments")) as write:
        code = call_pickles.dumps(function, as_is, passes_all=True)
        sizes = [write(call_pickles.dumps(each, as_is, only_code=True)) for each in tasks]
    path = list(map(os.path.abspath, sys.path))
    with _synced(Path(folder, "call")) as write:
        write(pickle.dumps((path, code, [0, *accumulate(sizes)], by_rank)))


def command(folder: str) -> list[str]:
    return [sys.executable, *_ENTRY, folder]


def main(folder: str) -> None:
    """Be one rank."""
    index = int(os.environ.get("RTE_ARRAY_INDEX", 0))
    answer = Path(folder, f"{index}.{os.environ['OMPI_COMM_WORLD_RANK']}")
    try:
        path, code, offsets, by_rank = pickle.loads(Path(folder, "call").read_bytes())
    except FileNotFoundError:
        remedy = "Give rte.Executor a folder that all hosts share, and keep it until the job ends."
        sys.exit(f"rte: {os.uname().nodename} cannot see {folder}. {remedy}")
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    del sys.argv[1:]
    answer.unlink(missing_ok=True)
    try:
        with open(Path(folder, "arguments"), "rb") as file:
            file.seek(offsets[index])
            pickled = file.read(offsets[index + 1] - offsets[index])
        function, (args, kwargs) = call_pickles.loads(code), call_pickles.loads(pickled)
        _answer(answer, by_rank=by_rank, value=cloudpickle.dumps(function(*args, **kwargs)))
    except Exception as error:
        with suppress(OSError):  # the exception says more than that its answer could not be kept
            _answer(answer, raised=call_pickles.dump_exception(error))
        raise


def result(task: Mapping[str, Any]) -> Any:
    """Return what an ended task's function returned, or raise why it did not. `task` is a view."""
    words = task["command"][0]
    if list(words[1:-1]) != _ENTRY:
        raise JobError(f"job {task['id']} is no call of rte.Executor, so it has no result.")
    answers = _answers(words[-1], task)
    raised = sorted((each["time"], rank) for rank, each in answers.items() if "raised" in each)
    if task["status"]:
        text = ""
        if raised and task["state"] == "failed":
            pickled, text = answers[rank := raised[0][1]]["raised"]
            if error := call_pickles.load_exception(pickled, text, rank):
                raise error
        raise JobError(f"job {task['id']}: {task['cause']}.\n{text}".strip(), task["status"])
    if raised or len(answers) < task["rank_count"]:
        why = "a rank exited before its function had returned"
        raise JobError(f"job {task['id']} left no result in {words[-1]}: {why}, or it was deleted.")
    values = [pickle.loads(answers[rank]["value"]) for rank in sorted(answers)]
    return values if answers[0]["by_rank"] else values[0]


def _answer(path: Path, **answer: object) -> None:
    attempt = int(os.environ.get("RTE_JOB_ATTEMPT", 1))
    with _synced(path) as write:
        write(pickle.dumps({"attempt": attempt, "time": time.time(), **answer}))


def _answers(folder: str, task: Mapping[str, Any]) -> dict[int, dict[str, Any]]:
    """A rank that never began in the last attempt may have left an answer in an earlier one."""
    with suppress(OSError):  # on NFS, opening a directory renews what is known of its names
        os.close(os.open(folder, os.O_RDONLY))
    found = {}
    for rank in range(task["rank_count"]):
        with suppress(FileNotFoundError):
            found[rank] = pickle.loads(Path(folder, f"{task['index'] or 0}.{rank}").read_bytes())
    return {rank: each for rank, each in found.items() if each["attempt"] >= task["attempts"]}


@contextmanager
def _synced(path: Path) -> Iterator[Callable[[bytes], int]]:
    """The file appears whole, and is on the disk before the queue says that it is there."""
    partial = path.with_name(f"{path.name}.part")
    with open(partial, "wb") as file:
        yield file.write
        file.flush()
        os.fsync(file)
    partial.replace(path)
