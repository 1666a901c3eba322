from functools import cache
from pathlib import Path

import pytest
from testbed.peers import PEERS


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """``build("MPICH 5")`` is world.c, built with that MPI."""

    @cache
    def built(peer, source="world.c"):
        program = tmp_path_factory.mktemp("built") / "world"
        PEERS[peer].build(Path(__file__).with_name(source), program)
        return program

    return built
