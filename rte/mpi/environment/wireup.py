"""Init's exchange: learns who shares a host, and sets up the transports."""

import _socket
import os
import sys
from itertools import cycle, islice

from rte.mpi.base import parameters, pmi_session
from rte.mpi.base.constants import ERR_OTHER
from rte.mpi.base.errors import error
from rte.mpi.binding.core import finalize, process, progress, transports
from rte.mpi.binding.core.process import Process
from rte.mpi.environment import workers
from rte.mpi.runtime import diagnosis, segment
from rte.protocol import pmi_client, status_page

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.mpi.environment.networks import Networks

_SHARED_MEMORY = {"sm", "vader"}

_networks: "Networks | None" = None


def join_job() -> None:
    """Fill in rte.mpi.binding.core.process and start the engine."""
    page_fd = segment.create("rte-status", status_page.SIZE)
    try:
        progress.start(page_fd, status_page.SIZE, _introduce, diagnosis.describe_wait)
        pmi_session.registry = pmi_client.connect(page_fd)
        if pmi_session.registry:
            _meet_other_ranks(pmi_session.registry)
            workers.publish_rank(pmi_session.registry.rank, pmi_session.registry.size)
        else:
            process.make_world(os.urandom(8), os.urandom(32), [0], 0)
            _attach([process.me], _new_inboxes(1))
    except (pmi_client.RegistryError, OSError) as failure:
        if pmi_session.registry:  # the other ranks cannot go on without this one
            pmi_session.abort(1, str(failure))
        raise error(ERR_OTHER, f"cannot join the job: {failure}") from None
    finally:
        os.close(page_fd)


def _meet_other_ranks(registry: pmi_client.Client) -> None:
    global _networks
    pmi_session.recovers = registry.recovers
    rank, hosts = registry.rank, _learn_hosts(registry)
    neighbours = [rank]
    if _may_share_memory():
        neighbours = [other for other, host in enumerate(hosts) if host == hosts[rank]]

    fd_socket = None
    if len(neighbours) < registry.size:
        from rte.mpi.environment.networks import Networks  # a job on one host does not pay for it

        _networks = Networks(registry, hosts)
    if rank == 0:
        registry.put("rte-secret", os.urandom(40).hex())
    if rank == neighbours[0] and len(neighbours) > 1:
        fd_socket = segment.open_fd_socket(len(neighbours))
        registry.put(f"rte-fd-socket-{rank}", fd_socket.getsockname().hex())
    registry.fence()

    identity = bytes.fromhex(_require(registry, "rte-secret"))
    job = _job_known_to_launcher(registry) if registry.recovers else identity[:8]
    process.make_world(job, identity[8:], hosts, rank)
    if rank == neighbours[0]:
        inboxes = _new_inboxes(len(neighbours))
        if fd_socket:
            segment.hand_out(inboxes, fd_socket, len(neighbours) - 1)
    else:
        inboxes = segment.fetch(bytes.fromhex(_require(registry, f"rte-fd-socket-{neighbours[0]}")))
    _attach(list(map(process.numbered, neighbours)), inboxes)
    connection = os.dup(registry.connection.fileno())  # it must outlive the interpreter
    finalize.set_launcher(connection, registry.ours, not registry.ours and registry.size > 1)
    if _networks:
        _networks.start()
    if registry.recovers:
        _listen_for_failures(registry)


def _job_known_to_launcher(registry: pmi_client.Client) -> bytes:
    from rte.protocol import recovery

    return bytes.fromhex(recovery.job_of(registry.job))


def _listen_for_failures(registry: pmi_client.Client) -> None:
    from rte.mpi.binding.core import failures

    ours, theirs = _socket.socketpair()
    registry.hand_over("rte_listen", theirs.fileno())
    theirs.close()
    failures.tolerate(ours.detach())


def _learn_hosts(registry: pmi_client.Client) -> list[int]:
    """A number for each rank's host."""
    mapping = registry.get("PMI_process_mapping") or registry.get("rte-long-mapping")
    if hosts := expand_mapping(mapping or "", registry.size):
        return hosts
    registry.put(f"rte-host-{registry.rank}", os.uname().nodename.encode().hex())
    registry.fence()
    numbers: dict[str, int] = {}
    names = (_require(registry, f"rte-host-{rank}") for rank in range(registry.size))
    return [numbers.setdefault(name, len(numbers)) for name in names]


def expand_mapping(mapping: str, size: int) -> list[int]:
    """Each ``(first, hosts, each)`` deals ranks to hosts in turn, and the list repeats."""
    blocks = [text.partition(")")[0].split(",") for text in mapping.split("(")]
    triples = [block for block in blocks if len(block) == 3 and all(map(str.isdecimal, block))]
    dealt = [
        host
        for first, hosts, each in (map(int, triple) for triple in triples)
        for host in range(first, first + hosts)
        for _ in range(each)
    ]
    return list(islice(cycle(dealt), size))


def _require(registry: pmi_client.Client, key: str) -> str:
    if (value := registry.get(key)) is None:
        raise pmi_client.RegistryError(f"no rank has published {key}; do all of them run on rte?")
    return value


def _may_share_memory() -> bool:
    if parameters.parameter("pml").lower() in ("ucx", "cm"):
        return True  # they use no btl, so scripts that choose one turn every btl off
    choice = parameters.parameter("btl").lower()
    listed = bool(_SHARED_MEMORY & {name.strip() for name in choice.lstrip("^").split(",")})
    return not choice or listed != choice.startswith("^")


def _introduce(peer: Process) -> None:
    """Ranks look each other's addresses up when they first need them."""
    if peer.world_rank is not None and _networks:
        _networks.introduce(peer)


def _new_inboxes(ranks: int) -> int:
    return segment.create("rte-inboxes", ranks * transports.INBOX_SIZE)


def _attach(neighbours: list[Process], inboxes: int) -> None:
    single_copy = parameters.parameter("btl_sm_single_copy_mechanism").lower() != "none"
    salt = int.from_bytes(process.me.job)
    transports.attach_shm(inboxes, list(neighbours), salt, single_copy)
    os.close(inboxes)
    if (
        parameters.flag("btl_base_verbose", False)
        and process.me is neighbours[0]
        and neighbours[1:]
    ):
        ranks = ", ".join(str(each.rank) for each in neighbours)
        print(f"rte: ranks {ranks} reach each other by shm", file=sys.stderr)
