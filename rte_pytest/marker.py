"""``@pytest.mark.ranks(2, 4)``: on how many ranks a test runs."""

from __future__ import annotations

import os
from collections.abc import Iterable

import pytest

from rte.protocol import launchers
from rte_pytest import LOCKSTEP

IS_ALONE = pytest.StashKey[bool]()  # a rank has started this pytest, which inherits its variables
_PARAMETER = "_ranks"
_FUNCTIONS = pytest.StashKey[dict[str, pytest.Metafunc]]()  # of a module or class, by name


def parametrize(metafunc: pytest.Metafunc) -> None:
    definition = metafunc.definition
    assert definition.parent
    definition.parent.stash.setdefault(_FUNCTIONS, {})[definition.name] = metafunc
    if len(sizes := _sizes(definition)) > 1:
        metafunc.fixturenames.append(_PARAMETER)
        metafunc.parametrize(_PARAMETER, sizes, ids=lambda size: f"{size}ranks")


def size_for(item: pytest.Item) -> int | None:
    """Return None if the test has no marker."""
    if hasattr(item, "callspec") and _PARAMETER in item.callspec.params:
        size: int = item.callspec.params[_PARAMETER]
        return size
    if len(sizes := _sizes(item)) > 1:
        raise pytest.UsageError(
            f"{item.nodeid}: ranks takes only one number on a unittest case or in pytest.param, "
            "since pytest cannot parametrize those."
        )
    return sizes[0] if sizes else None


def count_cases(item: pytest.Item) -> int:
    """Count the cases of its function, selected or not. Return 0 if that has no marker."""
    if not (isinstance(item, pytest.Function) and item.parent):
        return 0
    metafunc = item.parent.stash.get(_FUNCTIONS, {}).get(item.originalname)
    return len(metafunc._calls) if metafunc else 0


def size_of_enclosing_job(config: pytest.Config) -> int | None:
    """Return None if this pytest runs alone, and so can start jobs."""
    if lockstep := config.pluginmanager.get_plugin(LOCKSTEP):
        return int(lockstep.ranks.size)
    size = launchers.copies(os.environ)
    return size if size > 1 and IS_ALONE not in config.stash else None


def skip_other_sizes(items: Iterable[pytest.Item], size: int) -> None:
    for item in items:
        if (wanted := size_for(item)) != size:
            item.add_marker(pytest.mark.skip(f"needs a job of size {wanted}, and this is {size}"))


def _sizes(test: pytest.Item) -> list[int]:
    if not (mark := test.get_closest_marker("ranks")):
        return []
    is_list = len(mark.args) == 1 and isinstance(mark.args[0], list | tuple | range)
    sizes = list(mark.args[0] if is_list else mark.args)
    if mark.kwargs or not sizes or not all(type(size) is int and size > 0 for size in sizes):
        given = [*map(repr, mark.args), *(f"{key}={each!r}" for key, each in mark.kwargs.items())]
        raise pytest.UsageError(
            f"{test.nodeid}: ranks({', '.join(given)}) is not a list of positive whole numbers. "
            "Write ranks(2), or ranks(1, 2, 4)."
        )
    return sizes
