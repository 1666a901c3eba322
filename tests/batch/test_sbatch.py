"""Slurm scripts, on the embedded queue and on real Slurm."""

import re

import pytest
from harness import BIN, wait_until

# It prints only what must be alike on both, and so no id.
PROBE = r"""
#!/bin/bash
#SBATCH --job-name="a probe" --nodelist=node[1-2] -N2
#SBATCH --ntasks-per-node=2 -c 1 --time=4:30
#SBATCH --array=3-7:4%1
#SBATCH -o %x-%2a.out -e %x-%2a-%N.err --input=input
#SBATCH --export=ALL,GIVEN=yes
for name in JOB_{NAME,NODELIST,NUM_NODES,CPUS_PER_NODE} NODELIST NNODES NTASKS NPROCS \
    NTASKS_PER_NODE TASKS_PER_NODE CPUS_{PER_TASK,ON_NODE} SUBMIT_{DIR,HOST} \
    ARRAY_TASK_{ID,COUNT,MIN,MAX,STEP} PROCID NODEID LOCALID RESTART_COUNT; do
    echo $name=$(printenv SLURM_$name)
done
echo $SLURMD_NODENAME $GIVEN "$@" $(cat) $(scontrol show hostnames)
scontrol show job $SLURM_JOB_ID | grep -o 'TimeLimit=[^ ]*' | head -1
echo to stderr >&2
[ $SLURM_ARRAY_TASK_ID = 3 ] && exit
step() {
    echo "srun $*"
    srun -l "$@" sh -c 'echo $(hostname) $SLURMD_NODENAME $SLURM_PROCID $SLURM_LOCALID \
        $SLURM_NODEID $SLURM_NTASKS $SLURM_NNODES $SLURM_STEP_ID $SLURM_STEP_NODELIST \
        $SLURM_GTIDS' 2>/dev/null | sort
}
step
step -n3 -m cyclic
step -N1 -n1 -c2 -w node2
printf '0 echo first %%t\n* echo rest %%t\n' >programs
srun -n2 -o 'task-%t-%N' --multi-prog programs
cat task-0-node1 task-1-node2
srun -n2 sh -c '[ $SLURM_PROCID = 1 ] && exit 3; sleep 1; echo outlived' 2>/dev/null
echo status $?
srun -n5 true 2>/dev/null || echo refused
"""


def test_a_script_sees_the_same_on_the_pool_and_on_slurm(lab, slurm):
    lab.pool("node[1-2] slots=2")
    lab.write("probe.sh", PROBE)
    lab.write("input", "from stdin")
    names = [f"a probe-0{index}{end}" for index in (3, 7) for end in (".out", "-node1.err")]

    def files():
        found = [(lab.directory / name).read_text() for name in names]
        for name in names:
            (lab.directory / name).unlink()
        return found

    lab.ended(lab.runner.command("sbatch", "--wait", "probe.sh", "a  b"))
    expected = files()
    assert "ARRAY_TASK_STEP=4\n" in expected[0] and "3: node2 node2 3 1 1 4 2 0" in expected[2]
    for options in ((), ("--on", "slurm")):
        job = lab.submit(*options, "probe.sh", "a  b")
        tasks = lab.tasks("wait", job)
        assert [(task["name"], task["status"]) for task in tasks.values()] == [("a probe", 0)] * 2
        assert lab.check("logs", f"{job}_7") == expected[2]
        assert files() == expected, options


def test_slurm_names_the_log_and_keeps_its_own_options(lab, slurm):
    lab.write("job.sh", "#!/bin/sh\n#SBATCH --contiguous -D ..\necho $SLURM_JOB_ID $PWD")
    (inner := lab.directory / "inner").mkdir()
    task = lab.result("--on", "slurm", "../job.sh", cwd=inner)
    assert task["output"] == f"{lab.directory}/slurm-{task['slurm_id']}.out"
    assert lab.check("logs", task["id"]) == f"{task['slurm_id']} {lab.directory}\n"
    task = lab.result("--on", "slurm", "-n", 2, "--wrap", "srun echo $SLURM_NTASKS")
    assert lab.check("logs", task["id"]) == "2\n2\n"


def test_no_command_reaches_a_real_slurm(lab, slurm):
    """The script runs on node1, so its commands also have to find the queue on the head."""
    real = slurm.command("sbatch", "--parsable", "--hold", "--wrap", "true").strip()
    lab.pool("node1 slots=1\nnode2 slots=1")
    held = lab.submit("--hold", "--name", "held", "hostname")
    script = f"""
    #!/bin/bash -l
    #SBATCH -N2 -J outer
    mpirun hostname | sort
    squeue -h -u root -o '%j %t'
    scancel --name=held
    /usr/bin/scancel {real} 2>/dev/null || echo stopped
    sbatch --parsable -d afterok:$SLURM_JOB_ID --wrap 'echo after ${{SLURM_NNODES}}'
    """
    task = lab.result(lab.write("job.sh", script))
    *lines, inner = lab.lines(f"slurm-{task['id']}.out")
    assert lines == ["node1", "node2", "held PD", "outer R", "stopped"]
    assert lab.tasks("wait", held)[held]["state"] == "cancelled"
    assert lab.check("wait", inner) == "" and lab.check("logs", inner) == "after 1\n"
    assert slurm.command("squeue", "--noheader", "--format=%i %T").split() == [real, "PENDING"]


