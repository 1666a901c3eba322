"""The daemon: it does what the head asks, and tells it what the ranks do. It decides nothing,
except that its ranks die with it when the head or the guardian is gone.
"""

from __future__ import annotations

import os
import resource
import signal
from collections import deque
from functools import partial

from rte.base import processes
from rte.base.loop import Loop
from rte.launcher import hostinfo
from rte.launcher.daemon import inspection
from rte.launcher.daemon.groups import Groups
from rte.launcher.daemon.launch import Launch
from rte.launcher.daemon.rank_server import RankServer
from rte.launcher.daemon.stdio import Feeder, Forwarder
from rte.protocol import messages
from rte.protocol.link import NO_RANK, STDERR, STDOUT, LinkEnd
from rte.protocol.pmi_wire import file_identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.launcher.daemon.fork_server_client import ForkServerClient
    from rte.launcher.daemon.heartbeat import HeadWatch
    from rte.launcher.daemon.notices import News
    from rte.launcher.daemon.rank import LocalRank
    from rte.launcher.daemon.torch_port import Offer
    from rte.launcher.daemon.trace_forwarder import TraceForwarder
    from rte.protocol.plan import Plan, SharedPlan

_OOM_SECONDS = 30  # the kernel counts a victim first, and may take this long to free its memory
_POLL_SECONDS, _POLLS_FOR_KILL = 0.01, 3000  # the same wait


