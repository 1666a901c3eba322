"""Allocations, from the variables and files that schedulers document."""

import pytest

SLURM = {"SLURM_JOB_NODELIST": "n[08-09],gpu1", "SLURM_TASKS_PER_NODE": "2(x2),1"}
LINES = "n08\nn09\nn08\nn09\ngpu1\n"
GRID = (
    "n08 2 all.q@n08 UNDEFINED\nn09 1 all.q@n09 <NULL>\nn09 1 b.q@n09 0,0\ngpu1 1 all.q@gpu1 0,1\n"
)


@pytest.mark.parametrize(
    "env",
    [
        SLURM,
        SLURM
        | {
            "SLURM_TASKS_PER_NODE": "1",
            "SLURM_JOB_CPUS_PER_NODE": "8(x2),4",
            "SLURM_CPUS_PER_TASK": "4",
        },
        {"PBS_NODEFILE": "lines"},
        {"LSB_MCPU_HOSTS": "n08 2 n09 2 gpu1 1 "},
        {"LSB_DJOB_HOSTFILE": "lines"},
        {"LSB_HOSTS": "n08 n08 n09 n09 gpu1"},
        {"PE_HOSTFILE": "grid"},
    ],
)
def test_a_job_uses_exactly_what_was_granted(plan, env):
    plan.env = env
    assert plan.hosts("", lines=LINES, grid=GRID) == "n08 n08 n09 n09 gpu1"
    assert "job has room for 5" in plan.error("-n 6")
    assert plan.probed == []


@pytest.mark.parametrize(
    ("command", "hosts"),
    [
        ("--hostfile some", "gpu1 n09 n09"),
        ("--hostfile lines", "n08 n08 n09 n09 gpu1"),
        ("-H n09.example.org -n 2", "n09 n09"),
        ("-H +n2,+n0", "gpu1 n08 n08"),
        ("-H gpu1:4", "gpu1"),
        ("-H gpu1 -n 3 --oversubscribe", "gpu1 gpu1 gpu1"),
        ("-ppn 1 -n 4", "n08 n09 gpu1 n08"),
        ("-n 1 -H gpu1 prog : -n 4 prog", "gpu1 n08' n08' n09' n09'"),
        ("--default-hostfile some -n 1", "n08"),
        ("--mca ras ^slurm -H other", "other"),
    ],
)
def test_lists_pick_from_the_grant(plan, command, hosts):
    plan.env = SLURM
    assert plan.hosts(command, some="gpu1\nn09\n", lines=LINES) == hosts


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("-H other", "other is not a host of the Slurm job.\n  Choose from n08, n09, gpu1."),
        ("-H gpu1:4 -n 2", "room for 1"),
        ("-hosts gpu1 -n 2", "room for 1"),
        ("-ppn 2", "on gpu1, which has room for 1"),
        ("--rankfile ranks", "other is not a host of the Slurm job"),
    ],
)
def test_nothing_adds_to_the_grant(plan, command, words):
    plan.env = SLURM
    assert words in plan.error(command, ranks="rank 0=other slot=0")


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (SLURM | {"SLURM_TASKS_PER_NODE": "2"}, "a count for each host"),
        (SLURM | {"SLURM_TASKS_PER_NODE": "2(x999999999)"}, "not a list like"),
        ({"PBS_NODEFILE": "gone"}, "cannot read the PBS_NODEFILE 'gone'"),
        ({"PBS_NODEFILE": "empty"}, "is empty"),
        ({"LSB_MCPU_HOSTS": "a 2 b"}, "LSB_MCPU_HOSTS: the count in 'b '"),
    ],
)
def test_a_broken_grant_is_named(plan, env, words):
    plan.env = env
    assert words in plan.error("", empty="")
