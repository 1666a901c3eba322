"""Two threads of each rank compute in Python, and pass their results round a ring."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from mpi4py import MPI
from timing import measure

THREADS = 2
comm = MPI.COMM_WORLD


def steps(terms, turns, thread):
    """A thread's tag is its number."""
    place, places = comm.rank * THREADS + thread, comm.size * THREADS
    dest, tag = divmod((place + 1) % places, THREADS)
    source = (place - 1) % places // THREADS
    for _ in range(turns):
        total = 0
        for term in range(terms):
            total += term * term % 7
        assert comm.sendrecv(total, dest, tag, None, source, thread) == total


def work(terms, turns):
    list(pool.map(partial(steps, terms, turns), range(THREADS)))


with ThreadPoolExecutor(THREADS) as pool:
    for terms in 0, 2000:
        measure(f"sendrecv after {terms} terms", partial(work, terms))
