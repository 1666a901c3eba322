"""Jobs whose daemons start and carry each other. A small radix makes a deep tree of four hosts."""

import json
import os
import re
import signal
import zlib

import psutil
import pytest
from harness import BIN, wait_until
from testbed import require

NODES = ["node1", "node2", "node3", "node4"]
CHAIN = ("--mca", "routed_radix", 1)  # the head starts node1, that node2, and so on
PAIRS = ("--mca", "routed_radix", 2)  # node1 starts node2, and node3 starts node4
IN_CHAIN = {"node1": "head", "node2": "node1", "node3": "node2", "node4": "node3"}

WAIT = """
    import os, signal, socket, sys, time
    host = socket.gethostname()
    def leave(*_):
        print("told to end on", host, flush=True)
        sys.exit(0)
    signal.signal(signal.SIGTERM, leave)
    signal.signal(signal.SIGUSR1, lambda *_: print("warned on", host, flush=True))
    print("up", os.environ["PMI_SIZE"], host, os.getpid(), os.getppid(), flush=True)
    while not os.path.exists("enough"):
        time.sleep(0.02)
    print("done on", host)
"""


class Tree:
    """Starts jobs on all four nodes, in one of the two ways."""

    def __init__(self, cluster, way):
        self.cluster, self.way = cluster, way

    def start(self, program, *options, shape=CHAIN, **keywords):
        words = [*shape, *options, self.cluster.write("prog.py", program)]
        if self.way == "ssh":
            return self.cluster.start("--host", ",".join(NODES), *words, **keywords)
        salloc = ("salloc", "--quiet", "--no-kill", "-N4", "--ntasks-per-node=1")
        return self.cluster.command(*salloc, BIN / "mpirun", *words, **keywords)

    def check(self, *arguments, **keywords):
        job = self.start(*arguments, **keywords).wait(linger=10)
        assert job.returncode == 0, job
        return job

    def waiting(self, *options, **keywords):
        return self.start(WAIT, *options, **keywords).wait_for("up 4", 4)

    def mpirun(self, job):
        process = psutil.Process(job.pid)
        return process if self.way == "ssh" else process.children()[0]

    def kill_host(self, host):
        """Stop everything first, so that nothing there has time to say goodbye."""
        pids = self.cluster.pids(host)
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in pids:
                if psutil.pid_exists(pid) and "slurm" not in psutil.Process(pid).name():
                    os.kill(pid, number)


def daemon_of(job, host):
    return psutil.Process(int(re.search(rf"up 4 {host} \d+ (\d+)", job.stdout)[1]))


def relay_of(job, host):
    return daemon_of(job, host).parent().parent()


def parents(job):
    started = re.findall(r" (head|relay) on (\S+)\] started a daemon on (node\d)", job.stderr)
    return {host: "head" if kind == "head" else by for kind, by, host in started}


@pytest.fixture(params=["ssh", "srun"])
def tree(request, cluster):
    if request.param == "srun":
        request.getfixturevalue("slurm")
    yield Tree(cluster, request.param)
    assert cluster.leftovers(20) == {}


only_ssh = pytest.mark.parametrize("tree", ["ssh"], indirect=True)


def test_daemons_start_each_other_and_ranks_find_their_peers(tree):
    program = """
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        got = world.alltoall([(world.rank, to) for to in range(world.size)])
        assert got == [(rank, world.rank) for rank in range(world.size)]
        print(world.size, MPI.Get_processor_name())
    """
    job = tree.check(program, "-v")
    assert job.lines == [f"4 {host}" for host in NODES] and parents(job) == IN_CHAIN, job


