"""What sbatch's options ask of the embedded queue, as fields of a `Request`."""

from __future__ import annotations

import os

from rte.base.errors import UsageError
from rte.base.text import read_text
from rte.batch.model import WAITS, EarlySignal
from rte.batch.sbatch import values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rte.batch.sbatch.grammar import Options

SKIPPED = ("partition", "account", "qos", "mail-type", "mail-user")

# The values that ask for no more than is so already. A slot is a whole core, and never shared.
SATISFIED = {
    **dict.fromkeys(("comment", "quiet", "verbose", "oversubscribe", "use-min-nodes"), ".*"),
    **dict.fromkeys(("constraint", "licenses", "prefer", "reservation"), ""),
    **dict.fromkeys(("ntasks-per-core", "threads-per-core"), "1"),
    "gpu-bind": "none",
    "gres-flags": "allow-task-sharing|disable-binding",
    "hint": "nomultithread|compute_bound",
    "ignore-pbs": "",
    "kill-on-invalid-dep": "yes",
    "mem-bind": "no(ne)?",
    "time-min": ".+",
    "wait-all-nodes": "[01]",
}


def hosts(options: Options, name: str) -> list[str]:
    """A value with a slash names a file of hosts."""
    if not (text := options.text(name)):
        return []
    from rte.launcher.rds.hostlist import parse_list

    if "/" in text or name == "nodefile":
        text = read_text(text, f"file of --{name}")
    return [each.name for each in parse_list(text, f"{options.given[name].where}--{name}")]


def gpus_per_node(options: Options) -> int | None:
    counts = options.read("gpus-per-node", values.gpus), options.read("gres", values.gres)
    if len(given := {count for count in counts if count is not None}) > 1:
        raise UsageError(f"{options.given['gres'].where}--gres and --gpus-per-node disagree.")
    return given.pop() if given else None


def shape(options: Options) -> tuple[dict[str, Any], int | None]:
    """Return the fields for hosts, CPUs, GPUs and memory; and SLURM_NTASKS, if Slurm sets it."""
    named = list(dict.fromkeys(hosts(options, "nodelist") + hosts(options, "nodefile")))
    span = options.read("nodes", values.node_range)
    nodes = max(span[0], min(span[1], len(named))) if span else len(named) or None
    if named and nodes and nodes > len(named):
        raise options.refusal("nodes", "the list of nodes is shorter")
    per_node = options.read("ntasks-per-node", values.count)
    tasks = options.read("ntasks", values.count) or _implied_tasks(options, nodes or 1, per_node)
    if tasks and per_node:
        fewest = -(-tasks // per_node)
        if span and fewest > span[1]:
            raise UsageError(
                f"{options.given['ntasks-per-node'].where}{tasks} tasks, at {per_node} on each "
                f"node, need more than {options.given['nodes']}."
            )
        nodes = max(nodes or 1, fewest)
    ranks = tasks or nodes or 1
    nodes, each_gpus, node_gpus = _gpus(options, ranks, nodes and min(nodes, ranks))
    ranks = tasks or nodes or 1

    cpus = options.read("cpus-per-task", values.count)
    if per_gpu := options.read("cpus-per-gpu", values.count):
        if cpus:
            where = options.given["cpus-per-gpu"].where
            raise UsageError(f"{where}--cpus-per-gpu and --cpus-per-task exclude each other.")
        cpus = per_gpu * each_gpus or -(-per_gpu * node_gpus * (nodes or 1) // ranks)
    fields = {
        "ranks": ranks,
        "nodes": nodes,
        "ranks_per_host": per_node,
        "cpus_per_rank": cpus or 1,
        "gpus_per_rank": each_gpus,
        "gpus_per_host": node_gpus,
        "hosts": tuple(named),
        "exclude": tuple(hosts(options, "exclude")),
        "exclusive": options.has("exclusive") and not options.text("exclusive"),  # =user holds
    }
    return fields | _memory(options, cpus or 1, each_gpus, node_gpus), tasks


def _implied_tasks(options: Options, nodes: int, per_node: int | None) -> int | None:
    gpus = options.read("gpus", values.gpus) or nodes * (gpus_per_node(options) or 0)
    if per_node:
        return nodes * per_node
    if per_gpu := options.read("ntasks-per-gpu", values.count):
        return gpus * per_gpu or None
    per_task = options.read("gpus-per-task", values.gpus)
    return gpus // per_task or None if per_task else None


def _gpus(options: Options, ranks: int, nodes: int | None) -> tuple[int | None, int, int]:
    """Return the number of nodes, which a total of GPUs may settle, and the GPUs of each rank and
    each node.
    """
    per_task, per_node = options.read("gpus-per-task", values.gpus) or 0, gpus_per_node(options)
    total = options.read("gpus", values.gpus) or 0
    if (per_gpu := options.read("ntasks-per-gpu", values.count)) and not (total or per_node):
        total = -(-ranks // per_gpu)
    if per_node:
        if total and total != per_node * (nodes or total // per_node):
            raise options.refusal("gpus", f"each node is to have {per_node}")
        return nodes or total // per_node or None, 0, per_node
    if total in (0, ranks * per_task):
        return nodes, per_task, 0
    if not nodes and total % ranks == 0:
        return None, total // ranks, 0
    if total % (nodes := nodes or 1):
        name = "gpus" if options.has("gpus") else "ntasks-per-gpu"
        raise options.refusal(name, f"{total} GPUs do not divide evenly among {nodes} nodes")
    return nodes, 0, total // nodes


def _memory(options: Options, cpus: int, each_gpus: int, node_gpus: int) -> dict[str, Any]:
    sizes = {n: options.read(n, values.mebibytes) for n in ("mem", "mem-per-cpu", "mem-per-gpu")}
    if (given := [name for name, size in sizes.items() if size is not None])[1:]:
        where = options.given[given[1]].where
        raise UsageError(f"{where}--{given[0]} and --{given[1]} exclude each other.")
    if sizes["mem"] == 0:  # all that the node has
        return {"exclusive": True}
    per_node, per_cpu, per_gpu = ((size or 0) << 20 for size in sizes.values())
    return {
        "mem_per_rank": per_cpu * cpus + per_gpu * each_gpus,
        "mem_per_host": per_node + per_gpu * node_gpus,
    }


def schedule(options: Options) -> dict[str, Any]:
    """Return the fields for when the job runs, and for how long."""
    nice = options.read("nice", values.integer)
    if nice is None:
        nice = 100 * options.has("nice")
    fields: dict[str, Any] = {
        "time": options.read("time", values.time_limit),
        "begin": options.read("begin", values.moment),
        "hold": options.has("hold"),
        "priority": (options.read("priority", values.number) or 0) - nice,
        "rerunnable": options.has("requeue") & (not options.has("no-requeue")),
    }
    if warning := options.read("signal", values.early_signal):
        number, seconds, for_script = warning
        fields["signal"] = EarlySignal(number, seconds, not for_script)
    for kind, job in options.read("dependency", values.dependencies) or ():
        if kind == "singleton":
            fields["singleton"] = True
        else:
            fields[WAITS[kind]] = (*fields.get(WAITS[kind], ()), job)
    return fields


def directory(options: Options, submitted_from: str) -> str:
    path = os.path.normpath(os.path.join(submitted_from, options.text("chdir")))
    if not os.path.isdir(path):
        where = options.given["chdir"].where
        raise UsageError(f"{where}the directory of --chdir, {path!r}, does not exist.")
    return path
