"""Say who waits for whom, from the ranks' status pages (see `rte.protocol.status_page`)."""

from __future__ import annotations

import os
from collections import Counter

from rte.base.text import counted
from rte.launcher.head import wording
from rte.protocol import pmi_wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from rte.launcher.head.hosts import Answers
    from rte.launcher.head.world import JobRank
    from rte.protocol.messages import RankRow

    Page = Mapping[str, Any]

_MOST_PLACES = 12
_LINES_A_PLACE = 8
_ITEMS_A_LINE = 4
_MOST_TRACEBACKS = 3


def waits(
    ranks: Sequence[JobRank], answers: Answers[Sequence[RankRow]]
) -> dict[JobRank, Page] | None:
    """Return every rank's page, or None if any rank has, or may have, woken since the survey."""
    if None in answers.values():
        return None
    rows = (row for rows in answers.values() for row in rows or ())
    pages = {}
    for row in sorted(rows, key=lambda row: row["id"]):
        if not (page := row["waiting"]) or "unsure" in page:
            return None
        pages[ranks[row["id"]]] = page
    return pages


def wakers(pages: Mapping[JobRank, Page]) -> list[str]:
    return sorted({waker for page in pages.values() for waker in page["wakers"]})


def is_open(pages: Mapping[JobRank, Page]) -> bool:
    """A job that serves another is often idle for a while."""
    return any(page.get("open") for page in pages.values())


def place(page: Page) -> str:
    """Write "Recv at solver.py:88", or "MPI_Recv from swap at halo.c:7 under solver.py:88"."""
    python = page["file"] and f"{os.path.basename(page['file'])}:{page['line']}"
    if page.get("c"):
        return call(page) + (f" under {python}" if python else "")
    return f"{page['call']} " + (f"at {python}" if python else "after the end of the program")


def call(page: Page) -> str:
    """Write "Recv", or "MPI_Recv from swap at halo.c:7"."""
    return str(page["call"]) + (f" from {_c_place(page['c'])}" if page.get("c") else "")


def _c_place(caller: Page) -> str:
    binary, function = os.path.basename(caller["binary"]), caller["function"]
    if caller["line"]:
        return f"{function or binary} at {os.path.basename(caller['file'])}:{caller['line']}"
    return f"{function} in {binary}" if function else f"{binary}+{caller['offset']:#x}"


def report(pages: Mapping[JobRank, Page]) -> str:
    places: dict[str, dict[str, list[JobRank]]] = {}
    for rank, page in pages.items():
        comm = f" ({page['comm']})" if page["comm"] not in ("", "MPI_COMM_WORLD") else ""
        places.setdefault(place(page) + comm, {}).setdefault(_needs(page), []).append(rank)

    lines = _exceptions(pages)
    by_size = sorted(places, key=lambda where: sum(map(len, places[where].values())))
    omitted = [places.pop(where) for where in by_size[_MOST_PLACES - 1 : -1]]  # keep the rarest
    for where, groups in places.items():
        for needs, group in list(groups.items())[:_LINES_A_PLACE]:
            needs = needs or _absentees(group, pages)
            lines.append(f"  {wording.placed(*group)}: in {where}{needs and ', '}{needs}")
        if rest := [rank for group in list(groups.values())[_LINES_A_PLACE:] for rank in group]:
            lines.append(f"  {wording.ranks(rest)}: likewise in {where}")
    if rest := [rank for groups in omitted for group in groups.values() for rank in group]:
        lines.append(f"  {wording.ranks(rest)}: in {counted(len(omitted), 'other place')}")
    return "\n".join(lines)


def advice(pages: Mapping[JobRank, Page]) -> str:
    needs = [wait for page in pages.values() for wait in page["waits"]]
    collectives = {
        page["call"] for page in pages.values() if any(w["tag"] is None for w in page["waits"])
    }
    if _failed_alone(pages):
        return (
            "Mend the exception above first: a rank that leaves by one skips calls that the others "
            "wait in. To end the job at once, call Abort before cleaning up."
        )
    if any(page["comm"] == pmi_wire.TEST_START_COMM for page in pages.values()):
        return "pytest waits for all ranks to start it. If only some run it, pass it -p no:rte."
    if full := [rank for rank, page in pages.items() if "holds" in page]:
        return (
            f"The messages that wait for a receive in {wording.ranks(full)} have reached the limit "
            f"of {pages[full[0]]['holds'] >> 20} MiB, so small sends wait too. Receive sooner."
        )
    near_miss = "A receive takes only a message with its tag, on its communicator."
    has_near_miss = any(_near_misses(page) for page in pages.values())
    if unbuffered := unbuffered_sends(pages):
        return f"{unbuffered} {near_miss}" if has_near_miss else unbuffered
    if has_near_miss:
        return near_miss
    if any(map(_has_finished, pages.values())):
        return "A rank has finished while others still need it."
    if collectives:
        return "All ranks of a communicator must make the same collective calls, in the same order."
    if needs and all(wait["kind"] == "send" for wait in needs):
        return "A large send returns only once it is received: use Sendrecv, or Isend and Wait."
    return "Some rank must send before it receives: use Sendrecv, or Irecv and Wait."


