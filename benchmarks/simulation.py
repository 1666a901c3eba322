"""How near --simulate comes to a real run on this machine, and how long it takes itself."""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean, quantiles

PROGRAMS = Path(__file__).with_name("programs")
RANKS = 1, 2, 4, 16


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
        f"{len(pairs)} rounds, singly {min(single):.2f} to {max(single):.2f})"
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


def short_steps(duration: float, seconds: float) -> None:
    """Compare the predicted time of a step with that of real runs on as many ranks as fit.

    Where ranks keep in step, each step lasts as long as the slowest rank's. So a real run on more
    cores than we have would take at least the longest of that many real steps, drawn at random.
    """
    cores, program = len(os.sched_getaffinity(0)), PROGRAMS / "short_steps.py"
    os.environ["OMP_NUM_THREADS"] = "1"  # idle BLAS threads spin at first
    repeats = run("-n", 1, program, "--fit", seconds).strip()
    pairs = defaultdict(lambda: defaultdict(list))
    end = time.monotonic() + duration
    while time.monotonic() < end:
        for ranks in RANKS:
            platform = f"hosts=1,cores={ranks}"
            predicted = json.loads(run("-n", ranks, "--simulate", platform, program, repeats))
            for row, real in json.loads(run("-n", min(ranks, cores), program, repeats)).items():
                work = real["work"]
                references = {
                    "a real step's CPU time": fmean(work),
                    "the slowest of as many": fmean(
                        max(random.choices(work, k=ranks)) for _ in work
                    ),
                }
                if ranks <= cores:
                    references["the real run"] = real["step"]
                for name, reference in references.items():
                    pairs[row, ranks][name].append((predicted[row]["step"], reference))
    for (row, ranks), columns in sorted(pairs.items()):
        for name, column in columns.items():
            real = fmean(reference for _, reference in column)
            print(f"{row}, {ranks} ranks, over {name} ({real * 1e6:.0f} µs): {summary(column)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--steps-for", type=float, default=120, metavar="SECONDS")
    parser.add_argument("--step", type=float, default=100e-6, metavar="SECONDS")
    parser.add_argument("--halos", type=int, nargs="*", default=[8192, 131072], metavar="BYTES")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    if options.rounds:
        accuracy(options.rounds)
    if options.steps_for:
        short_steps(options.steps_for, options.step)
    for size in options.halos:
        began = time.monotonic()
        run("--simulate", "hosts=256", PROGRAMS / "halo.py", size)
        print(f"256 ranks, halos of {size} bytes: {time.monotonic() - began:.1f} s to simulate")


if __name__ == "__main__":
    main()
