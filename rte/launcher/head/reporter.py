"""What mpirun tells of a job before and after it runs: notices, the map, timings and traces."""

from __future__ import annotations

import sys
import time
from contextlib import contextmanager

from rte.launcher import rmaps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from rte.base.model import Allocation, Inventory, JobMap, JobSpec
    from rte.launcher.head.hosts import Hosts
    from rte.launcher.head.log import Log
    from rte.launcher.head.profiling import Sampling
    from rte.launcher.head.state import JobState
    from rte.launcher.head.tracing import Recording

    Recorder = Recording | Sampling

_STAGES = {
    "RDS": "finding the hosts",
    "RAS": "counting their slots",
    "RMAPS": "placing the ranks",
    "PLS": "starting the daemons",
}


class Reporter:
    def __init__(self, spec: JobSpec, log: Log | None) -> None:
        self._spec = spec
        self._log = log
        self._began = time.monotonic()
        self._stages: dict[str, float] = {}
        self.show_notices(spec.notices)
        if path := spec.params.text("orte_timing_file"):
            from rte.launcher.head import timing

            timing.check_writable(path)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        if self._log:
            self._log.note(_STAGES[name])
        began = time.monotonic()
        yield
        self._stages[name] = self._stages.get(name, 0) + time.monotonic() - began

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

    def start_recording(self, spec: JobSpec, job_map: JobMap) -> Recorder | None:
        if self._spec.params.text("mpi_trace"):
            from rte.launcher.head.tracing import Recording

            return Recording(spec, job_map)
        if self._spec.params.flag("mpi_profile"):
            from rte.launcher.head.profiling import Sampling

            return Sampling(len(job_map.ranks))
        return None

    def conclude(self, state: JobState, hosts: Hosts, recorder: Recorder | None) -> None:
        self._report_timing(state, hosts, recorder)
        if recorder and self._spec.params.flag("mpi_profile"):
            from rte.launcher.head.profiling import profile

            trace = self._spec.params.text("mpi_trace")
            print(profile(recorder, trace, len(state.ranks)), file=sys.stderr)
        if self._log:
            self._log.note(f"the job has ended with status {state.status}")
        self._stages.pop("PLS", None)  # a restart counts the same set-up, and no earlier attempt
        self._began = time.monotonic() - sum(self._stages.values())

    def _report_timing(self, state: JobState, hosts: Hosts, recorder: Recorder | None) -> None:
        params = self._spec.params
        level, path = params.integer("orte_timing"), params.text("orte_timing_file")
        if not (level or path or recorder):
            return
        from rte.launcher.head import timing

        phases = timing.phases(state, hosts, self._stages, self._began)
        if recorder:
            recorder.add_launch(phases)
        if level:
            print(timing.as_text(phases, level), file=sys.stderr)
        if path:
            timing.write_json(phases, path)
