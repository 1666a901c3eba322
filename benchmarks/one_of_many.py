"""Print the KiB that rte adds to a rank with no real peers: after Init, and later."""

import os
from pathlib import Path


def private_kibibytes():
    """Code is left out, which all ranks of a host share."""
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])


before = private_kibibytes()
from rte import MPI  # noqa: E402

assert MPI.COMM_WORLD.size == int(os.environ["PMI_SIZE"])
after_init = private_kibibytes()

# What a solver makes, and the plans of its collectives. None of this sends a message.
world = MPI.COMM_WORLD
grid = world.Create_cart(MPI.Compute_dims(world.size - 1, 2))
comms = [world, grid, grid.Sub([True, False]), grid.Sub([False, True])]
comms += [world.Dup() for _ in range(10)]
value = memoryview(bytearray(8)).cast("d")
requests = []
for comm in comms[:4]:
    requests += (
        comm.Barrier_init(),
        comm.Bcast_init(value),
        comm.Allreduce_init(MPI.IN_PLACE, value),
    )
print(after_init - before, private_kibibytes() - before, flush=True)
os._exit(0)
