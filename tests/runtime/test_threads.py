"""THREAD_MULTIPLE under stress."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from runtime.ranks import EVERY_TRANSPORT, on_ranks

LENGTHS = (1, 300, 20_000)  # in the record, eager, and waiting for the receive
ROUNDS, THREADS = 60, 3


@on_ranks(3, over=EVERY_TRANSPORT)
def test_threads_share_one_communicator(MPI, comm):
    """Senders, wildcard receivers of each kind, and makers of communicators, all at once."""
    sys.setswitchinterval(1e-5)
    assert MPI.Query_thread() == MPI.THREAD_MULTIPLE

    def send(thread):
        for turn in range(ROUNDS):
            for dest in range(comm.size):
                label = comm.rank, thread, turn
                comm.send((label, np.full(LENGTHS[turn % 3], turn)), dest, tag=thread)

    def poll():
        request = comm.irecv()
        while not (outcome := request.test())[0]:
            pass
        return outcome[1]

    def receive(take):
        labels = []
        for _ in range(ROUNDS * comm.size):
            label, values = take()
            assert len(values) == LENGTHS[label[2] % 3] and (values == label[2]).all()
            labels.append(label)
        return labels

    def reduce(parent):
        add = MPI.Op.Create(lambda a, b, _: np.frombuffer(b).__iadd__(np.frombuffer(a)), True)
        for turn in range(ROUNDS):
            own, values = parent.Split(0, -parent.rank), np.ones(LENGTHS[turn % 3])
            own.Iallreduce(MPI.IN_PLACE, values, add if turn % 2 else MPI.SUM).Wait()
            assert (values == comm.size).all()
            own.Free()

    with ThreadPoolExecutor(3 * THREADS) as pool:
        others = [pool.submit(reduce, comm.Dup()) for _ in range(THREADS)]
        others += [pool.submit(send, thread) for thread in range(THREADS)]
        taken = pool.map(receive, [comm.recv, poll, lambda: comm.mprobe().recv()])
        labels = sorted(label for each in taken for label in each)
        for other in others:
            other.result()
    assert labels == [*np.ndindex(comm.size, THREADS, ROUNDS)]
