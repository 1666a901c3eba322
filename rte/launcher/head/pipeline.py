"""The way of a job, from what the user asked for to its exit status, and who watches it."""

from __future__ import annotations

import os
from contextlib import ExitStack
from functools import cache, partial

from rte.base.errors import RteError
from rte.base.model import HostFacts
from rte.launcher import hostinfo, ras, rds, rmaps
from rte.launcher.head import causes, control, fault_policy, parent
from rte.launcher.head.console import Console
from rte.launcher.head.events import WorldPlanned
from rte.launcher.head.hosts import Hosts
from rte.launcher.head.job import Job
from rte.launcher.head.output import Output
from rte.launcher.head.reporter import Reporter
from rte.launcher.head.signals import Signals
from rte.launcher.head.stdin import Stdin
from rte.launcher.head.watchdog import Watchdog
from rte.protocol import messages
from rte.protocol.link import NO_RANK, RECORDS, SAMPLES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from rte.base.model import Allocation, JobMap, JobSpec, Node
    from rte.launcher.head.hosts import Answers, Host
    from rte.launcher.head.log import Log
    from rte.launcher.head.prompts import Prompts
    from rte.launcher.head.reporter import Recorder
    from rte.launcher.head.requests import Requests
    from rte.launcher.head.simulation import Simulation
    from rte.launcher.pls import Launcher, Link
    from rte.launcher.pls.failure import HostFailure


def run(spec: JobSpec, launcher: Launcher, early: Link | None) -> int:
    """`early` leads to a daemon that already runs on this host."""
    log = _log(spec)
    reporter = Reporter(spec, log)
    hosts = Hosts(spec, launcher, early, log)
    down: dict[str, HostFailure] | None = {} if spec.fewest_ranks else None
    with reporter.stage("RDS"):
        simulation = _simulation(spec)
        probe = partial(_probe, hosts, down)
        inventory = simulation.discover() if simulation else rds.discover(spec, probe)
    with reporter.stage("RAS"):
        allocation = ras.allocate(inventory, spec)
    restarts = None
    with reporter.stage("RMAPS"):
        if spec.max_restarts or spec.fewest_ranks:
            from rte.launcher.head.restarts import Restarts

            new_hosts = partial(Hosts, launcher=launcher, early=None, log=log)
            restarts = Restarts(spec, inventory, down or {}, launcher, new_hosts)
        allocation, job_map = (
            restarts.place() if restarts else (allocation, rmaps.map_job(allocation, spec))
        )
    reporter.show_plan(inventory, allocation, job_map)
    if spec.mpi == "system" and len(job_map.nodes) > 1:
        from rte.launcher.mpi_choice import netmod

        spec = netmod.for_several_hosts(spec)
    spec, real_map = simulation.bring_here(spec, job_map) if simulation else (spec, job_map)

    while True:
        if restarts and (spec.restarts or spec.fewest_ranks) and not (simulation or spec.dry_run):
            with reporter.stage("PLS"):
                hosts, (allocation, job_map) = restarts.start(
                    spec, None if spec.restarts else hosts
                )
            real_map = job_map
        attempt = _Attempt(spec, hosts)
        state, recorder = attempt.job.state, None
        if not spec.dry_run:
            recorder = reporter.start_recording(spec, job_map)
            with reporter.stage("PLS"):
                hosts.start(real_map.nodes)
            attempt.run(allocation, real_map, recorder, simulation, log)
        status = state.status
        notices = recorder.finish(status) if recorder else []
        hosts.loop.release_signals()  # from here on, a signal ends mpirun at once
        reporter.show_notices(notices)
        reporter.conclude(state, hosts, recorder)
        if not restarts or fault_policy.attempt_over(spec, state) != fault_policy.RESTART:
            return status
        spec = restarts.prepare(spec, hosts, attempt.output)


