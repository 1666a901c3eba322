"""Waiting that can be interrupted, and waiting in asyncio."""

import asyncio
import signal
import sys
import time

import numpy as np
from runtime.ranks import on_ranks


class Alarm(Exception):
    pass


def raise_alarm(*_):
    raise Alarm


def blocking_calls(MPI, world):
    """Each is on a communicator or window of its own, and blocks unless rank 1 joins in."""
    large, one = np.zeros(1 << 20), np.zeros(1)
    # In advance, since importlib can drop what a handler raises during an import.
    port, open_file = MPI.Open_port(), MPI.File.Open

    def flush(comm):
        comm.Bsend(large, 1)
        comm.Flush_buffer()

    def partitioned(comm):
        request = comm.Precv_init(one, 1, 1, 0)
        request.Start()
        request.Wait()

    def wait_for_origin(win):
        win.Post(world.group)
        win.Wait()

    on_comms = [
        lambda comm: comm.Recv(one, 1),
        lambda comm: comm.recv(),
        lambda comm: comm.Send(large, 1),
        lambda comm: comm.ssend(None, 1),
        lambda comm: comm.Sendrecv_replace(large, 1),
        lambda comm: comm.Probe(),
        lambda comm: comm.mprobe(),
        lambda comm: comm.irecv().wait(),
        lambda comm: MPI.Request.Waitall([comm.irecv()]),
        lambda comm: MPI.Request.Waitany([comm.irecv()]),
        lambda comm: MPI.Request.Waitsome([comm.Ibarrier()]),
        lambda comm: MPI.Grequest.Start().Wait(),
        flush,
        partitioned,
        lambda comm: comm.Barrier(),
        lambda comm: comm.Allreduce(MPI.IN_PLACE, large),
        lambda comm: comm.allgather(None),
        lambda comm: comm.Split(),
        lambda comm: MPI.COMM_SELF.Accept(port),
        lambda comm: open_file(comm, "never", MPI.MODE_CREATE | MPI.MODE_RDWR),
        lambda comm: MPI.Win.Allocate(8, comm=comm),
    ]
    on_windows = [
        lambda win: win.Fence(),
        lambda win: win.Start(world.group),
        wait_for_origin,
        lambda win: win.Free(),
    ]
    return [(call, world.Dup()) for call in on_comms] + [
        (call, MPI.Win.Create(one, comm=world)) for call in on_windows
    ]


@on_ranks(2, over=("shared-memory", "tcp"))
def test_ctrl_c_and_handlers_interrupt_every_blocking_call(MPI, comm):
    calls = blocking_calls(MPI, comm)
    for number, (call, subject) in enumerate(calls if comm.rank == 0 else []):
        handler, raised = [(signal.default_int_handler, KeyboardInterrupt), (raise_alarm, Alarm)][
            number % 2
        ]
        signal.signal(signal.SIGALRM, handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.03)
            call(subject)
        except raised:
            continue
        raise AssertionError(f"call {number} did not block")
    comm.Barrier()


@on_ranks(1)
def test_no_handler_can_run_where_cythons_imports_would_drop_its_exception(MPI, comm):
    """They ask a package whether it has a module yet, and take any error for a no."""
    packages = [sys.modules[f"rte.mpi.{name}"] for name in ("comm", "datatype")]
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    for package in packages:
        assert not hasattr(package, "not_yet_loaded")
    sys.setprofile(None)
    assert "c_call" in events and "call" not in events


@on_ranks(2, over=("shared-memory", "tcp"))
def test_an_interrupted_lock_leaves_the_window_usable(MPI, comm):
    win = MPI.Win.Allocate(8, comm=comm)
    if comm.rank == 1:
        win.Lock(1)
    comm.Barrier()
    if comm.rank == 0:
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.03)
            win.Lock_all()
        except KeyboardInterrupt:
            comm.send("interrupted", 1)
    else:
        assert comm.recv() == "interrupted"
        win.Unlock(1)
    for rank in (1, 0):
        win.Lock(rank)
        win.Unlock(rank)
    win.Free()


@on_ranks(2)
def test_a_handler_that_returns_lets_the_call_go_on(MPI, comm):
    if comm.rank == 0:
        signal.signal(signal.SIGALRM, lambda *_: comm.send("from the handler", 1))
        signal.setitimer(signal.ITIMER_REAL, 0.03)
        assert comm.recv() == "from the handler"
    else:
        comm.send(comm.recv(), 0)


@on_ranks(2, over=("shared-memory", "tcp"))
def test_every_kind_of_request_can_be_awaited(MPI, comm):
    other, large = 1 - comm.rank, np.full(1 << 18, comm.rank)

    async def main():
        receives = asyncio.gather(*(comm.irecv(tag=tag) for tag in range(50)))
        for tag in reversed(range(50)):
            await comm.issend(tag, other, tag)
        assert await receives == list(range(50))

        await comm.Isendrecv_replace(large, other, 99, other, 99)
        await comm.Iallreduce(MPI.IN_PLACE, large)
        assert (large == 1).all()
        persistent = comm.Barrier_init()
        for _ in range(2):
            persistent.Start()
            await persistent
        win, back = MPI.Win.Create(large, comm=comm), np.zeros_like(large)
        win.Lock_all()
        await win.Rget(back, other)
        win.Unlock_all()
        win.Free()
        assert (back == 1).all()
        work = MPI.Grequest.Start()
        asyncio.get_running_loop().call_later(0.01, work.complete, "done")
        assert await work == "done" and not work
        assert await MPI.REQUEST_NULL is None

    asyncio.run(main())


@on_ranks(2)
def test_awaiting_leaves_the_loop_asleep_and_a_timeout_loses_nothing(MPI, comm):
    class CountingLoop(asyncio.SelectorEventLoop):
        turns = 0

        def _run_once(self):
            self.turns += 1
            super()._run_once()

    async def main():
        try:
            await asyncio.wait_for(comm.irecv(), 0.02)
        except TimeoutError:
            comm.send("now", 1)
        return await comm.irecv()

    if comm.rank == 0:
        loop = CountingLoop()
        assert loop.run_until_complete(main()) == "late" and loop.turns < 20
    else:
        comm.recv()
        time.sleep(0.3)
        comm.send("late", 0)