class Daemon:
    _output: dict[int, Forwarder]
    _input: Feeder
    _outline: SharedPlan

    def __init__(
        self, read_fd: int, write_fd: int, guardian_ended: int, early: ForkServerClient | None
    ) -> None:
        self._file_limit = _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        self._read_fd = read_fd
        self._early = early
        self._offer: Offer | None = None
        self._loop = loop = Loop()
        self._link = link = LinkEnd(
            loop,
            read_fd,
            write_fd,
            on_message=self._obey,
            on_data=lambda _kind, _rank_id, data: self._input.feed(data),
            on_end=lambda _reason: None,
        )
        self._output = {kind: Forwarder(loop, link, kind) for kind in (STDOUT, STDERR)}
        self._input = Feeder(loop, link)
        self._servers: dict[int, RankServer] = {}
        self._launches: dict[int, Launch] = {}
        self._running: dict[int, LocalRank] = {}  # by pid
        self._groups = Groups(loop)
        self._traces: TraceForwarder | None = None
        self._oom_kills = deque([processes.oom_kills()], _OOM_SECONDS)  # one reading a second
        self._head_watch: HeadWatch | None = None
        self._failures: list[messages.Failed] = []  # for the worlds that are yet to come
        self._first_id = 0  # of this host's first rank
        self._paused = False
        self._stopping = False
        self._logs = False

        loop.on_readable(guardian_ended, self._guardian_ended)
        loop.every(1.0, lambda: self._oom_kills.append(processes.oom_kills()))
        inspection.watch_stops(loop, lambda: () if self._paused else self._ranks(), self._stopped)
        loop.on_signal(signal.SIGCHLD, lambda: processes.reap(self._exited))
        for number in processes.ENDINGS:
            loop.on_signal(number, partial(link.send, messages.Signalled(number)))
        for number in processes.WARNINGS:  # a scheduler sends them to every process
            signal.signal(number, signal.SIG_IGN)
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def serve(self) -> bool:
        """Return whether the head was still there to be told `Done`."""
        loop, link = self._loop, self._link
        loop.run_until(self._is_over)
        self._groups.signal(signal.SIGKILL)
        survivors = processes.kill_descendants(self._exited)
        self._input.report()
        for launch in self._launches.values():
            for directory in launch.remove_new_directories():
                link.send(messages.Notice(f"the ranks left files in {directory}"))
        link.send(messages.Reaped(survivors, *processes.reaped_usage()))
        for forwarder in self._output.values():
            forwarder.finish()
        forwarders = self._output.values()
        loop.run_until(lambda: not link.open or all(each.finished for each in forwarders))
        if self._traces:
            self._traces.finish()
        heard = link.open
        link.send(messages.Done())
        link.outbox.when_empty(lambda: link.close("done"))
        loop.run_until(lambda: not link.open)
        return heard

    def _obey(self, message: messages.Message) -> None:
        match message:
            case messages.Credit():
                self._output[message.kind].grant(message.size)
            case messages.Outline():
                self._outline = message.plan
            case messages.Prepare():
                self._prepare({**self._outline, **message.plan}, message)
            case messages.Release():
                self._release(message)
            case messages.Cancel():
                self._cancel(message.world)
            case messages.LeaveFence():
                self._servers[message.world].finish_fence(message.values, message.held_back)
            case messages.Failed() | messages.Revoked() | messages.Agreed():
                self._tell_ranks(message)
            case messages.Expel():
                expelled = [rank for rank in self._ranks() if rank.id == message.rank_id]
                self._groups.signal(signal.SIGKILL, expelled)
            case messages.Stop():
                self._stop(message.number, message.grace)
                message.answer(None)
            case messages.Signal():
                self._forward_signal(message.number)
            case messages.Pause() | messages.Resume():
                self._paused = isinstance(message, messages.Pause)
                self._groups.signal(signal.SIGSTOP if self._paused else signal.SIGCONT)
                message.answer(None)
            case messages.Watch():
                self._watch_head(message.timeout, message.by_ssh)
            case messages.Ping():
                message.answer(None)
            case messages.LimitMemory():
                self._limit_memory(message)
            case messages.Probe():
                message.answer(hostinfo.gather())
            case messages.Survey():
                message.answer(inspection.rest(self._running.values()))
            case messages.Describe():
                message.answer(inspection.describe(self._ranks()))
            case messages.Measure():
                inspection.measure(self._loop, self._ranks(), message.answer)
            case messages.Stacks():
                message.answer(inspection.stacks(self._ranks(), self._first_id))
            case messages.Visit():
                from rte.launcher.daemon import debug_sessions

                message.answer(debug_sessions.visit(self._ranks(), message.rank_id))
            case messages.Interrupt():
                for server in self._servers.values():
                    if server.debug_sessions:
                        server.debug_sessions.interrupt(message)
            case messages.OfferPort():
                from rte.launcher.daemon import torch_port

                self._offer = torch_port.offer(self._loop, message)
            case messages.TryPort():
                from rte.launcher.daemon import torch_port

                torch_port.Trial(self._loop, message)
            case messages.StartLog():
                self._logs = True
                self._log("the daemon is process {}, under guardian {}", os.getpid(), os.getppid())
            case _:
                raise TypeError(f"a daemon takes no {type(message).__name__}")

    def _log(self, template: str, *values: object) -> None:
        if self._logs:
            self._link.send(messages.Logged(template.format(*values)))

    def _is_over(self) -> bool:
        return not self._link.open or self._groups.grace_is_over()

    def _ranks(self) -> list[LocalRank]:
        return list(self._running.values())

    # Starting

    def _prepare(self, plan: Plan, call: messages.Prepare) -> None:
        if not self._launches:
            self._first_id = plan["first_id"] + plan["ranks"][0]["rank"]
        if self._offer and plan["torch"]:
            self._offer.stop_answering()
        if plan["umask"] is not None:
            os.umask(plan["umask"])
        server = self._servers[plan["world"]] = RankServer(
            self._loop, self._link, plan, self._start_trace_forwarder
        )
        for failed in self._failures:
            server.pass_on(failed)
        launch = self._launches[plan["world"]] = Launch(
            self._loop,
            plan,
            server.address,
            server.port,
            len(self._running),
            self._file_limit,
            partial(self._forked, server),
        )
        early, self._early = self._early, None
        launch.prepare(early, call.answer)
        for each in launch.fork_servers:
            self._log("process {} forks the ranks of {}", each.pid, each.program.executable)
            self._output[STDOUT].add(each.stdout, NO_RANK)
            self._output[STDERR].add(each.stderr, NO_RANK)
        for text in launch.notices:
            self._link.send(messages.Notice(text))

    def _forked(self, server: RankServer, number: int, pid: int, fds: dict[str, int]) -> None:
        rank = self._running[pid] = server.ranks[number]
        rank.pid = pid
        rank.mark("forked")
        self._log("rank {} is process {}", number, pid)
        self._groups.add(rank, fds["lifeline"])
        for name, kind in (("stdout", STDOUT), ("stderr", STDERR)):
            if name in fds:
                rank.files[name] = file_identity(fds[name])
                self._output[kind].add(fds[name], rank.id)
        if "stdin" in fds:
            self._input.add(fds["stdin"])
        if "pmi" in fds:
            server.adopt(fds["pmi"], rank, pid)
        if server not in self._servers.values():  # its world has been cancelled
            processes.signal_group(pid, signal.SIGKILL)

    def _start_trace_forwarder(self) -> TraceForwarder:
        from rte.launcher.daemon.trace_forwarder import TraceForwarder

        self._traces = self._traces or TraceForwarder(self._loop, self._link)
        return self._traces

    def _release(self, call: messages.Release) -> None:
        ranks = self._servers[call.world].ranks.values()

        def released(refusal: messages.Refusal | None) -> None:
            for rank in ranks:
                rank.refused = refusal is not None
            call.answer(refusal)

        for rank in ranks:
            rank.mark("released")
        self._launches[call.world].release(released)

    def _cancel(self, world: int) -> None:
        for pid in self._launches[world].unreaped:
            processes.signal_process(pid, signal.SIGKILL)
        server = self._servers.pop(world)
        server.close()
        self._groups.signal(signal.SIGKILL, server.ranks.values())

    # Running

    def _forward_signal(self, number: int) -> None:
        for rank in self._running.values():
            rank.forward(number)

    def _tell_ranks(self, news: News) -> None:
        if isinstance(news, messages.Failed):
            self._failures.append(news)
        for server in self._servers.values():
            server.pass_on(news)

    def _stopped(self, rank: LocalRank, pid: int) -> None:
        if rank.aborted:  # we stopped it ourselves
            return
        text = f"rank {rank.number} has been stopped by a signal: `kill -CONT {pid}` resumes it"
        self._link.send(messages.Notice(text))

    def _limit_memory(self, call: messages.LimitMemory) -> None:
        from rte.base import memory

        def exceeded() -> None:
            call.answer(True)
            self._groups.signal(signal.SIGKILL)

        memory.watch(self._loop, call.limit, exceeded)

    def _watch_head(self, timeout: float, by_ssh: bool) -> None:
        from rte.launcher.daemon.heartbeat import HeadWatch

        self._head_watch = self._head_watch or HeadWatch(
            self._loop, self._link, self._read_fd, lambda: self._paused
        )
        self._head_watch.expect(timeout, by_ssh)

    def _exited(self, pid: int, code: int) -> None:
        if self._early and self._early.pid == pid:
            self._early.dismiss()
            self._early = None
        for launch in self._launches.values():
            launch.read()  # it may have sent its pid, or why it failed, just before
            if pid in launch.unreaped:
                launch.fork_server_ended(pid, code)
                return
        if rank := self._running.pop(pid, None):
            self._groups.leader_exited(rank)
            has_failed = code or (rank.holder and not rank.finalized)
            if has_failed and self._outline["recovers"] and not (rank.refused or self._stopping):
                self._groups.signal(signal.SIGKILL, [rank])
                self._report_once_gone(rank, code, _POLLS_FOR_KILL)
            elif not rank.refused:  # or its status could reach the head before the reason
                self._report_exit(rank, code)
        elif code < 0:
            for launch in self._launches.values():
                launch.stranger_killed()
        self._groups.forget_empty()

    def _report_once_gone(self, rank: LocalRank, code: int, polls: int) -> None:
        """A program that has outlived its wrapper could still write to the other ranks' memory."""
        is_apart = rank.holder not in (0, rank.pid) and not rank.finalized
        if is_apart and polls and processes.signal_process(rank.holder, signal.SIGKILL):
            self._loop.after(_POLL_SECONDS, lambda: self._report_once_gone(rank, code, polls - 1))
        else:
            self._report_exit(rank, code)

    def _report_exit(self, rank: LocalRank, code: int) -> None:
        rank.exited = True
        rank.mark("exited")
        for world, server in self._servers.items():
            if server.ranks.get(rank.number) is rank:
                server.catch_up(rank)
                if world and all(each.exited for each in server.ranks.values()):
                    server.close()
        killed = code in (-signal.SIGKILL, 128 + signal.SIGKILL)
        self._link.send(
            messages.Exited(
                rank_id=rank.id,
                code=code,
                finalized=rank.finalized,
                out_of_memory=killed and processes.oom_kills() > self._oom_kills[0],
                crash=rank.crash(),
                moments=rank.moments() if self._outline["timed"] else {},
            )
        )
        rank.close_page()

    # Ending

    def _stop(self, number: int, grace: float) -> None:
        self._stopping = True
        self._groups.stop(number, grace)

    def _guardian_ended(self) -> None:
        self._link.close("the guardian has ended")
        os.write(2, b"The daemon's guardian was killed.\n")