@only_ssh
def test_the_heads_links_are_as_few_as_the_radix(tree):
    job = tree.waiting(shape=PAIRS)
    mpirun = tree.mpirun(job)  # schedulers of earlier tests have connections here, too
    ours = [f"pid={each.pid}," for each in (mpirun, *mpirun.children(recursive=True))]
    connections = tree.cluster.on("head", "ss", "-Htnp", "state", "established").splitlines()
    links = [line for line in connections if any(pid in line for pid in ours)]
    peers = [line.split()[3].rpartition(":")[0] for line in links]
    assert sorted(peers) == [tree.cluster.address(host) for host in ("node1", "node3")]
    tree.cluster.write("enough", "")
    assert job.wait().returncode == 0, job


def test_lines_stay_whole_and_in_order(tree):
    program = """
        import os
        rank = os.environ["PMI_RANK"]
        for line in range(3000):
            os.write(1, f"{rank} {line} ".encode())
            os.write(1, rank.encode() * 900 + b"\\n")
    """
    lines = tree.check(program).stdout.splitlines()
    for rank in "0123":
        expected = [f"{rank} {line} {rank * 900}" for line in range(3000)]
        assert [line for line in lines if line[0] == rank] == expected
    assert len(lines) == 4 * 3000


@only_ssh
def test_input_reaches_every_rank(tree):
    program = "import sys, zlib; print(zlib.crc32(sys.stdin.buffer.read()))"
    data = os.urandom(700_000)
    job = tree.check(program, "--stdin", "all", input=data)
    assert job.lines == [str(zlib.crc32(data))] * 4


def test_the_first_cause_comes_from_the_far_end(tree):
    program = """
        from mpi4py import MPI
        MPI.COMM_WORLD.Barrier()
        assert MPI.COMM_WORLD.size == 4
        1 / (MPI.COMM_WORLD.rank - 3)
        MPI.COMM_WORLD.Barrier()
    """
    job = tree.start(program).wait(linger=10)
    assert job.returncode == 1 and "rank 3 on node4 raised an exception" in job.stderr, job
    assert job.stderr.count("Traceback") == 1 and "lost" not in job.stderr, job


@only_ssh
def test_stacks_ps_and_deadlocks_pass_through(tree):
    program = """
        import os, time
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        print("up", world.size, flush=True)
        while world.rank == 2 and not os.path.exists("enough"):
            time.sleep(0.02)
        world.recv(source=2 if world.rank != 2 else 0)
    """
    job = tree.start(program).wait_for("up 4", 4)
    expected = "ranks 0-1,3 in recv at prog.py:7 (on node1, node2, node4)"
    wait_until(lambda: expected in tree.cluster.rte("stacks", job.pid).stdout, "the stacks")
    [listed] = json.loads(tree.cluster.rte("ps", "--json", job.pid).stdout)["jobs"]
    blocked = [(rank["host"], bool(rank["waits_in"])) for rank in listed["ranks"]]
    assert blocked == [(host, host != "node3") for host in NODES]
    tree.cluster.write("enough", "")
    assert job.wait().returncode == 1 and "deadlock: every rank" in job.stderr, job


@only_ssh
def test_a_trace_comes_home(tree):
    program = """
        from mpi4py import MPI
        for _ in range(500):
            assert MPI.COMM_WORLD.allreduce(1) == 4
    """
    tree.check(program, "--trace", "trace")
    files = [
        path for path in (tree.cluster.directory / "trace").iterdir() if path.stat().st_size > 9999
    ]
    assert len(files) == 4, files


def test_signals_reach_each_rank_once(tree):
    job = tree.waiting()
    tree.mpirun(job).send_signal(signal.SIGUSR1)
    job.wait_for("warned on", 4)
    tree.mpirun(job).terminate()
    assert job.wait(linger=10).returncode == 128 + signal.SIGTERM, job
    assert (job.stdout.count("warned on"), job.stdout.count("told to end")) == (4, 4), job


def test_a_killed_mpirun_leaves_nothing(tree):
    job = tree.waiting()
    tree.mpirun(job).kill()
    job.wait(linger=20)


