"""Spawn: the root opens a port and has the children started, and their Init connects to it.

Under our mpirun they become another world of the same job. Any other process starts an mpirun.
"""

import atexit
import json
import os
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from operator import index
from typing import TYPE_CHECKING, Any, TypedDict

from rte.base import linux
from rte.mpi.base import pmi_session
from rte.mpi.base.constants import ERR_ARG, ERR_PORT, ERR_PROC_FAILED, ERR_SPAWN, SUCCESS
from rte.mpi.base.errors import Error, error
from rte.mpi.base.threads import start_service
from rte.mpi.binding.core import process
from rte.mpi.coll import kinds
from rte.mpi.context import connected_jobs
from rte.mpi.context.state import CommState
from rte.mpi.dynamic import addresses, keys, ports
from rte.mpi.dynamic.intercomm import LeaderExchange, at_leader, join_groups
from rte.mpi.dynamic.parents import PORT_KEY, PORT_VARIABLE
from rte.mpi.runtime import lifecycle
from rte.mpi.runtime.info import Info, hints_in
from rte.protocol import pmi_wire
from rte.protocol.pmi_client import Client

if TYPE_CHECKING:
    from subprocess import Popen

# Open MPI's mpirun leaves its flags in the ranks' variables, but these were for the parents.
_OF_THE_PARENTS = (
    *("OMPI_MCA_rmaps", "OMPI_MCA_hwloc", "OMPI_MCA_pmix_server_uri"),
    *(f"OMPI_MCA_orte_{word}" for word in ("tag", "timestamp", "output", "xml", "max", "enable")),
)
_TIME_FOR_OWN_CAUSE = 1  # Ctrl-C reaches parents and children alike
_TIME_FOR_LAST_OUTPUT = 2
_GOODBYE = b"\0"


class App(TypedDict):
    argv: list[str]
    count: int
    info: dict[str, str]


def spawn(state: CommState, root: int, *programs: Any) -> tuple[CommState, list[list[int]]]:
    """`programs` are Spawn_multiple's first four arguments. Also return its error codes."""
    apps: list[App] = []
    codes: list[list[int]] = []
    own_mpirun: _OwnMpirun | None = None
    with ExitStack() as cleanup:

        def open_exchange() -> LeaderExchange:
            nonlocal own_mpirun
            for app in _read_apps(*programs):
                count = keys.soft_count(app["info"], app["count"])
                codes.append([SUCCESS] * count + [ERR_SPAWN] * (app["count"] - count))
                apps.append(App(argv=app["argv"], count=count, info=keys.reduced(app["info"])))
            port = ports.Port()
            cleanup.callback(port.close)
            if (registry := pmi_session.registry) and registry.ours:
                world = _ask_launcher(registry, apps, port)
                if registry.recovers:
                    return _MortalChildren(registry, world, cleanup).meet(port)
            else:
                own_mpirun = _OwnMpirun(apps, port)
            child = cleanup.enter_context(port.next_caller())
            if own_mpirun:
                own_mpirun.lifeline = child.dup()
            return ports.exchange_over(child.fileno(), speak_first=True)

        made = join_groups(state, root, open_exchange, kinds.SPAWN)
        if own_mpirun:
            own_mpirun.job = made.endpoints[0].job
        return made, at_leader(state, root, lambda: codes, kinds.SPAWN)


def _read_apps(commands: Any, args: Any, maxprocs: Any, info: Any) -> list[App]:
    def each(given: Any, what: str, count: int | None = None) -> list[Any]:
        if isinstance(given, str | bytes):
            raise error(ERR_ARG, f"{what} must be a list, not {given!r}", ValueError)
        items = list(given)
        if count not in (None, len(items)):
            raise error(ERR_ARG, f"{len(items)} {what} for {count} commands", ValueError)
        return items

    try:
        commands = each(commands, "commands")
        count = len(commands)
        if not hasattr(maxprocs, "__len__"):
            maxprocs = [1 if maxprocs is None else maxprocs] * count
        apps = [
            App(
                argv=[os.fsdecode(word) for word in (command, *each(words or (), "args"))],
                count=index(ranks),
                info=hints_in(hints),
            )
            for command, words, ranks, hints in zip(
                commands,
                each([()] * count if args is None else args, "lists of args", count),
                each(maxprocs, "maxprocs", count),
                each([info] * count if isinstance(info, Info | None) else info, "infos", count),
                strict=True,
            )
        ]
    except TypeError as refusal:
        raise error(ERR_ARG, f"cannot read what to spawn: {refusal}", TypeError) from None
    if min((app["count"] for app in apps), default=0) < 1:
        raise error(ERR_ARG, "a spawn needs a command, and a maxprocs of 1 or more for each")
    return apps


def _ask_launcher(registry: Client, apps: Sequence[App], port: ports.Port) -> str:
    """Return the name of the children's world."""
    values = {PORT_KEY: port.name, addresses.FAMILY_KEY: addresses.family()}
    placed = [{**app, "info": {**app["info"], **_paths(app)}} for app in apps]
    request = pmi_wire.escape(json.dumps({"apps": placed, "values": values}))
    reply = registry.ask("rte_spawn", request=request)
    if reply.get("rc") != "0":
        raise error(ERR_SPAWN, pmi_wire.unescape(reply.get("msg", "")))
    return reply["world"]


def _paths(app: App) -> dict[str, str]:
    """Children start where the root is now, which need not be where it started."""
    info = {"wdir": "", **app["info"]}
    return {key: os.path.abspath(info[key]) for key in ("wdir", "hostfile") if key in info}


