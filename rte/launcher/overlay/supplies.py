"""The head's replies to the queries of `rte.launcher.overlay.queries`."""

from __future__ import annotations

import json
import marshal
from collections.abc import Callable, Iterator, Mapping

from rte.launcher.pls.fanout import background
from rte.launcher.pls.shipping import Cargo
from rte.protocol.messages import LookUp

Values = Callable[[LookUp], Mapping[str, str] | None]

_PIECE = 1 << 20


class Supplies:
    """`post` leads back to the tree's thread, from those that read files."""

    def __init__(
        self, cargo: Cargo, values: Values, post: Callable[[Callable[[], object]], object]
    ) -> None:
        self._cargo = cargo
        self._values = values
        self._post = post
        # By child, bundle and the index of the piece that comes next. A relay asks once for each.
        self._readers: dict[tuple[int, str, int], Iterator[bytes]] = {}

    def serve(self, query: bytes, reply: Callable[[bytes], object], child: int) -> None:
        match json.loads(query):
            case ["values", fields]:
                reply(json.dumps(self._values(LookUp(**fields))).encode())
            case ["checksum"]:
                background(self._work, self._cargo.checksum, reply)
            case ["key", bundle, glibc]:
                key = self._cargo.key
                background(self._work, lambda: key(bundle, glibc and tuple(glibc)), reply)
            case ["bundle", bundle, index]:
                background(self._work, lambda: self._piece(child, bundle, index), reply)

    def _work(
        self, find: Callable[[], int | str | bytes], reply: Callable[[bytes], object]
    ) -> None:
        try:
            data = marshal.dumps(find())
        except Exception:  # we meet it again, and report it, when we start that host ourselves
            data = b""
        self._post(lambda: reply(data))

    def _piece(self, child: int, bundle: str, index: int) -> bytes:
        reader = self._readers.pop((child, bundle, index)) if index else self._cargo.packed(bundle)
        piece = bytearray()
        while len(piece) < _PIECE and (more := next(reader, b"")):
            piece += more
        if piece:
            self._readers[child, bundle, index + 1] = reader
        return bytes(piece)
