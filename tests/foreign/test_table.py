"""Every cell of the table in docs/guide/interoperation.md, tried with four ranks on two hosts."""

import re
import sys
from pathlib import Path

import pytest
from harness import BIN
from testbed.peers import PEERS, environment

ROOT = Path(__file__).parents[2]
WORLD = Path(__file__).with_name("world.py")
HOSTS = ("--host", "node1:2,node2:2")
ON_OUR_RUNTIME = {
    "`from rte import MPI`": (sys.executable, WORLD, "rte"),
    "mpi4py, through `python -m rte`": (sys.executable, "-m", "rte", WORLD, "mpi4py"),
}
REMEDIES = {"`srun`": "Pass --mpi=pmi2 to srun", "Open MPI": "Start the job with `rte run`"}

# It runs the example, whose rank 0 is killed in the first attempt as it saves epoch 4.
KILLED_ONCE = f"""
    import os, runpy, torch
    save = torch.save
    def save_or_die(state, path):
        if state["done"] == 4 and os.environ["RTE_RESTART_COUNT"] == "0":
            os.kill(os.getpid(), 9)
        save(state, path)
    torch.save = save_or_die
    runpy.run_path("{ROOT}/examples/ddp.py")
"""


def read_table():
    page = (ROOT / "docs/guide/interoperation.md").read_text()
    table = re.search(r"^\| Program .*?\n\n", page, re.MULTILINE | re.DOTALL)[0].strip()
    (_, *launchers), _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()
    )
    return [
        (program, launcher, result)
        for program, *results in rows
        for launcher, result in zip(launchers, results, strict=True)
        if result
    ]


def cells(*kinds):
    """Return the cells whose program begins with one of `kinds`, and strike them off."""
    found = [cell for cell in UNTRIED if cell[0].startswith(kinds)]
    UNTRIED[:] = [cell for cell in UNTRIED if cell not in found]
    return found


def peers_of(kind):
    found = cells(kind)
    assert {cell[1:] for cell in found} == {("`mpirun`", "runs")}
    return [peer for program, _, _ in found for peer in program.partition(": ")[2].split(", ")]


def whole_world(*vendor, apps=(0, 0, 0, 0)):
    return [
        " ".join([f"{rank} 4 6 2 {app} node{rank // 2 + 1}", *vendor])
        for rank, app in enumerate(apps)
    ]


def launcher_words(launcher, request):
    if launcher == "`mpirun`":
        return BIN / "mpirun", *HOSTS
    if launcher == "Hydra":
        return PEERS["MPICH 4"].command("mpiexec"), "-hosts", HOSTS[1]
    if launcher == "Open MPI":
        no_grace = "--mca", "odls_base_sigkill_timeout", 0
        return PEERS["Open MPI 4"].command("mpirun"), "--allow-run-as-root", *no_grace, *HOSTS
    request.getfixturevalue("slurm")
    return *launcher.strip("`").split(), "--nodelist=node1,node2", "-N2", "-n4"


UNTRIED = read_table()


@pytest.mark.parametrize(("program", "launcher", "result"), cells(*ON_OUR_RUNTIME))
def test_our_runtime(cluster, request, program, launcher, result):
    words = launcher_words(launcher, request)
    job = cluster.command(*words, *ON_OUR_RUNTIME[program]).wait(linger=5)
    if result == "runs":
        assert (job.returncode, job.lines) == (0, whole_world("rte")), job
    else:
        assert (result, job.stdout) == ("refuses", "") and job.returncode, job
        assert "one of 4 copies" in job.stderr and REMEDIES[launcher] in job.stderr, job


@pytest.mark.parametrize(("program", "launcher", "result"), cells("Built with "))
def test_programs_of_our_compilers(cluster, request, build, program, launcher, result):
    words = launcher_words(launcher, request)
    built = build("rte", "world.c" if "rte cc" in program else "world.f90")
    job = cluster.command(*words, built).wait(linger=5)
    if result == "runs":
        assert (job.returncode, job.lines) == (0, whole_world()), job
    else:
        assert (result, job.stdout) == ("refuses", "") and job.returncode, job
        assert "one of 4 copies" in job.stderr and REMEDIES[launcher] in job.stderr, job


@pytest.mark.parametrize(
    ("source", "peer"),
    [("world.c", peer) for peer in peers_of("C with ")]
    + [("world.f90", peer) for peer in peers_of("Fortran with ")],
)
def test_binaries_on_our_library(cluster, build, source, peer):
    """Under the flag, a rank that joins on another MPI ends the job."""
    job = cluster.check(*HOSTS, "--mpi", "rte", build(peer, source))
    assert (job.lines, job.stderr) == (whole_world(), "")


@pytest.mark.parametrize("peer", peers_of("C: "))
def test_c_as_two_programs_one_of_them_behind_a_wrapper(cluster, build, peer):
    program = build(peer)
    job = cluster.check(*HOSTS, "-n", 3, program, ":", "-n", 1, "sh", "-c", f"{program}; exit")
    assert (job.lines, job.stderr) == (whole_world(apps=(0, 0, 0, 1)), "")


@pytest.mark.parametrize("peer", peers_of("Fortran: "))
def test_fortran(cluster, build, peer):
    assert cluster.check(*HOSTS, build(peer, "world.f90")).lines == whole_world()


@pytest.mark.parametrize("peer", peers_of("mpi4py with `--mpi system`: "))
def test_mpi4py_on_its_own_mpi(cluster, peer):
    python = PEERS[peer].python(cluster.directory)
    job = cluster.check(*HOSTS, "--mpi", "system", *python, WORLD, "mpi4py")
    assert job.lines == whole_world(PEERS[peer].vendor)


@pytest.mark.timeout(300)
@pytest.mark.parametrize("cell", cells("PyTorch"), ids=lambda cell: cell[1])
def test_pytorch_trains_and_resumes_from_its_checkpoint(cluster, cell):
    assert cell[1:] == ("`mpirun`", "runs")
    python = environment("torch") / "bin/python"
    cluster.decoy()
    flags = ("--host", "node1,node2", "--torch", "--max-restarts", 1)
    job = cluster.check(*flags, python, program=KILLED_ONCE, timeout=280)
    resumed, result = job.stdout.splitlines()
    assert "rank 0 on node1 was killed by SIGKILL" in job.stderr
    assert resumed == "restart 1: resuming after epoch 3"
    # One loss for both ranks: they saw different data, so their gradients were averaged.
    assert re.fullmatch(r"2 ranks on node1, node2 have a loss of 0\.00\d+", result)


def test_no_cell_is_left_untried():
    assert UNTRIED == []
