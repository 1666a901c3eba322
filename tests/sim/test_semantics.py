"""What a program sees under --simulate. With no computation counted, times are known exactly."""

from runtime.ranks import fails_with, on_ranks

WORDS = "hosts=8,bandwidth=125MBps,latency=50us"
EXACT = ("--mca", "sim_computation", "0")
SMALL = 1e-4 * 1.9503 + 1016 / (125e6 * 0.341987)  # 1000 bytes between two of those hosts


def simulated(size, words=WORDS, *options):
    return on_ranks(size, options=("--simulate", words, *EXACT, *options))


def is_at(MPI, seconds, within=1e-7):
    return abs(MPI.Wtime() - seconds) < within


def spend(seconds):
    import rte

    assert rte.declare_cost(seconds=seconds)


@simulated(4)
def test_any_source_and_waitany_follow_simulated_time(MPI, comm):
    """Ranks really run in the order 1, 2, 3, and send in the opposite."""
    if comm.rank:
        for _ in range(2):
            spend(4 - comm.rank)
            comm.Send(bytes(1000), 0)
            comm.Barrier()
        return
    status = MPI.Status()
    for source in (3, 2, 1):
        comm.Recv(bytearray(1000), status=status)
        assert status.source == source and is_at(MPI, 4 - source + SMALL, within=1e-6)
    comm.Barrier()
    requests = [comm.Irecv(bytearray(1000), source) for source in (1, 2, 3)]
    assert [MPI.Request.Waitany(requests) for _ in requests] == [2, 1, 0]
    comm.Barrier()


@simulated(2)
def test_tests_and_probes_see_only_the_past(MPI, comm):
    if comm.rank:
        for tag in range(4):
            spend(1)
            comm.Send(bytes(1000), 0, tag)
        return
    request, status = comm.Irecv(bytearray(1000), tag=0), MPI.Status()
    spend(1 + SMALL / 2)
    assert not request.Test() and not comm.Iprobe()
    spend(SMALL)
    assert request.Test()

    comm.Probe(status=status)
    assert (status.tag, status.count) == (1, 1000) and is_at(MPI, 2)
    while not (message := comm.Improbe(tag=2)):
        pass
    assert is_at(MPI, 3, within=2e-6)
    message.Recv(bytearray(1000))
    comm.Recv(bytearray(1000), status=status)
    assert status.tag == 1

    request = comm.Irecv(bytearray(1000))
    while not request.Test():
        pass
    assert is_at(MPI, 4 + SMALL, within=2e-6)


@simulated(2)
def test_a_poll_between_pieces_of_work_costs_a_microsecond(MPI, comm):
    for _ in range(1000):
        assert not comm.Iprobe()
        spend(1e-6)
    assert is_at(MPI, 2e-3)


@simulated(3)
def test_polling_loops_of_other_shapes_end(MPI, comm):
    import time

    if comm.rank == 0:
        for tag, seconds in enumerate((0.001, 1000, 10)):
            spend(seconds)
            comm.Send(b"", 1, tag)
            comm.Send(b"", 2, tag)
        return
    requests = [comm.Isend(b"", MPI.PROC_NULL), comm.Irecv(bytearray(), 0, 0)]
    while len(MPI.Request.Get_status_some(requests)) < 2:  # which always finds something
        pass
    while not comm.Iprobe(0, 1):
        pass
    assert is_at(MPI, 1000.001, within=1e-5)
    while not (comm.Iprobe(0, 1) and comm.Iprobe(0, 2)):
        time.sleep(0.25)
    assert is_at(MPI, 1010.001, within=0.26)
    deadline = MPI.Wtime() + 0.1
    while not comm.Iprobe(0, 3) and MPI.Wtime() < deadline:
        pass
    assert is_at(MPI, deadline, within=1e-3)


@simulated(2)
def test_a_loop_with_nothing_to_wait_for_does_not_skip_ahead(MPI, comm):
    for _ in range(1000):
        assert not comm.Iprobe()
    assert is_at(MPI, 1e-3)


@simulated(1)
def test_the_clocks_of_time_are_simulated(MPI, comm):
    import pickle
    import time
    from concurrent.futures import ThreadPoolExecutor
    from timeit import default_timer

    class Stopwatch:
        read = time.perf_counter

    clocks = [time.time, time.monotonic, default_timer, Stopwatch().read]
    clocks += [pickle.loads(pickle.dumps(time.time)), lambda: time.time_ns() / 1e9]
    before = [clock() for clock in clocks]
    spend(1000)
    assert all(
        abs(clock() - then - 1000) < 1e-5 for clock, then in zip(clocks, before, strict=True)
    )
    with ThreadPoolExecutor() as pool:
        assert 0 < pool.submit(lambda: time.time()).result() - before[0] < 500


@simulated(2, "hosts=2,speed=4Gf")
def test_declared_costs_sleep_and_a_loop_round_wtime(MPI, comm):
    import time

    import rte

    rte.declare_cost(flops=2e9, seconds=1)
    assert is_at(MPI, 1.5)
    time.sleep(3600)
    assert is_at(MPI, 3601.5)
    while MPI.Wtime() < 3601.6:
        pass


@simulated(1)
def test_child_processes_take_no_time(MPI, comm):
    import multiprocessing
    import subprocess
    import time

    subprocess.run(["sleep", "0.05"], timeout=30, check=True)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.map(time.sleep, [0.01])
    assert MPI.Wtime() < 1e-6
    child = subprocess.Popen(["sleep", "0.05"])
    while child.poll() is None:  # but a loop like this must not race ahead
        time.sleep(0.01)
    assert 0.01 <= MPI.Wtime() < 10


