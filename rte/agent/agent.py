"""Reports from inside a Python process of a job to its daemon: stacks, exceptions and a slow exit.

It has no thread. It reaches the daemon at its PMI socket, with requests of its own that
`rte.launcher.daemon.rank_server` answers. If the daemon is gone, Python behaves as it would without
us.
"""

from __future__ import annotations

import _socket
import faulthandler
import io
import os
import sys

from rte.agent.exit_watch import ExitWatch
from rte.base import python_layout
from rte.base.after_import import after_import
from rte.protocol import pmi_client, pmi_wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any

_LONGEST_TRACEBACK = 200_000


def install() -> None:
    if pmi_wire.ADDRESS_VARIABLE not in os.environ or "PMI_RANK" not in os.environ:
        return
    agent = Agent(os.environ[pmi_wire.ADDRESS_VARIABLE], os.environ["PMI_RANK"])
    try:
        agent.attach()
    except OSError:
        return
    if isinstance(sys.stdout, io.TextIOWrapper) and _identity(1) == agent.stdout:
        sys.stdout.reconfigure(line_buffering=True)
    sys.excepthook = agent.report_exception
    ExitWatch(agent.report_wait_at_exit).install()
    if names := os.environ.get("RTE_WITHHELD"):
        from rte.agent import withheld

        withheld.watch(names.split(), agent.tell_user)
    after_import("threading", agent.watch_worker_pools)
    after_import("pdb", agent.adapt_pdb)
    if "RTE_PDB" in os.environ:
        from rte.agent import pdb_hooks

        pdb_hooks.install(agent.tell_user, _end_at_the_call)


