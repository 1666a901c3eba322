"""What passes between a plain pytest and rank 0 of a job that it has started.

The pytest sends a `Start`, then a `Run` for each test, and at last None. Rank 0 answers a `Run`
with reports, in the form that pytest makes for xdist, and then a `Done`. None gets `Remains`.
"""

from __future__ import annotations

from dataclasses import dataclass

import pytest

Name = tuple[str, ...]


@dataclass(frozen=True)
class Start:
    files: list[str]  # those to collect
    basetemp: str | None


@dataclass(frozen=True)
class Run:
    test: Name
    next_test: Name | None  # whose fixtures are to stay
    cases: int  # of the test's function, as the pytest has collected it


@dataclass(frozen=True)
class Done:
    why_not_run: str = ""
    exit: tuple[str, int | None] | None = None  # the arguments of a call of `pytest.exit`


def name_of(item: pytest.Item) -> Name:
    """A node id will not do: it depends on how the file was named, and xdist may add to it."""
    inner = [node for node in item.listchain() if node.path == item.path]
    return str(item.path), *(node.name for node in inner[1:])
