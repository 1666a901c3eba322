"""A task that runs on another host, under a supervisor that `host_daemon` has forked.

The task runner first offers it, and only then has it run. So a host that is lost before it has
answered the offer has certainly not begun the task.
"""

from __future__ import annotations

import json
import os
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from rte.base import param_sources, processes
from rte.base.errors import RteError
from rte.batch.captures import Capture
from rte.batch.embedded import host_link
from rte.batch.model import FAILED, LOST, PENDING, Need, Outcome, Seat
from rte.batch.task import attempt, exports
from rte.batch.task.program import NOT_FOUND, Program
from rte.batch.task.supervisor import Supervisor
from rte.launcher import gpus
from rte.protocol import messages
from rte.protocol.link import NO_RANK, STDOUT, LinkEnd

_WINDOW = 1 << 20  # of output that may be on its way
_TRIES = 3  # a link may be leaving just as it is called


class OfferTask(messages.Call[bool]):
    """Say whether the task can run here. An mpirun needs the same rte, and its directory."""

    once: bool
    python: str
    directory: str


class RunTask(messages.Call["Mapping[str, Any]"]):
    """The answer is an `Outcome`."""

    program: Mapping[str, Any]
    need: Mapping[str, Any]
    python: str
    env: Mapping[str, str]
    umask: int


class StopTask(messages.Message):
    outcome: Mapping[str, Any]


class WarnTask(messages.Message):
    number: int
    ranks_only: bool


class RemoteTask:
    """The task runner's end."""

    _link: LinkEnd

    def __init__(self, supervisor: Supervisor, seat: Seat, output: int) -> None:
        self._supervisor = supervisor
        self._seat = seat
        self._output = output
        self._unreachable = ""
        self._channel: socket.socket | None = None

    def offer(self, queue: str, capture: Capture, env: Mapping[str, str]) -> Outcome | bool:
        """Return whether the host takes it, or else how it has ended before it began."""
        try:
            self._params = params = param_sources.load(env=env)
        except RteError:  # mpirun will say what is wrong with them
            return False
        if params.exports or params.text("mca_base_env_list") or params.text("orte_launch_agent"):
            return False  # only an mpirun on this host can obey those
        supervisor = self._supervisor
        for _ in range(_TRIES):
            self._channel = channel = host_link.connect(queue, self._seat, env)
            if channel is None:
                continue
            fd = channel.fileno()
            self._link = LinkEnd(supervisor.loop, fd, fd, self._hear, self._write, lambda _: None)
            answers: list[bool | None] = []
            self._link.call(
                OfferTask(capture.program.once, capture.python, env["PWD"]), answers.append
            )
            supervisor.loop.run_until(lambda: answers or supervisor.told_to_stop)  # noqa: B023
            if answers == [True] and not supervisor.told_to_stop:
                return True
            self._link.close("")
            channel.close()
            if self._unreachable:
                return Outcome(PENDING, 0, down={self._seat.host: self._unreachable})
            if supervisor.told_to_stop or answers == [False]:
                break
        return supervisor.told_to_stop or False

    def run(self, capture: Capture, need: Need, env: Mapping[str, str]) -> Outcome:
        program, host = capture.program, self._seat.host
        env = exports.for_another_host(program, env) | self._params.environment()
        call = RunTask(program.as_dict(), need.as_dict(), capture.python, env, capture.umask)
        answers: list[Mapping[str, Any] | None] = []
        self._supervisor.delegate = self
        self._link.call(call, answers.append)
        self._supervisor.loop.run_until(lambda: answers)
        self._supervisor.delegate = None
        if answers[0]:
            return Outcome(**answers[0])
        lost = Outcome.imposed(LOST, f"lost {host}, or the process that watched over the job there")
        return lost.replace(down={host: "it was lost while a job ran there"})

    def stop(self, why: Outcome) -> None:
        self._link.send(StopTask(why.as_dict()))

    def warn(self, number: int, ranks_only: bool) -> None:
        self._link.send(WarnTask(number, ranks_only))

    def _hear(self, message: messages.Message) -> None:
        if isinstance(message, host_link.Unreachable):
            self._unreachable = message.reason

    def _write(self, _kind: int, _rank: int, data: bytes) -> None:
        self._link.send(messages.Credit(STDOUT, len(data)))
        try:
            while data:
                data = data[os.write(self._output, data) :]
        except OSError as error:
            self.stop(Outcome(FAILED, 1, f"its output could not be written: {error.strerror}"))


