"""The scheduling policy, as a pure function."""

from math import inf

from hypothesis import given, settings
from hypothesis import strategies as st

from rte.batch.embedded.policy import Room, Running, Waiting, place, remaining, schedule
from rte.batch.model import Need

quickly = settings(max_examples=100, derandomize=True, deadline=None, database=None)
pools = st.lists(
    st.tuples(st.integers(1, 6), st.integers(0, 2), st.integers(2, 8)), min_size=1, max_size=3
).map(lambda rooms: {f"n{number}": Room(*room) for number, room in enumerate(rooms)})


@st.composite
def needs(draw, limits):
    ranks = draw(st.integers(1, 5))
    nodes = draw(st.sampled_from([None, None, 1, min(ranks, 2)]))
    each = (draw(st.sampled_from(choices)) for choices in ([1, 1, 2], [0, 0, 1], [0, 0, 2]))
    rare = [{"exclusive": True}, {"host_gpus": 1}, {"host_memory": 3}, {"ranks_per_host": 2}]
    rare += [{"hosts": ("n0", "n2")}, {"exclude": ("n0",)}]
    return Need(ranks, nodes, *each, draw(limits), **draw(st.sampled_from([{}] * 6 + rare)))


def queues(limits):
    return st.lists(needs(limits), min_size=3, max_size=10)


def simulate(pool, jobs):
    """Run jobs that each take their whole limit. Yield the state before and after each decision."""
    now, running, waiting = 0, [], dict(enumerate(jobs))
    while True:
        starts = dict(schedule(pool, running, [Waiting(j, n, 1) for j, n in waiting.items()], now))
        new = {
            j: Running(waiting[j], p, now + (waiting[j].seconds or inf)) for j, p in starts.items()
        }
        waiting = {job: need for job, need in waiting.items() if job not in starts}
        yield running, new, waiting
        if not (running := [*running, *new.values()]):
            return
        now = min(each.deadline for each in running) if all(j.seconds for j in jobs) else now + 1
        running.remove(min(running, key=lambda each: each.deadline))


def earliest(need, pool, running):
    """When a task is sure to fit, found by trying every moment."""
    moments = sorted({0, *(each.deadline for each in running)})
    still = ([each for each in running if each.deadline > moment] for moment in moments)
    return next(m for m, s in zip(moments, still, strict=True) if place(need, remaining(pool, s)))


@quickly
@given(pools, queues(st.sampled_from([None, 1, 3, 10])))
def test_nothing_is_shared_and_all_that_fits_runs(pool, jobs):
    started = []
    for running, new, _ in simulate(pool, jobs):
        started += new
        for host, room in pool.items():
            held = [(r.placement.get(host, 0), r.need) for r in (*running, *new.values())]
            held = [(ranks, need) for ranks, need in held if ranks]
            assert sum(ranks * need.cpus for ranks, need in held) <= room.slots
            assert sum(ranks * need.gpus + need.host_gpus for ranks, need in held) <= room.gpus
            assert sum(need.memory_for(ranks) for ranks, need in held) <= room.memory
            assert len(held) < 2 or not any(need.exclusive for _, need in held)
        for need, placement, _ in new.values():
            assert sum(placement.values()) == need.ranks and min(placement.values()) > 0
            assert need.nodes in (None, len(placement))
            assert max(placement.values()) <= (need.ranks_per_host or need.ranks)
            assert set(placement) <= set(need.hosts or pool) - set(need.exclude)
    assert sorted(started) == [job for job, need in enumerate(jobs) if place(need, pool)]


@quickly
@given(pools, queues(st.sampled_from([None, 1, 3, 10, 10])))
def test_backfill_never_delays_the_head(pool, jobs):
    for running, new, waiting in simulate(pool, jobs):
        head = next((job for job, need in waiting.items() if place(need, pool)), None)
        if head is None:
            continue
        need = waiting[head]
        ahead = [*running, *(each for job, each in new.items() if job < head)]
        passed = [each for job, each in new.items() if job > head]
        assert not place(need, remaining(pool, ahead))
        assert earliest(need, pool, ahead + passed) == earliest(need, pool, ahead)
        if earliest(need, pool, ahead) == inf:  # then any of those may be the first to end
            for gone in range(len(ahead) + 1):
                fits = place(need, remaining(pool, ahead[gone:]))
                assert bool(place(need, remaining(pool, ahead[gone:] + passed))) == bool(fits)


def test_what_passes_a_head_that_waits_without_a_limit_for_a_gpu():
    pool = {"a": Room(4, 1, 0)}
    running = [Running(Need(gpus=1), {"a": 1}, inf)]
    waiting = [Waiting(1, Need(gpus=1), 1), Waiting(2, Need(), 9)]
    assert [job for job, _ in schedule(pool, running, waiting, 0)] == [2, 2]


def test_placement():
    rooms = {"a": Room(4, 0, 0), "b": Room(2, 0, 0), "c": Room(1, 0, 0)}
    assert place(Need(2), rooms) == {"b": 2}
    assert place(Need(5), rooms) == {"a": 4, "b": 1}
    assert place(Need(6, nodes=3), rooms) == {"a": 3, "b": 2, "c": 1}
    assert place(Need(7, nodes=2), rooms) is None
