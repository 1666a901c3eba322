"""A rank's end of PMI-1. It works with our daemons, Hydra and ``srun --mpi=pmi2``."""

import _socket
import _thread
import os
import struct

from rte.protocol import pmi_wire

_SINGLETON = "RTE_SINGLETON"  # the user's word that this process is meant to run alone
_JOINED = "RTE_JOINED"  # our word that an ancestor has taken the launcher's rank

# Each launcher sets at least one of these, or one of `_RANKS`.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "WORLD_SIZE")
_RANKS = ("PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")


class RegistryError(Exception):
    """The launcher is gone, or refused a request."""


class _Lifelong(_socket.socket):
    """A socket that is meant to stay open until the end, and so draws no ResourceWarning."""

    def __del__(self) -> None:
        self.close()


def peer_is_this_user(connection: _socket.socket) -> bool:
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


class Client:
    recovers = False  # the job outlives a failure; see rte.protocol.recovery

    def __init__(self, connection: _socket.socket, rank: str, size: str, *, ours: bool) -> None:
        self.rank, self.size = int(rank), int(size)
        self.ours = ours
        self.connection = connection
        self._turn = _thread.allocate_lock()
        self._is_owed_reply = False
        self.request("init", pmi_version=1, pmi_subversion=1)
        self.job = self.request("get_my_kvsname")["kvsname"]

    def ask(self, cmd: str, **fields: object) -> dict[str, str]:
        """Return the reply, even if it is a refusal."""
        with self._turn:
            if self._is_owed_reply:  # a signal's handler raised while an address was on its way
                self._await_value()
            self.connection.sendall(pmi_wire.encode(cmd, **fields))
            return self._await_value() if cmd == "get" else _read_reply(self.connection)

    def _await_value(self) -> dict[str, str]:
        self._is_owed_reply = True
        self.connection.recv(1, _socket.MSG_PEEK)
        self._is_owed_reply = False
        return _read_reply(self.connection)

    def request(self, cmd: str, **fields: object) -> dict[str, str]:
        reply = self.ask(cmd, **fields)
        if reply.get("rc", "0") != "0":
            raise RegistryError(f"the launcher refused '{cmd}': {reply.get('msg', reply['rc'])}")
        return reply

    def tell(self, cmd: str, **fields: object) -> None:
        """Make a request that has no reply."""
        with self._turn:
            self.connection.sendall(pmi_wire.encode(cmd, **fields))

    def hand_over(self, cmd: str, *descriptors: int) -> dict[str, str]:
        """Make a request of our own daemon, with descriptors attached."""
        packed = struct.pack(f"{len(descriptors)}i", *descriptors)
        attached = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)]
        with self._turn:
            self.connection.sendmsg([pmi_wire.encode(cmd)], attached)
            return _read_reply(self.connection)

    def put(self, key: str, value: str) -> None:
        self.request("put", kvsname=self.job, key=key, value=value)

    def get(self, key: str) -> str | None:
        reply = self.ask("get", kvsname=self.job, key=key)
        return reply["value"] if reply.get("rc", "0") == "0" else None

    def fence(self) -> None:
        self.request("barrier_in")

    def abort(self, status: int, reason: str = "") -> None:
        extra = {"rte_reason": pmi_wire.escape(reason)} if reason and self.ours else {}
        self.connection.sendall(pmi_wire.encode("abort", exitcode=status, **extra))


def is_told_to_run_alone() -> bool:
    return os.environ.get(_SINGLETON, "0") not in ("", "0")


def why_not_joinable() -> str | None:
    """Return why this process can neither join its launcher's job nor be a world of one."""
    env = os.environ
    ways_in = pmi_wire.ADDRESS_VARIABLE, "PMI_FD", "PMI_PORT", _JOINED
    if is_told_to_run_alone() or any(map(env.get, ways_in)):
        return None
    if not any(name in env for name in (*_SIZES, *_RANKS)):
        return None
    from rte.protocol import launchers

    refusal = launchers.refusal(env)
    return refusal and f"{refusal} If they are meant to run alone, set {_SINGLETON}=1"


def connect(page: int) -> Client | None:
    """Join the job that started this process. None means that it is meant to be a world of one."""
    env = os.environ
    if is_told_to_run_alone():
        return None
    if address := env.get(pmi_wire.ADDRESS_VARIABLE):
        if not (joined := _claim(address, page)):
            return None
    elif "PMI_FD" in env or "PMI_PORT" in env:
        joined = _join_other_launcher()
        env[_JOINED] = "1"
    else:
        if refusal := why_not_joinable():
            raise RegistryError(refusal)
        return None
    for name in ("PMI_FD", "PMI_PORT", *env.pop("RTE_OFFER", "").split()):
        env.pop(name, None)  # a program that we start is not a rank, whatever its MPI
    return joined


def _join_other_launcher() -> Client:
    env = os.environ
    way = "PMI_FD" if "PMI_FD" in env else "PMI_PORT"
    try:
        if way == "PMI_FD":
            connection = _Lifelong(fileno=int(env[way]))
            os.set_inheritable(connection.fileno(), False)
            connection.settimeout(None)
            return Client(connection, env["PMI_RANK"], env["PMI_SIZE"], ours=False)
        import socket

        host, _, port = env[way].rpartition(":")
        connection = _Lifelong(fileno=socket.create_connection((host, int(port))).detach())
        connection.settimeout(None)
        connection.sendall(pmi_wire.encode("initack", pmiid=env["PMI_ID"]))
        told = _read_reply(connection, lines=4)
        return Client(connection, told["rank"], told["size"], ours=False)
    except (KeyError, OSError, ValueError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise RegistryError(
            f"the launcher that set {way}={env[way]} cannot be reached ({reason}). A wrapper must "
            f"keep descriptors open and PMI_* set. To run this program alone, set {_SINGLETON}=1"
        ) from None


def _claim(address: str, page: int) -> Client | None:
    connection = _Lifelong(_socket.AF_UNIX, _socket.SOCK_STREAM)
    connection.settimeout(None)
    try:
        connection.connect("\0" + address)
    except OSError as error:
        raise RegistryError(
            f"the mpirun that set {pmi_wire.ADDRESS_VARIABLE} does not answer ({error.strerror}). "
            f"To run this program alone, set {_SINGLETON}=1"
        ) from None
    if not peer_is_this_user(connection):
        raise RegistryError(f"{pmi_wire.ADDRESS_VARIABLE} names a socket of another user")
    attached = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", page))]
    connection.sendmsg([pmi_wire.encode("rte_claim", rank=os.environ["PMI_RANK"])], attached)
    reply = _read_reply(connection)
    if reply["rc"] != "0":
        raise RegistryError(pmi_wire.unescape(reply["msg"]))
    if reply["role"] == "singleton":
        connection.close()
        return None
    joined = Client(connection, os.environ["PMI_RANK"], os.environ["PMI_SIZE"], ours=True)
    joined.recovers = reply.get("recovers") == "1"
    return joined


def _read_reply(connection: _socket.socket, lines: int = 1) -> dict[str, str]:
    line = b""
    while line.count(b"\n") < lines:
        if not (piece := connection.recv(65536)):
            raise RegistryError("the launcher closed the connection")
        line += piece
    return pmi_wire.decode(line)