@only_ssh
def test_a_suspended_mpirun_is_not_taken_for_dead(tree):
    job = tree.waiting("--mca", "heartbeat_timeout", 1)
    job.signal(signal.SIGTSTP)
    wait_until(lambda: tree.mpirun(job).status() == psutil.STATUS_STOPPED, "mpirun to stop")
    assert not psutil.wait_procs([relay_of(job, "node1")], timeout=5)[0]
    tree.cluster.write("enough", "")
    job.signal(signal.SIGCONT)
    assert job.wait().returncode == 0 and job.stdout.count("done on") == 4, job


def assert_only_lost(job, host):
    """The others had their signal, and their last words came."""
    rank = NODES.index(host)
    assert job.returncode == 1 and job.stderr.count("lost the daemon") == 1, job
    assert f"lost the daemon on {host}, and with it rank {rank}:" in job.stderr, job
    told = re.findall(r"told to end on (\w+)", job.stdout)
    assert sorted(told) == [other for other in NODES if other != host], job


@pytest.mark.parametrize("victim", ["daemon", "relay", "host"])
def test_the_loss_of_an_inner_host_is_its_own(tree, victim):
    job = tree.waiting()
    if victim == "host":
        tree.kill_host("node2")
    else:
        (daemon_of if victim == "daemon" else relay_of)(job, "node2").kill()
    assert_only_lost(job.wait(linger=10), "node2")
    assert victim != "daemon" or "The daemon was killed by SIGKILL" in job.stderr, job


def test_under_ulfm_the_hosts_below_lost_ones_go_on(tree):
    program = """
    from mpi4py import MPI
    comm = MPI.COMM_WORLD
    comm.Agree(0)
    print("up", comm.size, flush=True)
    while comm.size > 2:
        try:
            comm.Agree(0)
        except MPI.Exception:
            comm = comm.Shrink()
    print(*comm.allgather(MPI.Get_processor_name()))
    """
    job = tree.start(program, "--with-ft", "ulfm").wait_for("up 4", 4)
    for host in ("node1", "node3"):
        tree.kill_host(host)
    assert job.wait(linger=10).returncode == 0 and job.lines[:2] == ["node2 node4"] * 2, job
    assert sorted(re.findall(r"lost the daemon on (\w+)", job.stderr)) == ["node1", "node3"], job


def ssh_to_child(job, host):
    [ssh] = [child for child in relay_of(job, host).children() if child.name() == "ssh"]
    return ssh


@only_ssh
def test_a_host_that_shuts_down_does_not_blame_its_child(tree):
    """Every process there gets SIGTERM, and the daemon may be the last."""
    job = tree.waiting()
    ssh_to_child(job, "node2").terminate()
    relay_of(job, "node2").terminate()
    tree.mpirun(job).send_signal(signal.SIGUSR1)
    job.wait_for("warned on", 4)
    daemon_of(job, "node2").terminate()
    assert job.wait(linger=10).returncode and "node2" in job.stderr, job
    assert "node3" not in job.stderr and job.stdout.count("told to end") == 4, job


@only_ssh
def test_a_host_whose_link_broke_does_not_keep_its_ranks(tree):
    """It would wait a minute for the head. The other ranks keep mpirun from leaving first."""
    stubborn = WAIT.replace("        sys.exit(0)\n", "")
    options = ("--mca", "plm_timeout", 60, "--mca", "kill_grace", 60)
    job = tree.start(stubborn, *options).wait_for("up 4", 4)
    daemon = daemon_of(job, "node2")
    ssh_to_child(job, "node1").kill()
    assert not psutil.wait_procs([daemon], timeout=30)[1], job
    job.wait_for("told to end", 3)
    tree.cluster.write("enough", "")
    assert_only_lost(job.wait(linger=10), "node2")


@only_ssh
@pytest.mark.parametrize("host", ["node1", "node2"])
def test_an_inner_host_that_is_cut_off_is_named(tree, host):
    job = tree.waiting("--mca", "heartbeat_timeout", 3, "--mca", "plm_timeout", 6)
    tree.cluster.cut(host)
    assert_only_lost(job.wait(linger=20), host)
    assert "silent" in job.stderr, job


