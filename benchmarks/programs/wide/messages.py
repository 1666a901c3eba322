"""Point-to-point calls, between pairs of ranks or round a ring."""

from functools import partial

from mpi4py import MPI
from rows import (
    KIB,
    LARGE,
    MEDIUM,
    SIZES,
    SMALL,
    check,
    comm,
    data,
    family,
    left,
    partner,
    rank,
    right,
    space,
)

row = family("point-to-point")
WINDOW = 64


def round_trip(send, receive, count):
    sent, received = data(rank, count), space(count)

    def ping():
        send(sent, partner)
        receive(received, partner)

    def pong():
        receive(received, partner)
        send(sent, partner)

    step = pong if rank % 2 else ping
    yield step
    check(step, received, *([] if partner == MPI.PROC_NULL else [data(partner, count)]))


@row("round trip", *sorted([*SIZES, 64 * KIB]))
def standard(count):
    yield from round_trip(comm.Send, comm.Recv, count)


@row("round trip by Ssend", SMALL)
def synchronous(count):
    yield from round_trip(comm.Ssend, comm.Recv, count)


@row("round trip by Probe", SMALL)
def probed(count):
    status = MPI.Status()

    def receive(buffer, source):
        comm.Probe(source, status=status)
        comm.Recv([buffer, status.Get_count(MPI.DOUBLE), MPI.DOUBLE], source)

    yield from round_trip(comm.Send, receive, count)


@row("Sendrecv in a ring", *SIZES)
def ring(count):
    received = space(count)
    step = partial(comm.Sendrecv, data(rank, count), right, 0, received, left)
    yield step
    check(step, received, data(left, count))


def halo(count, receive, send):
    """The four calls of an exchange with both neighbours."""
    received, sent = space(2 * count), data(rank, count)
    return [
        partial(receive, received[:count], left, 0),
        partial(receive, received[count:], right, 1),
        partial(send, sent, right, 0),
        partial(send, sent, left, 1),
    ]


@row("halo by Isend", SMALL, MEDIUM, LARGE)
def nonblocking_halo(count):
    calls = halo(count, comm.Irecv, comm.Isend)

    def step():
        MPI.Request.Waitall([call() for call in calls])

    yield step
    check(step, space(2 * count), data(left, count), data(right, count))


@row("halo by Startall", SMALL, LARGE)
def persistent_halo(count):
    requests = [call() for call in halo(count, comm.Recv_init, comm.Send_init)]

    def step():
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)

    yield step
    check(step, space(2 * count), data(left, count), data(right, count))
    for request in requests:
        request.Free()


@row(f"{WINDOW} messages at once", SMALL)
def stream(count):
    received = space(WINDOW * count)
    slots = list(received.reshape(WINDOW, count))
    pieces = list(data(rank, WINDOW * count).reshape(WINDOW, count))

    def step():
        requests = [comm.Irecv(slot, left) for slot in slots]
        MPI.Request.Waitall(requests + [comm.Isend(piece, right) for piece in pieces])

    yield step
    check(step, received, data(left, WINDOW * count))