class _MortalChildren:
    """The root's side of a Spawn in a job that outlives a failure.

    If a child is lost within Init, the launcher ends them all. It does so too if Spawn raises here.
    """

    def __init__(self, registry: Client, world: str, cleanup: ExitStack) -> None:
        from rte.protocol import recovery

        self._registry, self._world, self._cleanup = registry, world, cleanup
        self._leader = process.find(bytes.fromhex(recovery.job_of(world)), 0)

    def meet(self, port: ports.Port) -> LeaderExchange:
        self._cleanup.push(self._abandon_on_error)
        connection = port.next_caller(self._check)
        self._cleanup.callback(ports.hang_up, connection)
        swap = ports.exchange_over(connection.fileno(), self._check, speak_first=True)

        def exchange(value: Any) -> Any:
            try:
                return swap(value)
            except Error as failure:
                raise (self._loss() if failure == ERR_PORT else failure) from None

        return exchange

    def _check(self) -> None:
        from rte.mpi.binding.core import failures

        if self._leader in failures.so_far():
            raise self._loss()

    def _loss(self) -> Error:
        return error(ERR_PROC_FAILED, "a spawned rank was lost before its Init was over")

    def _abandon_on_error(self, _: object, failure: BaseException | None, __: object) -> None:
        if failure:
            reason = pmi_wire.escape(str(failure) or type(failure).__name__)
            self._registry.ask("rte_spawn", abandon=self._world, reason=reason)


class _OwnMpirun:
    """The launcher of the children of a process that our mpirun did not start.

    As within one job, the failure of either side ends the other while they are connected.
    """

    job = b""
    lifeline: socket.socket | None = None  # see `_watch_parent`

    def __init__(self, apps: Sequence[App], port: ports.Port) -> None:
        import subprocess

        dropped = _OF_THE_PARENTS if "OMPI_COMM_WORLD_RANK" in os.environ else ()
        env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        try:
            with open(linux.memfd_create("words"), "w+") as words:
                json.dump(_command_line(apps), words)
                words.seek(0)
                self._process: Popen[bytes] = subprocess.Popen(
                    [sys.executable, "-P", "-m", "rte.cli.spawned"],
                    stdin=words,
                    env={**env, PORT_VARIABLE: port.name},
                )
        except (OSError, ValueError) as failure:
            raise error(ERR_SPAWN, f"cannot start mpirun: {failure}") from None
        self._pid = os.getpid()
        start_service(self._watch, port)
        lifecycle.finalizers.append(self._say_goodbye)
        atexit.register(self._wait_briefly)

    def _watch(self, port: ports.Port) -> None:
        status = self._process.wait()
        detail = f"they ended before MPI.Init; their mpirun's exit status was {status}"
        port.close(error(ERR_SPAWN, detail))
        if status:
            time.sleep(_TIME_FOR_OWN_CAUSE)
            if connected_jobs.is_connected_to(self.job) and not lifecycle.is_ending:
                pmi_session.abort(max(status, 1), "the processes that this one spawned have failed")
        if self.lifeline:
            self.lifeline.close()

    def _say_goodbye(self) -> None:
        if self.lifeline:
            with suppress(OSError):
                self.lifeline.send(_GOODBYE, socket.MSG_NOSIGNAL)

    def _wait_briefly(self) -> None:
        """Let children that are done finish their output before the shell's prompt returns."""
        deadline = time.monotonic() + _TIME_FOR_LAST_OUTPUT
        while self._pid == os.getpid() and self._process.returncode is None:
            if connected_jobs.is_connected_to(self.job) or time.monotonic() > deadline:
                return
            time.sleep(0.002)


def _command_line(apps: Sequence[App]) -> list[str]:
    words = ["--quiet", "--stdin", "none"]
    if not any("nooversub" in app["info"].get("map_by", "").lower() for app in apps):
        words.append("--oversubscribe")
    for app in apps:
        if "\0" in "".join(app["argv"]):
            raise error(ERR_SPAWN, "a command cannot hold a NUL")
        if ":" in app["argv"]:
            detail = "outside mpirun, no argument of a spawned program can be a lone ':'"
            raise error(ERR_SPAWN, f"{detail}; start this program with 'mpirun -n 1'")
        words += ["-x", PORT_VARIABLE, "-n", str(app["count"])]
        for key, value in app["info"].items():
            lines = value.split("\n") if key == "env" else [value]
            flag = keys.FLAGS[key]
            words += [flag if key == "ompi_preload_binary" else f"{flag}={line}" for line in lines]
        words += ["--", *app["argv"], ":"]
    return words[:-1]


def report_to_parents(world: CommState, port_name: str) -> CommState:
    connections: list[socket.socket] = []

    def open_exchange() -> LeaderExchange:
        connections.append(ports.call(port_name))
        return ports.exchange_over(connections[0].fileno(), speak_first=False)

    try:
        made = join_groups(world, 0, open_exchange, kinds.SPAWN)
    except Error as failure:
        if pmi_session.recovers:  # the launcher then ends only this world
            pmi_session.abort(1, str(failure))
        raise
    for connection in connections:
        start_service(_watch_parent, connection, made.endpoints[0].job)
    return made


def _watch_parent(lifeline: socket.socket, job: bytes) -> None:
    """Children that only poll would never notice that a parent outside their mpirun is dead."""
    with lifeline, suppress(OSError):
        if job in connected_jobs.of_same_mpirun or lifeline.recv(1) == _GOODBYE:
            return
    time.sleep(_TIME_FOR_OWN_CAUSE)
    if connected_jobs.is_connected_to(job) and not lifecycle.is_ending:
        pmi_session.abort(1, "the process that spawned these ranks has died")