@simulated(1)
def test_a_loop_that_waits_for_a_thread_does_not_race_ahead(MPI, comm):
    import threading
    import time

    worker = threading.Thread(target=threading.Event().wait, args=[0.1])
    worker.start()
    deadline = time.monotonic() + 30
    while worker.is_alive():
        time.sleep(0.05)
        assert time.monotonic() < deadline


@simulated(3, "hosts=1,cores=2", "--oversubscribe")
def test_ranks_share_too_few_cores(MPI, comm):
    spend(1 if comm.rank else 2)
    assert is_at(MPI, 1.5 if comm.rank else 2.5)


@simulated(2)
def test_data_of_every_kind_arrives(MPI, comm):
    import numpy as np

    other, grid = 1 - comm.rank, np.arange(400_000.0).reshape(-1, 4) + comm.rank
    for rows in (0, 10, 100_000):
        column, into = MPI.DOUBLE.Create_vector(rows, 1, 4).Commit(), np.zeros_like(grid)
        comm.Sendrecv([grid, 1, column], other, 0, [into, 1, column], other)
        assert (into[:rows, 0] == grid[:rows, 0] - comm.rank + other).all() and not into[:, 1].any()
    assert (comm.sendrecv({"grid": grid}, other)["grid"] == grid - comm.rank + other).all()
    assert comm.sendrecv("mine", comm.rank) == "mine"

    for size in (10, 1 << 20):
        request = comm.Isend(bytes(size), other)
        with fails_with(MPI.ERR_TRUNCATE):
            comm.Recv(bytearray(5), other)
        request.Wait()
    request, status = comm.Irecv(bytearray(1), other), MPI.Status()
    request.Cancel()
    request.Wait(status)
    assert status.Is_cancelled()


@simulated(7, "hosts=3,cores=3", "--map-by", "node")
def test_collectives_on_the_platforms_hosts(MPI, comm):
    import numpy as np

    assert MPI.Get_processor_name() == f"n{comm.rank % 3}"
    neighbours = comm.Split_type(MPI.COMM_TYPE_SHARED).allgather(comm.rank)
    assert neighbours == list(range(comm.rank % 3, 7, 3))
    for count in (1, 100_000):
        total, by_python = np.full(count, comm.rank), np.full(count, comm.rank)
        add = MPI.Op.Create(lambda a, b, _: np.frombuffer(b, int).__iadd__(np.frombuffer(a, int)))
        request = comm.Iallreduce(MPI.IN_PLACE, total)
        comm.Allreduce(MPI.IN_PLACE, by_python, add)
        request.Wait()
        assert (total == 21).all() and (by_python == 21).all()
    assert comm.alltoall(range(7)) == [comm.rank] * 7
    spend(comm.rank)
    comm.Barrier()
    assert 6 < MPI.Wtime() < 6.1


@simulated(2)
def test_files_follow_simulated_time(MPI, comm):
    file = MPI.File.Open(comm, "data", MPI.MODE_CREATE | MPI.MODE_RDWR)
    file.Iwrite_at(comm.rank << 22, bytes([comm.rank]) * (1 << 22)).Wait()
    comm.Barrier()
    file.Read_at_all((1 - comm.rank) << 22, found := bytearray(1))
    assert found[0] == 1 - comm.rank
    spend(1 - comm.rank)
    file.Write_shared(bytes([comm.rank]))
    comm.Barrier()
    file.Read_at(0, found := bytearray(2))
    assert list(found) == [1, 0]
    file.Close()


@simulated(6, "hosts=2,cores=3")
def test_windows(MPI, comm):
    import numpy as np

    before, after = (comm.rank - 1) % 6, (comm.rank + 1) % 6
    for count in (1, 20_000):
        own, fetched = np.zeros(count), np.zeros(count)
        window = MPI.Win.Create(own, 8, comm=comm)
        window.Fence()
        window.Put(np.full(count, float(comm.rank)), after)
        window.Fence()
        window.Get(fetched, after)
        window.Fence(MPI.MODE_NOSUCCEED)
        assert (own == before).all() and (fetched == comm.rank).all()
        window.Post(comm.group.Incl([before]))
        window.Start(comm.group.Incl([after]))
        window.Accumulate(np.ones(count), after)
        window.Complete()
        window.Wait()
        assert (own == before + 1).all()
        window.Free()

    host, ticket = comm.Split_type(MPI.COMM_TYPE_SHARED), np.zeros(1)
    window = MPI.Win.Allocate_shared(8, 8, comm=host)
    spend(3 - host.rank)
    window.Lock(0)
    window.Fetch_and_op(np.ones(1), ticket, 0)
    window.Unlock(0)
    host.Barrier()
    assert ticket[0] == 2 - host.rank and np.frombuffer(window.Shared_query(0)[0])[0] == 3
    with fails_with(MPI.ERR_RMA_SHARED, "several hosts"):
        MPI.Win.Allocate_shared(8, comm=comm)


@simulated(2)
def test_what_cannot_be_simulated_is_named(MPI, comm):
    window = MPI.Win.Allocate(8, comm=comm)
    for assertion in (0, MPI.MODE_NOCHECK):
        with fails_with(MPI.ERR_UNSUPPORTED_OPERATION, "rank on another host cannot be simulated"):
            window.Lock_all(assertion)
    with fails_with(MPI.ERR_UNSUPPORTED_OPERATION, "Spawn) cannot be simulated"):
        comm.Spawn("true")
    with fails_with(MPI.ERR_UNSUPPORTED_OPERATION, "awaiting a request"):
        comm.irecv().__await__()
    request = comm.issend(None, 1 - comm.rank, tag=1)
    request.Cancel()
    with fails_with(MPI.ERR_UNSUPPORTED_OPERATION, "cancelling a send"):
        request.Wait()
