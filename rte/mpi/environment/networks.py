"""Init's part for ranks that share no memory: a fabric where there is one, and otherwise TCP."""

import os

from rte.base import rdma
from rte.mpi.base import parameters, pmi_session
from rte.mpi.binding.core import ofi, process
from rte.mpi.binding.core.process import Process
from rte.mpi.runtime import fabric, network
from rte.protocol import pmi_client


class Networks:
    """Make it before Init's fence, and `start` it after."""

    def __init__(self, registry: pmi_client.Client, hosts: list[int]) -> None:
        self._registry = registry
        self._choice = choice = rdma.choose(parameters.parameter)
        self._fabric_address = ""
        self._why_tcp = ""
        btl, rank = f"'--mca btl {parameters.parameter('btl')}'", registry.rank
        if not choice.fabric and not choice.tcp:
            pmi_session.abort(1, f"{btl} leaves no way to some ranks; allow tcp")
        if choice.tcp:
            registry.put(f"rte-address-{rank}", network.listen())
        has_use = len(set(hosts)) > 1 and bool(rdma.active_devices())
        if choice.fabric and (choice.is_asked or has_use):
            reason = self._open_fabric(hosts[:rank].count(hosts[rank]))
        else:
            reason = f"{btl} leaves out ofi"
        if reason and not choice.tcp:
            pmi_session.abort(
                1,
                f"{btl} leaves no way to some ranks but ofi, which {os.uname().nodename} cannot "
                f"use: {reason}. Allow tcp",
            )
        if has_use or (choice.is_asked and rank == 0):
            self._why_tcp = reason

    def _open_fabric(self, local_rank: int) -> str:
        """Return why it cannot be done, or nothing."""
        try:
            opened = fabric.open_endpoint(self._choice, local_rank, self._registry.size)
        except OSError as failure:
            return str(failure)
        self._fabric_address = opened.address
        self._registry.put(f"rte-fabric-{self._registry.rank}", opened.address)
        return ""

    def start(self) -> None:
        """The fabric comes first, since a peer that calls by TCP must be taken back from it."""
        warns = parameters.flag("btl_ofi_warn_unused", True)
        if self._why_tcp and warns:
            ofi.tell_once_a_host(f"{os.uname().nodename} uses TCP: {self._why_tcp}")
        if self._fabric_address:
            ofi.start(
                process.me.secret,
                network.patience(),
                falls_back=self._choice.tcp,
                warns=warns,
                logs=network.logs(),
            )
        if self._choice.tcp:
            process.me.address = network.listen()
            network.start_answering()

    def introduce(self, peer: Process) -> None:
        if self._choice.tcp:
            if (address := self._registry.get(f"rte-address-{peer.rank}")) is None:
                raise pmi_client.RegistryError(f"rank {peer.rank} has published no TCP address")
            peer.address = address
            network.introduce(peer)
        if peer.transport == "ofi":
            theirs = self._registry.get(f"rte-fabric-{peer.rank}")
            fabric.introduce(peer, self._fabric_address, theirs)
