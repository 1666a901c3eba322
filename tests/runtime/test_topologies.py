"""Grids, graphs, and the collectives among neighbours."""

import math
import os
import random

import numpy as np
from runtime.ranks import fails_with, on_ranks, run_across_hosts


@on_ranks(1)
def test_compute_dims(MPI, comm):
    assert MPI.Compute_dims(7, 2) == [7, 1]
    assert MPI.Compute_dims(72, 2) == [9, 8]
    assert MPI.Compute_dims(16, 3) == [4, 2, 2]
    assert MPI.Compute_dims(6, [0, 3, 0]) == [2, 3, 1]
    for nodes in range(1, 400):
        for count in range(1, 5):
            dims = MPI.Compute_dims(nodes, count)
            assert math.prod(dims) == nodes and dims == sorted(dims, reverse=True)
    for nodes, form in [(7, [0, 3]), (6, [2, 2]), (0, 2), (4, [-1, 0])]:
        with fails_with(MPI.ERR_DIMS, "no grid"):
            MPI.Compute_dims(nodes, form)


@on_ranks(7)
def test_a_grid_and_its_slices(MPI, comm):
    grid = comm.Create_cart([2, 3], [False, True])
    with fails_with(MPI.ERR_ARG, "needs 8 ranks"):
        comm.Create_cart([2, 4])
    if comm.rank == 6:
        assert not grid and comm.Cart_map([2, 3]) == MPI.UNDEFINED
        return
    row, column = divmod(comm.rank, 3)
    assert grid.Dup().topo == ([2, 3], [0, 1], [row, column])
    assert grid.Shift(0, 1) == [(MPI.PROC_NULL, 3 + column), (column, MPI.PROC_NULL)][row]
    assert grid.Shift(1, -1) == (3 * row + (column + 1) % 3, 3 * row + (column - 1) % 3)
    assert grid.Get_cart_rank([1, -1]) == 5
    with fails_with(MPI.ERR_ARG, "outside"):
        grid.Get_cart_rank([2, 0])
    assert grid.Sub([True, False]).allgather(comm.rank) == [column, 3 + column]
    assert grid.Sub([False, True]).topo == ([3], [1], [column])

    assert grid.neighbor_allgather(comm.rank) == [n if n >= 0 else None for n in grid.inedges]
    halo = np.full(4, MPI.PROC_NULL)
    for _ in range(2):
        grid.Neighbor_allgather(np.array(comm.rank), halo)
    assert halo.tolist() == grid.inedges


@on_ranks(1, 2, 3)
def test_halos_arrive_on_the_right_side_when_one_rank_is_on_both(MPI, comm):
    ring = comm.Create_cart([comm.size], [True])
    below, above = ring.Shift(0, 1)
    assert ring.neighbor_alltoall(["down", "up"]) == ["up", "down"]

    for width in (1, 50_000):
        edges = np.array([[10 * comm.rank] * width, [10 * comm.rank + 1] * width], "i")
        halo = np.zeros_like(edges)
        types, offsets = [MPI.INT] * 2, [0, 4 * width]
        for name, sent, received in [
            ("alltoall", edges, halo),
            ("alltoallv", [edges, [width, width]], [halo, width]),
            ("alltoallw", *([each, [width] * 2, offsets, types] for each in (edges, halo))),
        ]:
            persistent = getattr(ring, f"Neighbor_{name}_init")(sent, received)
            for form in ("blocking", "nonblocking", "persistent", "persistent"):
                halo[:] = -1
                if form == "blocking":
                    getattr(ring, f"Neighbor_{name}")(sent, received)
                elif form == "nonblocking":
                    getattr(ring, f"Ineighbor_{name}")(sent, received).Wait()
                else:
                    persistent.Start()
                    persistent.Wait()
                assert halo[:, -1].tolist() == [10 * below + 1, 10 * above], (name, form)


@on_ranks(3)
def test_graphs(MPI, comm):
    star = comm.Create_graph([2, 3, 4], [1, 2, 0, 0])
    assert star.neighbor_allgather(comm.rank) == [[1, 2], [0], [0]][comm.rank]
    assert star.Get_neighbors(0) == [1, 2]

    edges = ([0, 1], [2, 1], [1, 2, 2], [5, 6, 7]) if comm.rank == 2 else ([], [], [], [])
    flow = comm.Create_dist_graph(*edges)
    assert flow.Get_dist_neighbors() == [
        ([], [1, 2], ([], [5, 6])),
        ([0], [2], ([5], [7])),
        ([0, 1], [], ([6, 7], [])),
    ][comm.rank]  # fmt: skip
    counts = [rank + 1 for rank in flow.inedges]
    gathered = np.zeros(sum(counts), int)
    flow.Neighbor_allgatherv(np.full(comm.rank + 1, comm.rank + 1), [gathered, counts])
    assert gathered.tolist() == [[], [1], [1, 2, 2]][comm.rank]

    with fails_with(MPI.ERR_RANK, "rank 3"):
        comm.Create_dist_graph_adjacent([3], [])


