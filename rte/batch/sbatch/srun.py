"""``srun`` in a Slurm script on the embedded queue. It claims part of the job, and becomes mpirun.

Each CPU and GPU of the job is one byte of the job's steps file, which a step locks. The locks
outlast exec, and the kernel drops them however mpirun ends. The file's size counts the steps.
"""

from __future__ import annotations

import fcntl
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from rte.base.errors import RteError, UsageError
from rte.base.text import counted
from rte.batch import launch
from rte.batch.model import Seat
from rte.batch.sbatch import resources, steps, values
from rte.batch.sbatch.batch_step import become, open_input
from rte.batch.sbatch.grammar import SRUN, Given, Options
from rte.batch.sbatch.job import Job
from rte.batch.sbatch.steps import Step
from rte.batch.sbatch.tasks import Tasks
from rte.batch.task.attempt import MEMORY
from rte.launcher import gpus

_BY_VARIABLE = {
    "SLURM_CPUS_PER_TASK": "cpus-per-task",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_CPU_BIND": "cpu-bind",
    "SLURM_DISTRIBUTION": "distribution",
    "SLURM_GPU_BIND": "gpu-bind",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_NTASKS_PER_GPU": "ntasks-per-gpu",
    "SLURM_OVERLAP": "overlap",
}
_SATISFIED = {
    **resources.SATISFIED,
    **dict.fromkeys(resources.SKIPPED, ".*"),
    # A step takes no more CPUs than its tasks need, and any MPI finds its launcher.
    **dict.fromkeys(("exact", "exclusive", "mpi", "unbuffered", "disable-status"), ".*"),
    **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu"), r"\d+([kmgt]b?)?"),  # the job's holds
}
_BINDINGS = {"cores": "core", "threads": "hwthread", "sockets": "package", "ldoms": "numa"}
_TURN = 0  # the byte that a step locks while it chooses
_LONGEST_PAUSE = 1.0


def srun(words: Sequence[str]) -> NoReturn:
    job, env = Job.enclosing(), launch.outside_any_rank(os.environ)
    typed, command = SRUN.parse(words)
    if any(each.name in ("help", "usage", "version") for each in typed):
        print("This is the srun of rte's embedded queue. See docs/reference/sbatch.md.")
        sys.exit(0)
    if not command:
        raise UsageError("there is no command to run.")
    if ":" in command:
        raise UsageError("a lone ':' makes a heterogeneous step, which the embedded queue lacks.")
    inherited = [
        Given(name, env[key], f"{key}: ") for key, name in _BY_VARIABLE.items() if key in env
    ]
    options = Options(inherited, typed)
    if options.text("jobid") not in ("", str(job.task_id)):
        raise options.refusal("jobid", "it is not this job")
    seats = _candidates(job, options)
    step = _step(job, seats, options, env)
    if not steps.place(step, seats):
        raise RteError(
            f"{_described(step)} do not fit in job {job.task_id}, which has "
            + ", ".join(f"{counted(len(s.cores), 'CPU')} on {s.host}" for s in seats)
            + f", and {counted(sum(len(seat.gpus or ()) for seat in seats), 'GPU')}.",
            remedy="Ask for more in the #SBATCH lines, or for less here.",
        )
    tasks = Tasks(job, options, _found(command, options.text("chdir")), step.tasks)
    flags = [*_flags(options, step, tasks.cyclic), *_input(options), *_exports(options, env)]
    overlaps = options.has("overlap") or step.overcommit or "SLURM_STEP_ID" in env
    patience = options.read("immediate", values.number) or 1 if options.has("immediate") else None
    options.refuse_rest(_SATISFIED)

    number, taken = _claim(job, step, seats, overlaps, patience)
    if step.has_own_gpus:  # mpirun goes by these variables on its own host
        here = next((s for s in taken if s.host == env.get("SLURMD_NODENAME")), None)
        env |= gpus.variables(here.gpus, env) if here and here.gpus is not None else {}
    if MEMORY in env:
        env[MEMORY] = _memory(job, taken, *map(int, env[MEMORY].split()))
    env["RTE_ALLOCATION"] = json.dumps(taken, default=Seat.as_dict)
    become([*launch.mpirun(), *flags, "--", *tasks.prepare(number, taken)], env)


