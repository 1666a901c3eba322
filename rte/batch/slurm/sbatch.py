"""Handing a job to Slurm."""

from __future__ import annotations

import base64
import json
import os
import re
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from sqlite3 import Row
from typing import TYPE_CHECKING, Any

from rte.base.errors import RteError
from rte.base.record import Record
from rte.batch import captures, dependencies, scripts, transitions
from rte.batch.captures import Capture
from rte.batch.launch import outside_any_job
from rte.batch.model import EACH, NO_INDEX, SLURM, SUCCESS, Array, JobId, Request, spans_of
from rte.batch.quoting import word, words
from rte.batch.slurm import directives, environment
from rte.batch.slurm.login import Shell
from rte.batch.slurm.task import INPUT, VALUES
from rte.batch.slurm.tracking import cluster_of, nodes, on_cluster, refresh, slurm_id
from rte.batch.store import Store, root
from rte.batch.task import exports, outputs
from rte.batch.task.program import Program
from rte.launcher.head.apps import umask, working_directory

if TYPE_CHECKING:
    from rte.batch.dependencies import Waits


class _Job(Record):
    """What is handed over. For a rerun, the request's array has only the tasks that failed."""

    id: int
    token: str
    details: dict[str, Any]
    request: Request
    program: Program
    waits: Waits
    attempts: Mapping[int, int] | None = None  # for a rerun: how often each task has started


def submit(store: Store, request: Request, program: Program) -> int:
    def reserve(least: int) -> int:
        with store.writing():
            return transitions.reserve_id(store, least)

    with store.reading():
        waits = dependencies.of_request(store, request, SLURM)
    token = os.urandom(8).hex()
    with closing(Shell(request.via)) as shell:
        directory, state = _places(shell) if request.via else (working_directory(), root())
        details = transitions.describe(request, program, directory)
        details |= {"via": request.via, "records": f"{state}/slurm-records/{token}"}
        if not (request.via or request.sbatch):
            outputs.require_directory(details["output"])
        files = _LoginFiles(shell) if request.via else outputs.Files()
        job, log = outputs.claim(details["output"], request, reserve, files)
        try:
            handed = _Job(job, token, details, request, program, waits)
            with _handed_over(store, shell, handed), store.writing():
                transitions.add(store, request, details, id=job, scheduler=SLURM, token=token)
                captures.keep_for_rerun(store, job, _capture(request, program))
                transitions.wait_for(store, job, waits)
        except RteError:
            if log:
                files.remove(log)
            raise
    return job


def rerun(store: Store, tasks: Sequence[Row], capture: Capture) -> None:
    """Submit a job's failed tasks as a new job of Slurm's. This process has the job's variables."""
    first, attempts = tasks[0], {task["number"]: task["attempts"] for task in tasks}
    job, details = first["job"], transitions.details_of(first)
    former = details.pop("slurm_id", None)
    limits = [task["time_limit"] for task in tasks]
    request = (capture.request or Request()).replace(
        array=None if NO_INDEX in attempts else Array(spans_of(attempts), first["array_limit"]),
        time=max(limits) if all(limits) else None,
        priority=-min(task["nice"] for task in tasks),
        hold=False,
    )
    with store.reading():
        waits = dependencies.of_job(store, job)
    handed = _Job(job, first["token"], details, request, capture.program, waits, attempts)
    with closing(Shell(request.via)) as shell, _handed_over(store, shell, handed), store.writing():
        if not transitions.has_ended(store, JobId(job)):
            raise RteError(f"job {job} has just been rerun by another command.")
        others = "UPDATE tasks SET former_slurm_id = ? WHERE job = ? AND former_slurm_id IS NULL"
        store.rows(others, former, job)
        store.rows("UPDATE jobs SET details = ? WHERE id = ?", json.dumps(details), job)
        captures.keep_for_rerun(store, job, capture)
        transitions.rerun(store, tasks)


@contextmanager
def _handed_over(store: Store, shell: Shell, job: _Job) -> Iterator[None]:
    """Give Slurm the tasks that can still run, and put its id among the details. Then record it."""
    request, details = job.request, job.details
    if job.waits:
        refresh(store, shell, request.via)
    with store.reading():
        verdicts = [transitions.verdict(store, *wait) for wait in job.waits]
        open_ones = [wait for wait, said in zip(job.waits, verdicts, strict=True) if said is None]
        waits = [(kind, slurm_id(store, name)) for kind, name in open_ones]
        names = [name for _, name in open_ones]
        cluster = cluster_of(store, names)
        _require_same_cluster(store, names, request.via)
        array = request.array and _without_doomed(store, request.array, job.waits)
    if any(verdicts) or (array and not array.spans):
        yield
        return

    more = directives.of(request, waits, lambda: [node["host"] for node in nodes(shell)])
    request = request.replace(array=array, directives=(*more, *request.directives))
    values = _values(request, job.program)
    output = re.sub(
        "%.", lambda code: str(job.id) if code[0] == "%j" else code[0], details["output"]
    )
    after = [name for kind, name in waits if kind == SUCCESS]
    appends = request.append or job.attempts or "--open-mode=a" in " ".join(request.directives)
    log, command = "append" if appends else "first", _task_command(job)
    script = scripts.render(request, details["directory"], output, command, after, log, retries=0)
    lines = [environment.for_sbatch(request)]
    if values:
        lines += [f"export {VALUES}={_packed(values)}"]
    if waits:  # their ids mean other jobs elsewhere
        lines += ["unset SLURM_CLUSTERS SBATCH_CLUSTERS"]
        lines += [f"export SBATCH_CLUSTERS={word(cluster)}"] if cluster else []
    details |= _sbatch(shell, details["directory"], script, lines, scripts.own_lines(request))
    try:
        if waits and details["cluster"] != cluster:
            raise RteError("a job cannot wait for a job of another of Slurm's clusters.")
        yield
    except BaseException:  # nobody would know its id
        shell.run(on_cluster(details["cluster"], words(["scancel", details["slurm_id"]])))
        raise


