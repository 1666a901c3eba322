"""The arguments of each collective, and what it must deliver.

A function gets ``count(i, j)``, the number of doubles that rank i has for rank j. It returns the
arguments, the buffer that receives, and the pieces that this must then hold, lazily. The root is 0.
"""

from itertools import accumulate

from mpi4py import MPI
from rows import data, rank, size, space

EVERYONE = range(size)


def starts(counts):
    return [0, *accumulate(counts[:-1])]


def vector(buffer, counts):
    return [buffer, counts, starts(counts), MPI.DOUBLE]


def total(owners, count, start=0):
    """Yield the sum of those ranks' data, if there are any."""
    if owners:
        yield len(owners) * data(0, count, start) + sum(data(each, 1)[0] for each in owners)


def barrier(count):
    return (), space(0), ()


def bcast(count):
    n = count(0, 0)
    return ((space(n),), space(n), [data(0, n)]) if rank else ((data(0, n),), space(0), ())


def reduction(owners):
    def call(count):
        n = count(0, 0)
        return (data(rank, n), space(n)), space(n), total(owners, n)

    return call


def reduce_scatter(count, regular=False):
    counts = [count(0, each) for each in EVERYONE]
    received = space(counts[rank])
    arguments = data(rank, sum(counts)), received, *([] if regular else [counts])
    return arguments, received, total(EVERYONE, counts[rank], sum(counts[:rank]))


def gather(count, describe, sources=EVERYONE, receives=True):
    counts = [count(each, 0) for each in sources]
    received, sent = space(sum(counts)), data(rank, count(rank, 0))
    if not receives:
        return (sent, None), space(0), ()
    return (sent, describe(received, counts)), received, map(data, sources, counts)


def scatter(count, describe):
    counts = [count(0, each) for each in EVERYONE]
    received = space(counts[rank])
    sent = None if rank else describe(data(0, sum(counts)), counts)
    return (sent, received), received, [data(0, counts[rank], sum(counts[:rank]))]


def alltoall(count, describe, peers_of=lambda _: EVERYONE):
    peers = peers_of(rank)
    out, back = [count(rank, each) for each in peers], [count(each, rank) for each in peers]
    received = space(sum(back))
    expected = (
        data(peer, n, sum(count(peer, each) for each in peers_of(peer) if each < rank))
        for peer, n in zip(peers, back, strict=True)
    )
    return (describe(data(rank, sum(out)), out), describe(received, back)), received, expected


def neighbours_of(owner):
    return sorted({(owner - 1) % size, (owner + 1) % size})


def plain(buffer, counts):
    return buffer


def typed(buffer, counts):
    return [buffer, counts, [8 * each for each in starts(counts)], [MPI.DOUBLE] * len(counts)]


# In these, each rank's count is that of the whole buffer.
WHOLE = {
    "Bcast": bcast,
    "Reduce": reduction(() if rank else EVERYONE),
    "Allreduce": reduction(EVERYONE),
    "Scan": reduction(range(rank + 1)),
    "Exscan": reduction(range(rank)),
}
REGULAR = WHOLE | {
    "Gather": lambda count: gather(count, plain, receives=rank == 0),
    "Scatter": lambda count: scatter(count, plain),
    "Allgather": lambda count: gather(count, plain),
    "Alltoall": lambda count: alltoall(count, plain),
    "Reduce_scatter_block": lambda count: reduce_scatter(count, regular=True),
}
IRREGULAR = {
    "Gatherv": lambda count: gather(count, vector, receives=rank == 0),
    "Scatterv": lambda count: scatter(count, vector),
    "Allgatherv": lambda count: gather(count, vector),
    "Alltoallv": lambda count: alltoall(count, vector),
    "Alltoallw": lambda count: alltoall(count, typed),
    "Reduce_scatter": reduce_scatter,
}
NEIGHBOURLY = {
    "Neighbor_allgather": lambda count: gather(count, plain, neighbours_of(rank)),
    "Neighbor_allgatherv": lambda count: gather(count, vector, neighbours_of(rank)),
    "Neighbor_alltoall": lambda count: alltoall(count, plain, neighbours_of),
    "Neighbor_alltoallv": lambda count: alltoall(count, vector, neighbours_of),
    "Neighbor_alltoallw": lambda count: alltoall(count, typed, neighbours_of),
}
CALLS = {"Barrier": barrier} | REGULAR | IRREGULAR | NEIGHBOURLY
