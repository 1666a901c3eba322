"""Which transport joins two hosts, and what the user is told of it."""

import json
import random
import subprocess
import sys
from collections import defaultdict

import pytest
from testbed import fabric, require

from rte.base.rdma import Choice, choose
from rte.mpi.runtime.fabric import Offer, by_preference, divide_locked_memory, is_allowed, mismatch

TWO = ("--host", "node1:2,node2:2")
PREFERRED = ("--mca", "btl", "ofi,tcp,sm,self", *fabric.OVER_TCP)
WAYS = """
    import json
    from mpi4py import MPI
    comm = MPI.COMM_WORLD
    assert comm.alltoall([comm.rank] * comm.size) == list(range(comm.size))
    ways = " ".join(peer.transport for peer in comm._state.local)
    if found := comm.gather([ways, "libfabric" in open("/proc/self/maps").read()]):
        print(json.dumps(found))
"""
ALL_TCP = ["shm shm tcp tcp"] * 2 + ["tcp tcp shm shm"] * 2


def ways(runner, *flags):
    """Each rank's transport to each, whether any has loaded libfabric, and the lines said."""
    job = runner.check(*flags, program=WAYS)
    rows, loaded = zip(*json.loads(job.stdout), strict=True)
    return list(rows), any(loaded), sorted(job.stderr.splitlines())


def give_rdma_port(cluster, host, state="4: ACTIVE"):
    port = cluster.write(f"{host}-class/infiniband/mlx5_0/ports/1/state", f"{state}\n")
    cluster.mount(host, "/sys/class", "--bind", port.parents[4])


def choice_of(**parameters):
    return choose(defaultdict(str, parameters).__getitem__)


AUTOMATIC, TCP_ONLY = Choice(True, True), Choice(False, True)
WANTED, REQUIRED = Choice(True, True, True), Choice(True, False, True)


@pytest.mark.parametrize(
    ("btl", "pml", "mtl", "expected"),
    [
        ("", "", "", AUTOMATIC),
        ("^openib", "ob1", "ofi", AUTOMATIC),
        ("", "^ucx", "^ofi", AUTOMATIC),
        ("tcp,self", "", "", TCP_ONLY),
        ("^ofi", "", "", TCP_ONLY),
        (" OFI , self", "", "", REQUIRED),
        ("ofi", "ucx", "", REQUIRED),
        ("^tcp", "", "", REQUIRED),
        ("ofi,tcp", "", "", WANTED),
        ("openib,self,vader", "", "", WANTED),
        ("^vader,tcp,openib,ofi", "ucx", "", WANTED),
        ("", "cm", "psm2", WANTED),
        ("", "", "ofi", WANTED),
        ("self,sm", "", "", Choice(False, False)),
        ("^tcp,ofi", "", "", Choice(False, False)),
    ],
)
def test_parameters(btl, pml, mtl, expected):
    assert choice_of(btl=btl, pml=pml, mtl=mtl) == expected


@pytest.mark.parametrize(
    ("parameters", "domains"),
    [
        ({"mtl_ofi_provider_include": "psm2"}, "hfi1_0"),
        ({"btl_ofi_provider_include": "verbs;ofi_rxm, efa"}, "mlx5_0 mlx5_1"),
        ({"opal_common_ofi_provider_exclude": "shm,verbs"}, "hfi1_0"),
        ({"btl_openib_if_include": "mlx5_1:1"}, "mlx5_1 hfi1_0"),
        ({"btl_openib_if_exclude": "mlx5_1", "mtl_ofi_provider_exclude": "psm2"}, "mlx5_0"),
    ],
)
def test_open_mpis_lists_of_providers_and_cards(parameters, domains):
    offers = [Offer("verbs;ofi_rxm", card, "", 0) for card in ("mlx5_0", "mlx5_1")]
    offers.append(Offer("psm2", "hfi1_0", "", 0))
    choice = choice_of(**parameters)
    assert [offer.domain for offer in offers if is_allowed(offer, choice)] == domains.split()


def test_the_fastest_card_of_the_first_rdma_provider_is_tried_first():
    offers = [
        Offer("tcp;ofi_rxm", "eth0", "10.0.0.1", 0),
        slow := Offer("verbs;ofi_rxm", "mlx5_0", "10.1.0.1", 25),
        Offer("verbs;ofi_rxm", "mlx5_1", "fe80::1%ib0", 200),
        Offer("verbs;ofi_rxm", "mlx5_1", "fd00::1", 200),
        fast := Offer("verbs;ofi_rxm", "mlx5_1", "10.2.0.1", 200),
        Offer("verbs;ofi_rxd", "mlx5_1-dgram", "", 200),
        other := Offer("psm3", "mlx5_1", "", 400),
    ]
    assert by_preference(offers, False, 1) == [fast, slow, other]


def test_ranks_take_turns_at_cards_that_share_a_network():
    cards = [Offer("cxi", f"cxi{number}", "", 200) for number in range(4)]
    assert [by_preference(cards, False, rank)[0] for rank in range(8)] == cards * 2


def test_locked_memory_is_never_overdrawn():
    generator = random.Random(1)
    for limit in [8 << 20, *(generator.randrange(8 << 20, 1 << 27) for _ in range(200))]:
        packet, in_place = divide_locked_memory(limit)
        assert in_place > 0 and in_place + 2368 * packet < limit
    with pytest.raises(OSError, match="'ulimit -l' is 64 KiB"):
        divide_locked_memory(64 << 10)


