"""How near --simulate comes to a real run on this machine, and how long it takes itself."""

import argparse
import random
import subprocess
import sys
import time
from pathlib import Path
from statistics import quantiles

PROGRAMS = Path(__file__).with_name("programs")


def run(*words: object) -> str:
    command = [Path(sys.executable).with_name("mpirun"), *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def ratio_of_sums(pairs: list[tuple[float, float]]) -> float:
    return sum(above for above, _ in pairs) / sum(below for _, below in pairs)


def summary(pairs: list[tuple[float, float]]) -> str:
    resampled = (ratio_of_sums(random.choices(pairs, k=len(pairs))) for _ in range(2000))
    low, *_, high = quantiles(resampled, n=40)
    single = [above / below for above, below in pairs]
    return (
        f"{ratio_of_sums(pairs):.2f} (95% interval {low:.2f} to {high:.2f}; "
        f"single rounds {min(single):.2f} to {max(single):.2f})"
    )


def accuracy(rounds: int) -> None:
    """In turn and often, since a shared machine's speed drifts. A second real run shows how far."""
    heavy = "-n", 2, PROGRAMS / "heavy.py"
    predictions, repeats = [], []
    for _ in range(rounds):
        predicted = float(run("--simulate", "hosts=1,cores=2", *heavy))
        real = float(run(*heavy))
        predictions.append((predicted, real))
        repeats.append((float(run(*heavy)), real))
    print(f"predicted over real: {summary(predictions)}")
    print(f"real over real:      {summary(repeats)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--halos", type=int, nargs="*", default=[8192, 131072], metavar="BYTES")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    accuracy(options.rounds)
    for size in options.halos:
        began = time.monotonic()
        run("--simulate", "hosts=256", PROGRAMS / "halo.py", size)
        print(f"256 ranks, halos of {size} bytes: {time.monotonic() - began:.1f} s to simulate")


if __name__ == "__main__":
    main()
