"""The daemon's end of PMI-1: one world's key-value store, as one host sees it.

A put is visible on its own host at once. When all the host's ranks have entered a fence, the new
values go to the head, and those of every host come back (see `rte.protocol.pmi_head`). Those that
the head holds back are fetched when a rank first asks for one.
"""

from __future__ import annotations

from rte.protocol.pmi_wire import block_of, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    Reply = Callable[[bytes], object]
    Fetch = Callable[[int, int, Callable[[Mapping[str, str] | None], object]], object]

LONGEST_VALUE = 1024  # as we tell clients; longer ones are stored all the same


class Store:
    def __init__(
        self,
        name: str,
        values: Mapping[str, str],
        local_size: int,
        universe_size: int,
        exchange: Callable[[dict[str, str]], object],
        fetch: Fetch | None = None,
    ) -> None:
        """`fetch` takes a version and a block, and calls back with the block's values."""
        self._name = name
        self._values = dict(values)
        self._local_size = local_size
        self._universe_size = universe_size
        self._exchange = exchange
        self._new: dict[str, str] = {}
        self._in_fence: list[Reply] = []
        self._fetch = fetch
        self._held_back = 0
        self._fetched: dict[int, Mapping[str, str]] = {}
        self._awaited: dict[int, list[tuple[str, Reply]]] = {}

    def serve(self, request: Mapping[str, str], app: int, reply: Reply) -> None:
        if request.get("cmd") == "get" and self._get_held_back(request.get("key", ""), reply):
            return
        if request.get("cmd") != "barrier_in":
            reply(self._answer(request, app))
            return
        self._in_fence.append(reply)
        self._exchange_if_all_in()

    def excuse(self, reply: Reply | None) -> None:
        """No fence waits any more for a rank that is lost. `reply` is how it was answered."""
        has_exchanged = self.all_in_fence()
        self._local_size -= 1
        self._in_fence = [each for each in self._in_fence if each != reply]
        if self._in_fence and not has_exchanged:
            self._exchange_if_all_in()

    def _exchange_if_all_in(self) -> None:
        if self.all_in_fence():
            new, self._new = self._new, {}
            self._exchange(new)

    def all_in_fence(self) -> bool:
        return len(self._in_fence) == self._local_size

    def finish_fence(self, values: Mapping[str, str], held_back: int = 0) -> None:
        self._values.update(values)
        if held_back > self._held_back:
            self._held_back, self._fetched = held_back, {}
        waiting, self._in_fence = self._in_fence, []
        for reply in waiting:
            reply(encode("barrier_out"))

    def _get_held_back(self, key: str, reply: Reply) -> bool:
        """Return whether it is such a key, and so will be replied to."""
        if not (self._fetch and self._held_back) or key in self._values:
            return False
        if (block := block_of(key)) is None:
            return False
        if block in self._fetched:
            reply(_got(self._fetched[block].get(key)))
        elif block in self._awaited:
            self._awaited[block].append((key, reply))
        else:
            self._awaited[block] = [(key, reply)]
            self._fetch(self._held_back, block, lambda values: self._take(block, values or {}))
        return True

    def _take(self, block: int, values: Mapping[str, str]) -> None:
        self._fetched[block] = values
        for key, reply in self._awaited.pop(block):
            reply(_got(values.get(key)))

    def _answer(self, request: Mapping[str, str], app: int) -> bytes:
        match request:
            case {"cmd": "get"}:
                return _got(self._values.get(request.get("key", "")))
            case {"cmd": "put", "key": key, "value": value}:
                self._values[key] = self._new[key] = value
                return encode("put_result", rc=0)
            case {"cmd": "init"}:
                return encode("response_to_init", pmi_version=1, pmi_subversion=1, rc=0)
            case {"cmd": "get_maxes"}:
                return encode("maxes", kvsname_max=256, keylen_max=64, vallen_max=LONGEST_VALUE)
            case {"cmd": "get_my_kvsname"}:
                return encode("my_kvsname", kvsname=self._name)
            case {"cmd": "get_appnum"}:
                return encode("appnum", appnum=app)
            case {"cmd": "get_universe_size"}:
                return encode("universe_size", size=self._universe_size)
            case {"cmd": "finalize"}:
                return encode("finalize_ack")
        return encode(f"{request.get('cmd')}_result", rc=-1, msg="unknown_or_incomplete_request")


def _got(value: str | None) -> bytes:
    if value is None:
        return encode("get_result", rc=-1, msg="not_found")
    return encode("get_result", rc=0, value=value)
