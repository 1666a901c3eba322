"""Accept, Connect, Join and service names."""

import signal
import sys

from runtime.ranks import fails_with, on_ranks


def test_a_server_outlasts_a_long_wait_and_a_client_that_leaves(mpirun):
    server = """
        import sys
        from rte import MPI
        comm, port = MPI.COMM_WORLD, MPI.Open_port()
        if comm.rank == 0:
            with open("port", "w") as file:
                print(port, file=file)
            print("open", file=sys.stderr)
        for _ in range(2):
            client = comm.Accept(port)
            try:
                print(comm.size, "got", len(client.recv(source=0)))
            except MPI.Exception as error:
                print(error.error_class == MPI.ERR_PROC_ABORTED)
            client.Free()
    """
    client = """
        import sys, time
        from rte import MPI
        server = MPI.COMM_WORLD.Connect(open("port").read())
        if sys.argv[1:]:
            time.sleep(4)  # longer than a deadlock takes to be found
            for rank in range(server.remote_size):
                server.send(bytes(20_000_000), rank)
    """
    serving = mpirun.start("-np", 2, "--oversubscribe", program=server).wait_for("open")
    path = mpirun.write("client.py", client)
    assert mpirun.command(sys.executable, path).wait().returncode == 0
    mpirun.check("-np", 1, path, "send")
    assert serving.wait().returncode == 0 and "deadlock" not in serving.stderr, serving
    assert serving.lines == ["2 got 20000000"] * 2 + ["True"] * 2

    late = mpirun.command(sys.executable, path).wait()
    assert late.returncode == 1 and "the port is closed" in late.stderr


def test_ctrl_c_interrupts_accept(mpirun):
    program = """
        import signal
        from rte import MPI
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        port = MPI.Open_port()
        print("open", flush=True)
        MPI.COMM_SELF.Accept(port)
    """
    job = mpirun.command(sys.executable, mpirun.write("prog.py", program)).wait_for("open")
    job.signal(signal.SIGINT)
    assert "KeyboardInterrupt" in job.wait().stderr


@on_ranks(2)
def test_ports_names_and_join_within_a_job(MPI, comm):
    import socket

    port = comm.bcast(MPI.Open_port() if comm.rank == 0 else None)
    if comm.rank == 0:
        MPI.Publish_name("a service", port)
        with fails_with(MPI.ERR_SERVICE, "already"):
            MPI.Publish_name("a service", port)
    comm.barrier()
    meet = MPI.COMM_SELF.Connect if comm.rank else MPI.COMM_SELF.Accept
    assert meet(MPI.Lookup_name("a service")).allgather(comm.rank) == [1 - comm.rank]

    version, name, key, card = port.split(":", 3)
    for wrong in (f"{version}:{name}:{key[::-1]}:{card}", port[:30], ""):
        with fails_with(MPI.ERR_PORT):
            comm.Connect(wrong)
    if comm.rank == 0:
        MPI.Unpublish_name("a service", port)
        MPI.Close_port(port)
    with fails_with(MPI.ERR_PORT, "closed"):
        comm.Connect(port)
    with fails_with(MPI.ERR_NAME):
        MPI.Lookup_name("a service")

    listener = socket.create_server(("127.0.0.1", 0))
    address = comm.bcast(listener.getsockname())
    with socket.create_connection(address) if comm.rank else listener.accept()[0] as connection:
        connection.settimeout(30)
        assert MPI.Comm.Join(connection.fileno()).allgather(comm.rank) == [1 - comm.rank]
        connection.sendall(b"ours again")
        assert connection.recv(100) == b"ours again"
