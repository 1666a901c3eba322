"""Reads an argument that is one whole number."""

from operator import index

from rte.mpi.hints import Any


def whole(number: Any) -> int:
    """mpi4py takes a float too, so programs pass the likes of ``length / ranks``."""
    return int(number) if isinstance(number, float) else index(number)