@only_ssh
def test_nothing_is_lost_with_inner_hosts_that_had_no_ranks(tree):
    """They were only probed, and die while a flood of output passes through them."""
    program = """
        import os
        print("up", os.environ["PMI_SIZE"], flush=True)
        line = 0
        while line % 500 or not os.path.exists("enough"):
            os.write(1, f"{line} {'x' * 90}\\n".encode())
            line += 1
        print("lines", line)
    """
    tree.cluster.write("hosts", "\n".join(NODES))
    words = ("--hostfile", "hosts", "-n", 1, "true", ":", "--host", "node4", "-n", 1)
    job = tree.cluster.start("-v", *CHAIN, *words, program=program).wait_for("\n1000 ")
    assert parents(job) == IN_CHAIN, job
    for host, orphan in (("node2", "node3"), ("node3", "node4")):
        tree.kill_host(host)
        job.wait_for(f"took over {orphan} from {host}")
    tree.cluster.write("enough", "")
    assert job.wait().returncode == 0, job
    first, *lines, last = job.stdout.splitlines()
    assert (first, last) == ("up 2", f"lines {len(lines)}")
    assert lines == [f"{line} {'x' * 90}" for line in range(len(lines))]


@only_ssh
def test_the_head_starts_hosts_that_cannot_log_in_to_each_other(tree):
    """The head's agent has the key that they lack, and must not be lent to them."""
    address, key = tree.cluster.home / "agent", tree.cluster.home / ".ssh/id_ed25519"
    tree.cluster.serve("head", "ssh-agent", "-D", "-a", address)
    wait_until(address.exists, "the agent")
    tree.cluster.on("head", "env", f"SSH_AUTH_SOCK={address}", "ssh-add", key)
    empty = tree.cluster.write("no-key", "")
    for host in ("node1", "node3"):
        tree.cluster.mount(host, key, "--bind", empty)
    program = "import os; print(os.environ.get('SSH_AUTH_SOCK'))"
    job = tree.check(program, "-v", env={"SSH_AUTH_SOCK": address})
    assert job.lines == ["None"] * 4, job
    assert parents(job) == {"node1": "head", "node2": "head", "node3": "node2", "node4": "head"}


@only_ssh
def test_a_name_means_what_it_means_to_the_head(tree):
    """On the nodes, there is no alias, and node2 is another host."""
    config = tree.cluster.home / ".ssh/config"
    config.write_text("Host node2\n HostName node3\n")
    tree.cluster.mount("node1", config, "--bind", tree.cluster.write("no-config", ""))
    program = "import socket; print(socket.gethostname())"
    job = tree.cluster.check(*CHAIN, "--host", "node1,node2", program=program)
    assert job.lines == ["node1", "node3"]


@pytest.mark.parametrize("tree", ["srun"], indirect=True)
def test_the_head_takes_the_call_of_a_host_that_cannot_reach_its_parent(tree):
    route = ("prohibit", tree.cluster.address("node1"))
    tree.cluster.on("node2", "ip", "route", "add", *route)
    try:
        job = tree.check("print('ran')", "-v")
    finally:
        tree.cluster.on("node2", "ip", "route", "delete", *route)
    assert job.lines == ["ran"] * 4 and parents(job) == IN_CHAIN | {"node2": "head"}, job


@only_ssh
def test_one_message_names_each_host_that_cannot_start(tree):
    job = tree.cluster.run(*CHAIN, "--host", "node1,nowhere,node3,neither", "echo", "ran")
    assert job.returncode and not job.stdout, job
    assert "could not start on 2 hosts.\n  nowhere, neither: the name is not known" in job.stderr


