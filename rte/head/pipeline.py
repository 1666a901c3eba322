"""The way of a job, from what the user asked for to its exit status."""

from __future__ import annotations

import os
import sys

from rte import pls, ras, rds, rmaps
from rte.head.hosts import Hosts
from rte.head.job import Job
from rte.head.timing import Timing, as_text, check_writable, write_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from rte.head.profiling import Sampling
    from rte.head.simulation import Simulation
    from rte.head.tracing import Recording
    from rte.model import Allocation, JobMap, JobSpec
    from rte.pls import Launcher, Link


def run(spec: JobSpec, launcher: Launcher, early: Link | None) -> int:
    """`early` leads to a daemon that already runs on this host."""
    timing = Timing()
    hosts = Hosts(launcher, early, spec.params.number("heartbeat_timeout"))
    _print_notices(spec, spec.notices)
    if timing_file := spec.params.text("orte_timing_file"):
        check_writable(timing_file)
    with timing.stage("RDS"):
        simulation = _simulation(spec)
        inventory = simulation.discover() if simulation else rds.discover(spec, hosts.probe)
    with timing.stage("RAS"):
        allocation = ras.allocate(inventory, spec)
    with timing.stage("RMAPS"):
        job_map = rmaps.map_job(allocation, spec)
    _print_notices(spec, (*inventory.notices, *allocation.notices, *job_map.notices))
    _display(spec, allocation, job_map)
    spec, real_map = simulation.bring_here(spec, job_map) if simulation else (spec, job_map)

    job, status = Job(spec, allocation, hosts), 0
    stdin_start = _stdin_offset() if spec.max_restarts else None
    if not spec.dry_run:
        job.recording = _start_recording(spec, job_map)
        with timing.stage("PLS"):
            hosts.start(real_map.nodes)
        status = simulation.oversee(job, _run, real_map) if simulation else _run(job, job_map)
        _print_notices(spec, job.recording.finish(status) if job.recording else ())
    launcher.close()
    _print_notices(spec, launcher.notices())
    _report_timing(spec, timing, job)
    _print_profile(job)
    return _restart(job, job_map, status, stdin_start) if spec.max_restarts else status


def _stdin_offset() -> int | None:
    """Return None for a pipe or a terminal, which cannot be read again."""
    try:
        return os.lseek(0, 0, os.SEEK_CUR)
    except OSError:
        return None


def _restart(job: Job, job_map: JobMap, status: int, stdin_start: int | None) -> int:
    """Run a failed job again, with the same map and new daemons. Return the last status."""
    while status and job.spec.restarts < job.spec.max_restarts:
        job.loop.close()  # no rank runs, so a signal may end mpirun at once
        if job.final:
            break
        spec = job.spec.replace(restarts=job.spec.restarts + 1)
        print(f"mpirun: restart {spec.restarts} of {spec.max_restarts}.", file=sys.stderr)
        if stdin_start is not None:
            os.lseek(0, stdin_start, os.SEEK_SET)
        launcher = pls.select(spec)
        try:
            hosts = Hosts(launcher, None, spec.params.number("heartbeat_timeout"))
            hosts.start(job_map.nodes)
            job = Job(spec, job.allocation, hosts)
            job.recording = _start_recording(spec, job_map)
            status = _run(job, job_map)
            _print_notices(spec, job.recording.finish(status) if job.recording else ())
        finally:
            launcher.close()
        _print_notices(spec, launcher.notices())
        _print_profile(job)
    return status


def _start_recording(spec: JobSpec, job_map: JobMap) -> Recording | Sampling | None:
    if spec.params.text("mpi_trace"):
        from rte.head.tracing import Recording

        return Recording(spec, job_map)
    if spec.params.flag("mpi_profile"):
        from rte.head.profiling import Sampling

        return Sampling(len(job_map.ranks))
    return None


def _print_profile(job: Job) -> None:
    if job.recording and job.spec.params.flag("mpi_profile"):
        from rte.head.profiling import profile

        print(profile(job), file=sys.stderr)


def _simulation(spec: JobSpec) -> Simulation | None:
    if not spec.simulate:
        return None
    from rte.head.simulation import Simulation

    return Simulation(spec, spec.simulate)


def _run(job: Job, job_map: JobMap) -> int:
    if address := os.environ.get("RTE_SUPERVISOR"):
        from rte.head import supervisor

        return supervisor.run(job, job_map, address)
    return job.run(job_map)


def _report_timing(spec: JobSpec, timing: Timing, job: Job) -> None:
    level, path = spec.params.integer("orte_timing"), spec.params.text("orte_timing_file")
    phases = timing.phases(job) if level or path or job.recording else []
    if job.recording:
        job.recording.add_launch(phases)
    if level:
        print(as_text(phases, level), file=sys.stderr)
    if path:
        write_json(phases, path)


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
