"""The head's part of PMI: fences across hosts, published names, the process mapping."""

from __future__ import annotations

from itertools import cycle, groupby

from rte.protocol.pmi_wire import block_of, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

_LONGEST_MAPPING = 900  # some clients read a whole reply into 1024 bytes


class Fence:
    """An allgather of one world's new values. It may hold back those that belong to one rank."""

    def __init__(self, hosts: int, holds_back: bool = False) -> None:
        self.version = 0  # of what is held back
        self.blocks: dict[int, dict[str, str]] = {}
        self._holds_back = holds_back
        self._hosts = hosts
        self._arrived: list[object] = []
        self._excused: set[object] = set()
        self._values: dict[str, str] = {}

    def enter(self, values: Mapping[str, str], host: object = None) -> dict[str, str] | None:
        """Take one host's values. The last host to enter gets those of all."""
        if host in self._excused:
            return None
        self._values.update(values)
        self._arrived.append(host)
        return self._merge_if_all_in()

    def excuse(self, host: object) -> dict[str, str] | None:
        """Wait no more for a host whose ranks are all lost. That may end the fence."""
        self._excused.add(host)
        self._arrived = [each for each in self._arrived if each is not host]
        return self._merge_if_all_in() if self._arrived else None

    def _merge_if_all_in(self) -> dict[str, str] | None:
        if len(self._arrived) + len(self._excused) < self._hosts:
            return None
        merged, self._values, self._arrived = self._values, {}, []
        return self._hold_back(merged) if self._holds_back else merged

    def _hold_back(self, values: Mapping[str, str]) -> dict[str, str]:
        """Return the rest."""
        rest: dict[str, str] = {}
        for key, value in values.items():
            block = block_of(key)
            (rest if block is None else self.blocks.setdefault(block, {}))[key] = value
        self.version += len(rest) < len(values)
        return rest


class Names:
    """The ports that ranks have published, for all worlds of a job."""

    def __init__(self) -> None:
        self._ports: dict[str, str] = {}

    def serve(self, request: Mapping[str, str]) -> bytes:
        result = request["cmd"].replace("_name", "_result")
        known = request.get("service") in self._ports
        match request:
            case {"cmd": "publish_name", "service": service, "port": port} if not known:
                self._ports[service] = port
                return encode(result, rc=0)
            case {"cmd": "lookup_name", "service": service} if known:
                return encode(result, rc=0, port=self._ports[service])
            case {"cmd": "unpublish_name", "service": service} if known:
                del self._ports[service]
                return encode(result, rc=0)
        return encode(result, rc=-1, msg="already_published" if known else "not_found")


def mapping_values(node_of_rank: Sequence[int]) -> dict[str, str]:
    """Return what tells ranks who shares a host."""
    if mapping := process_mapping(node_of_rank):
        return {"PMI_process_mapping": mapping}
    blocks = (f",({first},{nodes},{ranks})" for first, nodes, ranks in _blocks(node_of_rank))
    return {"rte-long-mapping": f"(vector{''.join(blocks)})"}


def _blocks(node_of_rank: Sequence[int]) -> list[list[int]]:
    blocks: list[list[int]] = []  # first node, count of nodes, ranks on each
    for node, run in groupby(node_of_rank):
        ranks = len(list(run))
        if blocks and (blocks[-1][0] + blocks[-1][1], blocks[-1][2]) == (node, ranks):
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, ranks])
    return blocks


def process_mapping(node_of_rank: Sequence[int]) -> str | None:
    """Return the value of ``PMI_process_mapping``, or None if it would be too long."""
    text = "(vector"
    dealt: list[int] = []
    for first, nodes, ranks in _blocks(node_of_rank):  # readers repeat the list: a period will do
        text += f",({first},{nodes},{ranks})"
        if len(text) >= _LONGEST_MAPPING:
            break
        dealt += [node for node in range(first, first + nodes) for _ in range(ranks)]
        if all(ours == theirs for ours, theirs in zip(node_of_rank, cycle(dealt))):
            return text + ")"
    return None
