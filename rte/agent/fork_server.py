"""The fork server: one process for each app on a host, which forks the ranks and then exits.

For a plain Python command line it is that very command, held up in ``sitecustomize``. It imports
the runtime once, and each child goes on to run the program exactly as the interpreter would have.
For any other command it is a fork of the daemon, and the children exec.

Each child makes its own pipes, sends the daemon their far ends over the server's socket, and waits
until the daemon shuts that socket down. By then the server is gone and the daemon is its parent.

A fork server pays for every import here, so this module keeps to the built-in ones.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import fcntl
import gc
import marshal
import os
import resource
import struct
import sys

from rte.agent import sharing
from rte.base import quick_imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    Orders = dict[str, Any]  # as `rte.launcher.daemon.launch` writes them


def serve(socket_fd: int, orders_fd: int) -> None:
    """Be the fork server of a Python command. This returns only in the ranks."""
    daemon = _socket.socket(fileno=socket_fd)
    try:
        gc.disable()
        if os.environ["RTE_MPI"] == "rte":
            _load_runtime()
        orders = await_orders(daemon, orders_fd)
        _load_for_all(orders)
        sharing.spare_from_teardown()
        gc.enable()
        if orders["preload"]:
            _preload(orders["preload"], orders["program_directory"])
        sys.stdout.flush()
        sharing.freeze()
        become_rank(daemon, orders)
        _reseed()
    except BaseException as error:  # `site` would swallow it, and run the program regardless
        refuse(daemon, error)
    daemon.close()


def await_orders(daemon: _socket.socket, orders_fd: int) -> Orders:
    go, attached, _, _ = daemon.recvmsg(2, _socket.CMSG_LEN(4))
    if not go:
        os._exit(0)
    orders: Orders = marshal.loads(os.pread(orders_fd, os.fstat(orders_fd).st_size, 0))
    os.close(orders_fd)
    orders["inherits_stdin"] = bool(attached)
    if attached:
        _move(struct.unpack("i", attached[0][2])[0], 0)
    os.environ.update(orders["env"])
    hard = orders["file_limit"][1]  # descriptors on their way to the daemon count against it
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return orders


def become_rank(daemon: _socket.socket, orders: Orders) -> None:
    """Fork every rank and exit. Each child returns, set up and released."""
    rank = next((rank for rank in orders["ranks"] if os.fork() == 0), None)
    if rank is None:
        os._exit(0)
    os.setpgid(0, 0)
    os.environ.update(rank["env"])
    if rank["cpus"] is not None:
        os.sched_setaffinity(0, rank["cpus"])
    far_ends = {"lifeline": _lifeline(), **_stdio(orders, rank["reads_stdin"])}
    if orders["pmi_fd"]:
        near, far = _socket.socketpair()
        os.set_inheritable(near.fileno(), True)
        os.environ["PMI_FD"] = str(near.detach())
        far_ends["pmi"] = far.detach()
    attached = struct.pack(f"{len(far_ends)}i", *far_ends.values())
    hello = marshal.dumps({"rank": rank["rank"], "pid": os.getpid(), "fds": list(far_ends)})
    daemon.sendmsg([hello], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, attached)])
    for fd in far_ends.values():
        os.close(fd)
    resource.setrlimit(resource.RLIMIT_NOFILE, orders["file_limit"])
    daemon.recv(1)


def refuse(daemon: _socket.socket, error: BaseException) -> NoReturn:
    try:
        daemon.send(marshal.dumps({"error": str(error)[:2000] or repr(error)}))
    finally:
        os._exit(127)


def _lifeline() -> int:
    """Have the kernel kill this process group when the returned descriptor closes.

    That ends the ranks even if the daemon and its guardian are killed together.
    """
    near, far = os.pipe()
    os.set_inheritable(near, True)
    fcntl.fcntl(near, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(near, fcntl.F_SETSIG, _signal.SIGKILL)
    fcntl.fcntl(near, fcntl.F_SETFL, os.O_ASYNC)
    return far


def _stdio(orders: Orders, reads_stdin: bool) -> dict[str, int]:
    far_ends = {}
    if not reads_stdin:
        _move(os.open(os.devnull, os.O_RDONLY), 0)
    elif not orders["inherits_stdin"]:
        near, far_ends["stdin"] = os.pipe()
        _move(near, 0)
    far_ends["stdout"], near = _terminal(orders["terminal"]) if orders["terminal"] else os.pipe()
    _move(near, 1)
    if orders["merge_stderr"]:
        os.dup2(1, 2)
    else:
        far_ends["stderr"], near = os.pipe()
        _move(near, 2)
    return far_ends


def _terminal(size: tuple[int, int]) -> tuple[int, int]:
    """When the user watches, so does a rank's C library think, and it flushes every line."""
    import termios

    try:
        far, near = os.openpty()
    except OSError:  # the host has run out of them
        return os.pipe()
    modes = termios.tcgetattr(near)
    modes[1] &= ~termios.OPOST  # or "\n" would arrive as "\r\n"
    termios.tcsetattr(near, termios.TCSANOW, modes)
    termios.tcsetwinsize(near, size)
    return far, near


def _move(fd: int, target: int) -> None:
    os.dup2(fd, target)
    os.close(fd)


def _load_runtime() -> None:
    __import__("importlib.machinery")  # for rte.agent.compat
    __import__("importlib.util")  # for mpi4py
    quick_imports.switch_on()
    try:
        __import__("rte.mpi.api")
    except ImportError:  # a rank that needs it will say so, and the others can run
        return
    finally:
        quick_imports.switch_off()


def _load_for_all(orders: Orders) -> None:
    if orders["spans_hosts"] and "rte.mpi.api" in sys.modules:
        __import__("rte.mpi.runtime.network")
    if len(orders["ranks"]) > len(os.sched_getaffinity(0)):
        __import__("typing")  # most programs need it, and these ranks would queue to load it
    if "RTE_SIMULATION" in os.environ:
        __import__("rte.sim.rank.simulated")


def _preload(modules: list[str], program_directory: str) -> None:
    sys.path.insert(0, program_directory)
    os.environ["RTE_SINGLETON"] = "1"  # we are no rank, should a module call Init
    for module in modules:
        try:
            __import__(module)
        except Exception as error:
            raise ImportError(f"--preload {module} raised {error!r}") from None
        if "rte.MPI" in sys.modules or "mpi4py.MPI" in sys.modules:
            raise ImportError(f"--preload {module} imports MPI, which each rank must do for itself")
    sys.path.remove(program_directory)
    del os.environ["RTE_SINGLETON"]


def _reseed() -> None:
    """Part the ranks' random streams. The standard library's `random` does so by itself."""
    for module in ("numpy.random", "torch"):
        if module in sys.modules:
            sys.modules[module].seed()
