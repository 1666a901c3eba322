"""Predictions at several sizes: a simulated run for each, and a table of them."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from tempfile import NamedTemporaryFile
from typing import NamedTuple

RESULT_VARIABLE = "RTE_PREDICTION_FILE"  # where mpirun is to write its prediction
SHORTEST = 1e-9  # seconds; a run that takes none can still be compared

_BAR = 30  # characters, for the best efficiency
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Run(NamedTuple):
    rank_count: int
    host_count: int
    seconds: float
    speedup: float
    efficiency: float


def predict(counts: Sequence[int], arguments: Sequence[str]) -> tuple[list[Run], int]:
    """Return the runs up to the first that fails, and its status. `counts` must rise."""
    # Before any time goes into the smaller sizes, see that the largest fits.
    if status := _mpirun(counts[-1], ["--dry-run", "--quiet", *arguments], subprocess.DEVNULL):
        return [], status
    runs: list[Run] = []
    for ranks in counts:
        with NamedTemporaryFile("r") as result:
            if status := _mpirun(ranks, arguments, sys.stderr.fileno(), result.name):
                print(f"rte: the run with --np {ranks} failed.", file=sys.stderr)
                break
            hosts, seconds = json.load(result)
        first = runs[0] if runs else Run(ranks, hosts, seconds, 1, 1)
        speedup = max(first.seconds, SHORTEST) / max(seconds, SHORTEST)
        runs.append(Run(ranks, hosts, seconds, speedup, speedup * first.rank_count / ranks))
    return runs, status


def _mpirun(ranks: int, arguments: Sequence[str], stdout: int, result: str = "") -> int:
    """A signal ends only this run, so that nothing is left running and the earlier ones count."""
    command = [sys.executable, "-P", "-m", "rte.cli.mpirun", "-n", str(ranks), *arguments]
    env = os.environ | {RESULT_VARIABLE: result}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, env=env) as mpirun:
        heeded = [number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
        usual = [signal.signal(each, lambda got, _: mpirun.send_signal(got)) for each in heeded]
        status = mpirun.wait()
        for number, handler in zip(heeded, usual, strict=True):
            signal.signal(number, handler)
    return 128 - status if status < 0 else status


def table(runs: Sequence[Run]) -> str:
    best = max(run.efficiency for run in runs)
    lines = [f"{'RANKS':>7} {'HOSTS':>7} {'SECONDS':>14} {'SPEED-UP':>9} {'EFFICIENCY':>11}"]
    lines += [
        f"{run.rank_count:7} {run.host_count:7} {run.seconds:14.6f} {run.speedup:9.2f} "
        f"{run.efficiency:11.0%}  {'#' * round(_BAR * run.efficiency / best)}".rstrip()
        for run in runs
    ]
    return "\n".join(lines)
