"""A job's program, options and environment, as they were at submission.

They are in files and not rows, since a database keeps traces of what is deleted from it. The one in
``captured`` goes when its job ends. Unless all went well, a copy without the credentials stays in
``kept``, for ``rte rerun``.
"""

from __future__ import annotations

import json
import os
import sys
import time
from contextlib import suppress

from rte.base.errors import RteError
from rte.base.record import Record
from rte.batch.model import Request
from rte.batch.task.program import Program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from rte.batch.store import Store

VERSION = 2
KEPT_DAYS = 30
_DAY = 86400


class Capture(Record):
    program: Program
    request: Request | None  # version 1 has none
    python: str
    env: dict[str, str]
    umask: int
    withheld: tuple[str, ...] = ()  # the credentials that were taken out of `env`

    def to_json(self) -> dict[str, Any]:
        parts = {
            "program": self.program.as_dict(),
            "request": self.request and self.request.to_json(),
        }
        return {"version": VERSION, **self.as_dict(), **parts}


def path(store: Store, job: int, reruns: int | None = None) -> str:
    """A rerun has a name of its own, since the last one's file may still await its deletion."""
    if reruns is None:
        reruns = sum(row[0] for row in store.rows("SELECT reruns FROM jobs WHERE id = ?", job))
    return f"{store.path}/captured/{job}" + f".{reruns}" * (reruns > 0)


def listed(store: Store) -> Iterator[tuple[int, str]]:
    """Yield the job and the path of each file in ``captured``."""
    for name in os.listdir(f"{store.path}/captured"):
        if (job := name.partition(".")[0]).isdigit():
            yield int(job), f"{store.path}/captured/{name}"


def read(path: str) -> Capture:
    with open(path) as file:
        fields = json.load(file)
    if fields.pop("version") > VERSION:
        raise RteError("it was submitted by a later release of rte.")
    request = Request.from_json(fields["request"]) if fields.get("request") else None
    return Capture(**fields | {"program": Program(**fields["program"]), "request": request})


def write(path: str, capture: Capture, durable: bool = True) -> None:
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(json.dumps(capture.to_json()))
            file.flush()
            if durable:
                os.fsync(file)
    except OSError:
        if os.path.exists(path):
            os.unlink(path)
        raise


def keep_for_rerun(store: Store, job: int, capture: Capture) -> None:
    """A disk that is full costs the job only its rerun."""
    from rte.launcher.credentials import is_credential

    secrets = tuple(name for name, value in capture.env.items() if is_credential(name, value))
    env = {name: value for name, value in capture.env.items() if name not in secrets}
    with suppress(OSError):
        write(_kept(store, job), capture.replace(env=env, withheld=secrets), durable=False)


def retire(store: Store, job: int, keep: bool) -> None:
    """A job has ended. This may be said more than once."""
    store.delete_afterwards(captured := path(store, job))
    if not keep:
        store.delete_afterwards(_kept(store, job))
        return
    with suppress(OSError, ValueError, RteError):
        if (capture := read(captured)).request:
            keep_for_rerun(store, job, capture)
    _forget_old(store)


def restore(store: Store, job: int) -> Capture:
    """Return what was kept of a job, with the credentials that this process has."""
    try:
        capture = read(_kept(store, job))
    except (OSError, ValueError):
        raise RteError(
            f"the script and variables of job {job} are no longer kept.",
            remedy=f"Submit it again. They are kept for {KEPT_DAYS} days.",
        ) from None
    found = {name: os.environ[name] for name in capture.withheld if name in os.environ}
    if missing := [name for name in capture.withheld if name not in found]:
        names = ", ".join(missing)
        print(f"rte: job {job} runs without {names}: credentials are not kept.", file=sys.stderr)
    return capture.replace(env=capture.env | found, withheld=())


def _kept(store: Store, job: int) -> str:
    return f"{store.path}/kept/{job}"


def _forget_old(store: Store) -> None:
    today = int(time.time() // _DAY)
    if store.setting("pruned") != today:
        store.configure("pruned", today)
        query = "SELECT max(coalesce(ended, 1e18)) FROM tasks WHERE job = ?"
        for job in filter(str.isdigit, os.listdir(f"{store.path}/kept")):
            if (store.rows(query, int(job))[0][0] or 0) < (today - KEPT_DAYS) * _DAY:
                store.delete_afterwards(_kept(store, int(job)))
