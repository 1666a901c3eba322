"""A job that restarts goes on with the hosts that answer."""

import re

import pytest
from testbed import require

# The first attempt ends when `victim` has killed its daemon, and with `down` its host stays away.
PROGRAM = """
    import os, signal, socket, sys, time
    from pathlib import Path
    from mpi4py import MPI
    world, host = MPI.COMM_WORLD, socket.gethostname()
    attempt = int(os.environ.get("RTE_RESTART_COUNT", 0))
    found = sorted(path.name + "=" + path.read_text() for path in Path().glob("*.ckpt"))
    print(f"attempt {attempt}: rank {world.rank} of {world.size} on {host}", *found, flush=True)
    if ("again" if attempt else "save") in sys.argv:
        Path(f"{world.rank}.ckpt").write_text(host)
    world.Barrier()
    if not attempt and host in sys.argv:
        if "down" in sys.argv:
            Path("~/.ssh/config").expanduser().write_text(f"Host {host}\\n Port 1\\n")
        os.kill(os.getppid(), signal.SIGKILL)
    if not attempt and any(word.startswith("node") for word in sys.argv):
        time.sleep(600)
"""


@pytest.fixture
def run(cluster):
    def run(*options, arguments="", **keywords):
        cluster.write("prog.py", PROGRAM)
        return cluster.start(*options, "prog.py", *arguments.split(), **keywords).wait(linger=10)

    yield run
    assert cluster.leftovers() == {}


def hosts_of(job, attempt):
    """Return each rank's host."""
    rows = sorted(re.findall(rf"attempt {attempt}: rank (\d) of (\d) on (\w+)", job.stdout))
    assert {size for _, size, _ in rows} <= {str(len(rows))}, job
    return [host for _, _, host in rows]


@pytest.mark.parametrize("radix", [32, 1])
def test_a_spare_takes_the_place_of_a_lost_host(run, radix):
    options = ("--max-restarts", 1, "--mca", "routed_radix", radix, "-n", 3)
    job = run(*options, "--host", "node[1-4]", arguments="node2 down")
    assert job.returncode == 0 and hosts_of(job, 1) == ["node1", "node4", "node3"], job
    assert "going on without node2 and with node4: 3 ranks in all." in job.stderr


def test_a_host_that_answers_again_is_used_if_there_is_no_spare(run):
    job = run("--max-restarts", 1, "--host", "node1,node2", arguments="node2")
    assert job.returncode == 0 and hosts_of(job, 1) == ["node1", "node2"], job


def test_a_job_keeps_its_size_and_crowds_no_host(run):
    job = run("--max-restarts", 3, "--host", "node1,node2", arguments="node2 down")
    assert job.returncode == 1 and not hosts_of(job, 1), job
    assert "node2: the connection to port 1 was refused" in job.stderr
    assert "no room for 2 ranks" in job.stderr and "-n MIN:MAX" in job.stderr


def test_a_range_goes_on_with_fewer_ranks(run):
    job = run("--max-restarts", 1, "-n", "2:8", "--host", "node1:2,node2:2", arguments="node1 down")
    assert job.returncode == 0 and len(hosts_of(job, 0)) == 4, job
    assert hosts_of(job, 1) == ["node2", "node2"]
    assert "could not start on node1: the connection to port 1 was refused." in job.stderr


@pytest.mark.parametrize("slots", [" slots=1", ""])
def test_a_range_starts_on_the_hosts_that_answer(run, cluster, slots):
    cluster.write("hosts", f"node1 slots=1\nnowhere{slots}\nnode2 slots=1\nnode3 slots=1\n")
    job = run("-n", "2:2", "--hostfile", "hosts")
    assert job.returncode == 0 and hosts_of(job, 0) == ["node1", "node2"], job
    assert "could not start on nowhere: the name is not known." in job.stderr
    job = run("-n", "4:5", "--hostfile", "hosts")
    assert job.returncode == 1 and not job.stdout and "a lower MIN" in job.stderr, job


