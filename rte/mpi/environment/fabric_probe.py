"""For ``rte check``: opens this host's fabric as a rank would, and greets the other hosts on it.

It answers two lines of JSON. The first says which rank of which job it is to be, and the answer has
its address. The second has the others' addresses, and the answer names those that did not reply.
"""

import json
import sys
import time
from collections.abc import Mapping
from typing import Any

from rte.base import rdma
from rte.mpi.binding.core import ofi, process, progress
from rte.mpi.runtime import fabric, segment
from rte.protocol import status_page

_LOOK_EVERY = 0.01


def main() -> None:
    request = json.loads(sys.stdin.readline())
    try:
        opened = fabric.open_endpoint(rdma.Choice(**request["choice"]), 0, request["size"])
    except OSError as failure:
        _answer({"failure": str(failure)})
        return
    page = segment.create("rte-status", status_page.SIZE)
    progress.start(page, status_page.SIZE, lambda peer: None, lambda subject, call: None)
    secret = bytes.fromhex(request["secret"])
    process.make_world(secret[:8], secret[8:], range(request["size"]), request["rank"])
    ofi.start(process.me.secret, patience=0, falls_back=False, warns=False, logs=False)
    name = f"{opened.offer.provider} on {opened.offer.domain}"
    _answer({"name": name, "address": opened.address, "rank": request["rank"]})
    if line := sys.stdin.readline():
        _answer(_unreached(opened.address, json.loads(line), request["seconds"]))
    sys.stdin.read()  # the progress thread answers those who still greet us


def _answer(value: object) -> None:
    print(json.dumps(value), flush=True)


def _unreached(own: str, contacts: Mapping[str, Mapping[str, Any]], seconds: float) -> list[str]:
    peers = {name: process.numbered(contact["rank"]) for name, contact in contacts.items()}
    greeted = [name for name in peers if not fabric.mismatch(own, contacts[name]["address"])]
    for name in greeted:
        fabric.introduce(peers[name], own, contacts[name]["address"])
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not all(ofi.has_reached(peers[name]) for name in greeted):
        time.sleep(_LOOK_EVERY)
    return [name for name, peer in peers.items() if not ofi.has_reached(peer)]


if __name__ == "__main__":
    main()
