"""The job's state machine. Every ending passes through the same phases, and the first cause wins.

It hears the daemons, asks `rte.launcher.head.fault_policy` what a fault means, and emits events. It
prints nothing and knows none of its watchers.
"""

from __future__ import annotations

import signal
import time
from functools import partial

from rte.base.loop import expect_sigterm
from rte.base.processes import KILL_SECONDS, signal_name
from rte.launcher.daemon.local_world import RTE
from rte.launcher.head import causes, events, fault_policy
from rte.launcher.head.fault_policy import ABORT
from rte.launcher.head.state import DRAINING, RUNNING, STOPPING, JobState
from rte.launcher.head.world import World
from rte.protocol import messages
from rte.protocol.link import call_each

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import TypeVar

    from rte.base.errors import RteError
    from rte.base.model import JobMap, JobSpec
    from rte.launcher.head.causes import Cause
    from rte.launcher.head.hosts import Answers, Host, Hosts
    from rte.launcher.head.world import JobRank

    AboutRank = TypeVar("AboutRank", bound=messages.AboutRank)

_COURTESY_SECONDS = 0.2  # ranks often fail together, and the first may not be the one that says why
_LINGER_SECONDS = 1.0  # for what a finished rank left running, such as a `tee`


class Job:
    def __init__(self, spec: JobSpec, hosts: Hosts) -> None:
        self.state = JobState()
        self.events = events.Events()
        self._spec = spec
        self._hosts = hosts
        self._loop = hosts.loop
        self._scheduler_keeps_time = False  # it has signalled the ranks, and it will kill them
        self._ended_by_rank = False  # then what other ranks raise only follows from that
        self._expelled: dict[JobRank, Cause] = {}
        self._worlds_with_survivor: set[World] = set()

        hosts.on_lost = self._on_lost
        hosts.on(messages.AskLayout, self._on_ask_layout)
        hosts.look_up = self._look_up
        hosts.on(messages.LookUp, lambda _, call: call.answer(self._look_up(call)))
        hosts.on(messages.EnterFence, self._on_enter_fence)
        hosts.on(messages.Signalled, self._on_signalled)
        hosts.on(messages.Reaped, self._on_reaped)
        self.on_rank(messages.Joined, self._on_joined)
        self.on_rank(messages.Ready, self._on_ready)
        self.on_rank(messages.Unserved, self._on_unserved)
        self.on_rank(messages.Raised, self._on_raised)
        self.on_rank(messages.Awaits, self._on_awaits)
        self.on_rank(messages.Aborted, self._on_aborted)
        self.on_rank(messages.Vanished, self._on_vanished)
        self.on_rank(messages.Exited, self._on_exited)

    def on_rank(
        self, kind: type[AboutRank], handler: Callable[[JobRank, AboutRank], object]
    ) -> None:
        """Have a kind of message handled with its rank, unless that rank's world was cancelled."""

        def take(_: Host, message: AboutRank) -> None:
            if not (rank := self.state.ranks[message.rank_id]).world.cancelled:
                handler(rank, message)

        self._hosts.on(kind, take)

    # Starting

    def start(self, job_map: JobMap, torch: Mapping[str, str] | None = None) -> None:
        def on_started(refusal: Cause | None) -> None:
            if refusal:
                self.end(refusal)

        self.start_world(self._spec, job_map, {}, on_started, torch=torch)

    def start_world(
        self,
        spec: JobSpec,
        job_map: JobMap,
        values: Mapping[str, str],
        on_started: Callable[[Cause | None], object],
        parent: JobRank | None = None,
        torch: Mapping[str, str] | None = None,
    ) -> None:
        """Start ranks on all their hosts, or on none. `on_started` is told of a refusal."""

        def on_error(error: RteError) -> None:
            reached = {host.name for host in self._hosts.connected}
            self.state.unreachable |= {node.name for node in job_map.nodes} - reached
            on_started(causes.Cause(error.status, str(error), final=True))

        plan = partial(self._plan_world, spec, job_map, values, on_started, parent, torch)
        self._hosts.start_then(job_map.nodes, plan, on_error)

    def _plan_world(
        self,
        spec: JobSpec,
        job_map: JobMap,
        values: Mapping[str, str],
        on_started: Callable[[Cause | None], object],
        parent: JobRank | None,
        torch: Mapping[str, str] | None,
        hosts: Sequence[Host],
    ) -> None:
        state = self.state
        world = World(len(state.worlds), len(state.ranks), spec, job_map, hosts)
        world.parent = parent
        outlines = world.outlines(values, torch)
        state.worlds.append(world)
        state.ranks += world.ranks

        def proceed(step: Callable[[], object], answers: Answers[messages.Refusal | None]) -> None:
            if refusals := {host: refusal for host, refusal in answers.items() if refusal}:
                world.cancelled, world.running = True, 0
                self._hosts.tell(messages.Cancel(world.index), hosts)
                on_started(causes.refused(refusals))
            elif state.phase == RUNNING and not state.cause:
                step()

        def release() -> None:
            world.released = True
            if world.index:  # its parents are waiting for it
                self._expect_init(world)
            self._hosts.ask(messages.Release(world.index), partial(proceed, started), hosts)
            self.events.emit(events.WorldReleased(world))

        def started() -> None:
            on_started(None)
            if world.abandoned:  # some ranks may not have been there to be killed
                self.abandon(world, world.abandoned)

        self.events.emit(events.WorldPlanned(world))
        if state.phase == RUNNING:
            for outline, alike in outlines:
                self._hosts.tell(messages.Outline(outline), alike)
            calls = ((host, messages.Prepare(plan)) for host, plan in world.plans())
            self._hosts.ask_each(calls, partial(proceed, release))

    # What the daemons tell

    def _on_joined(self, rank: JobRank, joined: messages.Joined) -> None:
        world, params = rank.world, self._spec.params
        rank.programs += 1
        rank.is_in_init = self._spec.params.recovers
        if rank.is_in_init and joined.mpi != RTE:
            self._fault(causes.cannot_recover(rank, joined.mpi))
        if rank.programs > world.programs:
            world.first_to_join = None
            self._expect_init(world)
        first = world.first_to_join = world.first_to_join or (rank, joined.mpi)
        if first[1] != joined.mpi:
            self._fault(causes.mixed_mpis(first, (rank, joined.mpi)))
        if rank.programs > 1 and (
            self._spec.simulate or params.text("mpi_trace") or params.flag("mpi_profile")
        ):
            self._fault(causes.second_program_recorded(rank))

    def _on_ready(self, rank: JobRank, _: messages.Ready) -> None:
        rank.is_in_init = False

    def _expect_init(self, world: World) -> None:
        world.programs += 1
        self.events.emit(events.InitExpected(world))
        self._check_absent(world)

    def _on_unserved(self, rank: JobRank, unserved: messages.Unserved) -> None:
        self._fault(causes.unserved(rank, unserved.reason, unserved.remedy))

    def _on_ask_layout(self, _: Host, call: messages.AskLayout) -> None:
        call.answer(self.state.worlds[call.world].layout())

    def _on_enter_fence(self, host: Host, entry: messages.EnterFence) -> None:
        world = self.state.worlds[entry.world]
        self._leave_fence(world, world.fence.enter(entry.values, host))

    def _leave_fence(self, world: World, merged: Mapping[str, str] | None) -> None:
        is_too_late = self.state.cause and world.programs > 1  # for a wrapper's next
        if merged is not None and not (world.cancelled or is_too_late):
            leave = messages.LeaveFence(world.index, merged, world.fence.version)
            self._hosts.tell(leave, world.hosts)

    def _look_up(self, call: messages.LookUp) -> Mapping[str, str]:
        """It changes nothing, and so may be called by the tree's thread."""
        return self.state.worlds[call.world].fence.blocks.get(call.block, {})

    def _on_raised(self, rank: JobRank, raised: messages.Raised) -> None:
        is_cause = raised.fatal and not self.state.cause and self._aborts(rank, 1)
        follows = raised.kind == "KeyboardInterrupt" or self._ended_by_rank
        self.events.emit(events.RankRaised(rank, raised.text, is_news=not (is_cause or follows)))
        if is_cause:
            self._fault(causes.raised(rank, raised.kind, raised.text))

    def _on_awaits(self, rank: JobRank, awaits: messages.Awaits) -> None:
        def give_up() -> None:
            if rank.awaits and not rank.exited:
                self._expel_or_abort(rank, causes.exiting(rank, awaits.status))

        rank.awaits = awaits.what
        if awaits.status and fault_policy.has_failed(self._spec, self.state, rank, awaits.status):
            self._loop.after(_LINGER_SECONDS, give_up)  # the threads of an idle pool end at once
        else:
            self.events.emit(events.ExitDelayed(rank))

    def _on_signalled(self, host: Host, signalled: messages.Signalled) -> None:
        if self._spec.params.recovers and not (signalled.by_scheduler or host.link.node.local):
            host.link_end.close(f"it got {signal_name(signalled.number)}")  # as at a shutdown
            return
        self._scheduler_keeps_time |= signalled.by_scheduler
        if signalled.number == signal.SIGTERM:
            expect_sigterm()  # it must not cut the fetch of results short
        self.end(causes.signalled(signalled.number, host))

    def _on_aborted(self, rank: JobRank, aborted: messages.Aborted) -> None:
        if fault_policy.fails_spawn(self._spec, rank):
            self.abandon(rank.world, causes.read_abort(aborted.request)[1] or "one called Abort")
        else:
            self._fault(causes.aborted(rank, aborted.request, self.state.is_test_run))

    def _on_vanished(self, rank: JobRank, vanished: messages.Vanished) -> None:
        if fault_policy.program_vanished(self.state) == ABORT:
            self._expel_or_abort(rank, causes.left_unfinalized(rank, vanished.crash))

    def _expel_or_abort(self, rank: JobRank, cause: Cause) -> None:
        """Its program has failed. The others may hear of that only once nothing of it is left."""
        if fault_policy.can_spare(self._spec, rank):
            self._expelled.setdefault(rank, cause)
            self._expel(rank)
        else:
            self._fault(cause)

    def _expel(self, rank: JobRank) -> None:
        self._hosts.tell(messages.Expel(rank.world.first_id + rank.number), [rank.host])

    def abandon(self, world: World, why: str) -> None:
        """End the ranks of a Spawn that has failed. They count as killed, and the job goes on."""
        world.abandoned = world.abandoned or why
        for rank in world.ranks:
            if not rank.exited:
                self._expel(rank)

    def _abandon_spawns_of(self, lost: Sequence[JobRank]) -> None:
        """Each of these would wait in Init for one of the lost."""
        fails_spawn = partial(fault_policy.fails_spawn, self._spec)
        for world in {rank.world for rank in lost if fails_spawn(rank)}:
            self.abandon(world, "a rank was lost before its Init was over")
        for world in self.state.worlds:
            if world.running and world.parent in lost and any(map(fails_spawn, world.ranks)):
                self.abandon(world, "its root was lost")

    def _finish_abandoning(self) -> None:
        """Report each such world's ranks together, once all are gone."""
        for world in self.state.worlds:
            if world.abandoned and not (world.running or world.cancelled):
                if rest := [rank for rank in world.ranks if not rank.lost]:
                    self._lose(rest, causes.abandoned(rest, world.abandoned), is_killed=True)
                world.cancelled = True

    def _on_exited(self, rank: JobRank, exited: messages.Exited) -> None:
        spec, state, world, code = self._spec, self.state, rank.world, exited.code
        rank.exited, rank.finalized = True, exited.finalized
        rank.moments = exited.moments or rank.moments
        world.running -= 1
        if state.phase == RUNNING:
            if world.abandoned:
                self._finish_abandoning()
            elif not (code or rank.programs) and fault_policy.fails_spawn(spec, rank):
                self._lose([rank], causes.left_before_init(rank), is_killed=False)
            elif fault_policy.has_failed(spec, state, rank, code):
                cause = causes.exited(rank, code, exited.out_of_memory, exited.crash, spec.pmi)
                is_killed = code < 0 and rank not in self._expelled
                self._lose([rank], self._expelled.get(rank, cause), is_killed)
            else:
                self._note_absent(rank)
                self._tolerate(world, causes.exit_status(code))
                self._worlds_with_survivor.add(world)
                state.unanswered = 0
                self.events.emit(events.RankFinished(rank))
        self._stop_if_none_runs()

    def _lose(self, ranks: Sequence[JobRank], cause: Cause, is_killed: bool) -> None:
        """They have failed and are gone. End the job, unless it can go on without them."""
        spec, state = self._spec, self.state
        if state.cause or not all(fault_policy.can_spare(spec, rank) for rank in ranks):
            self._fault(causes.within_init(cause) if spec.params.recovers else cause)
            return
        self._abandon_spawns_of(ranks)
        for rank in ranks:
            rank.lost = True
            rank.world.lost += 1
            self._note_absent(rank)
        if state.cause:  # they were awaited in Init
            state.cause = causes.within_init(cause)
            return
        self.events.emit(events.RanksLost(ranks, cause))
        for world, host in {(rank.world, rank.host) for rank in ranks}:
            if all(rank.lost for rank in world.ranks if rank.host is host):
                self._leave_fence(world, world.fence.excuse(host))
            if not (is_killed and fault_policy.forgives_kills(spec)):
                self._tolerate(world, cause.status)
            elif world not in self._worlds_with_survivor:
                state.unanswered = state.unanswered or cause.status
        self._finish_abandoning()

    def _note_absent(self, rank: JobRank) -> None:
        world = rank.world
        if not world.absent or rank.programs < world.absent.programs:
            world.absent = rank
            self._check_absent(world)

    def _tolerate(self, world: World, status: int) -> None:
        if not (world.index and self._spec.params.flag("orte_report_child_jobs_separately")):
            self.state.tolerated = self.state.tolerated or status

    def _stop_if_none_runs(self) -> None:
        if not any(world.running for world in self.state.worlds):
            self._stop(0, _LINGER_SECONDS)

    def _aborts(self, rank: JobRank, code: int) -> bool:
        return fault_policy.rank_ends(self._spec, self.state, rank, code) == ABORT

    def _check_absent(self, world: World) -> None:
        if world.absent and world.absent.programs < world.programs and not world.abandoned:
            self._fault(causes.left_before_init(world.absent))

    def _on_lost(self, host: Host) -> None:
        self.events.emit(events.HostLost(host))
        if fault_policy.host_lost(self.state, host) == ABORT:
            there = (rank for rank in self.state.ranks if rank.host is host)
            running = [rank for rank in there if not (rank.exited or rank.world.cancelled)]
            cause = causes.host_lost(host, running)
            if not self._spec.params.recovers:
                (self._fault if self.state.debugging else self.end)(cause)
            elif running and self.state.phase == RUNNING:
                self._lose_with_host(running, cause)
            else:
                self.events.emit(events.RanksLost((), cause))
                if not fault_policy.forgives_kills(self._spec):
                    self._tolerate(self.state.worlds[0], cause.status)
        self._check_reaped()

    def _lose_with_host(self, ranks: Sequence[JobRank], cause: Cause) -> None:
        for rank in ranks:
            rank.exited = True
            rank.world.running -= 1
        self._lose(ranks, cause, is_killed=True)
        self._stop_if_none_runs()

    def _on_reaped(self, host: Host, reaped: messages.Reaped) -> None:
        host.reaped, host.usage = True, (reaped.cpu_seconds, reaped.peak_bytes)
        self._check_reaped()

    # Ending

    def end(self, cause: Cause, number: int = signal.SIGTERM) -> None:
        self.state.cause = self.state.cause or cause
        self.state.final |= cause.final
        self._stop(number, self._spec.params.number("kill_grace"))

    def output_failed(self, what: str, error: OSError) -> None:
        if fault_policy.output_failed(self.state, error) == ABORT:
            self.end(causes.unwritable(what, error))

    def _fault(self, cause: Cause) -> None:
        if self.state.phase == RUNNING and not self.state.cause:
            self.state.cause, self.state.final, self._ended_by_rank = cause, cause.final, True
            self.events.emit(events.Faulted(cause))
            self._end_soon(cause)

    def _end_soon(self, cause: Cause) -> None:
        self._loop.after(
            _COURTESY_SECONDS, lambda: (self._end_soon if self.state.debugging else self.end)(cause)
        )

    def _enter(self, phase: str) -> None:
        self.state.phase = phase
        self.events.emit(events.PhaseChanged(phase))

    def _stop(self, number: int, grace: float) -> None:
        if self.state.phase != RUNNING:
            return
        self.state.stopped_at = time.monotonic()
        self._enter(STOPPING)
        self._hosts.takes_more = False
        own = messages.Stop(number, grace)
        other = messages.Stop(0, grace) if self._scheduler_keeps_time else own
        call_each(  # not `ask`: the first answer is enough
            (host.link_end, own if host.link.is_child else other, self._stop_was_heard)
            for host in list(self._hosts.connected)
        )
        self._await_reaping(int(grace + KILL_SECONDS) + 3)

    def _stop_was_heard(self, _: object) -> None:
        self.state.stop_heard = True

    def _await_reaping(self, seconds: int) -> None:
        """Count in turns of the loop, so that time spent suspended does not count."""
        if seconds:
            left = seconds if self._scheduler_keeps_time else seconds - 1
            self._loop.after(1, lambda: self._await_reaping(left))
            return
        for host in [host for host in self._hosts.connected if not host.reaped]:
            host.link_end.close("it did not answer when told to stop")

    def _check_reaped(self) -> None:
        if self.state.phase == STOPPING and all(host.reaped for host in self._hosts.connected):
            self._enter(DRAINING)
