"""Print the KiB that importing rte and Init add to a rank. It has no real peers to wait for."""

import os
from pathlib import Path


def private_kibibytes():
    """Code is left out, which all ranks of a host share."""
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])


before = private_kibibytes()
from rte import MPI  # noqa: E402

assert MPI.COMM_WORLD.size == int(os.environ["PMI_SIZE"])
print(private_kibibytes() - before, flush=True)
os._exit(0)
