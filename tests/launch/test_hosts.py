"""What changes when ranks are on other hosts, reached by a real sshd."""

import json
import os
import re
import shutil
import signal
import time

import psutil
import pytest
from harness import wait_until

TWO = ("--host", "node1,node2")
QUICK = ("--mca", "heartbeat_timeout", 2)
WAITS = """
    import os, socket, subprocess, time
    subprocess.Popen(["setsid", "sleep", "600"])
    print(socket.gethostname(), os.getpid(), "up")
    time.sleep(600)
"""


@pytest.fixture(autouse=True)
def nothing_is_left(cluster):
    yield
    assert cluster.leftovers() == {}


def start_waiting(cluster, *flags):
    job = cluster.start(*TWO, *flags, program=WAITS).wait_for("up", 2)
    return job, {line.split()[0]: psutil.Process(int(line.split()[1])) for line in job.lines}


def test_ranks_meet_across_hosts(cluster):
    job = cluster.check(
        *("--host", "head,node1:2,node2", "--stdin", 3),
        program="""
            import os, sys
            from mpi4py import MPI
            local = os.environ["OMPI_COMM_WORLD_LOCAL_RANK"]
            facts = MPI.COMM_WORLD.gather(f"{MPI.Get_processor_name()}/{local}/{sys.stdin.read()}")
            if facts:
                print(*facts)
        """,
        input="hi",
    )
    assert job.lines == ["head/0/ node1/0/ node1/1/ node2/0/hi"]


def test_variables_and_text_that_cross(cluster):
    secrets = {"HF_TOKEN": "a", "GH_PAT": "b", "DATABASE_URL": "postgres://me:pw@db"}
    of_this_host = {"DISPLAY": ":9", "TMPDIR": "/tmp", "CUDA_VISIBLE_DEVICES": "3"}
    plain = {"MY_SETTING": "$(id) é\n", "EOS_TOKEN": "</s>", "WANDB_API_KEY": "asked"}
    long, words = "x '\"\\" * 2000, ["a b", "$HOME;*", "", "\udcff"]
    cluster.write(
        "prog.py", "import json, os, sys; print(json.dumps([sys.argv, dict(os.environ)]))"
    )
    job = cluster.check(
        *("--host", "node1", "-x", "WANDB_API_KEY", "-x", f"LONG={long}", "prog.py", *words),
        env=secrets | of_this_host | plain,
    )
    argv, env = json.loads(job.stdout)
    assert argv == ["prog.py", *words]
    assert {name: env.get(name) for name in (*plain, "LONG")} == plain | {"LONG": long}
    assert not env.keys() & (secrets | of_this_host).keys()


def test_reading_a_withheld_credential_is_told_once(cluster):
    program = """
        import os
        from mpi4py import MPI
        print(MPI.COMM_WORLD.size, os.getenv("HF_TOKEN"), b"GH_PAT" in os.environb, os.getenv("NO"))
        os.environ.get("HF_TOKEN"), os.environ.copy()
    """
    env = {"HF_TOKEN": "a", "GH_PAT": "b", "PGPASSWORD": "never read"}
    job = cluster.check("--host", "head,node1:2,node2", program=program, env=env)
    assert job.lines == ["4 None False None"] * 3 + ["4 a True None"]
    assert sorted(re.findall(r"`-x (\w+)` passes it on", job.stderr)) == ["GH_PAT", "HF_TOKEN"]
    assert job.stderr.count("\n") == 2


def test_the_umask_holds_on_every_host(cluster):
    program = "import os; open(os.uname().nodename, 'w').close()"
    cluster.check("--host", "head,node1", program=program, umask=0o077)
    modes = [(cluster.directory / name).stat().st_mode & 0o777 for name in ("head", "node1")]
    assert modes == [0o600, 0o600]


@pytest.mark.parametrize("flags", [(), ("--mca", "fork_server", 0, "-envnone")])
def test_all_ranks_hash_strings_alike(cluster, flags):
    def hashes(seed):
        words = ("--host", "head:2,node1,node2", *flags)
        passed = ("-x", f"PYTHONHASHSEED={seed}") if seed else ()
        env = {"PYTHONHASHSEED": None}
        lines = cluster.check(*words, *passed, program="print(hash('loss'))", env=env).lines
        assert len(lines) == 4
        return set(lines)

    drawn = [hashes(None), hashes("random")]
    assert list(map(len, drawn)) == [1, 1] and drawn[0] != drawn[1]
    own = cluster.command("python", "-c", "print(hash('loss'))", env={"PYTHONHASHSEED": 7}).wait()
    assert hashes(7) == set(own.lines)


def test_hosts_that_lack_the_program_are_listed_and_nothing_runs(cluster):
    cluster.write("code/prog.py", "print('ran')")
    cluster.hide(cluster.directory / "code", hosts=["node1", "node3"])
    job = cluster.run("--host", "node1,node2,node3", "code/prog.py")
    assert (job.returncode, job.stdout) == (127, "")
    assert "on node1, node3, the program code/prog.py was not found" in job.stderr
    assert "--ship" in job.stderr


def test_a_program_that_fails_to_start_on_every_host_says_why(cluster):
    cluster.write("orphan", "#!/no/such/shell\n")
    job = cluster.run("--host", "head,node1,node2,node3", "./orphan")
    assert "on head, node1, node2, node3," in job.stderr
    assert (job.returncode, job.stderr.count("its interpreter is missing")) == (1, 1)


