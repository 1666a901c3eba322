"""Scan and Exscan. The first two combine from the left, and so give the same bits."""

from rte.mpi.coll.plan import Piece, Planner
from rte.mpi.context.placement import powers_of_two_below


def scan_chain(p: Planner, source: Piece, target: Piece, inclusive: bool) -> None:
    """p rounds, through which the segments of a long vector follow each other: n bytes."""
    running, is_last = source, p.rank == p.size - 1
    if p.rank > 0:
        before = p.scratch(source) if source == target else target
        p.receive(before, p.rank - 1)
        p.wait()
        if inclusive or not is_last:
            running = target if inclusive else p.scratch(source)
            p.reduce(running, before, source)
        if not inclusive:
            p.copy(before, target)
    if not is_last:
        p.send(running, p.rank + 1)
    if inclusive:
        p.copy(running, target)


def scan_direct(p: Planner, source: Piece, target: Piece, inclusive: bool) -> None:
    """One round, in which each rank sends to all that follow it."""
    for peer in range(p.rank + 1, p.size):
        p.send(source, peer)
    terms = p.scratch(*[source] * p.rank).blocks()
    for peer, term in enumerate(terms):
        p.receive(term, peer)
    p.wait()
    terms += [source] * inclusive
    for term in terms[1:]:
        p.reduce(terms[0], terms[0], term)
    if terms:
        p.copy(terms[0], target)


def scan_hillis_steele(p: Planner, source: Piece, target: Piece, inclusive: bool) -> None:
    """log p rounds of n bytes. After each, a rank has combined twice as many of those up to it."""
    running, incoming = target if inclusive else p.scratch(source), p.scratch(source)
    p.copy(source, running)
    for distance in powers_of_two_below(p.size):
        if p.rank + distance < p.size:
            p.send(running, p.rank + distance)
        if p.rank >= distance:
            p.receive(incoming, p.rank - distance)
            p.wait()
            p.reduce(running, incoming, running)
            if not inclusive and distance == 1:
                p.copy(incoming, target)
            elif not inclusive:
                p.reduce(target, incoming, target)
