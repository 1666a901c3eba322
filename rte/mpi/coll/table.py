"""Which algorithm a collective uses: the first of its rows whose condition holds.

The size that `is_below` compares is a block's for Gather, Scatter and Alltoall, and the whole
buffer's for the rest. A condition must give the same answer on all ranks of the group. So it cannot
ask where a buffer lies: one rank's may be on a GPU, and the next one's not.
"""

from rte.mpi.base import parameters
from rte.mpi.coll.algorithms import exchanges, reductions, rooted, scans
from rte.mpi.coll.plan import Planner, Table

KIB = 1024
FEW = 8  # ranks, among which a direct exchange beats any tree
FEW_HOSTS = 16  # beyond which connections between all pairs cost too much
SMALL_BLOCK = 257  # passing such a block on several times costs less than a message of its own
LARGE_VECTOR = 64 * KIB  # from here on, each rank reduces only its own share


def _always(p: Planner) -> bool:
    return True


def _few_or_near(p: Planner) -> bool:
    return p.place.one_host or p.size <= FEW_HOSTS


def _spans_many_hosts(p: Planner) -> bool:
    return len(p.place.groups) > FEW_HOSTS


def _suits_a_tree(p: Planner) -> bool:
    return p.size > FEW and p.is_below(2 * KIB if p.place.is_layered else SMALL_BLOCK)


def _suits_node_aware(p: Planner) -> bool:
    """A rank must not have too many hosts to deal with, nor too many blocks to sort."""
    if not p.place.is_layered or p.size <= FEW:
        return False
    fewest, most = min(map(len, p.place.groups)), max(map(len, p.place.groups))
    has_many_hosts = len(p.place.groups) > FEW_HOSTS * fewest
    return (
        most**2 <= max(4096, 4 * p.size)
        and p.is_below(2 * KIB)
        and not (has_many_hosts and p.is_below(SMALL_BLOCK))
    )


def _order_is_fixed() -> bool:
    return parameters.flag("coll_fixed_order", False)


def _suits_subtrees(p: Planner) -> bool:
    """Hosts that do not line up with the order keep to it while that adds little to a message."""
    if not p.place.is_layered or p.place.is_aligned:
        return False
    subtrees = 2 * p.size.bit_length() if p.place.is_consecutive else p.size
    return p.is_below((LARGE_VECTOR if _order_is_fixed() else KIB) // subtrees + 1)


def _may_combine_by_host(p: Planner) -> bool:
    """Where hosts are aligned, that is the one order."""
    place = p.place
    may_regroup = not _order_is_fixed() and (p.plan.shape.commutes or place.is_consecutive)
    return place.is_layered and (place.is_aligned or may_regroup)


TABLE: Table = {
    "barrier": [
        (rooted.barrier_hierarchical, lambda p: p.size > max(2, len(p.place.groups))),
        (rooted.barrier_dissemination, _always),
    ],
    "bcast": [
        (rooted.bcast_knomial, lambda p: len(p.place.groups) <= 2 or p.is_below(512 * KIB)),
        (rooted.bcast_hierarchical, lambda p: p.place.is_layered),
        (rooted.bcast_van_de_geijn, _always),
    ],
    "gather": [(rooted.gather_knomial, _suits_a_tree), (rooted.gather_linear, _always)],
    "gatherv": [(rooted.gather_linear, _always)],
    "scatter": [(rooted.scatter_knomial, _suits_a_tree), (rooted.scatter_linear, _always)],
    "scatterv": [(rooted.scatter_linear, _always)],
    "allgather": [
        (exchanges.allgather_direct, lambda p: p.size <= 2),
        (exchanges.allgather_hierarchical, lambda p: p.place.is_layered),
        (exchanges.allgather_hierarchical, lambda p: p.place.one_host and p.is_below(32 * KIB)),
        (exchanges.allgather_direct, lambda p: p.place.one_host),
        (exchanges.allgather_bruck, lambda p: p.is_below(p.size * 256 * KIB)),
        (exchanges.allgather_ring, _always),
    ],
    "alltoall": [
        (exchanges.alltoall_node_aware, _suits_node_aware),
        (exchanges.alltoall_bruck, lambda p: p.size > FEW and p.is_below(SMALL_BLOCK)),
        (exchanges.alltoall_direct, _always),
    ],
    "alltoallv": [(exchanges.alltoall_direct, _always)],
    "reduce": [
        (reductions.reduce_by_subtrees, _suits_subtrees),
        (  # its first rounds stay within the hosts, and then all ranks use the network
            reductions.reduce_rabenseifner,
            lambda p: p.place.is_aligned and _spans_many_hosts(p) and not p.is_below(512 * KIB),
        ),
        (reductions.reduce_hierarchical, _may_combine_by_host),
        (reductions.reduce_knomial, lambda p: p.size == 1 or p.is_below(LARGE_VECTOR)),
        (
            reductions.reduce_knomial,
            lambda p: p.size == 2 and not p.place.one_host and p.is_below(4096 * KIB),
        ),
        (reductions.reduce_direct, _few_or_near),
        (reductions.reduce_rabenseifner, _always),
    ],
    "allreduce": [
        (reductions.allreduce_by_subtrees, _suits_subtrees),
        (
            reductions.allreduce_multi_leader,
            lambda p: _may_combine_by_host(p) and p.place.is_even and not p.is_below(32 * KIB),
        ),
        (reductions.allreduce_hierarchical, _may_combine_by_host),
        (
            reductions.allreduce_hierarchical,
            lambda p: p.place.one_host and p.size > 2 and p.is_below(LARGE_VECTOR),
        ),
        (reductions.allreduce_recursive_doubling, lambda p: p.is_below(LARGE_VECTOR)),
        (reductions.allreduce_direct, _few_or_near),
        (reductions.allreduce_rabenseifner, _always),
    ],
    "reduce_scatter": [
        (reductions.reduce_scatter_by_allreduce, lambda p: p.size > FEW and p.is_below(16 * KIB)),
        (reductions.reduce_scatter_direct, _always),
    ],
    "scan": [  # by the number of ranks first, since the last of these has an order of its own
        (scans.scan_chain, lambda p: p.size <= FEW and (p.place.one_host or not p.is_below(KIB))),
        (scans.scan_direct, lambda p: p.size <= FEW),
        (scans.scan_hillis_steele, _always),
    ],
}


def share_of_segment(p: Planner) -> int:
    """How much of a long reduction a rank takes at a time, so that its scratch is bounded.

    Each segment costs round trips, most of all between hosts, and on a GPU launches. Only a
    parameter can tell all ranks alike that there may be a GPU.
    """
    share, in_all = 2048 * KIB, 65536 * KIB
    if p.place.one_host:  # two ranks need little scratch, and that of more should stay in the cache
        share, in_all = 4096 * KIB, (8192 if p.size <= 2 else 2048) * KIB
    if parameters.flag("cuda_kernels", False):
        share, in_all = 32768 * KIB, 131072 * KIB
    return max(min(share, in_all // p.size), 64 * KIB)
