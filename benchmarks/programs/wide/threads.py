"""Several threads of each rank in MPI at once, each on a communicator of its own."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from rows import LARGE, SMALL, check, comm, data, family, left, rank, right, size, space

row = family("threads")
THREADS, CALLS = 4, 20


def together(call, expected, count):
    comms, received = [comm.Dup() for _ in range(THREADS)], space(THREADS * count)
    sent = data(rank, count)

    def work(own, part):
        for _ in range(CALLS):
            call(own, sent, part)

    with ThreadPoolExecutor(THREADS) as pool:

        def step():
            list(pool.map(work, comms, np.split(received, THREADS)))

        yield step
        check(step, received, *[expected] * THREADS)
    for own in comms:
        own.Free()


@row(f"{THREADS} threads, {CALLS} Sendrecv of", SMALL, LARGE)
def ring(count):
    def call(own, sent, part):
        own.Sendrecv(sent, right, 0, part, left)

    yield from together(call, data(left, count), count)


@row(f"{THREADS} threads, {CALLS} Allreduce of", SMALL)
def reduce(count):
    def call(own, sent, part):
        own.Allreduce(sent, part)

    yield from together(call, sum(data(each, count) for each in range(size)), count)
