"""Tests of the other files once more, where some ranks share memory and others have only TCP."""

from pathlib import Path

import pytest
from runtime.ranks import run_across_hosts

TWO = ["node1", "node2"]
THREE = ["node1", "node2", "node1"]
FIVE = [*THREE, "node2", "node3"]


@pytest.mark.parametrize(
    ("hosts", "file", "name"),
    [
        (THREE, "matching", "no_message_overtakes_under_threads"),
        (THREE, "threads", "threads_share_one_communicator"),
        (TWO, "windows", "a_target_serves_while_it_holds_the_gil"),
        (THREE, "windows", "data_moves_in_every_kind_of_epoch"),
        (TWO, "waiting", "ctrl_c_and_handlers_interrupt_every_blocking_call"),
        (TWO, "waiting", "every_kind_of_request_can_be_awaited"),
        (FIVE, "collectives", "an_operation_that_does_not_commute_keeps_rank_order"),
        (FIVE, "collectives", "objects"),
        (FIVE, "communicators", "collectives_between_two_groups"),
    ],
)
def test_across_hosts(cluster, hosts, file, name):
    run_across_hosts(cluster, hosts, Path(__file__).with_name(f"test_{file}.py"), f"test_{name}")
