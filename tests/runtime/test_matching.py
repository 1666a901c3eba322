"""Seeded property tests: order and content under random sizes, tags, wildcards and threads."""

import random
import resource
import threading
import time

import numpy as np
from runtime.ranks import EVERY_TRANSPORT, on_ranks


@on_ranks(1)
def test_matching_agrees_with_a_plain_model(MPI, comm):
    def fits(wanted, tag):
        return wanted in (MPI.ANY_TAG, tag)

    for seed in range(30):
        chance = random.Random(seed)
        waiting, posted, matches = [], [], []
        for number in range(200):
            if chance.random() < 0.5:
                tag = chance.randrange(4)
                comm.send(number, 0, tag)
                comm.Iprobe()  # lets it arrive
                if found := next((each for each in posted if fits(each[0], tag)), None):
                    posted.remove(found)
                    matches.append((found[1], number))
                else:
                    waiting.append((tag, number))
            else:
                tag = chance.choice([MPI.ANY_TAG, 0, 1, 2, 3])
                request = comm.irecv(source=chance.choice([0, MPI.ANY_SOURCE]), tag=tag)
                if found := next((each for each in waiting if fits(tag, each[0])), None):
                    waiting.remove(found)
                    matches.append((request, found[1]))
                else:
                    posted.append((tag, request))
        assert all(request.test() == (True, number) for request, number in matches), seed
        for _, request in posted:
            assert not request.Test()
            request.Cancel()
        assert [comm.recv() for _ in waiting] == [number for _, number in waiting]


def script(seed, sender, receiver):
    chance = random.Random(f"{seed} {sender} {receiver}")
    sizes = (int(2 ** chance.uniform(0, 18)) for _ in range(60))
    return [(chance.randrange(3), size, chance.randrange(256)) for size in sizes]


def storm(MPI, comm, seed):
    chance, status = random.Random(seed + comm.rank), MPI.Status()
    sends = [
        chance.choice([comm.Isend, comm.Issend])(np.full(size, fill, "B"), receiver, tag)
        for receiver in range(comm.size)
        for tag, size, fill in script(seed, comm.rank, receiver)
    ]
    due = {sender: script(seed, sender, comm.rank) for sender in range(comm.size)}
    got = np.zeros(2**18, "B")
    while senders := [sender for sender in due if due[sender]]:
        sender = chance.choice(senders)
        wanted = chance.choice([MPI.ANY_TAG, chance.choice(due[sender])[0]])
        comm.Recv(got, chance.choice([sender, MPI.ANY_SOURCE]), wanted, status)
        first = next(each for each in due[status.source] if wanted in (MPI.ANY_TAG, each[0]))
        due[status.source].remove(first)
        assert (status.tag, status.count) == first[:2] and (got[: status.count] == first[2]).all()
    MPI.Request.Waitall(sends)


@on_ranks(3, over=EVERY_TRANSPORT)
def test_no_message_overtakes_under_threads(MPI, comm):
    finished = []

    def work(own, seed):
        for turn in range(3):
            storm(MPI, own, seed + turn)
            assert own.allreduce(1) == own.size
        finished.append(seed)

    threads = [threading.Thread(target=work, args=(comm.Dup(), seed)) for seed in (10, 20, 30)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(finished) == 3


@on_ranks(2, over=("shared-memory", "tcp"))
def test_a_fast_sender_cannot_exhaust_a_slow_receiver(MPI, comm):
    block, count = np.ones(30_000, "B"), 16_000  # 480 MB of messages small enough for eager
    if comm.rank == 0:
        sends = [comm.Isend(block, 1, 0) for _ in range(count)]
        comm.send(None, 1, 1)
        MPI.Request.Waitall(sends)
    else:
        comm.recv(tag=1)  # all the envelopes came before this
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 200 * 1024
        for _ in range(count):
            comm.Recv(block, 0, 0)


@on_ranks(2, over=("shared-memory", "tcp"))
def test_a_long_wait_sleeps(MPI, comm):
    comm.Barrier()
    if comm.rank == 0:
        time.sleep(1)
        comm.send(None, 1)
    else:
        before = time.process_time()
        comm.recv()
        assert time.process_time() - before < 0.1