def serve(channel: socket.socket, package_path: Sequence[str]) -> None:
    """Be the far end. `package_path` has the copies of rte and psutil, if they were shipped."""
    _FarEnd(channel, package_path).serve()


class _FarEnd:
    def __init__(self, channel: socket.socket, package_path: Sequence[str]) -> None:
        self._package_path = package_path
        self._supervisor = Supervisor()
        self._loop, fd = self._supervisor.loop, channel.fileno()
        self._link = LinkEnd(self._loop, fd, fd, self._obey, lambda *_: None, self._abandoned)
        self._call: RunTask | None = None
        self._pipe, self._output = os.pipe()
        self._credit = _WINDOW
        os.set_blocking(self._pipe, False)

    def serve(self) -> None:
        self._loop.run_until(lambda: self._call)
        assert self._call
        self._loop.on_readable(self._pipe, self._pass_on)
        outcome = self._run(self._call)
        while self._pass_on():
            continue
        self._call.answer(outcome.as_dict())
        self._link.outbox.when_empty(lambda: self._link.close("done"))
        self._loop.run_until(lambda: False)

    def _run(self, call: RunTask) -> Outcome:
        program, host = Program(**call.program), os.uname().nodename
        env = {**os.environ, **call.env}
        seat, *others = json.loads(env["RTE_ALLOCATION"])
        if seat["gpus"] is not None:
            env |= gpus.variables(seat["gpus"], env)
        if not program.once:  # the pool's name for this host may mean nothing here
            here = seat | {"host": host, "user": None, "port": None}
            env["RTE_ALLOCATION"] = json.dumps([here, *others])
        if search := ":".join(filter(None, [env.get("PYTHONPATH"), *self._package_path])):
            env["PYTHONPATH"] = search
        os.umask(call.umask)
        try:
            os.chdir(env["PWD"])
        except OSError as error:
            cause = f"on {host}, the directory {env['PWD']} cannot be entered: {error.strerror}"
            attempt.say(self._output, f"{cause}. 'rte submit --ship' copies it there")
            return Outcome(FAILED, NOT_FOUND, cause)
        for notice in exports.missed(program, env):
            attempt.say(self._output, notice)
        need = Need(**call.need)
        ranks = need.ranks_on(Seat(**seat))
        return attempt.run(self._supervisor, program, need, call.python, env, ranks, self._output)

    def _obey(self, message: messages.Message) -> None:
        match message:
            case OfferTask():
                is_alike = message.python == sys.executable and not self._package_path
                message.answer(message.once or (is_alike and os.path.isdir(message.directory)))
            case RunTask():
                self._call = message
            case StopTask():
                self._supervisor.stop(Outcome(**message.outcome))
            case WarnTask():
                self._supervisor.warn(message.number, message.ranks_only)
            case messages.Credit():
                self._credit += message.size
                self._loop.on_readable(self._pipe, self._pass_on)

    def _pass_on(self) -> bool:
        """Return whether there was any output."""
        with suppress(BlockingIOError):
            self._link.send_data(STDOUT, NO_RANK, data := os.read(self._pipe, 1 << 16))
            self._credit -= len(data)
            if self._credit <= 0:
                self._loop.on_readable(self._pipe, None)
            return True
        return False

    def _abandoned(self, _reason: str) -> None:
        """Without its task runner, the task may already be running again elsewhere."""
        processes.kill_descendants()
        os._exit(0)
