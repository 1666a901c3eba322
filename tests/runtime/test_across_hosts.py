"""Tests of the other files once more, where some ranks share memory and others need a network."""

from pathlib import Path

import pytest
from runtime.ranks import run_across_hosts
from testbed import fabric


@pytest.mark.parametrize("network", ["tcp", "ofi"])
@pytest.mark.parametrize(
    ("size", "file", "name"),
    [
        (3, "matching", "no_message_overtakes_under_threads"),
        (3, "threads", "threads_share_one_communicator"),
        (2, "windows", "a_target_serves_while_it_holds_the_gil"),
        (3, "windows", "data_moves_in_every_kind_of_epoch"),
        (2, "waiting", "ctrl_c_and_handlers_interrupt_every_blocking_call"),
        (2, "waiting", "every_kind_of_request_can_be_awaited"),
        (5, "collectives", "an_operation_that_does_not_commute_keeps_rank_order"),
        (5, "collectives", "objects"),
        (5, "communicators", "collectives_between_two_groups"),
    ],
)
def test_across_hosts(cluster, size, file, name, network):
    if network == "ofi":
        fabric.require_libfabric()
    path = Path(__file__).with_name(f"test_{file}.py")
    run_across_hosts(cluster, size, path, f"test_{name}", fabric.BETWEEN_HOSTS * (network == "ofi"))
