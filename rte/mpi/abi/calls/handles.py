"""Hands objects to C and takes them back."""

from _thread import RLock

from rte.mpi.abi.pointers import load, store
from rte.mpi.binding.core.handle import Handle

_ONLY_HELD = ("REQUEST", "MESSAGE", "ERRHANDLER")  # their numbers lapse with the last reference
_held: dict[int, list[object]] = {}  # a state once for each handle that C has
_holding = RLock()


def width_of(kind: Handle | type[Handle]) -> int:
    return 8 if kind._kind == "FILE" else 4


def give(address: int, handle: Handle) -> None:
    store(address, width_of(handle), number := handle.toint())
    if handle._kind in _ONLY_HELD and handle:
        with _holding:
            _held.setdefault(number, []).append(handle._state)


def give_null(address: int, kind: type[Handle]) -> None:
    """The call that was to make one has failed."""
    if address:
        give(address, kind())


def update(address: int, handle: Handle) -> None:
    """The call may have freed it."""
    if handle:
        return
    number = load(address, width_of(handle))
    with _holding:
        if references := _held.pop(number, [])[1:]:
            _held[number] = references
    give(address, handle)


def update_all(address: int, requests: list[Handle]) -> None:
    for position, request in enumerate(requests):
        update(address + 4 * position, request)