@pytest.fixture
def missing_on_node2(cluster):
    directory = cluster.write("project/work/prog.py", "print('ran')").parent
    cluster.hide(directory.parent, hosts=["node2"])
    return directory


@pytest.mark.parametrize(
    "command",
    [
        ["prog.py"],
        ["{elsewhere}/train.py"],
        ["python", "-c", "print('ran')"],
        ["env", "A=1", "python3", "-m", "this"],
        ["sh", "-c", "echo ran; python -V"],
        ["pytest", "--version"],
        ["timeout", "9", "pytest", "--version"],
        ["sh", "{elsewhere}/job.sh"],
        ["{elsewhere}/solver"],
    ],
    ids=" ".join,
)
def test_a_job_does_not_run_outside_its_directory(cluster, missing_on_node2, command):
    cluster.write("train.py", "print('ran')")
    cluster.write("solver", "#!/bin/sh\necho ran")
    cluster.write("job.sh", "echo ran; python -V")
    words = [word.format(elsewhere=cluster.directory) for word in command]
    job = cluster.run(*TWO, *words, cwd=missing_on_node2)
    assert (job.returncode, job.stdout) == (127, "")
    assert f"on node2, the working directory {missing_on_node2} does not exist" in job.stderr


def test_a_plain_command_starts_in_a_new_directory(cluster, missing_on_node2):
    job = cluster.check(*TWO, "sh", "-c", "pwd; ls -A", cwd=missing_on_node2)
    (new,) = set(job.lines) - {str(missing_on_node2), "prog.py"}
    assert len(job.lines) == 3 and not os.path.exists(new)
    assert f"on node2, {missing_on_node2} cannot be entered" in job.stderr

    job = cluster.check(*TWO, "touch", "result", cwd=missing_on_node2)
    kept = re.search(r"on node2, the ranks left files in (\S+)\.", job.stderr)[1]
    assert os.listdir(kept) == ["result"]
    shutil.rmtree(kept)


def test_a_failure_names_its_host(cluster):
    program = (
        "import os, time; os.environ['PMI_RANK'] == '1' and __import__('absent'); time.sleep(600)"
    )
    job = cluster.run(*TWO, program=program)
    assert job.returncode == 1
    assert job.stderr.startswith("mpirun: rank 1 on node2 raised an exception")
    assert "--ship-env" in job.stderr


def test_kill_9_of_mpirun(cluster):
    job, _ = start_waiting(cluster)
    job.signal(signal.SIGKILL)
    job.wait(linger=10)


def test_kill_9_of_a_daemon(cluster):
    job, ranks = start_waiting(cluster)
    ranks["node2"].parent().kill()
    assert job.wait().returncode == 1
    assert "lost the daemon on node2, and with it rank 1" in job.stderr


def test_a_host_drops_off_the_network(cluster):
    job, _ = start_waiting(cluster, *QUICK)
    cluster.cut("node2")
    assert job.wait(20, linger=10).returncode == 1
    assert job.stderr.count("mpirun:") == 1
    assert "lost the daemon on node2, and with it rank 1: it has been silent" in job.stderr
    wait_until(lambda: not cluster.pids("node2"), "the daemon that is cut off to end its ranks")


def test_a_stopped_or_busy_job_is_not_taken_for_dead(cluster):
    program = """
        import os, time
        print("up")
        while not os.path.exists("enough"):
            pass
    """
    job = cluster.start("--host", "node1:6,node2:6", *QUICK, program=program).wait_for("up", 12)
    time.sleep(3)
    job.signal(signal.SIGTSTP)
    wait_until(lambda: psutil.Process(job.pid).status() == "stopped", "mpirun to stop")
    time.sleep(3)
    job.signal(signal.SIGCONT)
    cluster.write("enough", "")
    assert (job.wait().returncode, job.stderr) == (0, "")


def test_stacks_and_ps_reach_every_host(cluster):
    job, ranks = start_waiting(cluster)
    stacks = cluster.rte("stacks", job.pid).stdout
    assert stacks.startswith("ranks 0-1 in <module> at prog.py:4 (on node1, node2)")
    (entry,) = json.loads(cluster.rte("ps", "--json").stdout)["jobs"]
    assert {r["host"]: r["pid"] for r in entry["ranks"]} == {h: p.pid for h, p in ranks.items()}
    cluster.rte("kill", entry["id"])
    assert job.wait().returncode == 143


def test_a_deadlock_across_hosts(cluster):
    program = "from mpi4py import MPI; w = MPI.COMM_WORLD; w.Barrier(); w.recv(source=1 - w.rank)"
    job = cluster.run(*TWO, program=program)
    assert job.returncode == 1
    assert "rank 1 on node2: in recv at prog.py:1, waiting for a message from rank 0" in job.stderr


def test_the_runtimes_threads_take_no_signal(cluster):
    program = """
        import os, signal, time
        from mpi4py import MPI

        size = MPI.COMM_WORLD.allreduce(1)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(0.1)
        print(size, signal.sigwait([signal.SIGUSR1]).name)
    """
    assert cluster.check(*TWO, program=program).lines == ["2 SIGUSR1"] * 2