def suspect(pages: Mapping[JobRank, Page], preferred: JobRank | None) -> JobRank:
    """Choose a rank to debug: one in Python, that has raised if any has, and with few beside it."""
    company = Counter(map(place, pages.values()))

    def interest(rank: JobRank) -> tuple[bool, bool, bool, int]:
        page = pages[rank]
        return bool(page["file"]), rank is preferred, "exception" in page, -company[place(page)]

    return max(pages, key=interest)


def unbuffered_sends(pages: Mapping[JobRank, Page]) -> str:
    """Blame those that are part of the deadlock, and not those that only wait for it to end."""
    senders: dict[str, list[JobRank]] = {}
    for rank in _in_cycles(pages):
        for wait in pages[rank]["waits"]:
            if wait["kind"] == "unbuffered send":
                senders.setdefault(wait.get("origin") or place(pages[rank]), []).append(rank)
    if not senders:
        return ""
    sends = [f"the {where} of {wording.ranks(group)}" for where, group in senders.items()]
    listed = " and ".join(sends[:_ITEMS_A_LINE] + ["more"] * (len(sends) > _ITEMS_A_LINE))
    return (
        f"mpi_check: {listed} can complete only if MPI buffers the message, which mpi_check does "
        "not. Such a program passes with small messages, and hangs with large ones. Use Sendrecv, "
        "post an Irecv before the send, or use Isend and wait for it after the receive."
    )


def _in_cycles(pages: Mapping[JobRank, Page]) -> list[JobRank]:
    """Drop the ranks that none waits for, until no more can go. Some that stay only follow one."""
    by_number = {(rank.world, rank.number): rank for rank in pages}
    awaits: dict[JobRank, set[JobRank | None]] = {}  # None stands for any rank
    for rank, page in pages.items():
        peers = {by_number.get((rank.world, wait["peer"])) for wait in page["waits"]}
        awaits[rank] = peers if peers or _has_finished(page) else {None}
    waiters = Counter(peer for peers in awaits.values() for peer in peers)
    unwanted = [rank for rank in awaits if not waiters[rank]]
    while unwanted and not waiters[None]:
        for peer in filter(None, awaits.pop(unwanted.pop())):
            waiters[peer] -= 1
            unwanted += [peer] * (not waiters[peer])
    return list(awaits)


def _has_finished(page: Page) -> bool:
    return page["call"] in ("Finalize", "MPI_Finalize")


def _failed_alone(pages: Mapping[JobRank, Page]) -> bool:
    """An exception that all ranks handle alike does not explain why they differ."""
    return len({page.get("exception") for page in pages.values()}) > 1


def _exceptions(pages: Mapping[JobRank, Page]) -> list[str]:
    groups: dict[str, list[JobRank]] = {}
    for rank, page in pages.items():
        if "exception" in page:
            groups.setdefault(page["exception"], []).append(rank)
    lines = []
    for text, group in list(groups.items())[:_MOST_TRACEBACKS]:
        lines.append(f"  First, {wording.placed(*group)} raised this, and then blocked:")
        lines += [f"    {line}".rstrip() for line in text.splitlines()]
    if rest := [rank for group in list(groups.values())[_MOST_TRACEBACKS:] for rank in group]:
        lines.append(f"  {wording.ranks(rest)} also raised an exception.")
    return lines


def _needs(page: Page) -> str:
    """Describe the user's own sends and receives. Those inside a collective have no tag."""
    own = [wait for wait in page["waits"] if wait["tag"] is not None]
    phrases = [_need(wait) for wait in own[:_ITEMS_A_LINE]] + ["more"] * (len(own) > _ITEMS_A_LINE)
    text = "waiting " + " and ".join(phrases) if phrases else ""
    for message in _near_misses(page)[:_ITEMS_A_LINE]:
        text += f"; a message from {_peer(message)} with tag {message['tag']} does not match"
    return text


def _need(wait: Page) -> str:
    tag = "any tag" if wait["tag"] == -1 else f"tag {wait['tag']}"
    origin = f" ({wait['origin']})" if "origin" in wait else ""
    if wait["kind"] != "recv":
        return f"to send {wait['bytes']} bytes to {_peer(wait)} with {tag}{origin}"
    return f"for a message from {_peer(wait)} with {tag}{origin}"


def _peer(item: Page) -> str:
    return "any rank" if item["peer"] is None else f"rank {item['peer']}"


def _near_misses(page: Page) -> list[Page]:
    """Return the unmatched messages from ranks that this one wants to hear from."""
    wanted = {w["peer"] for w in page["waits"] if w["kind"] == "recv" and w["tag"] is not None}
    return [
        message
        for message in page["unmatched"]
        if message["tag"] is not None and (None in wanted or message["peer"] in wanted)
    ]


def _absentees(group: Sequence[JobRank], pages: Mapping[JobRank, Page]) -> str:
    """Name those outside the group that its collective waits for."""
    peers = {wait["peer"] for rank in group for wait in pages[rank]["waits"]} - {None}
    outside = peers - {rank.number for rank in group}
    return f"waiting for {wording.numbered(outside or peers)}" if peers else ""
