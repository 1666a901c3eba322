import tempfile

import pytest
from harness import Mpirun

from testbed.cluster import Cluster
from testbed.slurm import Slurm


class Head(Mpirun):
    """`Mpirun` on a cluster's head. All that `Cluster` offers can be had through it, too."""

    def __init__(self, cluster, directory):
        super().__init__(directory, env=cluster.environment())
        self._cluster = cluster

    def __getattr__(self, name):
        return getattr(self._cluster, name)

    def command(self, *words, cwd=None, **options):
        enter = self._cluster.enter("head", cwd or self.directory)
        return super().command(*enter, *words, **options)


@pytest.fixture(scope="session")
def shared_cluster():
    # Not under pytest's own directory, which a test may hide.
    with tempfile.TemporaryDirectory(prefix="rte-cluster-") as state:
        cluster = Cluster(state, 4)
        yield cluster
        cluster.close()


@pytest.fixture
def cluster(shared_cluster, tmp_path):
    """``cluster.run("--host", "node1,node2", program=...)``, with cut, hide, decoy and the rest."""
    head = Head(shared_cluster, tmp_path)
    yield head
    head.close()
    shared_cluster.reset()


@pytest.fixture(scope="session")
def shared_slurm(shared_cluster):
    return Slurm(shared_cluster)


@pytest.fixture
def slurm(shared_slurm, cluster):
    """Make ``cluster.command("sbatch", ...)`` work. The nodes have 2, 2, 1 and 1 CPUs."""
    cluster.env |= shared_slurm.environment
    yield shared_slurm
    shared_slurm.cancel_all()
