"""Init's exchange: learns who shares a host, and sets up the transports."""

import _socket
import os
import re
import struct
from itertools import cycle, islice

from rte.mpi import diagnosis, launcher, process
from rte.mpi.engine import farewell, progress, ring
from rte.mpi.errorclasses import ERR_OTHER
from rte.mpi.errors import error
from rte.mpi.process import Process
from rte.registry import client, page

_SHARED_MEMORY = {"sm", "vader"}
_MAPPING_BLOCK = re.compile(r"\((\d+),(\d+),(\d+)\)")


def join_job() -> None:
    """Fill in rte.mpi.process and start the engine."""
    page_fd = _new_memory("rte-status", page.SIZE)
    try:
        progress.start(page_fd, page.SIZE, _dial, diagnosis.describe_wait)
        launcher.registry = client.connect(page_fd)
        if launcher.registry:
            _meet_other_ranks(launcher.registry)
        else:
            process.make_world(os.urandom(8), os.urandom(32), [0], 0)
            _attach([process.me], _new_segment(1))
    except (client.RegistryError, OSError) as failure:
        if launcher.registry:  # the other ranks cannot go on without this one
            launcher.abort(1, str(failure))
        raise error(ERR_OTHER, f"cannot join the job: {failure}") from None
    finally:
        os.close(page_fd)


def _meet_other_ranks(registry: client.Client) -> None:
    rank, hosts = registry.rank, _learn_hosts(registry)
    neighbours = [rank]
    if _is_transport_allowed(_SHARED_MEMORY):
        neighbours = [other for other, host in enumerate(hosts) if host == hosts[rank]]

    listener, door, card = -1, None, ""
    if len(neighbours) < registry.size:
        if not _is_transport_allowed({"tcp"}):
            btl = launcher.parameter("btl")
            launcher.abort(1, f"'--mca btl {btl}' leaves no way to some ranks; allow tcp")
        from rte.mpi import network  # a job on one host does not pay for its imports

        listener, card = network.listen()
        registry.put(f"rte-card-{rank}", card)
    if rank == 0:
        registry.put("rte-secret", os.urandom(40).hex())
    if rank == neighbours[0] and len(neighbours) > 1:
        door = _open_door(len(neighbours))
        registry.put(f"rte-door-{rank}", door.getsockname().hex())
    registry.fence()

    identity = bytes.fromhex(_require(registry, "rte-secret"))
    process.make_world(identity[:8], identity[8:], hosts, rank)
    process.me.card = card
    if rank == neighbours[0]:
        segment = _new_segment(len(neighbours))
        if door:
            _hand_out(segment, door, len(neighbours) - 1)
    else:
        segment = _fetch_segment(bytes.fromhex(_require(registry, f"rte-door-{neighbours[0]}")))
    _attach([process.world[other] for other in neighbours], segment)
    if card:
        network.start_answering()
    farewell.prepare(os.dup(registry.connection.fileno()), listener)  # must outlive the interpreter


def _learn_hosts(registry: client.Client) -> list[int]:
    """A number for each rank's host."""
    if hosts := expand_mapping(registry.get("PMI_process_mapping") or "", registry.size):
        return hosts
    registry.put(f"rte-host-{registry.rank}", os.uname().nodename.encode().hex())
    registry.fence()
    numbers: dict[str, int] = {}
    names = (_require(registry, f"rte-host-{rank}") for rank in range(registry.size))
    return [numbers.setdefault(name, len(numbers)) for name in names]


def expand_mapping(mapping: str, size: int) -> list[int]:
    """Each ``(first, hosts, each)`` deals ranks to hosts in turn, and the list repeats."""
    dealt = [
        host
        for first, hosts, each in (map(int, block) for block in _MAPPING_BLOCK.findall(mapping))
        for host in range(first, first + hosts)
        for _ in range(each)
    ]
    return list(islice(cycle(dealt), size))


def _require(registry: client.Client, key: str) -> str:
    if (value := registry.get(key)) is None:
        raise client.RegistryError(f"no rank has published {key}; do all of them run on rte?")
    return value


def _is_transport_allowed(names: set[str]) -> bool:
    choice = launcher.parameter("btl").lower()
    listed = bool(names & {name.strip() for name in choice.lstrip("^").split(",")})
    return not choice or listed != choice.startswith("^")


def _dial(peer: Process) -> None:
    from rte.mpi import network

    if not peer.card and peer.world_rank is not None and launcher.registry:
        peer.card = _require(launcher.registry, f"rte-card-{peer.rank}")
    network.dial(peer)


# The host's lowest rank makes its shared memory, and passes it to the others at a Unix socket.


def _new_memory(name: str, size: int) -> int:
    memory = os.memfd_create(name)
    os.ftruncate(memory, size)
    return memory


def _new_segment(ranks: int) -> int:
    return _new_memory("rte-inboxes", ranks * ring.INBOX_SIZE)


def _new_socket() -> _socket.socket:
    made = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    made.settimeout(None)
    return made


def _open_door(callers: int) -> _socket.socket:
    door = _new_socket()
    door.bind(b"\0rte-" + os.urandom(8).hex().encode())
    door.listen(callers)
    return door


def _hand_out(segment: int, door: _socket.socket, callers: int) -> None:
    attached = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", segment))]
    while callers:
        caller = _socket.socket(fileno=door._accept()[0])  # type: ignore[attr-defined]
        if client.peer_is_this_user(caller):
            caller.sendmsg([b"\0"], attached)
            callers -= 1
        caller.close()
    door.close()


def _fetch_segment(address: bytes) -> int:
    door = _new_socket()
    try:
        door.connect(address)
        attached = door.recvmsg(1, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC)[1]
        if not attached or not client.peer_is_this_user(door):
            raise OSError("the host's first rank did not share its memory")
    except ConnectionRefusedError:
        raise OSError(
            "ranks of one host cannot reach each other's sockets. If each has a network "
            "namespace of its own, use '--mca btl tcp,self'"
        ) from None
    finally:
        door.close()
    return int(struct.unpack("i", attached[0][2])[0])


def _attach(neighbours: list[Process], segment: int) -> None:
    single_copy = launcher.parameter("btl_sm_single_copy_mechanism").lower() != "none"
    salt = int.from_bytes(process.me.job)
    ring.attach(segment, neighbours, neighbours.index(process.me), salt, single_copy)
    os.close(segment)
