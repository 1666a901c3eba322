import subprocess
from pathlib import Path

import pytest
from testbed.needs import require

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def c_player(tmp_path_factory):
    require("smpicc", "smpirun")
    player = tmp_path_factory.mktemp("simgrid") / "player"
    subprocess.run(["smpicc", HERE / "player.c", "-o", player], check=True)
    return player