def test_the_root_of_a_container_is_held_to_its_limit(cluster):
    require("prlimit", "unshare")
    text = "from rte.base import rdma; print(rdma.lockable_memory())"
    words = "prlimit", "--memlock=65536", "unshare", "--map-root-user", sys.executable, "-Pc", text
    assert cluster.on("node1", *words).strip() == "65536"


def test_addresses_that_cannot_talk():
    assert mismatch("efa/16384/01", "efa/16384/02") is None
    assert "has cxi, and this one efa" in mismatch("efa/16384/01", "cxi/16384/02")
    assert "ulimit -l" in mismatch("efa/16384/01", "efa/2048/02")


def test_hosts_with_no_active_port_use_tcp_in_silence(cluster):
    give_rdma_port(cluster, "node1", "1: DOWN")
    assert ways(cluster, *TWO, *fabric.OVER_TCP) == (ALL_TCP, False, [])


def test_a_job_on_one_host_never_loads_the_library(cluster):
    give_rdma_port(cluster, "node1")
    assert ways(cluster, "--host", "node1:2", *PREFERRED) == (["shm shm"] * 2, False, [])


@pytest.mark.parametrize("setting", ["btl openib,self,vader", "pml ucx", "mtl ofi"])
def test_an_old_script_gets_tcp_and_one_line(cluster, setting):
    said = ["rte: node1 uses TCP: it has no active RDMA port"]
    assert ways(cluster, *TWO, "--mca", *setting.split()) == (ALL_TCP, False, said)


def test_an_old_script_gets_the_fabric(cluster, libfabric):
    rows, _, said = ways(cluster, *TWO, "--mca", "mtl", "ofi", *fabric.OVER_TCP)
    assert (rows, said) == ([row.replace("tcp", "ofi") for row in ALL_TCP], [])


def test_an_old_script_gets_the_provider_that_it_names_or_none(cluster, libfabric):
    flags = *TWO, "--mca", "mtl", "ofi", "--mca", "mtl_ofi_provider_include"
    assert ways(cluster, *flags, "tcp")[0][0] == "shm shm ofi ofi"
    rows, _, said = ways(cluster, *flags, "psm2", *fabric.OVER_TCP)
    assert rows == ALL_TCP and len(said) == 1 and "allows the providers 'psm2'" in said[0]
    assert "reaches 1 of 1" in cluster.rte("check", *flags, "tcp").stdout


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ((), "libfabric has no provider for its RDMA port"),
        (fabric.OVER_TCP, "FI_PROVIDER=tcp leaves libfabric no RDMA provider"),
        (("--mca", "btl", "^ofi"), "'--mca btl ^ofi' leaves out ofi"),
        (("--mca", "btl", "^ofi", "--mca", "btl_ofi_warn_unused", 0), None),
    ],
)
def test_a_host_with_an_active_port_says_why_it_uses_tcp(cluster, libfabric, flags, why):
    give_rdma_port(cluster, "node2")
    rows, _, said = ways(cluster, *TWO, *flags)
    assert rows == ALL_TCP and len(said) == bool(why)
    assert all(line.startswith(f"rte: node2 uses TCP: {why}") for line in said)


@pytest.mark.parametrize(
    ("flags", "why"),
    [((), "no active RDMA port"), (("-x", "FI_PROVIDER=verbs"), "FI_PROVIDER=verbs leaves")],
)
def test_a_job_that_must_have_a_fabric_fails_with_the_reason(cluster, libfabric, flags, why):
    job = cluster.run(*TWO, "--mca", "btl", "ofi", *flags, program=WAYS)
    assert job.returncode == 1 and why in job.stderr and "Traceback" not in job.stderr, job


def test_mixed_hosts(cluster, libfabric):
    require("gcc")
    library = subprocess.check_output(["gcc", "-print-file-name=libfabric.so.1"], text=True)
    cluster.mount("node3", library.strip(), "--bind", cluster.write("empty", ""))
    hosts = "--host", "node1,node2,node3"
    rows, _, said = ways(cluster, *hosts, *PREFERRED)
    assert rows == ["shm ofi tcp", "ofi shm tcp", "tcp tcp shm"]
    assert [line.partition(": that rank")[0] for line in said] == [
        f"rte: {host} uses TCP to rank 2" for host in ("node1", "node2")
    ]

    job = cluster.rte("check", *hosts, *PREFERRED)
    assert job.returncode == 0 and job.stdout.count("on eth0, reaches 1 of 1") == 2, job
    assert "node3 will use TCP: libfabric cannot be loaded" in job.stdout


def test_a_fabric_that_does_not_reach(cluster, libfabric):
    ports = "-x", "FI_TCP_PORT_LOW_RANGE=7300", "-x", "FI_TCP_PORT_HIGH_RANGE=7320"
    required = *TWO, *fabric.BETWEEN_HOSTS, *ports, "--mca", "heartbeat_timeout", 3
    rule = "tcp dport 7300-7320 drop"
    with fabric.firewall(cluster, "node1", rule), fabric.firewall(cluster, "node2", rule):
        rows, _, said = ways(cluster, *TWO, *PREFERRED, *ports)
        job = cluster.run(*required, program=WAYS)
        check = cluster.rte("check", "--json", *required)
    assert rows == ALL_TCP and len(said) == 2 and "does not answer by tcp" in "".join(said)
    assert job.returncode == 1 and "by ofi: it does not answer" in job.stderr, job
    first = json.loads(check.stdout)["hosts"][0]
    assert check.returncode == 1 and first["fabric_unreachable"] == ["node2"]
    assert "no message came back from node2" in first["problems"][0]["problem"]