def pass_down_a_chain(MPI, comm):
    """The first rank has no source and the last no destination, so each has an empty buffer."""
    rank = comm.rank
    chain = comm.Create_dist_graph_adjacent([rank - 1][:rank], [rank + 1][: comm.size - 1 - rank])
    sent, received = np.full(4 * chain.outdegree, rank + 1.0), np.zeros(4 * chain.indegree)

    def specs(name, data, peers):
        if name == "alltoallw":
            return [data, [4] * peers, [0] * peers, [MPI.DOUBLE] * peers]
        return [data, 4, MPI.DOUBLE]

    for name in ("alltoall", "alltoallv", "alltoallw", "allgather", "allgatherv"):
        both = specs(name, sent, chain.outdegree), specs(name, received, chain.indegree)
        for form in ("Neighbor_{}", "Neighbor_{}", "Ineighbor_{}", "Neighbor_{}_init"):
            received[:] = -1
            request = getattr(chain, form.format(name))(*both)
            if form.endswith("init"):
                request.Start()
            if request:
                request.Wait()
            assert received.tolist() == [rank] * 4 * chain.indegree, (name, form)

    alone = MPI.COMM_SELF.Create_cart([1], [False])  # both its neighbours are PROC_NULL
    alone.Neighbor_alltoall([np.zeros(0), 4, MPI.DOUBLE], [np.zeros(0), 4, MPI.DOUBLE])
    with fails_with(MPI.ERR_COUNT, "of a buffer that has 0"):
        ring = MPI.COMM_SELF.Create_cart([1], [True])
        ring.Neighbor_alltoall([np.zeros(0), 4, MPI.DOUBLE], np.zeros(8))


@on_ranks(1, 3)
def test_a_side_with_no_neighbours_needs_no_buffer(MPI, comm):
    pass_down_a_chain(MPI, comm)


@on_ranks(3, options=("--mca", "mpi_check", "1", "--profile"))
def test_tools_accept_a_side_with_no_neighbours(MPI, comm):
    pass_down_a_chain(MPI, comm)


@on_ranks(6)
def test_reorder_puts_neighbours_on_one_host(MPI, comm):
    """On one host nothing moves. On two, whose ranks alternate, a ring crosses twice."""
    ring = [[(rank - 1) % 6, (rank + 1) % 6] for rank in range(6)]
    graph = range(2, 13, 2), [other for pair in ring for other in pair]
    own, weights = ring[comm.rank], [comm.rank + 1] * 2

    def make(reorder):
        return [
            comm.Create_cart([6], [True], reorder),
            comm.Create_graph(*graph, reorder),
            comm.Create_dist_graph([comm.rank], [2], own, reorder=reorder),
            comm.Create_dist_graph_adjacent(own, own, weights, weights, reorder=reorder),
        ]

    assert [each.rank for each in make(True)] == [comm.rank] * 4
    os.environ.update(OMPI_MCA_mpi_reorder="1")
    assert [each.rank for each in make(False)] == [comm.rank] * 4
    host, made = MPI.Get_processor_name(), make(True)
    is_alone = len(set(comm.allgather(host))) == 1
    for each in made:
        assert sorted(each.neighbor_allgather(each.rank)) == sorted(ring[each.rank])
        crossings = sum(other != host for other in each.neighbor_allgather(host))
        assert each.rank == comm.rank if is_alone else comm.allreduce(crossings) == 2 * 2
    assert made[0].rank == comm.Cart_map([6], [True]) and made[1].rank == comm.Graph_map(*graph)
    assert made[3].Get_dist_neighbors()[2] == ([made[3].rank + 1] * 2,) * 2


def test_reorder_across_hosts(cluster):
    run_across_hosts(cluster, 6, __file__, "test_reorder_puts_neighbours_on_one_host")


def crossings(dims, periods, hosts):
    """The edges of a grid that leave a host: as it is, and reordered as a grid and as a graph."""
    from rte.mpi.context import reordering, topology

    everyone = list(range(len(hosts)))
    grids = [topology.Grid(dims, periods, rank) for rank in everyone]
    edges = [(a, b, 1) for a in everyone for b in grids[a].destinations if b >= 0]
    orders = everyone, reordering.for_grid(dims, periods, hosts), reordering.for_graph(edges, hosts)
    assert all(sorted(order) == everyone for order in orders)
    return [sum(hosts[order[a]] != hosts[order[b]] for a, b, _ in edges) // 2 for order in orders]


def test_reordering_finds_compact_parts():
    before, as_grid, as_graph = crossings((32, 32), (0, 0), [rank // 16 for rank in range(1024)])
    assert before == 1024 and as_grid == 448  # squares of 4 by 4, which is the least
    assert as_graph < 600


def test_reordering_never_adds_crossings():
    choose = random.Random(1)
    for _ in range(200):
        dims = tuple(choose.randint(1, 4) for _ in range(choose.randint(1, 3)))
        periods = tuple(choose.randrange(2) for _ in dims)
        hosts = [choose.randrange(4) for _ in range(math.prod(dims))]
        before, *after = crossings(dims, periods, choose.choice([hosts, sorted(hosts)]))
        assert max(after) <= before
