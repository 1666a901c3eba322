"""The variables that a host adds to those that the head sent for an app."""

from __future__ import annotations

import os
import sys

from rte import agent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from rte.protocol.plan import AppsPlan, Plan, RankPlan

STARTUP_DIRECTORY = os.path.join(os.path.abspath(agent.__path__[0]), "startup")

# OpenBLAS, MKL, BLIS, numexpr and PyTorch all fall back on the first. Leaving their own variables
# unset lets a program that sets OMP_NUM_THREADS before its imports have its way.
THREAD_POOLS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS")

# An enclosing job's launcher, ours or another, would capture the ranks through these.
_OTHER_JOBS = (
    *("PMI_FD", "PMI_PORT", "PMI_ID", "PMI_RANK", "PMI_JOBID", "PMI_SPAWNED"),
    *("PMIX_NAMESPACE", "PMIX_SERVER_", "PMIX_HOSTNAME", "PMIX_BFROP_", "RTE_REGISTRY"),
    *("PMIX_RANK", "PMIX_VERSION", "RTE_SINGLETON", "RTE_JOINED", "RTE_OFFER"),
)
_PMIX_VERSIONS = ("2", "21", "3", "4", "41")  # each looks for a variable of its own
_SCRATCH_STEM = "/rte-scratch-"

scratch = ""  # the directory of `rte.launcher.daemon.scratch`, which most jobs never make


def name_scratch() -> None:
    """Before the daemon is forked, so that its guardian knows the name too."""
    global scratch
    parent = "/dev/shm" if os.access("/dev/shm", os.W_OK) else os.environ.get("TMPDIR") or "/tmp"
    scratch = parent + _SCRATCH_STEM + os.urandom(8).hex()


def for_app(plan: AppsPlan, app: int, directory: str) -> dict[str, str]:
    inherited = os.environ if plan["remote"] else {}
    env = {**inherited, **plan["apps"][app]["env"]}
    env = {name: value for name, value in env.items() if name and not name.startswith(_OTHER_JOBS)}
    search = [STARTUP_DIRECTORY, env.get("PYTHONPATH"), *plan["package_path"]]
    env["PYTHONPATH"] = ":".join(filter(None, search))
    env["PWD"] = directory
    env["RTE_MPI"] = "system" if plan["mpi"] == "system" else "rte"
    env["RTE_PYTHON"] = sys.executable  # for a C program to embed
    env["RTE_PYTHON_TAG"] = sys.implementation.cache_tag + sys.abiflags
    redirects = plan["mpi"] == "rte" and "RTE_ALLOW_SECOND_MPI" not in plan["apps"][app]["env"]
    if redirects or "LD_AUDIT" in env:
        from rte.base import libmpi

        libmpi.set_redirection(env, redirects)
    return env


def for_world(plan: Plan, app: int) -> dict[str, str]:
    env = {}
    env["OMPI_COMM_WORLD_SIZE"] = env["PMI_SIZE"] = str(plan["size"])
    env["OMPI_COMM_WORLD_LOCAL_SIZE"] = env["MPI_LOCALNRANKS"] = str(len(plan["ranks"]))
    env["OMPI_UNIVERSE_SIZE"] = str(plan["universe_size"])
    env["OMPI_NUM_APP_CTX"] = str(len(plan["apps"]))
    env["OMPI_MCA_orte_app_num"] = str(app)
    env["OMPI_MCA_orte_num_nodes"] = str(plan["hosts"])
    return env


def for_other_mpis(
    plan: Plan, env: Mapping[str, str], port: int | None, crowded: bool
) -> dict[str, str]:
    """Lead MPICH and Open MPI to `pmi_port`. Without this, each rank would run alone.

    The PMIx variables are those that its server would give, but that has not been started yet.
    """
    if plan["pmi"] == "none":
        return {}
    offer = {"PMI_PORT": f"127.0.0.1:{port or 0}"}
    if plan["pmi"] != "pmix":
        offer["MPIR_CVAR_PMI_VERSION"] = "1"  # MPICH 5 aborts if it is left to choose
    if plan["pmi"] == "pmi1" or not port:
        offer["OMPI_MCA_pml"] = "mpirun-offers-no-pmix"  # it has no such part, so it fails
    else:
        for version in _PMIX_VERSIONS:
            offer[f"PMIX_SERVER_URI{version}"] = f"rte.0;tcp4://127.0.0.1:{port}"
        offer["PMIX_NAMESPACE"] = plan["name"]
        offer["PMIX_SECURITY_MODE"] = "native"
        offer["PMIX_GDS_MODULE"] = "hash"
        offer["PMIX_MCA_ptl_base_handshake_wait_time"] = "600"  # the server starts meanwhile
        offer["OMPI_MCA_schizo"] = "ompi"  # Open MPI 4 ignores a launcher that it does not know
        if crowded:
            offer["OMPI_MCA_mpi_oversubscribe"] = "1"  # it then yields while it waits
    segments = "OMPI_MCA_btl_vader_backing_directory", "OMPI_MCA_btl_sm_backing_directory"
    if all(_SCRATCH_STEM in env.get(name, _SCRATCH_STEM) for name in segments):
        offer |= dict.fromkeys(segments, f"{scratch}/{plan['name']}")
    return offer | {"RTE_OFFER": " ".join([*offer, "PMIX_RANK"])}


def for_rank(placed: RankPlan, ranks_before: int, address: str) -> dict[str, str]:
    node_rank = ranks_before + placed["local_rank"]
    env = {"RTE_REGISTRY": address, "OMPI_COMM_WORLD_NODE_RANK": str(node_rank)}
    env["OMPI_COMM_WORLD_RANK"] = env["PMI_RANK"] = env["PMI_ID"] = str(placed["rank"])
    env["OMPI_COMM_WORLD_LOCAL_RANK"] = env["MPI_LOCALRANKID"] = str(placed["local_rank"])
    return env


def for_gpus(placed: RankPlan, env: Mapping[str, str]) -> dict[str, str]:
    if placed["gpus"] is None:
        return {}
    from rte.launcher import gpus

    return gpus.variables(placed["gpus"], {**os.environ, **env})


def for_foreign_rank(placed: RankPlan, shared: Mapping[str, str]) -> dict[str, str]:
    """Go with what the world was given. MPICH 5 refuses to start beside a lone PMIX_RANK."""
    env = {}
    if "PMIX_NAMESPACE" in shared:
        env["PMIX_RANK"] = str(placed["rank"])
    if "WORLD_SIZE" in shared:
        env["RANK"] = env["ROLE_RANK"] = str(placed["rank"])
        env["LOCAL_RANK"] = str(placed["local_rank"])
    return env


def thread_pools(
    env: Mapping[str, str],
    cpu_sets: Sequence[Sequence[int] | None],
    ranks_here: int,
    granted: int | None,
) -> dict[str, str]:
    """Give an app's ranks their share of the cores that were `granted`, unless the user has chosen.

    One figure serves them all, because a preloaded library sizes its pool before the fork.
    """
    if THREAD_POOLS[0] in env:
        return {}
    if bound := [tuple(cpus) for cpus in cpu_sets if cpus]:
        threads = min(len(cpus) // bound.count(cpus) for cpus in set(bound))
    elif ranks_here >= (granted or len(os.sched_getaffinity(0))):
        threads = 1
    else:
        from rte.launcher.hostinfo import usable_cores

        threads = usable_cores() // ranks_here
    if granted:
        threads = min(threads, granted // ranks_here)
    return {name: str(max(1, threads)) for name in THREAD_POOLS if name not in env}
