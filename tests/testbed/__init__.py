"""Separate hosts on one machine, each with its own name, network, /dev/shm and real sshd.

The ``cluster`` fixture gives ``head`` and ``node1`` to ``node4``; ``slurm`` adds a real Slurm.
Hosts share CPUs, process ids and files, except for those that a test hides. The namespaces have no
names and no route out, so any number of clusters can exist at once, and each ends with the process
that made it. It needs root.
"""

from testbed.cluster import Cluster
from testbed.needs import require

__all__ = ["Cluster", "require"]
