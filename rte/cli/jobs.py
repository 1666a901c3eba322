"""``rte ps``, ``rte stacks`` and ``rte kill``: batch jobs, and the mpiruns of this host."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any

import typer

from rte.batch.jobs import Jobs
from rte.text import aligned

_JOB = typer.Argument(metavar="JOB", help="A job's id, or its mpirun's pid.", show_default=False)
JobName = Annotated[str | None, _JOB]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def ps(job: JobName = None, as_json: AsJson = False) -> None:
    """List your running jobs, with each rank's host, pid, CPU, memory and MPI call."""
    from rte.batch import inspection  # here, or every command would wait for psutil
    from rte.head import client

    if batch := inspection.known(job):
        jobs = inspection.look("ps", batch)
    else:
        jobs = client.describe([client.find(job)] if job else client.running_jobs())
        inspection.relabel(jobs)
    if as_json:
        print(json.dumps({"jobs": jobs}, indent=2))
    else:
        typer.echo("\n\n".join(map(_table, jobs)) or "You have no job running on this host.")


def stacks(job: JobName = None, as_json: AsJson = False) -> None:
    """Show the Python stacks of a job's ranks, equal ones merged."""
    from rte.batch import inspection
    from rte.head import client
    from rte.head.stacks import render

    batch = inspection.known(job)
    groups = inspection.look("stacks", batch) if batch else client.find(job).ask("stacks")
    typer.echo(json.dumps({"stacks": groups}, indent=2) if as_json else render(groups))


def kill(job: Annotated[str, _JOB], as_json: AsJson = False) -> None:
    """End a job as SIGTERM to its mpirun does, and wait until it has gone."""
    from rte.batch import inspection
    from rte.head import client

    if batch := inspection.known(job):
        with Jobs() as jobs:
            jobs.cancel([batch])
        ended: dict[str, object] = {"id": str(batch), "pid": None}
    else:
        found = client.find(job)
        found.kill()
        ended = found.as_dict()
    print(json.dumps(ended) if as_json else f"Job {ended['id']} has ended.")


def _table(job: Mapping[str, Any]) -> str:
    title = f"job {job['id']}  pid {job['pid']}  {job['state']}"
    if job["seconds"] is None:
        return title
    command = " : ".join(map(shlex.join, job["command"])).encode(errors="replace").decode()
    rows = [("RANK", "HOST", "PID", "CPU", "MEMORY", "WAITS IN")]
    rows += [
        (
            f"{rank['world']}:{rank['rank']}" if rank["world"] else str(rank["rank"]),
            rank["host"],
            str(rank["pid"]),
            f"{rank['cpu_percent']}%",
            f"{rank['memory_bytes'] / 2**20:,.0f} MiB",
            rank["waits_in"] or "-",
        )
        for rank in job["ranks"]
    ]
    lines = [f"  {line}" for line in aligned(rows)]
    return "\n".join([f"{title}  {timedelta(seconds=int(job['seconds']))}  {command}", *lines])
