"""What the JSON in a trace must look like, so that damage shows when it is read and not later."""

from collections.abc import Mapping
from typing import Any, get_args

from rte.base.errors import quoted
from rte.report.trace.model import Kind

_MOST_RANKS = 1_000_000

# A shape is a type, a tuple of choices, the range of a number, or a list of one shape.
MANIFEST = {"command": [[str]], "speeds": [range(10**30)], "started": range(10**11), "status": int}
RANK = {"size": range(1, _MOST_RANKS + 1), "host": str, "clock": str, "cpus": [int]}
SITE = {"name": str, "kind": get_args(Kind), "file": str, "line": int, "caller": str}
FRAME = {"function": str, "file": str, "first": int, "line": int}
COMM = {"ranks": [int | None], "remote": [int | None]}


class Misshapen(ValueError):
    """Says which value is wrong."""


def check(facts: dict[str, Any], shapes: Mapping[str, object]) -> None:
    """Keys may be absent, or unknown."""
    for key, shape in shapes.items():
        if key in facts and not _fits(facts[key], shape):
            raise Misshapen(f"its {key} cannot be {quoted(str(facts[key]))}")


def _fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, list):
        return isinstance(value, list) and all(_fits(each, shape[0]) for each in value)
    if isinstance(shape, range):
        return isinstance(value, int | float) and shape.start <= value < shape.stop
    return value in shape if isinstance(shape, tuple) else isinstance(value, shape)
