"""Handing a job to Slurm."""

from __future__ import annotations

import base64
import json
import os
import re
import sys
import zlib
from collections.abc import Sequence
from contextlib import closing

from rte.base.errors import RteError
from rte.batch import scripts, transitions
from rte.batch.model import SLURM, JobId, Request
from rte.batch.quoting import word, words
from rte.batch.slurm import environment
from rte.batch.slurm.login import Shell
from rte.batch.slurm.task import VALUES
from rte.batch.slurm.tracking import cluster_of, on_cluster, refresh, slurm_id
from rte.batch.store import Store, root
from rte.batch.task import exports, outputs
from rte.batch.task.program import Program
from rte.launcher.head.apps import umask, working_directory


def submit(store: Store, request: Request, program: Program) -> int:
    with store.writing():
        after = transitions.prerequisites(store, request, SLURM)
        job = transitions.reserve_id(store)
    token = os.urandom(8).hex()
    with closing(Shell(request.via)) as shell:
        directory, state = _places(shell) if request.via else (working_directory(), root())
        details = transitions.describe(request, program, directory)
        details |= {"via": request.via, "records": f"{state}/slurm-records/{token}"}
        output = re.sub(
            "%.", lambda code: str(job) if code[0] == "%j" else code[0], details["output"]
        )
        if not request.via:
            outputs.require_directory(output)
        if after:
            refresh(store, shell, request.via)
        with store.reading():
            doomed = any(transitions.failure_of(store, name) for name in after)
            waiting = [name for name in after if not transitions.has_ended(store, name)]
            waits, cluster = [slurm_id(store, name) for name in waiting], cluster_of(store, waiting)
            _require_same_cluster(store, after, request.via)
        if not doomed:
            values = _values(request, program)
            command = _task_command(request, program, job, token, details["records"], bool(values))
            script = scripts.render(request, directory, output, command, waits, retries=0)
            lines = [environment.for_sbatch(request)]
            if values:
                lines += [f"export {VALUES}={_packed(values)}"]
            if waits:  # their ids mean other jobs elsewhere
                lines += ["unset SLURM_CLUSTERS SBATCH_CLUSTERS"]
                lines += [f"export SBATCH_CLUSTERS={word(cluster)}"] if cluster else []
            details |= _sbatch(shell, directory, script, lines)
        try:
            if not doomed and waits and details["cluster"] != cluster:
                raise RteError("a job cannot wait for a job of another of Slurm's clusters.")
            with store.writing():
                transitions.add(store, request, details, id=job, scheduler=SLURM, token=token)
                transitions.wait_for(store, job, after)
        except BaseException:
            if not doomed:  # nobody would know its id
                shell.run(on_cluster(details["cluster"], words(["scancel", details["slurm_id"]])))
            raise
    return job


def _sbatch(shell: Shell, directory: str, script: str, first: Sequence[str]) -> dict[str, object]:
    """Slurm gives the job sbatch's umask. A login's own may be stricter than ours, and stays."""
    lines = [
        *first,
        f'umask "$(printf %o $(($(umask) | 0{umask():o})))"',
        f"cd {word(directory)} || exit",
        f"printf %s {word(script)} | sbatch --parsable {words(environment.options_of(script))}",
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


def _task_command(
    request: Request, program: Program, job: int, token: str, records: str, has_values: bool
) -> str:
    """All but the values of -x stands in the batch script, which Slurm copies and may archive."""
    task = {
        "job": job,
        "token": token,
        "records": records,
        "array": request.array is not None,
        "retries": request.retries,
        "need": request.need().as_dict(),
        "program": program.as_dict(),
    }
    version = 2 if has_values else 1  # the cluster may have another release of rte
    return f"rte _batch task {version} <<<{_packed(task)}"


def _packed(value: object) -> str:
    return base64.b64encode(zlib.compress(json.dumps(value).encode())).decode()
