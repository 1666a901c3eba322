"""What a launch returns or raises."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    """How a program ended, and what its ranks printed."""

    status: int
    stdout: str
    stderr: str


class JobError(Exception):
    """A job failed or was refused. Its text is the first cause, and `status` its exit status."""

    def __init__(self, message: str, status: int = 1, result: Result | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.result = result


Result.__module__ = JobError.__module__ = "rte"  # the name that tracebacks show and pickles keep