class Agent:
    def __init__(self, address: str, rank: str) -> None:
        self.rank = rank
        self.stdout = ""  # which file the daemon reads as this rank's stdout
        self._address = address
        self._print_exception = sys.excepthook
        self._dumps = -1

    def attach(self) -> None:
        """Let the daemon read our stacks, and give faulthandler a way to it for a crash."""
        connection = self._connect()
        layout = ",".join(f"{name}:{value}" for name, value in python_layout.describe().items())
        try:
            memory = os.open("/proc/self/mem", os.O_RDONLY)
        except OSError:  # the process is not dumpable
            memory = os.open(os.devnull, os.O_RDONLY)
        attached = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, memory.to_bytes(4, sys.byteorder))]
        try:
            reply = self._exchange(connection, "rte_attach", {"layout": layout}, attached)
        finally:
            os.close(memory)
        self.stdout = reply.get("stdout", "")
        if reply.get("dumps") != "1":
            connection.close()
            return
        self._dumps = connection.detach()
        if not faulthandler.is_enabled():
            faulthandler.enable(self._dumps)
            os.register_at_fork(after_in_child=self._leave)

    def request(self, cmd: str, **fields: object) -> dict[str, str]:
        """Return the daemon's reply, which is empty if there was none."""
        try:
            connection = self._connect()
        except OSError:
            return {}
        try:
            return self._exchange(connection, cmd, fields, [])
        except OSError:
            return {}
        finally:
            connection.close()

    def tell_user(self, text: str) -> None:
        """The head shows it once, however many ranks say it."""
        self.request("rte_notice", text=pmi_wire.escape(text))

    def report_wait_at_exit(self, what: str, status: int) -> None:
        _flush_output()
        self.request("rte_awaits", what=pmi_wire.escape(what), status=status)

    def report_exception(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        _end_at_the_call(kind, traceback)
        if sys._getframe().f_back or _is_interactive():
            self._print_exception(kind, error, traceback)  # the program is going to carry on
        else:
            self._report_fatal(kind, error, traceback)

    def watch_worker_pools(self, threading: Any) -> None:
        """End the rank if the thread of an `mpi4py.futures` pool dies: its futures never finish."""

        def excepthook(failure: Any) -> None:
            if _is_interactive() or not _began_in_a_pool(failure.exc_traceback):
                print_exception(failure)
                return
            _end_at_the_call(failure.exc_type, failure.exc_traceback)
            self._report_fatal(failure.exc_type, failure.exc_value, failure.exc_traceback)
            _flush_output()
            os._exit(1)

        if hasattr(threading, "excepthook"):  # unless a file of the program's has that name
            print_exception, threading.excepthook = threading.excepthook, excepthook

    def adapt_pdb(self, pdb: Any) -> None:
        """Give pdb the user's terminal, unless the module is a file of the program's."""
        if hasattr(getattr(pdb, "Pdb", None), "trace_dispatch"):
            from rte.agent.debug_console import Console
            from rte.agent.debugger import Debugger

            Debugger.console = Console(self.rank, self._connect, self._debug)
            # Those of a preloaded module, such as doctest, pass themselves to `pdb.Pdb`'s methods.
            for kind in set(pdb.Pdb.__subclasses__()) - {Debugger}:
                kind.__bases__ = tuple(Debugger if b is pdb.Pdb else b for b in kind.__bases__)
            pdb.Pdb = Debugger

    def _report_fatal(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        """Hand the traceback to the head, which shows it once however many ranks raise it."""
        stderr, sys.stderr = sys.stderr, io.StringIO()
        try:
            self._print_exception(kind, error, traceback)
            text = sys.stderr.getvalue()
        finally:
            sys.stderr = stderr
        _flush_output()
        reply = self.request(
            "rte_raised",
            kind=pmi_wire.escape(kind.__name__),
            text=pmi_wire.escape(text[-_LONGEST_TRACEBACK:]),
            stderr=_identity(2) if stderr is sys.__stderr__ else "",
        )
        if reply.get("shown") != "1" and stderr:
            stderr.write(text)

    def _debug(self, connection: _socket.socket, request: str) -> str:
        _flush_output()
        reply = self._exchange(connection, "rte_debug", {"request": pmi_wire.escape(request)}, [])
        return pmi_wire.unescape(reply.get("answer", ""))

    def _leave(self) -> None:
        """A forked child's crash is not the rank's."""
        if self._dumps >= 0:
            faulthandler.disable()
            self._dumps = -1

    def _connect(self) -> _socket.socket:
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        connection.settimeout(None)
        if connection.connect_ex("\0" + self._address) or not pmi_client.peer_is_this_user(
            connection
        ):
            connection.close()
            raise ConnectionRefusedError
        return connection

    def _exchange(
        self,
        connection: _socket.socket,
        cmd: str,
        fields: dict[str, object],
        attached: list[tuple[int, int, bytes]],
    ) -> dict[str, str]:
        request = pmi_wire.encode(cmd, rank=self.rank, **fields)
        sent = connection.sendmsg([request], attached, _socket.MSG_NOSIGNAL)
        if sent < len(request):
            connection.sendall(request[sent:], _socket.MSG_NOSIGNAL)
        line = b""
        while not line.endswith(b"\n") and (piece := connection.recv(65536)):
            line += piece
        return pmi_wire.decode(line)


def _end_at_the_call(kind: type[BaseException], traceback: TracebackType | None) -> None:
    """An MPI error is about the program's call, so the runtime's frames below it are noise."""
    last = None
    while traceback and kind.__module__ == "rte.MPI":
        if not str(traceback.tb_frame.f_globals.get("__name__")).startswith("rte.mpi."):
            last = traceback
        traceback = traceback.tb_next
    if last:
        last.tb_next = None


def _began_in_a_pool(traceback: TracebackType | None) -> bool:
    while traceback and traceback.tb_frame.f_globals.get("__name__") == "threading":
        traceback = traceback.tb_next
    module = traceback and traceback.tb_frame.f_globals.get("__name__")
    return str(module).startswith("mpi4py.futures.")


def _is_interactive() -> bool:
    return bool(sys.flags.inspect) or hasattr(sys, "ps1")


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):
            continue


def _identity(fd: int) -> str:
    try:
        return pmi_wire.file_identity(fd)
    except OSError:
        return "closed"
