"""Which faults a lack of cores explains."""

from types import SimpleNamespace

import pytest

from rte.report.crowding import Crowding
from rte.report.faults import Fault


@pytest.mark.parametrize(
    ("calls", "queued", "kind"),
    [(2000, 0.6, "crowded"), (2000, 0.1, "flood"), (80_000, 0.6, "flood")],
)
def test_tiny_calls_are_not_blamed_for_the_time_slices_that_they_lose(calls, queued, kind):
    ranks = [SimpleNamespace(host="node1", cpus=[cpu]) for cpu in range(2)]
    queueing = dict.fromkeys(range(2), SimpleNamespace(computing=0.0, in_mpi=queued))
    flood = Fault("flood", 0.95, [], lines=[SimpleNamespace(calls=calls)])
    assert [fault.kind for fault in Crowding(ranks, queueing).fold([flood])] == [kind]