@only_ssh
def test_the_hosts_below_one_that_is_down_start_all_the_same(tree):
    hosts = "nowhere,node1,node2,neither,node3,node4"
    job = tree.cluster.check(*PAIRS, "-n", "4:6", "--host", hosts, "hostname")
    assert job.lines == NODES, job


@only_ssh
def test_another_mpi_meets_through_the_tree(tree):
    """Its values are not held back. The ranks speak PMI-1 by hand."""
    program = """
        import os, socket
        rank, (host, port) = int(os.environ["PMI_ID"]), os.environ["PMI_PORT"].split(":")
        pmi = socket.create_connection((host, int(port))).makefile("rw", 1)
        def ask(line, replies=1):
            print(line, file=pmi, flush=True)
            return [pmi.readline() for _ in range(replies)][-1].split()
        ask(f"cmd=initack pmiid={rank}", 4)
        ask("cmd=init pmi_version=1 pmi_subversion=1")
        ask(f"cmd=put key=card-{rank} value={socket.gethostname()}")
        ask("cmd=barrier_in")
        print(os.environ["PMI_SIZE"], ask(f"cmd=get key=card-{3 - rank}")[-1])
        ask("cmd=finalize")
    """
    assert tree.check(program).lines == [f"4 value={host}" for host in NODES]


@pytest.mark.parametrize("tree", ["srun"], indirect=True)
def test_a_batch_job_has_one_step_whose_ranks_hear_slurms_signal_once(tree):
    tree.cluster.write("prog.py", WAIT)
    script = f"exec {BIN / 'mpirun'} --mca routed_radix 1 prog.py"
    words = ("-N4", "--ntasks-per-node=1", "--output=out", "--parsable", "--wrap", script)
    job_id = tree.cluster.command("sbatch", *words).wait(linger=10).stdout.strip()
    out = tree.cluster.directory / "out"
    wait_until(lambda: out.exists() and out.read_text().count("up 4") == 4, "the ranks", 60)
    steps = tree.cluster.command("squeue", "--noheader", "--steps", "--format=%j").wait()
    assert steps.lines.count("rte") == 1, steps
    tree.cluster.command("scancel", "--signal=USR1", job_id).wait()
    wait_until(lambda: out.read_text().count("warned on") >= 4, "the signal")
    tree.cluster.write("enough", "")
    wait_until(lambda: out.read_text().count("done on") == 4, "the end")
    assert out.read_text().count("warned on") == 4


@only_ssh
def test_the_tree_can_be_turned_off(tree):
    program = "from mpi4py import MPI; print(MPI.COMM_WORLD.allreduce(1))"
    job = tree.check(program, "-v", "--mca", "plm_rsh_no_tree_spawn", 1)
    assert job.lines == ["4"] * 4 and parents(job) == dict.fromkeys(NODES, "head")
    assert "LookUp" in job.stderr  # addresses are still fetched on demand


def test_files_go_out_and_results_come_home(tree):
    require("git")
    work = tree.cluster.directory
    (work / "input").write_bytes(data := os.urandom(3 << 20))
    tree.cluster.hide(work)
    program = """
        import socket
        from pathlib import Path
        Path(socket.gethostname()).write_bytes(Path("input").read_bytes()[::-1])
    """
    job = tree.check(program, "--ship", "-v")
    assert parents(job) == IN_CHAIN, job
    assert all((work / host).read_bytes() == data[::-1] for host in NODES)
    assert not list((tree.cluster.home / ".cache/rte/jobs").iterdir())


@only_ssh
def test_results_come_home_from_below_a_lost_host(tree):
    require("git")
    work = tree.cluster.directory
    tree.cluster.hide(work)
    program = WAIT.replace("    def leave", "    open(host, 'w').close()\n    def leave")
    job = tree.start(program, "--ship").wait_for("up 4", 4)
    tree.kill_host("node2")
    assert_only_lost(job.wait(linger=10), "node2")
    assert [host for host in NODES if (work / host).exists()] == ["node1", "node3", "node4"]
    assert job.stderr.count("could not fetch") == 1, job


