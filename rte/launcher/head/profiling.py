"""The head's part of ``--profile``."""

from __future__ import annotations

from pathlib import Path

from rte.report import loading
from rte.report.sample import Sample
from rte.report.summary import summarise
from rte.report.trace.reader import TraceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from rte.launcher.head.timing import Phase
    from rte.launcher.head.tracing import Recording
    from rte.launcher.head.world import JobRank


class Sampling:
    """Stands in for a `Recording` where no trace is asked for, and keeps a sample in memory."""

    def __init__(self, ranks: int) -> None:
        self.sample = Sample(loading.records_for_profile(ranks))
        self.failure = ""

    def place_for(self, rank: JobRank) -> dict[str, str]:
        return {"collected": "1"}

    def take(self, rank: JobRank, records: bytes) -> None:
        try:
            if rank.world.index == 0 and not self.failure:
                self.sample.append(rank.number, records)
        except OSError as error:
            self.failure = f"cannot write a temporary file: {error.strerror}."

    def take_stacks(self, rank: JobRank, text: bytes) -> None:
        if rank.world.index == 0:
            self.sample.stacks[rank.number] += text

    def finish(self, status: int) -> list[str]:
        return []

    def add_launch(self, phases: Sequence[Phase]) -> None:
        """The summary has no use for them."""


def profile(recorder: Recording | Sampling, trace: str, ranks: int) -> str:
    """Return the summary, or why there is none: the job's own status must stand."""
    try:
        with loading.uncollected():
            if not isinstance(recorder, Sampling):
                most = loading.records_for_profile(ranks)
                return summarise(loading.analyse_trace(Path(trace), most))
            if recorder.failure or recorder.sample.is_empty:
                raise TraceError(recorder.failure or "no rank used rte's MPI.")
            return summarise(loading.analyse_sample(recorder.sample))
    except TraceError as error:
        return f"mpirun: there is no profile: {error.message}"
