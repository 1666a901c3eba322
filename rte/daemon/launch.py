"""Start one world's ranks on this host, in two steps so that none runs unless all hosts can.

`Launch.prepare` ends with every rank forked and waiting, and `Launch.release` lets them go. Each
step reports None or a refusal. `rte.daemon.starter` is the other end.
"""

from __future__ import annotations

import _socket
import errno
import marshal
import os
import resource
import signal
from contextlib import suppress

from rte.daemon import environment, processes, program, sockets, starter
from rte.errors import RteError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, NoReturn

    from rte.daemon.channel import Answer
    from rte.daemon.loop import Loop

_FILES_PER_RANK = 8  # stdio, the lifeline, two ways to the registry, the status page, the dumps
_SPARE_FILES = 32


def raise_file_limit() -> tuple[int, int]:
    """Take all the descriptors that the hard limit allows. Return the limits as they were."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return soft, hard


def check_file_limit(ranks: int) -> None:
    needed = ranks * _FILES_PER_RANK + _SPARE_FILES
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if needed > limit:
        raise RteError(
            f"{ranks} ranks need {needed} open files, but the hard limit is {limit}",
            remedy="Raise it (`ulimit -n`, or nofile in limits.conf), or start fewer ranks here.",
        )


def refusal(error: RteError) -> dict[str, object]:
    return {"message": error.message, "remedy": error.remedy.strip(), "status": error.status}


class Launch:
    """The starters of one world, and the ranks that have not been released yet."""

    def __init__(
        self,
        loop: Loop,
        plan: Mapping[str, Any],
        on_forked: Callable[[int, int, dict[str, int]], object],
    ) -> None:
        self.notices: set[str] = set()
        self.starters: set[int] = set()  # pids, until they are reaped
        self._loop = loop
        self._plan = plan
        self._on_forked = on_forked
        self._unforked = len(plan["ranks"])
        self._released = False
        self._answer: Answer | None = None
        self._socket, self._far_socket = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)

    def prepare(
        self,
        address: str,
        ranks_before: int,
        file_limit: tuple[int, int],
        stdio: tuple[int, int],
        answer: Answer,
    ) -> None:
        """`stdio` takes what the starters themselves print."""
        self._answer = answer
        try:
            check_file_limit(ranks_before + self._unforked)
            apps = sorted({placed["app"] for placed in self._plan["ranks"]})
            for job in [self._describe(app, address, ranks_before, file_limit) for app in apps]:
                self._fork_starter(*job, stdio)
        except RteError as error:
            self._settle(refusal(error))
        except OSError as error:
            self._refuse(str(error))
        self._far_socket.close()
        self._loop.on_readable(self._socket.fileno(), self.read)

    def release(self, answer: Answer) -> None:
        self._answer = answer
        self._released = True
        if self._socket.fileno() < 0:  # every rank has been killed meanwhile
            self._settle(None)
        else:
            self._socket.shutdown(_socket.SHUT_WR)

    def starter_ended(self, pid: int, code: int) -> None:
        self.starters.remove(pid)
        if code < 0:
            self._refuse(
                f"the process that forks them was killed by {processes.signal_name(-code)}"
            )
        elif code:
            self._refuse(f"the process that forks them exited with status {code}")
        self._check_prepared()

    def stranger_killed(self) -> None:
        """It may be a rank that we had not heard from yet, and would wait for for ever."""
        if self._unforked:
            self._refuse("one was killed as it was being set up")

    def read(self) -> None:
        while self._socket.fileno() >= 0:
            try:
                data, fds = sockets.receive(self._socket)
            except BlockingIOError:
                return
            if not data:  # every starter and rank has closed its end, by exec or by exit
                self._loop.on_readable(self._socket.fileno(), None)
                self._socket.close()
                if self._released:
                    self._settle(None)
            elif "error" in (message := marshal.loads(data)):
                self._refuse(message["error"])
            else:
                self._unforked -= 1
                named = dict(zip(message["fds"], fds, strict=True))
                self._on_forked(message["rank"], message["pid"], named)
                self._check_prepared()

    def _check_prepared(self) -> None:
        if not (self._unforked or self.starters or self._released):
            self._settle(None)

    def _refuse(self, reason: str) -> None:
        remedy = ""
        if os.strerror(errno.EAGAIN) in reason:
            remedy = "The limit on processes has been reached: see `ulimit -u`."
        self._settle(refusal(RteError(f"ranks could not start: {reason}", remedy)))

    def _settle(self, result: object) -> None:
        if answer := self._answer:
            self._answer = None
            answer(result)

    def _describe(
        self, app: int, address: str, ranks_before: int, file_limit: tuple[int, int]
    ) -> tuple[program.Program, dict[str, str], starter.Orders]:
        plan = self._plan
        wanted = plan["apps"][app]
        found = program.find(wanted, {**os.environ, **wanted["env"]}, plan["remote"])
        if found.notice:
            self.notices.add(found.notice)
        if not plan["fork_server"]:
            found = found.replace(import_directory=None)
        if plan["preload"] and found.import_directory is None:
            self.notices.add(f"--preload does nothing for {wanted['argv'][0]}, which is not forked")

        env = environment.for_app(plan, app, found.directory)
        share = environment.core_share(ranks_before + len(plan["ranks"]))
        ranks = [
            {
                "rank": placed["rank"],
                "cpus": placed["cpus"],
                "reads_stdin": plan["stdin"] in ("all", placed["rank"]),
                "env": environment.for_rank(placed, ranks_before + placed["local_rank"], address),
            }
            for placed in plan["ranks"]
            if placed["app"] == app
        ]
        # One figure serves the app, because a preloaded library sizes its pool before the fork.
        widths = [len(rank["cpus"]) for rank in ranks if rank["cpus"]]
        sharing = len(ranks) // max(1, len({tuple(rank["cpus"] or ()) for rank in ranks}))
        threads = max(1, min(widths) // sharing) if widths else share
        env |= environment.thread_pools(env, threads)

        soft, hard = file_limit  # a rank may come to hold a few descriptors for each peer
        orders = {
            "ranks": ranks,
            "file_limit": (max(soft, min(hard, 4 * plan["size"] + 2 * _SPARE_FILES)), hard),
            "pmi_fd": found.import_directory is None or plan["mpi"] == "system",
            "runtime": plan["mpi"] == "rte",
            "preload": plan["preload"],
            "program_directory": found.import_directory,
            "terminal": plan["terminal"] and tuple(plan["terminal"]),
            "merge_stderr": plan["merge_stderr"],
        }
        return found, env, orders

    def _fork_starter(
        self,
        found: program.Program,
        env: dict[str, str],
        orders: starter.Orders,
        stdio: tuple[int, int],
    ) -> None:
        if pid := os.fork():
            self.starters.add(pid)
            return
        try:
            _shed_the_daemon(self._far_socket.fileno(), stdio)
            os.chdir(found.directory)
            if found.import_directory is not None:
                _exec_fork_server(found, env, orders, self._far_socket.fileno())
            os.environ.clear()
            os.environ.update(env)
            starter.become_rank(self._far_socket, orders)
            _exec(found)
        except BaseException as error:
            starter.refuse(self._far_socket, error)


def _shed_the_daemon(socket_fd: int, stdio: tuple[int, int]) -> None:
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    # Python notes at its start whether stdin can seek, and a rank's may be a pipe.
    for target, fd in enumerate((os.pipe()[0], *stdio)):
        os.dup2(fd, target)
    processes.close_all_but(socket_fd)


def _exec_fork_server(
    found: program.Program, env: dict[str, str], orders: starter.Orders, socket_fd: int
) -> NoReturn:
    orders_fd = os.memfd_create("rte-orders", 0)
    os.pwrite(orders_fd, marshal.dumps(orders), 0)
    os.set_inheritable(socket_fd, True)
    env[starter.SERVER_VARIABLE] = f"{socket_fd} {orders_fd}"
    os.execve(found.executable, found.argv, env)


def _exec(found: program.Program) -> NoReturn:
    try:
        os.execv(found.executable, found.argv)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a script with no #! line, which a shell would run too
            os.execv("/bin/sh", ("sh", found.executable, *found.argv[1:]))
        reason = "its interpreter is missing" if error.errno == errno.ENOENT else error.strerror
        raise OSError(f"{found.executable}: {reason}") from None
