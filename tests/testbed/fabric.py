"""libfabric with no RDMA card: its provider over TCP, and soft RoCE in an emulated machine."""

import ctypes.util
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from testbed import machine
from testbed.needs import require, unavailable

OVER_TCP = ("-x", "FI_PROVIDER=tcp")
BETWEEN_HOSTS = ("--mca", "btl", "ofi,sm,self", *OVER_TCP)
CURRENT_LIBRARY = Path(__file__).parents[2] / ".venv-peers/conda/lib/libfabric.so.1"

_SOFT_ROCE = """
ip link add eth0 type dummy
ip address add 10.78.0.1/24 dev eth0
ip link set eth0 mtu 9000 up
rdma link add rxe0 type rxe netdev eth0
"""

_find_library = cache(ctypes.util.find_library)


def require_libfabric():
    from rte.mpi.binding.core import ofi

    if not (ofi.IS_BUILT and _find_library("fabric")):
        unavailable("needs libfabric, and an rte that was built with its headers")


@contextmanager
def firewall(cluster, host, rule):
    """Apply a rule of nftables to what comes to a host."""
    require("nft")
    chain = f"chain input {{ type filter hook input priority 0; {rule}; }}"
    cluster.on(host, "nft", "-f", "-", input=f"table inet test {{\n{chain}\n}}\n")
    try:
        yield
    finally:
        cluster.on(host, "nft", "flush", "ruleset")


def start_with_soft_roce(runner, *command):
    """Run a command in a new machine that has the device rxe0."""
    require_libfabric()
    require("rdma", "setpriv", "prlimit")
    modules = ["crc32_generic", "dummy", "rdma_rxe", "rdma_ucm"]
    return machine.start(runner, modules, _SOFT_ROCE, command)
