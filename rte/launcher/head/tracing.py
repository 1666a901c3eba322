"""The head's part of ``--trace``: the directory, its manifest, and the records of other hosts."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress

from rte.base.errors import RteError
from rte.launcher.head.timing import write_json
from rte.protocol import trace_format

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from rte.base.model import JobMap, JobSpec
    from rte.launcher.head.timing import Phase
    from rte.launcher.head.world import JobRank


class Recording:
    def __init__(self, spec: JobSpec, job_map: JobMap) -> None:
        self._directory = os.path.abspath(spec.params.text("mpi_trace"))
        self._failure = ""
        self._manifest = {
            "version": trace_format.VERSION,
            "command": [app.argv for app in spec.apps],
            "hosts": [job_map.nodes[placed.node].name for placed in job_map.ranks],
            "started": time.time(),
        }
        try:
            trace_format.make_room(self._directory)
            self._write_manifest()
        except OSError as error:
            raise RteError(
                f"cannot write the trace to {self._directory}: {error.strerror}.",
                remedy="Give --trace a directory that you can write to.",
            ) from None

    def place_for(self, rank: JobRank) -> dict[str, str]:
        """A rank on this host writes its own file."""
        if not rank.host.link.node.local:
            return {"collected": "1"}
        return {"path": self._file_of(rank)}

    def take(self, rank: JobRank, records: bytes) -> None:
        self._append(self._file_of(rank), records)

    def take_stacks(self, rank: JobRank, text: bytes) -> None:
        self._append(trace_format.stacks_file(self._file_of(rank)), text)

    def finish(self, status: int) -> list[str]:
        """Return what the user should know."""
        files = trace_format.rank_files(self._directory)
        try:
            for path in files:
                _trim(path)
            self._write_manifest(status=status)
        except OSError as error:
            self._failure = str(error.strerror)
        if self._failure:
            return [f"the trace in {self._directory} is incomplete: {self._failure}."]
        return [] if files or status else ["the trace is empty, since no rank used rte's MPI."]

    def add_launch(self, phases: Sequence[Phase]) -> None:
        with suppress(RteError):  # `finish` has said so, if the directory cannot be written
            write_json(phases, os.path.join(self._directory, trace_format.LAUNCH))

    def add_speeds(self, speeds: Sequence[float]) -> None:
        self._manifest["speeds"] = speeds

    def _file_of(self, rank: JobRank) -> str:
        return trace_format.rank_file(self._directory, rank.number, rank.world.index)

    def _append(self, path: str, data: bytes) -> None:
        try:
            if not self._failure:  # a file may end anywhere, but must have no gap
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "ab") as file:
                    file.write(data)
        except OSError as error:
            self._failure = str(error.strerror)

    def _write_manifest(self, **more: object) -> None:
        with open(os.path.join(self._directory, trace_format.MANIFEST), "w") as file:
            json.dump(self._manifest | more, file)


def _trim(path: str) -> None:
    """Cut off what a rank did not use of its last window."""
    with open(path, "r+b") as file:
        last = max(file.seek(0, os.SEEK_END) - 1, 0)
        start = file.seek(last - last % trace_format.WINDOW)
        file.truncate(start + trace_format.filled(file.read()))
