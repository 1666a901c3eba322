"""mpirun --simulate from the outside: the prediction, placement, and every way of failing."""

import json
import os
import re
import signal
from xml.etree import ElementTree

import pytest
from harness import wait_until
from sim.generate import document, tag

import rte

EXACT = ("--mca", "sim_computation", 0)
PRELUDE = "from mpi4py import MPI; import rte; comm = MPI.COMM_WORLD\n"


def predicted(job):
    return float(re.search(r"mpirun: simulated time: ([\d.]+) s", job.stderr)[1])


def test_a_racy_program_repeats_exactly(mpirun):
    program = f"""{PRELUDE}
import os, random
if comm.rank:
    for _ in range(20):
        sum(range(random.randrange(100_000)))
        comm.isend(bytes(comm.rank * 9000), 0).test()
else:
    status = MPI.Status()
    for _ in range(20 * (comm.size - 1)):
        while not comm.iprobe():
            pass
        comm.recv(status=status)
        print(status.source, MPI.Wtime().hex())
"""
    words = ("--simulate", "hosts=4,cores=2", *EXACT)
    first, second = (mpirun.check(*words, program=program) for _ in range(2))
    assert len(first.lines) == 7 * 20
    assert (first.stdout, first.stderr) == (second.stdout, second.stderr)
    assert "for 8 ranks on 4 hosts of hosts=4,cores=2,bandwidth=10Gbps,latency=20us" in first.stderr


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        (["hosts=2"], 0.2),
        (["hosts=2,speed=4Gf"], 0.05),
        (["hosts=2,speed=1Gf", "--mca", "sim_host_speed", "3Gf"], 0.6),
        (["hosts=1", "--oversubscribe"], 0.4),
        (["hosts=2", *EXACT], 0),
    ],
)
def test_cpu_time_is_scaled_by_the_hosts_speed(mpirun, words, seconds):
    program = f"""{PRELUDE}
import time
end = time.process_time() + 0.2
while time.process_time() < end:
    pass
print(comm.size)
"""
    job = mpirun.check("-n", 2, "--simulate", *words, program=program)
    assert job.lines == ["2", "2"] and seconds <= predicted(job) <= seconds * 1.25


@pytest.mark.parametrize(("words", "are_apart"), [([], True), (EXACT, False)])
def test_timed_ranks_get_a_core_each(mpirun, words, are_apart):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    program = f"""{PRELUDE}
import os
print(comm.size, set.isdisjoint(*comm.allgather(os.sched_getaffinity(0))))
"""
    job = mpirun.check("--simulate", "hosts=2", *words, program=program)
    assert job.lines == [f"2 {are_apart}"] * 2


def test_a_real_run_ignores_declared_costs():
    assert rte.declare_cost(flops=1e18) is False
    with pytest.raises(ValueError, match="not negative"):
        rte.declare_cost(seconds=-1)


def test_placement_uses_the_platforms_hosts_and_cores(mpirun):
    words = ("--simulate", "hosts=3,cores=64", "--host", "n2:2,n0", "--bind-to", "core")
    job = mpirun.check(*words, program=f"{PRELUDE}print(comm.rank, MPI.Get_processor_name())")
    assert job.lines == ["0 n2", "1 n2", "2 n0"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["-n", 5], "5 ranks were asked for, but the platform hosts=2,cores=2,"),
        (["--host", "elsewhere"], "elsewhere is not a host of the platform"),
        (["--mpi", "system"], "only with rte's own MPI"),
        (["--mca", "mpi_check", 1], "mpi_check cannot be simulated"),
        (["--max-restarts", 1], "--max-restarts cannot be simulated"),
        (["--mca", "sim_host_speed", "fast"], "sim_host_speed cannot be 'fast'"),
        ([], "there is no prediction: the program did not start and end rte's MPI"),
    ],
)
def test_refusals(mpirun, words, complaint):
    job = mpirun.run("--simulate", "hosts=2,cores=2", *words, "true")
    assert job.returncode and complaint in job.stderr and "Traceback" not in job.stderr


ALARM = """
import signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
if comm.rank:
    comm.recv(source=0)
    signal.sigtimedwait([], 1.5)
    comm.recv(source=0)
comm.send(0, 1)
signal.setitimer(signal.ITIMER_REAL, 0.5)
try:
    comm.recv(source=1)
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize(
    ("program", "status", "complaint"),
    [
        ("comm.Barrier() if comm.rank else 1 / 0", 1, "rank 0 on n0 raised an exception"),
        ("rte.declare_cost(seconds=1e308)", 1, "past the limit of 1e+09 s"),
        ("import time\ntime.sleep(2e9)", 1, "would go on to 2e+09 s, past the limit"),
        ("import os\ncomm.Barrier() if comm.rank else os.kill(os.getpid(), 9)", 137, "SIGKILL"),
        (
            "import threading\nthreading.Thread(target=comm.Barrier).start()",
            1,
            "communicating from a second thread, as mpi4py.futures does, cannot be simulated",
        ),
        (
            "import threading\nrequest = comm.Psend_init(bytes(8), 1, 0)\nrequest.Start()\n"
            "threading.Timer(0.01, request.Pready, [0]).start()\nrequest.Wait()",
            1,
            "communicating from a second thread",
        ),
        (
            "import threading\nwork = MPI.Grequest.Start(None, None, None)\n"
            "threading.Timer(0.3, work.Complete).start()\nwork.Waitany([comm.irecv(), work])",
            1,
            "a thread or a timer ended a wait for a message",
        ),
        (ALARM, 1, "A signal handler that ends a wait cannot be simulated"),
    ],
)
def test_a_failure_ends_the_job_with_no_prediction(mpirun, program, status, complaint):
    job = mpirun.run("--simulate", "hosts=2", program=PRELUDE + program)
    assert job.returncode == status and complaint in job.stderr, job
    assert "simulated time:" not in job.stderr


@pytest.mark.parametrize("ending", ["", ".wait()"])
def test_a_missing_route_is_named(mpirun, ending):
    hosts = tag("host", id="a", speed="1Gf") + tag("host", id="b", speed="1Gf")
    mpirun.write("apart.xml", document(tag("zone", hosts, id="z", routing="Full")))
    program = f"{PRELUDE}comm.irecv(){ending} if comm.rank else comm.send(0, 1)"
    job = mpirun.run("--simulate", "apart.xml", program=program)
    assert job.returncode == 1 and "mpirun: the platform has no route from a to b." in job.stderr


def test_a_deadlock_is_diagnosed(mpirun):
    program = f"""{PRELUDE}