def test_each_task_of_an_array_has_an_id_of_its_own(queue):
    queue.pool("localhost slots=2")
    script = "#!/bin/sh\n#SBATCH -a 2,5,9 -o logs/%j\necho $SLURM_ARRAY_JOB_ID $SLURM_JOB_ID"
    printed = queue.check("sbatch", "--wait", queue.write("job.sh", script))
    assert printed == "Submitted batch job 1\n"
    assert [queue.lines(f"logs/{own}") for own in (2, 3, 4)] == [["1 2"], ["1 3"], ["1 4"]]
    assert queue.check("logs", "1_5") == "1 3\n"
    assert queue.check("sbatch", "-W", "--parsable", "-d", "afterok:3", "--wrap", "true") == "5\n"


def test_only_slurm_scripts_get_slurms_variables(queue):
    outer = {"SLURM_JOB_ID": "900", "SLURM_NTASKS": "9", "SLURM_JOB_NODELIST": "a", "KEPT": "1"}
    queue.runner.env |= outer
    queue.result("--output", "plain", "sh", "-c", "env")
    assert "KEPT=1" in queue.lines("plain")
    assert not [line for line in queue.lines("plain") if line.startswith("SLURM")]
    line = "echo $SLURM_JOB_ID ${SLURM_NTASKS-none} ${KEPT-none} $A; srun echo step"
    queue.check("sbatch", "-W", "-o", "wrapped", "--export=A=b", "--wrap", line)
    assert queue.lines("wrapped") == ["2 none none b", "step"]


def test_a_whole_host_is_mpiruns_to_fill(queue):
    queue.pool("localhost slots=3")
    queue.check("sbatch", "-W", "--exclusive", "--wrap", "mpirun echo rank; srun echo task")
    assert queue.lines("slurm-1.out") == ["rank"] * 3 + ["task"]


def test_steps_wait_for_their_cpus_and_gpus(queue):
    queue.pool("localhost slots=3 gpus=2")
    script = """
    #!/bin/bash
    #SBATCH -n3 --gres=gpu:2
    for _ in 1 2 3; do
        srun -n1 --exact -G1 sh -c '
            mkdir gpu$CUDA_VISIBLE_DEVICES || echo shared
            until [ -e second ] || { [ -e gpu0 -a -e gpu1 ] && touch second; }; do sleep 0.05; done
            sleep 0.3; echo step $SLURM_STEP_ID; rmdir gpu$CUDA_VISIBLE_DEVICES' &
    done
    wait
    show() { echo $CUDA_VISIBLE_DEVICES; }; export -f show
    srun -l -n2 --gpus-per-task=1 bash -c show
    srun python -c 'from mpi4py import MPI; c = MPI.COMM_WORLD; c.rank or print("of", c.size)'
    """
    assert queue.result(queue.write("job.sh", script))["status"] == 0
    expected = ["0: 0", "1: 1", "of 3", "step 0", "step 1", "step 2"]
    assert sorted(queue.lines("slurm-1.out")) == expected


def test_a_script_requeues_and_cancels_itself(queue):
    script = """
    #!/bin/bash
    #SBATCH --requeue --open-mode=append
    trap 'echo warned; scontrol requeue $SLURM_JOB_ID' USR1
    echo run ${SLURM_RESTART_COUNT:-0} $(scontrol show job $SLURM_JOB_ID | grep Command=)
    if [ "$SLURM_RESTART_COUNT" ]; then scancel $SLURM_JOB_ID; fi
    scancel -b -s USR1 $SLURM_JOB_ID
    while :; do sleep 0.1; done
    """
    task = queue.result(queue.write("job.sh", script))
    assert (task["state"], task["attempts"]) == ("cancelled", 2)
    lines = [line for line in queue.lines("slurm-1.out") if re.match("run|warned", line)]
    command = f"Command={queue.directory}/job.sh"
    assert lines == [f"run 0 {command}", "warned", f"run 1 {command}"]


@pytest.mark.parametrize(("target", "heard"), [("B:", "script"), ("", "task")])
def test_the_early_signal_goes_where_slurm_sends_it(queue, target, heard):
    script = f"""
    #!/bin/bash
    #SBATCH --time=1 --signal={target}USR1@55
    trap 'echo script; exit' USR1
    srun sh -c 'trap "echo task; exit" USR1; while :; do sleep 0.1; done 2>/dev/null' & wait
    """
    assert queue.result(queue.write("job.sh", script))["state"] == "completed"
    assert queue.lines("slurm-1.out")[0] == heard


def test_a_script_submits_itself_again(queue):
    script = """
    #!/bin/sh
    #SBATCH -J chain -d singleton
    exec 3>/dev/null
    yes | head -n "${1:-1}" >>rounds
    [ "$1" ] || sbatch -Q "$0" 2
    """
    queue.submit(queue.write("job.sh", script))
    wait_until(lambda: len(queue.lines("rounds")) == 3, "the second job", 60)
    assert queue.check("wait", "1", "2") == "" and not queue.lines("slurm-1.out")


def test_a_script_cannot_take_our_sbatch_for_a_real_one(queue):
    queue.run("sbatch", "-W", "--wrap", f"{BIN}/rte submit --on slurm hostname")
    assert "cannot submit to a real Slurm" in queue.lines("slurm-1.out")[0]
    assert list(queue.tasks("history")) == ["1"] and not queue.tasks("queue")


def test_sbatchs_command_line_outranks_our_own_lines(queue):
    queue.pool("localhost slots=1 gpus=1")
    queue.write("job.sh", "#!/bin/sh\n#RTE --mem-per-rank 99T --gpus-per-rank 9\nenv")
    queue.check("sbatch", "-W", "--mem=90", "--gres=gpu:1", "job.sh")
    assert {"SLURM_MEM_PER_NODE=90", "SLURM_GPUS_ON_NODE=1"} <= set(queue.lines("slurm-1.out"))
    assert "cannot read" in queue.refuse("sbatch", "/proc/self/fd/137")
