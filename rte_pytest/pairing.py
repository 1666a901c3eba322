"""Finds which of a rank's tests goes with each of rank 0's."""

from collections.abc import Iterable, Sequence


def pair(
    wanted: Sequence[str], own: Sequence[str], is_selection: bool
) -> tuple[dict[str, int], list[str]]:
    """Return the index in `own` for each of rank 0's tests that has one, and the tests left over.

    The cases of a function pair up in their order if their ids differ, as when they hold the rank.
    """
    index = {name: position for position, name in enumerate(own)}
    own_cases = _by_function(own)
    partners: dict[str, int] = {}
    for function, theirs in _by_function(wanted).items():
        ours = own_cases.get(function, [])
        if len(ours) == len(theirs) and set(ours) != set(theirs):
            partners |= {name: index[twin] for name, twin in zip(theirs, ours, strict=True)}
        else:
            partners |= {name: index[name] for name in theirs if name in index}
    paired = set(partners.values())
    return partners, [] if is_selection else [name for name in index if index[name] not in paired]


def _by_function(names: Iterable[str]) -> dict[str, list[str]]:
    cases: dict[str, list[str]] = {}
    for name in names:
        cases.setdefault(name.partition("[")[0], []).append(name)
    return cases
