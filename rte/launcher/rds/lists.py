"""What each kind of host list means: its counts, its relative hosts, and what it may name."""

from __future__ import annotations

import os

from rte.base.errors import HostError
from rte.base.model import HostList, Share
from rte.base.text import counted, host_list
from rte.launcher.rds.entry import Entry
from rte.launcher.rds.roster import Roster

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from rte.base.model import JobSpec

    Mention = tuple[int, Entry]  # a node's index, and the words that named it


class Draft:
    """A host list before the probe. An entry with no count gives one slot, or all the cores."""

    def __init__(
        self, source: str, mentions: list[Mention], *, wraps: bool = False, adds: bool = False
    ) -> None:
        self.source = source
        self.mentions = mentions
        self.wraps = wraps
        self.adds = adds
        self.exact = False
        self.by_node: dict[int, list[Entry]] = {}
        for node, entry in mentions:
            self.by_node.setdefault(node, []).append(entry)

    def declared(self, node: int) -> int | None:
        """Return the count that the list gives a host. A lone bare name gives none."""
        entries = self.by_node.get(node, ())
        if any(entry.all_cores for entry in entries):
            return None
        if len(entries) > 1 or any(entry.slots is not None for entry in entries):
            return sum(1 if entry.slots is None else entry.slots for entry in entries)
        return None


