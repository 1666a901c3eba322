"""The jobs that a new job is to wait for. `transitions` has what happens as they end."""

from __future__ import annotations

from rte.base.errors import RteError, UsageError
from rte.batch import transitions
from rte.batch.model import ANY, EACH, FAILURE, LOCAL, JobId

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.batch.model import Request
    from rte.batch.store import Store

    Waits = list[tuple[str, JobId]]  # each with its kind, and of a whole job or of one task


def of_request(store: Store, request: Request, scheduler: str) -> Waits:
    """Return them, having checked that they are this scheduler's."""
    waits: Waits = []
    for kind, text in request.waits():
        name = JobId.parse(text)
        if (theirs := transitions.job_of(store, name)["scheduler"]) != scheduler:
            raise RteError(
                f"job {name} is --on {theirs}, so a job --on {scheduler} cannot wait for it.",
                remedy=f"Run: rte wait {name} && rte submit ...",
            )
        if kind == EACH:
            _require_partners(store, request, name)
            waits.append((kind, JobId(name.job)))
        elif name.among and kind == FAILURE:  # one failure is enough, which no list of waits says
            raise UsageError(f"--after-failure takes a job or one task, not {name}.")
        elif name.among:
            waits += [(kind, JobId(name.job, t["number"])) for t in transitions.tasks(store, name)]
        else:
            waits.append((kind, name))
    if request.singleton and scheduler == LOCAL:
        active = f"{transitions.TASKS} WHERE {transitions.IS_ACTIVE} AND scheduler = ? GROUP BY job"
        for job in store.rows(active, LOCAL):
            if transitions.details_of(job)["name"] == request.name:
                waits.append((ANY, JobId(job["id"])))
    return waits


def of_job(store: Store, job: int) -> Waits:
    rows = store.rows("SELECT kind, needs, number FROM waits WHERE job = ?", job)
    return [(kind, JobId(needs, number)) for kind, needs, number in rows]


def _require_partners(store: Store, request: Request, name: JobId) -> None:
    if not request.array:
        raise UsageError("--after-each is for an array.", "Add --array, or use --after.")
    theirs = {task["number"] for task in transitions.tasks(store, name)}
    if alone := [index for index in request.array.indexes() if index not in theirs]:
        raise UsageError(
            f"job {name} has no task {alone[0]} for this array's to wait for.",
            remedy="With --after-each, give --array only indexes that it has.",
        )
