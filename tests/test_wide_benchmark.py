"""The wide benchmark, without peers and without regard to its times."""

import json
import subprocess
import sys
from pathlib import Path

WIDE = Path(__file__).parents[1] / "benchmarks/wide.py"


def test_the_rows_of_every_family_pass_their_checks(tmp_path):
    quick = "--ranks", "3", "--against", "--rounds", "1", "--seconds", "0.0001"
    command = [sys.executable, WIDE, "(?<!16 MiB)$", *quick, "--json", tmp_path / "times.json"]
    job = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert job.returncode == 0, job.stderr
    rows = json.loads((tmp_path / "times.json").read_text())["3 ranks"]
    assert len({row.partition(":")[0] for row in rows}) == 14
    assert all(times["rte"][0] > 0 for times in rows.values())
