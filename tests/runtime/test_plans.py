"""Every algorithm gives the right result, in the right order and at its stated cost, on paper."""

import math
import random
from itertools import chain

import pytest
from runtime import paper
from runtime.paper import Run, items

from rte.mpi.coll.plan import Shape
from rte.mpi.coll.planning import write_plan
from rte.mpi.coll.table import TABLE
from rte.mpi.context.placement import Place

PLACEMENTS = {
    **{f"{size}-on-one-host": [0] * size for size in (1, 2, 3, 7, 12, 35)},
    **{f"{size}-hosts": list(range(size)) for size in (2, 3, 7, 12, 21)},
    "12-aligned": [rank // 4 for rank in range(12)],
    "36-aligned": [rank // 2 for rank in range(36)],
    "9-by-slot": [rank // 3 for rank in range(9)],
    "23-by-slot": [rank // 5 for rank in range(23)],
    "11-by-node": [rank % 3 for rank in range(11)],
    "19-at-random": random.Random(1).choices(range(4), k=19),
}
SMALL, MIDDLE, LARGE = SIZES = 8, 1500, 1 << 24

on_each_placement = pytest.mark.parametrize("hosts", PLACEMENTS.values(), ids=PLACEMENTS)


def rounds(hosts):
    return math.ceil(math.log2(len(set(hosts))))


def blank(count):
    return [None] * count


def lengths_for(name, hosts):
    return [rank * 5 % 4 if name.endswith("v") else 2 for rank in range(len(hosts))]


@on_each_placement
def test_barrier(hosts):
    run = Run(hosts, "barrier", 0, lambda rank: ([], []))
    assert run.most_messages(between_hosts=True) == rounds(hosts)
    assert len(hosts) == 1 or {to for _, to, _ in run.messages} == set(range(len(hosts)))


@on_each_placement
def test_bcast(hosts):
    root, count = len(hosts) // 2, 4 * len(set(hosts)) + 1

    def buffers(rank):
        return ([items(root, count)], []) if rank == root else ([], [blank(count)])

    for size in SIZES:
        run = Run(hosts, "bcast", size, buffers, root=root)
        assert run.results == [items(root, count) * (rank != root) for rank in range(len(hosts))]
        if size == LARGE:
            assert run.most_items(between_hosts=True) <= 2 * count
        else:
            assert run.most_messages(between_hosts=True) == rounds(hosts)


@on_each_placement
@pytest.mark.parametrize("form", ["", "v"])
def test_gather_and_scatter(hosts, form):
    root, lengths = len(hosts) // 3, lengths_for(form, hosts)
    blocks = [items(rank, length) for rank, length in enumerate(lengths)]
    for size, in_place in [(SMALL, False), (MIDDLE, True), (LARGE, False)]:

        def gather(rank, in_place=in_place):
            if rank != root:
                return [blocks[rank]], []
            kept = [
                each if in_place and each is blocks[root] else blank(len(each)) for each in blocks
            ]
            return [] if in_place else [blocks[root]], kept

        def scatter(rank, in_place=in_place):
            return blocks * (rank == root), [] if in_place and rank == root else [
                blank(lengths[rank])
            ]

        gathered = Run(hosts, "gather" + form, size, gather, root=root)
        assert gathered.results[root] == [item for block in blocks for item in block]
        run = Run(hosts, "scatter" + form, size, scatter, root=root)
        assert run.results == [[] if in_place and each is blocks[root] else each for each in blocks]
        if size == SMALL and len(hosts) > 8 and not form:
            assert run.most_messages(between_hosts=True) <= min(len(set(hosts)) - 1, 16)
            assert gathered.most_messages(between_hosts=True) <= 1


@on_each_placement
@pytest.mark.parametrize("name", ["allgather", "allgatherv"])
def test_allgather(hosts, name):
    blocks = [items(rank, length) for rank, length in enumerate(lengths_for(name, hosts))]
    everyones = [item for block in blocks for item in block]

    def apart(rank):
        return [blocks[rank]], [blank(len(each)) for each in blocks]

    def in_place(rank):
        return [], [each if each is blocks[rank] else blank(len(each)) for each in blocks]

    for size in SMALL, LARGE:
        for buffers, in_a_row in (apart, name == "allgather"), (in_place, True):
            run = Run(hosts, name, size, buffers, in_a_row=in_a_row)
            assert run.results == [everyones] * len(hosts)
            if name == "allgather" and Place(0, hosts, None).is_even:
                assert run.most_items(between_hosts=True) < len(everyones)
            assert size == LARGE or run.most_messages(between_hosts=True) <= 2 * rounds(hosts)


@on_each_placement
@pytest.mark.parametrize("name", ["alltoall", "alltoallv"])
def test_alltoall(hosts, name):
    ranks = range(len(hosts))

    def block(sender, receiver):
        return items((sender, receiver), (sender + receiver) % 3 if name.endswith("v") else 2)

    def apart(rank):
        return [block(rank, to) for to in ranks], [blank(len(block(of, rank))) for of in ranks]

    for size in SIZES:
        for buffers in apart, lambda rank: ([], apart(rank)[0]):
            run = Run(hosts, name, size, buffers)
            assert run.results == [[item for of in ranks for item in block(of, to)] for to in ranks]
        if name == "alltoall" and size == SMALL and len(hosts) > 8:
            assert run.most_messages(between_hosts=True) <= max(len(set(hosts)) - 1, 0)
        if name == "alltoall" and size == LARGE:
            assert run.most_items() == 2 * (len(hosts) - 1)


def in_fixed_order(size, index):
    """The first ranks pair up until a power of two is left, and then all do, again and again."""
    terms = [(rank, index) for rank in range(size)]
    pairs = size - (1 << size.bit_length() - 1)
    while len(terms) > 1:
        paired = [terms[2 * pair : 2 * pair + 2] for pair in range(pairs)]
        terms = paired + terms[2 * pairs :]
        pairs = len(terms) // 2
    return terms[0]


def terms_of(value):
    return [value] if isinstance(value, tuple) else [*terms_of(value[0]), *terms_of(value[1])]


def reductions(hosts, size, **traits):
    """For each of the three calls: the first index of a result, and that result."""
    root, ranks = len(hosts) - 1, len(hosts)
    count = ranks + 2

    def vectors(rank, has_target=True):
        if traits.get("strided") and has_target:
            return [], [items(rank, count)]
        return [items(rank, count)], [blank(count)] * has_target

    def blocks(rank):
        return [items(rank, 2, 2 * to) for to in range(ranks)], [blank(2)]

    reduced = Run(
        hosts, "reduce", size, lambda rank: vectors(rank, rank == root), root=root, **traits
    )
    everywhere = Run(hosts, "allreduce", size, vectors, **traits)
    in_place = Run(hosts, "allreduce", size, lambda rank: ([], [items(rank, count)]), **traits)
    assert everywhere.results == in_place.results == [everywhere.results[0]] * ranks
    scattered = Run(hosts, "reduce_scatter", size, blocks, **traits)
    return reduced.results[root], everywhere.results[0], [*chain(*scattered.results)]


@on_each_placement
def test_the_fixed_order_depends_on_the_number_of_ranks_alone(hosts, monkeypatch):
    monkeypatch.setenv("OMPI_MCA_coll_fixed_order", "1")
    for size in SIZES:
        for result in reductions(hosts, size, commutes=True, strided=size == MIDDLE):
            assert result == [in_fixed_order(len(hosts), index) for index in range(len(result))]


@on_each_placement
def test_the_default_order_differs_only_for_long_vectors_on_hosts_that_are_not_aligned(hosts):
    place = Place(0, hosts, None)
    for size, commutes in (SMALL, True), (MIDDLE, True), (LARGE, True), (LARGE, False):
        for result in reductions(hosts, size, commutes=commutes):
            for index, value in enumerate(result):
                if size == SMALL or not place.is_layered or place.is_aligned:
                    assert value == in_fixed_order(len(hosts), index)
                terms = sorted(terms_of(value)) if commutes else terms_of(value)
                assert terms == [(rank, index) for rank in range(len(hosts))]


@on_each_placement
def test_allreduce_has_its_stated_cost(hosts):
    count = 4 * len(hosts)

    def run(size):
        return Run(hosts, "allreduce", size, lambda rank: ([], [items(rank, count)]), commutes=True)

    assert run(SMALL).most_messages(between_hosts=True) <= rounds(hosts)
    assert run(LARGE).most_items(between_hosts=True) <= 3 * count


@on_each_placement
@pytest.mark.parametrize("name", ["scan", "exscan"])
def test_scan(hosts, name):
    def apart(rank):
        return [items(rank, 1)], [items(rank, 1)]

    on_one_host = Run([0] * len(hosts), name, SMALL, apart).results
    for rank, (value,) in enumerate(on_one_host):
        assert terms_of(value) == [(each, 0) for each in range(rank + (name == "scan") or 1)]
    for size in SMALL, LARGE:
        for buffers in apart, lambda rank: ([], [items(rank, 1)]):
            for strided in False, True:
                assert Run(hosts, name, size, buffers, strided=strided).results == on_one_host


def test_the_placements_reach_every_algorithm():
    paper.used.clear()
    for hosts in PLACEMENTS.values():
        for name in TABLE:
            for size in SIZES:
                shape = Shape(name, size, commutes=True)
                write_plan(shape, Place(0, hosts, None), table=paper.NOTING_TABLE)
    assert paper.used == {algorithm for rows in TABLE.values() for algorithm, _ in rows}


def test_a_plan_serves_just_the_sizes_for_which_it_is_the_choice():
    chance = random.Random(3)
    for _ in range(300):
        hosts, name = chance.choice([*PLACEMENTS.values()]), chance.choice([*TABLE])
        place = Place(chance.randrange(len(hosts)), hosts, None)
        shape = Shape(name, int(2 ** chance.uniform(0, 25)), commutes=True)
        plan = write_plan(shape, place)
        assert plan.least <= shape.size <= plan.most
        for size in plan.least, plan.most:
            assert write_plan(shape.replace(size=size), place).steps == plan.steps
