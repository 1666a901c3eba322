"""The way of a job, from what the user asked for to its exit status."""

from __future__ import annotations

import os
import sys

from rte import pls, ras, rds, rmaps
from rte.head.hosts import Hosts
from rte.head.timing import Timing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from rte.model import Allocation, JobMap, JobSpec


def run(spec: JobSpec) -> int:
    """Run a job and return mpirun's status. What stops it before any rank starts is raised."""
    _occupy_stdio()
    timing = Timing()
    launcher = pls.select(spec)
    hosts = Hosts(launcher, spec.params.number("heartbeat_timeout"))
    job, status = None, 0
    try:
        _print_notices(spec, spec.notices)
        with timing.stage("RDS"):
            inventory = rds.discover(spec, hosts.probe)
        with timing.stage("RAS"):
            allocation = ras.allocate(inventory, spec)
        with timing.stage("RMAPS"):
            job_map = rmaps.map_job(allocation, spec)
        _print_notices(spec, (*inventory.notices, *allocation.notices, *job_map.notices))
        _display(spec, allocation, job_map)
        if not spec.dry_run:
            with timing.stage("PLS"):
                hosts.start(job_map.nodes)
            from rte.head.job import Job  # only now, while the daemons are busy with their imports

            job = Job(spec, allocation, hosts)
            status = job.run(job_map)
    finally:
        launcher.close()
    _print_notices(spec, launcher.notices())
    if level := spec.params.integer("orte_timing"):
        print(timing.report(hosts, job, level), file=sys.stderr)
    return status


def _occupy_stdio() -> None:
    """If the caller closed one of them, a link must not be given its number."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(fd)


def _print_notices(spec: JobSpec, notices: Iterable[str]) -> None:
    for notice in () if spec.quiet else notices:
        print(f"mpirun: {notice}", file=sys.stderr, flush=True)


def _display(spec: JobSpec, allocation: Allocation, job_map: JobMap) -> None:
    if spec.display_allocation:
        print(rmaps.format_allocation(allocation), flush=True)
    if spec.display_map or spec.dry_run:
        print(rmaps.format_map(job_map, spec), flush=True)
    if spec.report_bindings:
        print(rmaps.format_bindings(job_map), file=sys.stderr, flush=True)