def _without_doomed(store: Store, array: Array, waits: Waits) -> Array:
    doomed = {
        task["number"]
        for kind, name in waits
        if kind == EACH
        for task in transitions.tasks(store, name, transitions.IS_BAD)
    }
    return array.replace(spans=spans_of(set(array.indexes()) - doomed)) if doomed else array


def _capture(request: Request, program: Program) -> Capture:
    """The values of -x join the environment, from which credentials are then taken out."""
    given = exports.resolve(request.exports, os.environ)
    env = outside_any_job(os.environ) | {k: v for k, v in given.items() if v is not None}
    env["PWD"] = working_directory()
    return Capture(program, request.replace(exports=tuple(given)), sys.executable, env, umask())


class _LoginFiles(outputs.Files):
    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    def create(self, path: str) -> bool:
        script = f"{_strictest_umask()}; set -C; true >{word(path)} || [[ ! -e {word(path)} ]]"
        return not self._shell.run(script).status

    def names(self, folder: str) -> list[str]:
        listing = self._shell.run(f"shopt -s dotglob; cd {word(folder)} && printf '%s\\0' *")
        return list(map(os.fsdecode, listing.output.split(b"\0")))

    def remove(self, path: str) -> None:
        self._shell.run(words(["rm", "-f", "--", path]))


def _strictest_umask() -> str:
    """Slurm gives the job sbatch's umask. A login's own may be stricter than ours, and stays."""
    return f'umask "$(printf %o $(($(umask) | 0{umask():o})))"'


def _sbatch(
    shell: Shell, directory: str, script: str, first: Sequence[str], as_it_came: str
) -> dict[str, object]:
    """The directives that came with a Slurm script stay below the variables, as for sbatch."""
    options = environment.options_of(script.replace(as_it_came, "", 1))
    lines = [
        *first,
        _strictest_umask(),
        f"cd {word(directory)} || exit",
        f"printf %s {word(script)} | sbatch --parsable {words(options)}",
    ]
    reply = shell.check("\n".join(lines), "sbatch")
    # A site's filter or wrapper may print more.
    found = [match for line in reply.lines if (match := re.fullmatch(r"(\d+)(?:;(.+))?", line))]
    if not found:
        raise RteError("sbatch printed no job's id.", "\n  ".join([*reply.lines, reply.errors]))
    return {"slurm_id": found[-1][1], "cluster": found[-1][2]}


def _values(request: Request, program: Program) -> dict[str, object]:
    """Return what -x asks for. A login host may have a variable that this host lacks."""
    resolved = exports.resolve(request.exports, os.environ)
    given = exports.variables(resolved if request.via else exports.report_unset(resolved))
    fallback = exports.in_script(program, os.environ) if request.via else {}
    return {"given": given, "fallback": fallback} if given or fallback else {}


def _require_same_cluster(store: Store, after: Sequence[JobId], via: str | None) -> None:
    for name in after:
        waiting = transitions.tasks(store, name, transitions.IS_ACTIVE)
        if waiting and transitions.details_of(waiting[0])["via"] != via:
            raise RteError(f"job {name} was submitted with another --via.", "Give the same one.")


def _places(shell: Shell) -> tuple[str, str]:
    """Return the job's directory on a login host, and rte's own there."""
    here = working_directory()
    state = '"${RTE_STATE_DIR:-${XDG_STATE_HOME:-$HOME/.local/state}/rte}"'
    reply = shell.check(f"cd {word(here)} || cd; printf '%s\\0' \"$PWD\" {state}", "cd")
    directory, records = map(os.fsdecode, reply.output.split(b"\0")[:2])
    if directory != here:
        print(f"rte: {here} is not {shell.where}, so the job runs in {directory}.", file=sys.stderr)
    return directory, records


def _task_command(job: _Job) -> str:
    """All but the values of -x stands in the batch script, which Slurm copies and may archive."""
    task = {
        "job": job.id,
        "token": job.token,
        "records": job.details["records"],
        "array": job.request.array is not None,
        "retries": job.request.retries,
        "attempts": job.attempts or {},
        "request": job.request.replace(exports=(), settings=()).to_json(),
        "need": job.request.need().as_dict(),
        "program": job.program.as_dict(),
    }
    given = f"{INPUT}<&0 " if job.request.sbatch else ""
    return f"rte _batch task 3 {given}<<<{_packed(task)}"  # the cluster may have another release


def _packed(value: object) -> str:
    return base64.b64encode(zlib.compress(json.dumps(value).encode())).decode()
