"""Judge the collectives' algorithms on a simulated cluster, and show what their plans cost.

    mpirun -np 1024 --simulate hosts=64,cores=16 --mca sim_computation 0 benchmarks/algorithms.py

Each line has the simulated time of the table's choice, and of its rivals. An argument is a pattern
for the lines to run. Only messages take time here, so copies and reductions count as free.
Every rank really holds its buffers, so that takes many gigabytes.
"""

import re
import sys

from rte import MPI
from rte.mpi.coll import plan_cache
from rte.mpi.coll.algorithms import exchanges, reductions, rooted
from rte.mpi.coll.table import TABLE
from rte.mpi.context.placement import Place

KIB = 1024
world = MPI.COMM_WORLD

# The call, whether the input and the output have a block for each rank, and the blocks' sizes.
CALLS = {
    "bcast": (lambda comm, _, data: comm.Bcast(data), 0, 0, [8, 1024 * KIB]),
    "gather": (MPI.Comm.Gather, 0, 1, [8, KIB, 8 * KIB]),
    "scatter": (MPI.Comm.Scatter, 1, 0, [8, KIB, 8 * KIB]),
    "allgather": (MPI.Comm.Allgather, 0, 1, [8, KIB]),
    "alltoall": (MPI.Comm.Alltoall, 1, 1, [8, KIB]),
    "reduce": (MPI.Comm.Reduce, 0, 0, [8, 1024 * KIB]),
    "allreduce": (MPI.Comm.Allreduce, 0, 0, [8, 32 * KIB, 256 * KIB]),
}
RIVALS = {
    "bcast": [rooted.bcast_knomial, rooted.bcast_hierarchical],
    "gather": [rooted.gather_linear, rooted.gather_knomial],
    "scatter": [rooted.scatter_linear, rooted.scatter_knomial],
    "allgather": [exchanges.allgather_bruck, exchanges.allgather_hierarchical],
    "alltoall": [exchanges.alltoall_bruck, exchanges.alltoall_node_aware],
    "reduce": [
        reductions.reduce_knomial,
        reductions.reduce_hierarchical,
        reductions.reduce_rabenseifner,
    ],
    "allreduce": [
        reductions.allreduce_recursive_doubling,
        reductions.allreduce_hierarchical,
        reductions.allreduce_multi_leader,
        reductions.allreduce_rabenseifner,
    ],
}


def buffer(size):
    return [bytearray(size), MPI.DOUBLE]


def time_call(name, size, first_row):
    """`first_row` goes before the table's own, for a communicator that has no plans yet."""
    call, many_in, many_out, _ = CALLS[name]
    has_many = world.rank == 0 or name.startswith("all")
    source, target = (
        buffer(size * (world.size if many and has_many else 1)) for many in (many_in, many_out)
    )
    comm = world.Dup()
    comm._state.share_plans(Place(0, [0], None).number)
    TABLE[name].insert(0, first_row)
    world.Barrier()
    began = MPI.Wtime()
    call(comm, source, target)
    ended = MPI.Wtime()
    del TABLE[name][0]
    return world.allreduce(ended, MPI.MAX) - world.allreduce(began, MPI.MAX)


def judge(name, size):
    chosen = []

    def note_choice(p):
        if p.size == world.size and not chosen:
            chosen.append(next(algorithm for algorithm, suits in TABLE[name][1:] if suits(p)))
        return False

    seconds = time_call(name, size, (None, note_choice))
    times = {chosen[0]: seconds}
    for rival in RIVALS[name]:
        if rival not in times:
            times[rival] = time_call(name, size, (rival, lambda p: p.size == world.size))
    names = {algorithm: algorithm.__name__.removeprefix(f"{name}_") for algorithm in times}
    return ", ".join(f"{names[each]} {seconds * 1e6:.0f} µs" for each, seconds in times.items())


def misses_with_changing_counts():
    """Rank 0 hears from all, but the others exchange little: that keeps the simulation short."""
    before, _ = plan_cache.usage()
    for step in range(1, 21):
        sent = [step * (peer == 0) for peer in range(world.size)]
        received = [step * (world.rank == 0)] * world.size
        world.Alltoallv([bytearray(step), sent], [bytearray(sum(received)), received])
    return plan_cache.usage()[0] - before


def say(line):
    if world.rank == 0:
        print(line, flush=True)


pattern = sys.argv[1] if len(sys.argv) > 1 else ""
for name, (*_, sizes) in CALLS.items():
    for size in sizes:
        if re.search(pattern, line := f"{name} {size} B"):
            say(f"{line}: {judge(name, size)}")
if re.search(pattern, "plans"):
    say(f"plans: {misses_with_changing_counts()} written for 20 Alltoallv with changing counts")
    written, size = map(max, zip(*world.allgather(plan_cache.usage()), strict=True))
    say(f"plans: at most {written} written by a rank, and {size / KIB:.0f} KiB kept")