@only_ssh
def test_a_child_that_the_head_cannot_reach_ends_its_ranks_and_is_not_blamed(tree):
    job = tree.waiting("--mca", "plm_timeout", 8)
    (tree.cluster.home / ".ssh/config").write_text("Host node3\n Port 1\n")
    tree.kill_host("node2")
    assert job.wait(linger=20).returncode == 1 and "lost the daemon on node2," in job.stderr, job
    assert "node3" not in job.stderr and "told to end on node4" in job.stdout, job


@only_ssh
def test_rte_itself_is_shipped_through_the_tree(tree):
    tree.cluster.hide(BIN.parent)
    for host in NODES:  # each has a cache of its own
        (tree.cluster.home / ".cache").mkdir(exist_ok=True)
        tree.cluster.mount(host, tree.cluster.home / ".cache", "-t", "tmpfs", "-omode=700", "cache")
    job = tree.check("from mpi4py import MPI; print(MPI.COMM_WORLD.allreduce(1))", "-v")
    assert job.lines == ["4"] * 4 and parents(job) == IN_CHAIN, job


SPAWN = """
    import os, sys, threading, time
    from mpi4py import MPI
    if parent := MPI.Comm.Get_parent():
        print("child on", MPI.Get_processor_name(), "of", MPI.COMM_WORLD.size, flush=True)
        parent.Disconnect()
        sys.exit()
    def chatter():
        while not os.path.exists("spawning"):
            time.sleep(0.02)
        print("the loop turns", flush=True)
    threading.Thread(target=chatter, daemon=True).start()
    for host in sys.argv[1:]:
        info = MPI.Info.Create({"host": host})
        MPI.COMM_SELF.Spawn(sys.executable, [__file__], 1, info).Disconnect()
"""


@only_ssh
def test_hosts_that_join_one_by_one_hang_on_the_tree(tree):
    script = tree.cluster.write("spawn.py", SPAWN)
    job = tree.cluster.check("-v", *CHAIN, "--host", ",".join(NODES), "-n", 1, script, *NODES[1:])
    assert job.lines == [f"child on {host} of 1" for host in NODES[1:]], job
    assert parents(job) == IN_CHAIN | {"node2": "head"}, job


@only_ssh
@pytest.mark.parametrize("then", ["answers", "interrupted"])
def test_the_job_goes_on_while_a_host_starts(tree, then):
    wait = "touch spawning; until [ -e enough ] || ! kill -0 $PPID; do sleep 0.05; done"
    agent = f'#!/bin/sh\n[ $1 = node2 ] && {{ {wait}; }}\nexec ssh "$@"\n'
    options = ("--mca", "plm_rsh_agent", tree.cluster.write("agent", agent), "-n", 1)
    script = tree.cluster.write("spawn.py", SPAWN)
    job = tree.cluster.start(*options, "--host", "node1,node2", script, "node2")
    job.wait_for("the loop turns")
    if then == "answers":
        tree.cluster.write("enough", "")
        assert job.wait().returncode == 0 and "child on node2 of 1" in job.stdout, job
    else:
        job.signal(signal.SIGTERM)
        assert job.wait(linger=5).returncode == 128 + signal.SIGTERM, job


@only_ssh
def test_a_failure_of_the_trees_thread_is_no_hang(tree):
    """As at `ulimit -u`, while the main thread waits for hosts to start."""
    limited = """
        import sys
        from rte.cli.mpirun import main
        from rte.launcher.overlay import growth
        def refuse(*_):
            raise RuntimeError("can't start new thread")
        growth.background = refuse
        sys.exit(main())
    """
    script = tree.cluster.write("limited.py", limited)
    job = tree.cluster.command(BIN / "python", script, *CHAIN, "--host", "node1,node2", "true")
    assert job.wait(timeout=30).returncode == 1 and "can't start new thread" in job.stderr, job
