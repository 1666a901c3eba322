"""Which of a job's CPUs and GPUs a step of ``srun`` takes. Pure."""

from __future__ import annotations

from rte.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from rte.batch.model import Seat


class Step(Record):
    tasks: int
    nodes: int
    cpus: int = 1  # for each task
    per_node: int | None = None  # at most so many tasks
    required: tuple[str, ...] = ()  # hosts
    task_gpus: int = 0
    node_gpus: int | None = None  # with neither count, it shares all the job's GPUs
    overcommit: bool = False

    @property
    def has_own_gpus(self) -> bool:
        return bool(self.task_gpus) or self.node_gpus is not None


def place(step: Step, free: Sequence[Seat]) -> list[Seat] | None:
    """Take the roomiest hosts, and deal the tasks to them in turn. None if they do not fit."""
    room = {seat.host: count for seat in free if (count := _capacity(step, seat))}
    chosen = sorted(room, key=lambda host: (host not in step.required, -room[host]))[: step.nodes]
    if len(chosen) < step.nodes or not set(step.required) <= set(chosen):
        return None
    hosts = [host for host in room if host in chosen]
    dealt = [host for turn in range(max(room.values())) for host in hosts if turn < room[host]]
    if len(dealt) < step.tasks:
        return None
    dealt = dealt[: step.tasks]
    return [_taken(step, seat, dealt.count(seat.host)) for seat in free if seat.host in hosts]


def task_nodes(seats: Sequence[Seat], cyclic: bool) -> list[int]:
    """Return the position of each task's host."""
    places = [(node, turn) for node, seat in enumerate(seats) for turn in range(seat.ranks)]
    return [node for node, _ in (sorted(places, key=lambda each: each[1]) if cyclic else places)]


def _capacity(step: Step, seat: Seat) -> int:
    gpus = len(seat.gpus or ())
    if not seat.cores or gpus < (step.node_gpus or 0):
        return 0
    return min(
        step.per_node or step.tasks,
        step.tasks if step.overcommit else len(seat.cores) // step.cpus,
        gpus // step.task_gpus if step.task_gpus else step.tasks,
    )


def _taken(step: Step, seat: Seat, tasks: int) -> Seat:
    gpus = tasks * step.task_gpus or step.node_gpus
    return seat.replace(
        ranks=tasks, cores=seat.cores[: tasks * step.cpus], gpus=seat.gpus and seat.gpus[:gpus]
    )
