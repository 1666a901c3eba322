"""A rank's end of PMI-1. It works with our daemons, Hydra and ``srun --mpi=pmi2``."""

import _socket
import _thread
import os
import struct

from rte.registry import wire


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
    def __init__(self, connection: _socket.socket, *, ours: bool) -> None:
        self.rank = int(os.environ["PMI_RANK"])
        self.size = int(os.environ["PMI_SIZE"])
        self.ours = ours
        self.connection = connection
        self._turn = _thread.allocate_lock()
        self.request("init", pmi_version=1, pmi_subversion=1)
        self.job = self.request("get_my_kvsname")["kvsname"]

    def ask(self, cmd: str, **fields: object) -> dict[str, str]:
        """Return the reply, even if it is a refusal."""
        with self._turn:
            self.connection.sendall(wire.encode(cmd, **fields))
            return _read_reply(self.connection)

    def request(self, cmd: str, **fields: object) -> dict[str, str]:
        reply = self.ask(cmd, **fields)
        if reply.get("rc", "0") != "0":
            raise RegistryError(f"the launcher refused '{cmd}': {reply.get('msg', reply['rc'])}")
        return reply

    def put(self, key: str, value: str) -> None:
        self.request("put", kvsname=self.job, key=key, value=value)

    def get(self, key: str) -> str | None:
        reply = self.ask("get", kvsname=self.job, key=key)
        return reply["value"] if reply.get("rc", "0") == "0" else None

    def fence(self) -> None:
        self.request("barrier_in")

    def abort(self, status: int, reason: str = "") -> None:
        extra = {"rte_reason": wire.escape(reason)} if reason and self.ours else {}
        self.connection.sendall(wire.encode("abort", exitcode=status, **extra))


def connect(page: int) -> Client | None:
    """Join the job that started this process. None means a world of one."""
    if address := os.environ.get(wire.ADDRESS_VARIABLE):
        connection = _claim(address, page)
        return Client(connection, ours=True) if connection else None
    if descriptor := os.environ.pop("PMI_FD", None):  # popped: children must not use it
        os.set_inheritable(int(descriptor), False)
        return Client(_Lifelong(fileno=int(descriptor)), ours=False)
    return None


def _claim(address: str, page: int) -> _socket.socket | None:
    connection = _Lifelong(_socket.AF_UNIX, _socket.SOCK_STREAM)
    connection.settimeout(None)
    try:
        connection.connect("\0" + address)
    except OSError as error:
        raise RegistryError(
            f"the mpirun that set {wire.ADDRESS_VARIABLE} does not answer ({error.strerror}). "
            "Unset that variable to run this program on its own"
        ) from None
    if not peer_is_this_user(connection):
        raise RegistryError(f"{wire.ADDRESS_VARIABLE} names a socket of another user")
    attached = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", page))]
    connection.sendmsg([wire.encode("rte_claim", rank=os.environ["PMI_RANK"])], attached)
    reply = _read_reply(connection)
    if reply["rc"] != "0":
        raise RegistryError(wire.unescape(reply["msg"]))
    if reply["role"] == "singleton":
        connection.close()
        return None
    return connection


def _read_reply(connection: _socket.socket) -> dict[str, str]:
    line = b""
    while not line.endswith(b"\n"):
        if not (piece := connection.recv(65536)):
            raise RegistryError("the launcher closed the connection")
        line += piece
    return wire.decode(line)
