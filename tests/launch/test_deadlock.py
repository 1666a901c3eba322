"""Jobs that hang are ended with a report, and healthy ones never are.

Each job takes seconds of waiting and no CPU, so a test starts all of its jobs at once.
"""

import textwrap

PRELUDE = "import signal, threading, time\nfrom mpi4py import MPI\nw = MPI.COMM_WORLD\n"
STUCK = {
    "w.recv(source=(w.rank + 1) % 3, tag=4)": [
        "rank 0 on",
        "in recv at cycle.py:4, waiting for a message from rank 1 with tag 4",
        "waiting for a message from rank 0 with tag 4",
    ],
    "w.Send(bytearray(1 << 26), (w.rank + 1) % 3)": [
        "in Send at sends.py:4, waiting to send 67108864 bytes to rank 1",
        "Sendrecv",
    ],
    "w.send(0, 0, tag=5) if w.rank else w.recv(source=1, tag=6)": [
        "from rank 1 with tag 6; a message from rank 1 with tag 5 does not match",
    ],
    "w.Barrier() if w.rank else w.Bcast(bytearray(8), root=1)": [
        "in Bcast at collectives.py:4",
        "ranks 1-2 on",
        "in Barrier at collectives.py:4",
    ],
    "w.rank and w.Barrier()": ["rank 0 on", "in Finalize after the end of the program"],
    "exec(compile('w.recv()', 'made/' * 4000 + 'up.py', 'exec'))": ["up.py:1, waiting"],
}
NAMES = ["cycle", "sends", "tag", "collectives", "early", "path"]


def start(mpirun, name, body, *flags):
    program = mpirun.write(f"{name}.py", PRELUDE + textwrap.dedent(body))
    return mpirun.start("-q", "-np", 3, *flags, program.name)


def test_deadlocks_are_reported(mpirun):
    jobs = [start(mpirun, name, body) for name, body in zip(NAMES, STUCK, strict=True)]
    for job, phrases in zip(jobs, STUCK.values(), strict=True):
        assert job.wait(30).returncode == 1
        assert job.stderr.startswith("mpirun: deadlock:"), job
        assert [phrase for phrase in phrases if phrase not in job.stderr] == [], job


def test_healthy_jobs_are_left_alone(mpirun):
    slow_rank = "w.rank or time.sleep(6); w.Barrier(); print('done')"
    relay = """
        for turn in range(12):  # all but one rest at any moment
            if turn % 3 == w.rank:
                time.sleep(0.5)
            w.bcast(None, root=turn % 3)
        print("done")
    """
    in_flight = """
        import os
        pids = w.allgather(os.getpid())
        if w.rank == 0:  # rank 1 is frozen while it rests, with a message waiting for it
            time.sleep(0.5)
            os.kill(pids[1], signal.SIGSTOP)
            os.system(f"(sleep 5.5; kill -CONT {pids[1]}) &")
            w.send(None, 1)
        elif w.rank == 1:
            w.recv(source=0)
        w.Barrier()
        print("done")
    """
    bodies = {"slow": slow_rank, "relay": relay, "flight": in_flight}
    for job in [start(mpirun, name, body) for name, body in bodies.items()]:
        assert (job.wait().returncode, job.lines, job.stderr) == (0, ["done"] * 3, "")


def test_what_may_yet_be_unblocked_gets_one_warning(mpirun):
    thread = "threading.Timer(7, w.send, (0, w.rank)).start(); w.recv(); print('done')"
    timer = """
        signal.signal(signal.SIGALRM, lambda *_: exit(print("done")))
        signal.alarm(7)
        w.recv()
    """
    unwatched = start(mpirun, "off", "w.recv()", "--mca", "deadlock_detection", 0, "--timeout", 6)
    for job in [start(mpirun, "thread", thread), start(mpirun, "timer", timer)]:
        assert (job.wait().returncode, job.lines) == (0, ["done"] * 3), job
        assert job.stderr.count("possible deadlock") == 1
        assert "in recv at t" in job.stderr
    assert unwatched.wait().returncode == 110