class Lists:
    """Reads the host lists of one job."""

    def __init__(self, spec: JobSpec) -> None:
        self.roster = Roster(spec.params.flag("orte_keep_fqdn_hostnames"))
        self.grant: Draft | None = None
        self.notices: list[str] = []
        self._policy = spec.policy
        self._files: dict[str, Draft] = {}
        self._taken: set[int] = set()  # by a --host, so no longer empty for +e

    def set_grant(self, entries: list[Entry], source: str, *, exact: bool = False) -> None:
        if not entries:
            raise HostError(f"the list of hosts of {source} is empty.")
        self.grant = Draft(source, [(self.roster.enrol(entry), entry) for entry in entries])
        self.grant.exact = exact
        for node, mentions in self.grant.by_node.items():
            cpus = sum(entry.cpus or 0 for entry in mentions) or None
            limit = self.grant.declared(node)
            self.roster.update(node, limit=limit, gpus=mentions[0].gpus, cpus=cpus)

    def from_this_host(self) -> Draft:
        entry = Entry(os.uname().nodename, "this host", all_cores=True)
        return Draft("this host", [(self.roster.enrol(entry), entry)])

    def from_hostfile(self, path: str, base: Draft | None) -> Draft:
        if path not in self._files:
            from rte.launcher.rds.hostfile import read_hostfile

            self._files[path] = self._hostfile(read_hostfile(path), f"hostfile {path!r}", base)
        return self._files[path]

    def _hostfile(self, entries: list[Entry], source: str, base: Draft | None) -> Draft:
        hydra = self._policy.hydra or any(entry.hydra for entry in entries)
        open_mpi = any(entry.slots is not None and not entry.hydra for entry in entries)
        written = Draft(source, list(self._resolve(entries, base)))
        wraps = self._policy.ppn is not None or (hydra and not open_mpi)
        if wraps or self._policy.map_by == "seq":
            return self._checked(Draft(source, written.mentions, wraps=wraps))

        mentions = []
        for node, entry in written.mentions:
            first, *later = written.by_node[node][:2]
            if entry is not first and entry.slots is not None and not entry.hydra:
                raise HostError(
                    f"{entry.where}: {entry.name} already has its slots from {first.where}.",
                    remedy="Give each host one line, with the total.",
                )
            if entry.slots is None and not later and not entry.all_cores:
                entry = _whole_host(entry, node, base)
            mentions.append((node, entry))
        draft = self._checked(Draft(source, mentions))
        if not self.grant:
            for node in draft.by_node:
                if (declared := draft.declared(node)) is not None:
                    self.roster.update(node, limit=declared)
        return draft

    def from_option(self, values: Sequence[str], base: Draft | None) -> Draft:
        from rte.launcher.rds.hostlist import parse_list

        entries = [entry for value in values for entry in parse_list(value, "--host")]
        mentions = list(self._resolve(entries, base))
        draft = self._checked(Draft("--host", mentions, wraps=self._policy.hydra, adds=True))
        self._taken.update(draft.by_node)
        if base and (extra := [node for node in draft.by_node if node not in base.by_node]):
            more = f" and {counted(len(extra) - 1, 'other host')}" if extra[1:] else ""
            name = self.roster.nodes[extra[0]].name
            self.notices.append(f"--host adds {name}{more}, not in {base.source}.")
        return draft

    def from_pins(self, entries: list[Entry], source: str, base: Draft | None) -> Draft:
        """Each line of a rankfile is one slot."""
        found = self._resolve(entries, base)
        return Draft(source, [(node, Entry(each.name, each.where, 1)) for node, each in found])

    def require_within(self, draft: Draft, allowed: Iterable[Draft | None]) -> None:
        """Refuse a host that is on none of the `allowed` lists, if there are any."""
        bounds = list(dict.fromkeys(filter(None, allowed)))
        for node, entries in draft.by_node.items():
            if bounds and not any(node in bound.by_node for bound in bounds):
                hosts = [self.roster.nodes[node].name for node in bounds[0].by_node]
                raise HostError(
                    f"{entries[0].where}: {entries[0].name} is not a host of {bounds[0].source}.",
                    remedy=f"Choose from {host_list(hosts, 8)}.",
                )

    def finish(self, draft: Draft, default_slots: int | str) -> HostList:
        """Fill in the counts, now that the hosts that were asked have answered."""
        shares = []
        for node, entry in draft.mentions:
            slots = 1 if entry.slots is None else entry.slots
            if entry.all_cores and isinstance(default_slots, int):
                slots = default_slots
            elif entry.all_cores and (facts := self.roster.nodes[node].facts):
                slots = facts.usable(str(default_slots))
            declared = entry.slots is not None or len(draft.by_node[node]) > 1
            shares.append(Share(node, slots, declared and not draft.wraps, entry.name == "+e"))
        return HostList(draft.source, tuple(shares), draft.wraps, draft.adds, draft.exact)

    def _checked(self, draft: Draft) -> Draft:
        self.require_within(draft, [self.grant])
        for node, entry in draft.mentions:
            if entry.max_slots is not None:
                self.roster.update(node, max_slots=entry.max_slots)
            if entry.gpus is not None and not self.grant:  # a scheduler says which are the job's
                self.roster.update(node, gpus=entry.gpus)
        return draft

    def _resolve(self, entries: list[Entry], base: Draft | None) -> Iterator[Mention]:
        """Find each entry's host, turning +nK and +e into hosts of `base`."""
        hosts = list(base.by_node) if base else []
        taken = set(self._taken)
        for entry in entries:
            if not entry.name.startswith("+"):
                found = [(self.roster.enrol(entry), entry)]
            elif base is None:
                raise HostError(
                    f"{entry.where}: {entry.name} is relative, but there is no list to pick from.",
                    remedy="Give a hostfile too, or name the host.",
                )
            elif entry.name == "+e":
                found = _empty_hosts(entry, base, taken)
            elif (position := int(entry.name[2:])) < len(hosts):
                node = hosts[position]
                found = [(node, _whole_host(entry, node, base) if entry.slots is None else entry)]
            else:
                raise HostError(
                    f"{entry.where}: there is no {entry.name}, since {base.source} has "
                    f"{counted(len(hosts), 'host')}.",
                    remedy="The first host is +n0.",
                )
            taken.update(node for node, _ in found)
            yield from found


def _empty_hosts(entry: Entry, base: Draft, taken: set[int]) -> list[Mention]:
    """In ``+e:N`` the count is of hosts, not slots."""
    empty = [node for node in base.by_node if node not in taken]
    wanted = len(empty) if entry.slots is None else entry.slots
    if wanted > len(empty):
        raise HostError(f"{entry.where}: {base.source} has {counted(len(empty), 'empty host')}.")
    return [(node, _whole_host(entry, node, base)) for node in empty[:wanted]]


def _whole_host(entry: Entry, node: int, base: Draft | None) -> Entry:
    """Give an entry all that its host has: what `base` declares, or else its cores."""
    slots = base.declared(node) if base else None
    return entry.replace(slots=slots, all_cores=slots is None)
