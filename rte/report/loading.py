"""From records to an analysis, in bounded memory."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from rte.protocol.trace_format import MANIFEST, RANK_FILES, RECORD, WINDOW, stacks_file
from rte.report.analysis import Analysis
from rte.report.sample import Sample
from rte.report.trace.reader import DAMAGE, TraceError, read_trace

RECORDS_FOR_REPORT = 5_000_000  # a call takes two, and a message two more


def records_for_profile(ranks: int) -> int:
    """Few enough to analyse at once, but with some calls of every rank in every window."""
    return min(max(500_000, 8_000 * ranks), RECORDS_FOR_REPORT)


def analyse_trace(directory: Path, most_records: int) -> Analysis:
    """A longer trace is sampled."""
    try:
        files = sorted(directory.glob(RANK_FILES))
        if sum(path.stat().st_size for path in files) <= most_records * RECORD.size:
            return Analysis(read_trace(directory))
        sample = Sample(most_records)
        for number, path in enumerate(files):  # a file says itself whose it is
            with path.open("rb") as file:
                for block in iter(partial(file.read, WINDOW), b""):
                    sample.append(number, block)
            if (stacks := Path(stacks_file(str(path)))).exists():
                sample.stacks[number] += stacks.read_bytes()
    except OSError as error:
        raise TraceError(f"cannot read {error.filename or directory}: {error.strerror}.") from None
    try:
        return analyse_sample(sample, directory / MANIFEST)
    except DAMAGE:
        raise TraceError(f"the trace in {directory} is damaged.") from None


def analyse_sample(sample: Sample, manifest: Path | None = None) -> Analysis:
    try:
        with TemporaryDirectory(prefix="rte-sample-") as directory:
            periods = sample.write(directory)
            trace = read_trace(directory, manifest)
    except OSError as error:
        raise TraceError(
            f"cannot write a temporary file: {error.strerror}.",
            "Point TMPDIR at a place with room.",
        ) from None
    return Analysis(trace, periods)


@contextmanager
def uncollected() -> Iterator[None]:
    """Millions of objects are made and none is garbage, so looking for it would double the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