rte.declare_cost(seconds=100)
if comm.rank == 0:
    comm.send("hello", 1, tag=7)
elif comm.rank == 1:
    comm.recv(source=0, tag=8)
else:
    comm.Barrier()
"""
    job = mpirun.run("--simulate", "hosts=3", *EXACT, program=program)
    assert job.returncode == 1 and "deadlock: every rank is blocked in MPI" in job.stderr
    assert (
        "1 on n1: in recv at prog.py:7, waiting for a message from rank 0 with tag 8" in job.stderr
    )
    assert "a message from rank 0 with tag 7 does not match" in job.stderr
    assert "in Barrier at prog.py:9" in job.stderr and "had reached 100.000" in job.stderr


@pytest.mark.parametrize(
    ("holdup", "warning"),
    [("input()", "rank 0 has been idle outside MPI"), ("pass", "rank 0 has not waited in MPI")],
)
def test_a_rank_that_holds_up_the_rest_is_named(mpirun, holdup, warning):
    program = f"{PRELUDE}while comm.rank == 0: {holdup}"
    words = ("--simulate", "hosts=2", "--mca", "init_warning", 0.3)
    mpirun.start(*words, program=program, input=None).wait_for(warning)


def test_ranks_that_poll_in_vain_are_named(mpirun):
    program = f"{PRELUDE}while comm.rank and not comm.Iprobe(): pass"
    job = mpirun.start(
        "--simulate", "hosts=3", *EXACT, "--mca", "init_warning", 0.3, program=program
    )
    job.wait_for("the only sign of life is the polling of ranks 1-2")


def test_ps_shows_simulated_hosts_and_waits(mpirun):
    program = f"{PRELUDE}print('up', flush=True)\ncomm.recv() if comm.rank else input()"
    job = mpirun.start("--simulate", "hosts=2", program=program, input=None).wait_for("up", 2)

    def shown():
        ranks = json.loads(mpirun.rte("ps", "--json", job.pid).stdout)["jobs"][0]["ranks"]
        return [(rank["host"], rank["waits_in"]) for rank in ranks]

    wait_until(lambda: shown() == [("n0", None), ("n1", "recv at prog.py:3")], "the wait to show")


def test_an_interrupt_ends_it(mpirun):
    program = f"{PRELUDE}print('up', flush=True)\nwhile True: comm.Barrier()"
    job = mpirun.start("--simulate", "hosts=4", program=program).wait_for("up", 4)
    job.signal(signal.SIGINT)
    assert job.wait().returncode in (130, -signal.SIGINT) and "cannot be" not in job.stderr


AMDAHL = f"""{PRELUDE}
import sys
assert sys.argv[1:] == ["--np", "<mine>"] and comm.size != 3
rte.declare_cost(seconds=1 + 8 / comm.size)
print("hello")
"""
SCALE = ("--simulate", "hosts=4,cores=2", "amdahl.py", "--np", "<mine>")


def test_scale_prints_and_plots(mpirun):
    mpirun.write("amdahl.py", AMDAHL)
    job = mpirun.rte("scale", *EXACT, "--np", "8,2,4", "--json", *SCALE)
    assert [tuple(run.values()) for run in json.loads(job.stdout)["runs"]] == [
        (2, 1, 5, 1, 1),
        (4, 2, 3, 5 / 3, 5 / 6),
        (8, 4, 2, 2.5, 0.625),
    ]
    assert job.stderr.count("hello") == 14
    plot = ElementTree.parse(mpirun.directory / "rte-scale.svg")
    title, *points = (each.text for each in plot.findall(".//{*}title"))
    assert "<mine>" in title and {"3 with 4 ranks", "62.5 with 8 ranks"} < set(points)


def test_a_signal_ends_scale_and_its_run(mpirun):
    mpirun.write(
        "prog.py", f"{PRELUDE}print('up', flush=True)\nwhile comm.size > 1: comm.Barrier()"
    )
    job = mpirun.command("rte", "scale", "--np", "1,2", "--simulate", "hosts=2", "prog.py")
    job.wait_for("up", 3).signal(signal.SIGTERM)
    assert job.wait().returncode == 143 and len(job.lines) == 2


def test_scale_keeps_the_sizes_before_a_failure(mpirun):
    mpirun.write("amdahl.py", AMDAHL)
    job = mpirun.rte("scale", "--np=1,2,3,4", "--plot", "so-far.svg", *EXACT, *SCALE)
    assert job.returncode == 1 and "the run with --np 3 failed" in job.stderr
    rows = [line.split()[:5] for line in job.stdout.splitlines()[1:]]
    assert rows == [["1", "1", "9.000000", "1.00", "100%"], ["2", "1", "5.000000", "1.80", "90%"]]
    assert (mpirun.directory / "so-far.svg").exists()

    job = mpirun.rte("scale", "--np", "2,9", *SCALE)
    assert job.returncode == 1 and "has room for 8" in job.stderr and "hello" not in job.stderr