def _candidates(job: Job, options: Options) -> list[Seat]:
    excluded = resources.hosts(options, "exclude")
    seats = job.seats[options.read("relative", values.number) or 0 :]
    if not seats:
        raise options.refusal("relative", f"the job has {counted(len(job.seats), 'node')}")
    if options.text("relative"):
        seats = seats[: (options.read("nodes", values.node_range) or (0, len(seats)))[1]]
    named, span = resources.hosts(options, "nodelist"), options.read("nodes", values.node_range)
    if not span or len(set(named)) >= span[0]:  # it needs no others
        seats = [seat for seat in seats if not named or seat.host in named]
    return [seat for seat in seats if seat.host not in excluded]


def _step(job: Job, seats: list[Seat], options: Options, env: Mapping[str, str]) -> Step:
    """Where the command line is silent, the job's variables speak, by the rules of Slurm 24.11."""
    named = list(dict.fromkeys(resources.hosts(options, "nodelist")))
    if strangers := [name for name in named if name not in {seat.host for seat in seats}]:
        raise RteError(f"{strangers[0]} is not among the hosts that the step may use.")
    cpus = options.read("cpus-per-task", values.count)
    per_node = options.read("ntasks-per-node", values.count)
    most_per_node = per_node or _count(env, "SLURM_NTASKS_PER_NODE")
    tasks = options.read("ntasks", values.count)
    span = options.read("nodes", values.node_range)
    nodes = max(span[0], min(span[1], len(seats))) if span else len(named) or len(seats) or 1
    if not tasks and span and most_per_node:
        tasks = nodes * most_per_node
    tasks = tasks or _count(env, "SLURM_NTASKS") or nodes * (most_per_node or 0)
    if not tasks:
        tasks = sum(len(seat.cores) // cpus for seat in seats[:nodes]) if cpus else nodes
    nodes = max(1, min(nodes, tasks))
    if per_node and tasks > nodes * per_node:
        print(
            f"srun: {tasks} tasks on {counted(nodes, 'node')} outrank --ntasks-per-node={per_node},"
            " as in Slurm. Give --ntasks too.",
            file=sys.stderr,
        )
        per_node = None
    return Step(
        max(tasks, 1),
        nodes,
        cpus or 1,
        per_node,
        tuple(named) if len(named) <= nodes else (),
        *_gpus(job, options, nodes),
        overcommit=options.has("overcommit"),
    )


def _gpus(job: Job, options: Options, nodes: int) -> tuple[int, int | None]:
    per_node = resources.gpus_per_node(options)
    if (total := options.read("gpus", values.gpus)) is not None:
        if total % nodes:
            raise options.refusal("gpus", f"they do not divide evenly among {nodes} nodes")
        per_node = total // nodes
    per_task = options.read("gpus-per-task", values.gpus)
    if per_task is None and per_node is None:
        per_task = job.submitted.gpus_per_task
    return per_task or 0, None if per_task else per_node


def _memory(job: Job, taken: Sequence[Seat], per_rank: int, per_host: int) -> str:
    """A step may use all that the job has on a host, however few tasks it has there."""
    hosts = {seat.host for seat in taken}
    cpus = max(len(seat.cores) for seat in job.seats if seat.host in hosts)
    return f"0 {cpus // job.submitted.rank_cpus * per_rank + per_host}"


def _count(env: Mapping[str, str], name: str) -> int | None:
    return Options([Given(name, env.get(name, ""))]).read(name, values.count)


def _described(step: Step) -> str:
    each = counted(step.cpus, "CPU")
    each += f" and {counted(step.task_gpus, 'GPU')}" if step.task_gpus else ""
    where = f" with {counted(step.node_gpus, 'GPU')} each" if step.node_gpus else ""
    return f"{counted(step.tasks, 'task')} of {each}, on {counted(step.nodes, 'node')}{where},"


def _found(command: Sequence[str], directory: str) -> list[str]:
    """After PATH, srun looks in the working directory."""
    name = command[0]
    is_here = "/" not in name and os.path.isfile(os.path.join(directory, name))
    return [f"./{name}" if is_here and not shutil.which(name) else name, *command[1:]]


def _flags(options: Options, step: Step, cyclic: bool) -> list[str]:
    flags = ["-n", str(step.tasks), "--quiet", *(["--rank-by", "node"] if cyclic else [])]
    kills = options.has("kill-on-bad-exit") and options.text("kill-on-bad-exit") != "0"
    if not (options.read("wait", values.number) or kills or step.tasks == 1):
        flags += ["--mca", "orte_abort_on_non_zero_status", "0"]
    if options.has("label"):
        flags += ["-prepend-pattern", "%r: "]
    if seconds := options.read("time", values.time_limit):
        flags += ["--timeout", str(seconds)]
    if directory := options.text("chdir"):
        flags += ["--wdir", directory]
    return flags + _gpu_binding(options, step) + _cpu_binding(options, step)


def _gpu_binding(options: Options, step: Step) -> list[str]:
    shares_gpu = options.read("ntasks-per-gpu", values.count)
    if options.text("gpu-bind") == "none":
        return []
    if options.text("gpu-bind"):
        raise options.refusal("gpu-bind")
    if step.task_gpus:
        return ["--gpus-per-rank", str(step.task_gpus)]
    return ["--gpus-per-rank", "1", "--oversubscribe"] if shares_gpu else []


def _cpu_binding(options: Options, step: Step) -> list[str]:
    kinds = set(options.text("cpu-bind").lower().split(",")) - {"", "q", "quiet", "no", "none"}
    flags = ["--report-bindings"] if kinds & {"v", "verbose"} else []
    for kind in kinds - {"v", "verbose"}:
        if not (level := _BINDINGS.get(kind.removesuffix("s") + "s")):
            raise options.refusal("cpu-bind")
        policy = f"slot:PE={step.cpus}" if level in ("core", "hwthread") else level
        flags += ["--map-by", policy, "--bind-to", f"{level}:overload-allowed"]
    return flags


def _input(options: Options) -> list[str]:
    source = options.text("input") or "all"
    if not re.fullmatch(r"all|none|\d+", source):
        if "%" in source:
            raise options.refusal("input", "all tasks read one file")
        os.dup2(open_input(source), 0)
        source = "all"
    return ["--stdin", source]


def _exports(options: Options, env: dict[str, str]) -> list[str]:
    """Values go by `env`, and so stay out of ``ps``."""
    everything, named = options.read("export", values.exported) or (True, [])
    pairs = [each.partition("=") for each in named]
    env |= {name: value for name, equals, value in pairs if equals}
    names = [name for name, _, _ in pairs if name in env]
    names += [] if everything else ["SLURM*", "RTE_*", "PATH"]
    return ["-genvnone"] * (not everything) + [word for name in names for word in ("-x", name)]


def _claim(
    job: Job, step: Step, seats: list[Seat], overlaps: bool, patience: float | None
) -> tuple[int, list[Seat]]:
    """Wait until the step fits beside the others. Return its number and its part of the job."""
    if os.environ.get("SLURMD_NODENAME") != job.seats[0].host:
        return os.getpid(), steps.place(step, seats) or []  # the file is on another host
    file, began = os.open(job.steps_file, os.O_RDWR), time.monotonic()
    os.set_inheritable(file, True)
    while True:
        fcntl.lockf(file, fcntl.LOCK_EX, 1, _TURN)
        free = seats if overlaps else [_lock(file, job, seat, step) for seat in seats]
        taken = steps.place(step, free)
        fcntl.lockf(file, fcntl.LOCK_UN, 0, _TURN + 1)
        if taken:
            for seat in () if overlaps else taken:
                _lock(file, job, seat, step)
            os.ftruncate(file, (number := os.fstat(file).st_size) + 1)
        fcntl.lockf(file, fcntl.LOCK_UN, 1, _TURN)
        if taken:
            return number, taken
        waited = time.monotonic() - began
        if patience and waited > patience:
            raise RteError("the job's other steps have the CPUs or GPUs that this one needs.")
        time.sleep(min(_LONGEST_PAUSE, 0.02 + waited / 10))


def _lock(file: int, job: Job, seat: Seat, step: Step) -> Seat:
    """Lock what no other step has of a seat, and return that."""
    node = [each.host for each in job.seats].index(seat.host)

    def locked(kind: int, positions: Sequence[int]) -> Iterator[int]:
        for position in positions:
            with suppress(BlockingIOError, PermissionError):
                byte = ((2 * node + kind + 1) << 32) + position
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
                yield position

    seat = seat.replace(cores=tuple(locked(0, seat.cores)))
    if not (step.has_own_gpus and seat.gpus):
        return seat
    names = job.seats[node].gpus or ()
    return seat.replace(gpus=tuple(names[n] for n in locked(1, list(map(names.index, seat.gpus)))))
