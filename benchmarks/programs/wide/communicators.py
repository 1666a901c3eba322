"""Making and freeing communicators and groups."""

from functools import partial

from mpi4py import MPI
from rows import comm, family, left, rank, right, size

row = family("communicators")
EVERYONE = list(range(size))
MY_HALF = EVERYONE[rank % 2 :: 2]


def making(make, members):
    yield lambda: make().Free()
    made = make()
    assert made.allgather(rank) == members
    made.Free()


def duplicate_later():
    made, request = comm.Idup()
    request.Wait()
    return made


@row("Dup and Free")
def duplicate():
    yield from making(comm.Dup, EVERYONE)


@row("Idup and Free")
def nonblocking_duplicate():
    yield from making(duplicate_later, EVERYONE)


@row("Dup, Barrier and Free")
def used_once():
    def make():
        made = comm.Dup()
        made.Barrier()
        return made

    yield from making(make, EVERYONE)


@row("Split and Free")
def split():
    yield from making(partial(comm.Split, rank % 2, -rank), MY_HALF[::-1])


@row("Split_type and Free")
def split_by_host():
    hosts = comm.allgather(MPI.Get_processor_name())
    here = [each for each in EVERYONE if hosts[each] == hosts[rank]]
    yield from making(partial(comm.Split_type, MPI.COMM_TYPE_SHARED), here)


def from_group(create):
    group = comm.group.Incl(MY_HALF)
    yield from making(partial(create, group), MY_HALF)
    group.Free()


row("Create and Free")(partial(from_group, comm.Create))
row("Create_group and Free")(partial(from_group, comm.Create_group))


@row("Create_cart and Free")
def grid():
    yield from making(partial(comm.Create_cart, MPI.Compute_dims(size, 2), (True, False)), EVERYONE)


@row("Sub and Free")
def grid_row():
    whole = comm.Create_cart(MPI.Compute_dims(size, 2))
    width = whole.dims[1]
    mine = [each for each in EVERYONE if each // width == rank // width]
    yield from making(partial(whole.Sub, (False, True)), mine)
    whole.Free()


@row("Create_dist_graph_adjacent and Free")
def graph():
    yield from making(partial(comm.Create_dist_graph_adjacent, [left], [right]), EVERYONE)


@row("Create_intercomm, Merge and Free")
def merged():
    half = comm.Split(rank % 2)

    def make():
        between = half.Create_intercomm(0, comm, 1 - rank % 2)
        whole = between.Merge(rank % 2)
        between.Free()
        return whole

    yield from making(make, EVERYONE[::2] + EVERYONE[1::2])
    half.Free()


@row("Incl, Translate_ranks and Free")
def groups():
    world, places = comm.group, list(range(len(MY_HALF)))

    def step():
        half = world.Incl(MY_HALF)
        translated = half.Translate_ranks(places, world)
        half.Free()
        return translated

    yield step
    assert step() == MY_HALF
    world.Free()
