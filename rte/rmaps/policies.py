"""How many ranks each host gets, and in what order ranks are numbered. Nothing here knows of names.

A host's ``free`` is the slots that it has left, and its ``most`` is how many more ranks it may be
given at all. Callers have checked that the ranks fit in ``most``.
"""

from __future__ import annotations

from itertools import repeat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    # Which of the app's hosts, which mapped object in it, and how many ranks came before it
    # on that host and on that object.
    Spot = tuple[int, int, int, int]


def deal(count: int, rooms: Sequence[int], hands: Sequence[int] | None = None) -> list[int]:
    """Return who gets each card, dealing in rounds and skipping the full, until none has room.

    `hands` is how many cards each takes in a round; one by default.
    """
    left = list(rooms)
    waiting = [index for index, room in enumerate(left) if room > 0]
    dealt: list[int] = []
    while waiting and len(dealt) < count:
        for index in waiting:
            cards = min(hands[index], left[index]) if hands else 1
            left[index] -= cards
            dealt.extend(repeat(index, cards))
        waiting = [index for index in waiting if left[index]]
    return dealt[:count]


def fill(count: int, rooms: Sequence[int]) -> list[int]:
    """Return who gets each card, filling one before moving to the next."""
    dealt: list[int] = []
    for index, room in enumerate(rooms):
        dealt.extend(repeat(index, min(room, count - len(dealt))))
    return dealt


def by_slot(count: int, free: Sequence[int], most: Sequence[int]) -> list[int]:
    """Fill every slot, then share what is left over equally."""
    hosts = fill(count, free)
    spare = [limit - slots for slots, limit in zip(free, most, strict=True)]
    return sorted(hosts + deal(count - len(hosts), spare))


def round_the_list(start: int, count: int, slots: Sequence[int]) -> list[int]:
    """Hydra's way: take each entry's slots in turn, and begin again at the end."""
    total = sum(slots)
    start %= total
    one_pass = fill(start + count, slots)
    return [one_pass[(start + step) % total] for step in range(count)]


# How --rank-by sorts the spots of an app.
RANK_ORDERS: dict[str, Callable[[Spot], tuple[int, ...]]] = {
    "slot": lambda spot: (spot[0], spot[2]),
    "fill": lambda spot: spot,
    "node": lambda spot: (spot[2], spot[0]),
    "span": lambda spot: (spot[3], spot[0], spot[1]),
}