class _Attempt:
    """One run of the job. Each watcher is attached here, and gets only the parts that it needs."""

    def __init__(self, spec: JobSpec, hosts: Hosts) -> None:
        self.job = Job(spec, hosts)
        self.output = Output(hosts.loop, spec, self.job.output_failed)
        self._spec = spec
        self._hosts = hosts

    def run(
        self,
        allocation: Allocation,
        job_map: JobMap,
        recorder: Recorder | None,
        simulation: Simulation | None,
        log: Log | None,
    ) -> None:
        spec, hosts, job, output = self._spec, self._hosts, self.job, self.output
        loop, state, events = hosts.loop, job.state, job.events
        with ExitStack() as watchers:
            if simulation:
                simulation.start(loop, state, events, recorder, output.say, job.end)
            if log:
                watchers.enter_context(log.follow_job(events, output.say))
            if address := os.environ.get("RTE_SUPERVISOR"):
                from rte.launcher.head import supervisor

                watchers.enter_context(supervisor.informed(address, spec, state, hosts, job.end))
            if spec.params.recovers:  # before the console, so that the ranks hear first
                from rte.launcher.head.recovery import Recovery

                job.on_rank(messages.Revoking, Recovery(state, events, hosts, job.end).revoke)
            console = Console(state, events, hosts, output, spec.quiet)
            stdin = Stdin(events, hosts, output.line_ended)
            signals = Signals(spec.params, state, hosts, console, job.end)
            signals.install()
            parent.watch(spec, loop, job.end)
            control.Server(spec, state, hosts)
            self._route_output(recorder)
            self._serve_requests(allocation)
            prompts = self._serve_debuggers(stdin, signals, watchers)
            is_busy = simulation.is_under_way if simulation else lambda: False
            Watchdog(spec, state, hosts, console, stdin, job.end, is_busy, prompts).start(events)

            hosts.start_heartbeat()
            if spec.torch:
                from rte.launcher.head.torch_port import TorchPort

                TorchPort(spec, job_map, state, hosts, job.end, partial(job.start, job_map))
            else:
                job.start(job_map)
            loop.run_until(lambda: not hosts.connected or console.given_up)
            console.finish()
        if simulation:
            simulation.conclude(state.status)

    def _route_output(self, recorder: Recorder | None) -> None:
        job, hosts, output, ranks = self.job, self._hosts, self.output, self.job.state.ranks

        def take(host: Host, kind: int, rank_id: int, data: bytes) -> None:
            if kind == RECORDS and recorder:
                recorder.take(ranks[rank_id], data)
            elif kind == SAMPLES and recorder:
                recorder.take_stacks(ranks[rank_id], data)
            else:
                output.take(host, None if rank_id == NO_RANK else ranks[rank_id], kind, data)

        hosts.on_data = take
        job.events.on(WorldPlanned, lambda event: output.open(event.world, len(hosts.connected)))
        job.on_rank(
            messages.AskTracePlace,
            lambda rank, call: call.answer(recorder.place_for(rank) if recorder else None),
        )

    def _serve_requests(self, allocation: Allocation) -> None:
        job = self.job

        @cache
        def requests() -> Requests:  # most jobs make none
            from rte.launcher.head.requests import Requests

            return Requests(self._spec, job, self._hosts, allocation)

        job.on_rank(messages.Request, lambda rank, call: requests().serve(rank, call))

    def _serve_debuggers(
        self, stdin: Stdin, signals: Signals, watchers: ExitStack
    ) -> Prompts | None:
        """Return what opens the debugger on a deadlock, if --pdb asks for that."""
        spec, job, hosts = self._spec, self.job, self._hosts

        @cache
        def prompts() -> Prompts:
            from rte.launcher.head.prompts import Prompts

            made = Prompts(spec, job.state, job.events, hosts, stdin, self.output.say, job.end)
            signals.debugger = made
            watchers.callback(made.close)
            return made

        job.on_rank(messages.Prompt, lambda rank, call: prompts().serve(rank, call))
        job.on_rank(messages.LeftDebugger, lambda rank, left: prompts().left(rank, left))
        return prompts() if spec.pdb else None


def _probe(
    hosts: Hosts, down: dict[str, HostFailure] | None, nodes: Sequence[Node]
) -> dict[str, HostFacts]:
    """With `down`, hosts that do not answer are noted there, and are no error."""
    if down is not None:
        down |= hosts.attempt(nodes)
    probed = hosts.start([node for node in nodes if node.name not in (down or ())])
    done: list[Answers[Mapping[str, Any]]] = []
    hosts.ask(messages.Probe(), done.append, probed)
    hosts.loop.run_until(lambda: done)
    if lost := [causes.host_lost(host, ()) for host in probed if host.loss]:
        raise RteError("\n".join(map(str, lost)))
    found = {host.name: HostFacts.from_json(facts) for host, facts in done[0].items() if facts}
    if down:  # any facts will do, since these hosts get no rank
        usual = next(iter(found.values()), None) or HostFacts.from_json(hostinfo.gather())
        found |= dict.fromkeys(down, usual)
    return found


def _log(spec: JobSpec) -> Log | None:
    if not spec.verbose:
        return None
    from rte.launcher.head.log import Log

    return Log()


def _simulation(spec: JobSpec) -> Simulation | None:
    if not spec.simulate:
        return None
    from rte.launcher.head.simulation import Simulation

    return Simulation(spec, spec.simulate)
