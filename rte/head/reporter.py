"""What mpirun tells of a job before and after it runs: notices, the map, timings and traces."""

from __future__ import annotations

import sys
import time
from contextlib import contextmanager

from rte import rmaps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from rte.head.job import Job
    from rte.model import Allocation, Inventory, JobMap, JobSpec


class Reporter:
    def __init__(self, spec: JobSpec) -> None:
        self._spec = spec
        self._began = time.monotonic()
        self._stages: dict[str, float] = {}
        self.show_notices(spec.notices)
        if path := spec.params.text("orte_timing_file"):
            from rte.head import timing

            timing.check_writable(path)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._stages[name] = time.monotonic() - began

    def show_notices(self, notices: Iterable[str]) -> None:
        for notice in () if self._spec.quiet else notices:
            print(f"mpirun: {notice}", file=sys.stderr, flush=True)

    def show_plan(self, inventory: Inventory, allocation: Allocation, job_map: JobMap) -> None:
        spec = self._spec
        self.show_notices((*inventory.notices, *allocation.notices, *job_map.notices))
        if spec.display_allocation:
            print(rmaps.format_allocation(allocation), flush=True)
        if spec.display_map or spec.dry_run:
            print(rmaps.format_map(job_map, spec), flush=True)
        if spec.report_bindings:
            print(rmaps.format_bindings(job_map), file=sys.stderr, flush=True)

    def start_recording(self, job: Job, job_map: JobMap) -> None:
        if self._spec.params.text("mpi_trace"):
            from rte.head.tracing import Recording

            job.recording = Recording(job.spec, job_map)
        elif self._spec.params.flag("mpi_profile"):
            from rte.head.profiling import Sampling

            job.recording = Sampling(len(job_map.ranks))

    def conclude(self, job: Job) -> None:
        self._report_timing(job)
        if job.recording and self._spec.params.flag("mpi_profile"):
            from rte.head.profiling import profile

            print(profile(job), file=sys.stderr)
        self._stages.pop("PLS", None)  # a restart counts the same set-up, and no earlier attempt
        self._began = time.monotonic() - sum(self._stages.values())

    def _report_timing(self, job: Job) -> None:
        params = self._spec.params
        level, path = params.integer("orte_timing"), params.text("orte_timing_file")
        if not (level or path or job.recording):
            return
        from rte.head import timing

        phases = timing.phases(job, self._stages, self._began)
        if job.recording:
            job.recording.add_launch(phases)
        if level:
            print(timing.as_text(phases, level), file=sys.stderr)
        if path:
            timing.write_json(phases, path)
