"""The few lines of shell that make each rank of mpirun a task of ``srun``."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence

from rte.base.errors import UsageError, quoted
from rte.base.text import cpu_list, numbered, read_text, shell_words
from rte.batch.model import Seat
from rte.batch.sbatch import notation, steps, values
from rte.batch.sbatch.batch_step import open_output
from rte.batch.sbatch.grammar import Options
from rte.batch.sbatch.job import Job

_RANK = """export SLURM_PROCID=$OMPI_COMM_WORLD_RANK SLURM_LOCALID=$OMPI_COMM_WORLD_LOCAL_RANK
export SLURM_TASK_PID=$$; unset SLURM_GPUS_ON_NODE"""


class Tasks:
    """It reads its options at once, so that a step is refused before it waits."""

    def __init__(self, job: Job, options: Options, command: Sequence[str], count: int) -> None:
        self.cyclic = bool(options.read("distribution", values.is_cyclic))
        self._job = job
        self._command = command
        self._name = options.text("job-name")
        self._cpus = options.text("cpus-per-task")
        self._keeps_counts = options.has("preserve-env")
        self._append = options.read("open-mode", values.appends) or job.submitted.append
        output = _pattern(options, "output")
        self._patterns = {1: output, 2: _pattern(options, "error") or output}
        self._programs = _programs(command, count) if options.has("multi-prog") else {}

    def prepare(self, step: int, seats: Sequence[Seat]) -> list[str]:
        """Open the step's files, and return the command for mpirun."""
        nodes = steps.task_nodes(seats, self.cyclic)
        cases = []
        for node, seat in enumerate(seats):
            ranks = [str(rank) for rank, at in enumerate(nodes) if at == node]
            own = {"SLURM_NODEID": node, "SLURM_GTIDS": ",".join(ranks)}
            own |= {"SLURM_STEP_GPUS": ",".join(seat.gpus)} if seat.gpus else {}
            cases += [f"{'|'.join(ranks)}) {_export(own | self._job.node_variables(seat))};;"]
        lines = [_RANK, _export(self._variables(step, seats)), _by_rank(cases)]
        lines += [self._redirections(step, seats, nodes)]
        lines += [_by_rank([f"{rank}) exec {line};;" for rank, line in self._programs.items()])]
        # Unlike dash, bash passes exported functions on.
        text = "\n".join([*filter(None, lines), 'exec -- "$@"'])
        return ["bash", "--norc", "-c", text, "srun", *self._command]

    def _variables(self, step: int, seats: Sequence[Seat]) -> dict[str, object]:
        tasks, counts = sum(seat.ranks for seat in seats), notation.counts(s.ranks for s in seats)
        found: dict[str, object] = {
            "SLURM_STEP_ID": step,
            "SLURM_STEPID": step,
            "SLURM_STEP_NODELIST": notation.host_list(seat.host for seat in seats),
            "SLURM_STEP_NUM_NODES": len(seats),
            "SLURM_STEP_NUM_TASKS": tasks,
            "SLURM_STEP_TASKS_PER_NODE": counts,
            "SLURM_DISTRIBUTION": "cyclic" if self.cyclic else "block",
            "SLURM_SRUN_COMM_HOST": os.environ.get("SLURMD_NODENAME", ""),
            "SLURM_LAUNCH_NODE_IPADDR": os.environ.get("SLURMD_NODENAME", ""),
            "RTE_ALLOCATION": json.dumps(self._job.seats, default=Seat.as_dict),
        }
        if not self._keeps_counts:
            found |= {"SLURM_NTASKS": tasks, "SLURM_NPROCS": tasks, "SLURM_NNODES": len(seats)}
            found |= {"SLURM_TASKS_PER_NODE": counts}
        given = {"SLURM_JOB_NAME": self._name, "SLURM_CPUS_PER_TASK": self._cpus}
        return found | {name: value for name, value in given.items() if value}

    def _redirections(self, step: int, seats: Sequence[Seat], nodes: Sequence[int]) -> str:
        """One file for all tasks becomes mpirun's own stream. Otherwise each task opens its own."""
        job, lines = self._job, []
        codes = job.submitted.codes(job.id, job.index, "") | {"s": step}
        codes["J"] = f"{codes['j']}.{step}"
        hosts = [seat.host.partition(".")[0] for seat in seats]
        for stream, pattern in self._patterns.items():
            paths = [
                os.path.abspath(
                    notation.file_name(pattern, codes | {"t": t, "n": n, "N": hosts[n]})
                )
                for t, n in enumerate(nodes if pattern else ())
            ]
            for path in set(paths):
                file = open_output(path, self._append)
                if len(set(paths)) == 1:
                    os.dup2(file, stream)
                os.close(file)
            if len(set(paths)) > 1:
                cases = (
                    f"{t}) exec {stream}>>{shlex.quote(p)} || exit;;" for t, p in enumerate(paths)
                )
                lines.append(_by_rank(list(cases)))
        return "\n".join(lines)


def _pattern(options: Options, name: str) -> str:
    if (pattern := options.text(name)).isdecimal():
        raise options.refusal(name, "it cannot keep the output of just one task")
    return {"all": "", "none": os.devnull}.get(pattern.lower(), pattern)


def _programs(command: Sequence[str], count: int) -> dict[int, str]:
    """Read the file of ``--multi-prog``: each line has ranks, and then their command."""
    path, programs = command[0], dict[int, str]()
    for where, line in numbered(path, read_text(path, "--multi-prog file")):
        if not (words := shell_words(line)):
            continue
        rest = [rank for rank in range(count) if rank not in programs]
        if not words[1:] or (ranks := rest if words[0] == "*" else cpu_list(words[0])) is None:
            raise UsageError(f"{where}: {quoted(line)} is not ranks and then a command.")
        for offset, rank in enumerate(ranks):
            codes = {"%t": str(rank), "%o": str(offset)}
            own = [
                "".join(codes.get(p, p) for p in re.split("(%[to])", word)) for word in words[1:]
            ]
            programs.setdefault(rank, shlex.join([*own, *command[1:]]))
    if missing := set(range(count)) - programs.keys():
        raise UsageError(f"{path} has no command for task {min(missing)}.")
    return programs


def _export(variables: Mapping[str, object]) -> str:
    return shlex.join(["export", *(f"{name}={value}" for name, value in variables.items())])


def _by_rank(cases: Sequence[str]) -> str:
    return "\n".join(["case $SLURM_PROCID in", *cases, "esac"]) if cases else ""
