"""How near --simulate comes to a real run on this machine, and how long it takes itself."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

PROGRAMS = Path(__file__).with_name("programs")


def run(*words: object) -> str:
    command = [Path(sys.executable).with_name("mpirun"), *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)
    heavy = "-n", 2, PROGRAMS / "heavy.py"
    ratios = sorted(  # in turn and often, since a shared machine's speed drifts
        float(run("--simulate", "hosts=1,cores=2", *heavy)) / float(run(*heavy)) for _ in range(9)
    )
    print(f"predicted over real: median {median(ratios):.2f}, {ratios[0]:.2f} to {ratios[-1]:.2f}")
    for size in map(int, sys.argv[1:] or (8192, 131072)):
        began = time.monotonic()
        run("--simulate", "hosts=256", PROGRAMS / "halo.py", size)
        print(f"256 ranks, halos of {size} bytes: {time.monotonic() - began:.1f} s to simulate")


if __name__ == "__main__":
    main()
