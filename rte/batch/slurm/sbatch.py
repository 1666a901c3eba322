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

from rte.batch import ledger, outputs, scripts
from rte.batch.model import SLURM, JobId, Request
from rte.batch.program import Program
from rte.batch.quoting import word, words
from rte.batch.slurm.login import Shell
from rte.batch.slurm.tracking import refresh, slurm_id
from rte.batch.store import Store, root
from rte.errors import RteError
from rte.head.apps import working_directory


def submit(store: Store, request: Request, program: Program) -> int:
    with store.writing():
        after = ledger.prerequisites(store, request, SLURM)
        job = ledger.reserve_id(store)
    token = os.urandom(8).hex()
    with closing(Shell(request.via)) as shell:
        directory, state = _places(shell) if request.via else (working_directory(), root())
        details = ledger.describe(request, program, directory)
        details |= {"via": request.via, "records": f"{state}/slurm-records/{token}"}
        output = re.sub(
            "%.", lambda code: str(job) if code[0] == "%j" else code[0], details["output"]
        )
        if not request.via:
            outputs.require_directory(output)
        if after:
            refresh(store, shell, request.via)
        with store.reading():
            doomed = any(ledger.failure_of(store, name) for name in after)
            waits = [slurm_id(store, name) for name in after if not ledger.has_ended(store, name)]
            _require_same_cluster(store, after, request.via)
        if not doomed:
            command = _task_command(request, program, job, token, details["records"])
            script = scripts.render(request, directory, output, command, waits, retries=0)
            sbatch = f"cd {word(directory)} && printf %s {word(script)} | sbatch --parsable"
            details["slurm_id"] = shell.check(sbatch, "sbatch").lines[-1].partition(";")[0]
        try:
            with store.writing():
                ledger.add(store, request, details, id=job, scheduler=SLURM, token=token)
                ledger.wait_for(store, job, after)
        except BaseException:
            if not doomed:  # nobody would know its id
                shell.run(words(["scancel", details["slurm_id"]]))
            raise
    return job


def _require_same_cluster(store: Store, after: Sequence[JobId], via: str | None) -> None:
    for name in after:
        waiting = ledger.tasks(store, name, ledger.IS_ACTIVE)
        if waiting and ledger.details_of(waiting[0])["via"] != via:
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


def _task_command(request: Request, program: Program, job: int, token: str, records: str) -> str:
    """The script and all else stand in the batch script, which Slurm copies and keeps private."""
    task = {
        "job": job,
        "token": token,
        "records": records,
        "array": request.array is not None,
        "retries": request.retries,
        "need": request.need().as_dict(),
        "program": program.as_dict(),
    }
    packed = base64.b64encode(zlib.compress(json.dumps(task).encode())).decode()
    return f"rte _batch task 1 <<<{packed}"  # the cluster may have another release of rte