@pytest.mark.parametrize(("radix", "hosts"), [(32, "--host"), (1, "--hostfile")])
def test_a_new_host_gets_the_checkpoints_that_could_be_fetched(run, cluster, radix, hosts):
    """A hostfile with no slots has every host probed, so the spare has a stale copy too."""
    require("git")
    cluster.write(".gitignore", "*.ckpt\n")
    cluster.write("hosts", "node1\nnode2\nnode3\n")
    cluster.hide(cluster.directory)
    listed = "node[1-3]" if hosts == "--host" else "hosts"
    options = ("--ship", "--max-restarts", 1, "--mca", "routed_radix", radix, "--map-by", "node")
    job = run(*options, hosts, listed, "-n", 2, arguments="save node2 down")
    assert job.returncode == 0, job
    assert {line for line in job.lines if line.startswith("attempt 1")} == {
        "attempt 1: rank 0 of 2 on node1 0.ckpt=node1",
        "attempt 1: rank 1 of 2 on node3 0.ckpt=node1",
    }
    assert "new hosts lack what the job wrote on node2." in job.stderr
    assert "could not fetch from node2" in job.stderr
    assert [path.name for path in cluster.directory.glob("*.ckpt")] == ["0.ckpt"]
    cache = cluster.home / ".cache/rte"
    assert len(list(cache.glob("jobs/*/"))) == 1 and not list(cache.glob("checkpoints/*"))


def test_what_a_spare_rewrites_comes_home_under_its_own_name(run, cluster):
    """The host that it replaced still answers, and has the older version."""
    require("git")
    cluster.hide(cluster.directory)
    options = ("--ship", "--max-restarts", 1, "--host", "node[1-3]", "-n", 2)
    job = run(*options, arguments="save again node2")
    assert job.returncode == 0 and hosts_of(job, 1) == ["node1", "node3"], job
    assert "on node3 0.ckpt=node1 1.ckpt=node2" in job.stdout
    found = {path.name: path.read_text() for path in cluster.directory.glob("*ckpt*")}
    assert found == {"0.ckpt": "node1", "1.ckpt": "node3"}, job


@pytest.mark.parametrize("radix", [32, 1])
def test_a_spare_gets_what_was_written_on_mpiruns_host(cluster, radix):
    require("git")
    program = """
    import os, signal, socket
    from pathlib import Path
    from mpi4py import MPI
    host, state = socket.gethostname(), Path("out/state")
    if host == "head" and not state.exists():
        for name in "out/state", "out/.env", ".venv/pyvenv.cfg":
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text("saved")
        Path("superseded").unlink()
    MPI.COMM_WORLD.Barrier()
    if host == "node1":
        os.kill(os.getppid(), signal.SIGKILL)
    if host == "node3":
        print(MPI.COMM_WORLD.size, *sorted(map(str, Path().rglob("*"))), state.read_text())
        state.write_text("finished")
    MPI.COMM_WORLD.Barrier()
    """
    cluster.write(".gitignore", "out/\n")
    cluster.write("out/private", "")
    cluster.write("superseded", "")
    cluster.write("prog.py", program)
    cluster.hide(cluster.directory)
    options = ("--ship", "--max-restarts", 1, "--mca", "routed_radix", radix, "-n", 3)
    job = cluster.start(*options, "--host", "head,node[1-3]", "prog.py").wait(linger=10)
    assert (job.returncode, job.lines) == (0, ["3 .gitignore out out/state prog.py saved"]), job
    assert "new hosts get 1 file" in job.stderr and "wrote on node1." in job.stderr, job
    results = {path.name: path.read_text() for path in cluster.directory.glob("out/state*")}
    assert results == {"state": "finished"}, job


def test_a_spare_under_srun(slurm, cluster):
    cluster.write("prog.py", PROGRAM)
    salloc = ("salloc", "--quiet", "-N3", "--ntasks-per-node=1", "-w", "node[1-3]")
    job = cluster.command(*salloc, "mpirun", "--max-restarts", 1, "-n", 2, "prog.py", "node1")
    assert job.wait(linger=10).returncode == 0 and hosts_of(job, 1) == ["node3", "node2"], job


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("-n 4:2 true", "the smaller number comes first"),
        ("-n 0:2 true", "MIN of -n MIN:MAX takes a whole number from 1"),
        ("-n 1: true", "MAX of -n MIN:MAX"),
        ("-n 1:2 true : -n 1 true", "for a job of one program"),
    ],
)
def test_a_bad_range_is_refused(mpirun, words, complaint):
    job = mpirun.run(*words.split())
    assert job.returncode == 2 and complaint in job.stderr, job
