"""Compiled libraries in a Python program, with which they share one world."""

import textwrap

import pytest


@pytest.fixture
def run(mpirun, build):
    """The program has `MPI`, `world`, and `c`, whose calls keep the GIL."""

    def running(program, *options):
        opening = f"""
            import ctypes
            from rte import MPI
            world = MPI.COMM_WORLD
            assert world.size == 2
            c = ctypes.PyDLL("{build("extension.c", "-shared", "-fPIC")}")
        """
        text = textwrap.dedent(opening) + textwrap.dedent(program)
        return mpirun.run("-n", 2, *options, program=text)

    return running


def lines_of(job):
    assert job.returncode == 0 and not job.stderr, job
    return job.lines


def test_a_collective_from_c_matches_one_from_python(run):
    job = run("""
        from array import array
        twin = world.Dup()
        for turn in range(4):
            value = array("i", [turn + twin.rank])
            if (turn + twin.rank) % 2:
                twin.Allreduce(MPI.IN_PLACE, value)
            else:
                value[0] = c.sum(twin.toint(), value[0])
            assert value[0] == 2 * turn + 1
        print("matched")
    """)
    assert lines_of(job) == ["matched"] * 2


def test_each_side_completes_the_others_requests(run):
    job = run("""
        got, request, other = ctypes.c_int(), ctypes.c_int(), 1 - world.rank
        envelope = other, 5, world.toint()
        c.MPI_Irecv(ctypes.byref(got), 1, MPI.INT.toint(), *envelope, ctypes.byref(request))
        send = world.Issend([bytes([world.rank + 7, 0, 0, 0]), MPI.INT], other, 5)
        MPI.Request.fromint(request.value).Wait(status := MPI.Status())
        request.value = send.toint()
        c.MPI_Wait(ctypes.byref(request), ctypes.c_void_p(1))
        print(got.value, status.source, request.value == MPI.REQUEST_NULL.toint())
    """)
    assert lines_of(job) == ["7 0 True", "8 1 True"]


def test_python_sees_c_start_and_complete_a_persistent_request(run):
    job = run("""
        got, request, other = ctypes.c_int(), ctypes.c_int(), 1 - world.rank
        envelope = other, 5, world.toint()
        c.MPI_Recv_init(ctypes.byref(got), 1, MPI.INT.toint(), *envelope, ctypes.byref(request))
        receive = MPI.Prequest.fromint(request.value)
        c.MPI_Start(ctypes.byref(request))
        assert not receive.Test()
        world.Barrier()
        world.Send(bytes([7, 0, 0, 0]), other, 5)
        receive.Wait()
        assert got.value == 7
        for value in (8, 9):
            receive.Start()
            world.Send(bytes([value, 0, 0, 0]), other, 5)
            c.MPI_Wait(ctypes.byref(request), ctypes.c_void_p(1))
        print(got.value)
    """)
    assert lines_of(job) == ["9"] * 2


def test_an_extension_can_call_mpi_while_it_raises(run):
    job = run("""
        try:
            c.free_while_raising(world.Dup().toint())
        except KeyError:
            print("caught")
    """)
    assert lines_of(job) == ["caught"] * 2


@pytest.mark.parametrize("ending", ["", "MPI.Finalize()"])
def test_comm_self_loses_cs_attributes_at_the_end(run, ending):
    job = run(f"c.label(MPI.COMM_SELF.toint()); {ending}")
    assert lines_of(job) == ["deleted label"] * 2


def test_a_rank_that_fails_leaves_the_attributes_of_comm_self(run):
    job = run("c.label(MPI.COMM_SELF.toint()); raise SystemExit(3)")
    assert (job.returncode, job.stdout) == (3, "")


def test_pythons_dup_and_free_run_the_functions_of_cs_attributes(run):
    job = run("""
        first = world.Dup()
        keyval = c.label(first.toint())
        second = first.Dup()
        assert ctypes.string_at(second.Get_attr(keyval)) == b"label"
        assert world.Get_attr(keyval) is None
        first.Free()
        second.Free()
    """)
    assert lines_of(job) == ["deleted label"] * 4


def test_a_thread_needs_no_gil_for_messages_and_repeated_collectives(run):
    job = run("""
        c.sum(world.toint(), 0)
        print(c.in_thread(world.Dup().toint(), world.rank))
    """)
    assert lines_of(job) == ["200", "201"]


@pytest.mark.parametrize("options", [(), ("--mca", "btl", "tcp,self")], ids=["shm", "tcp"])
def test_a_library_cleans_up_after_python_has_ended(run, options):
    job = run("c.clean_up_after_python(world.toint())", *options)
    assert lines_of(job) == ["deleted inner"] * 2 + ["late sum 2, greatest 1"] * 2


def test_a_late_call_that_needs_python_ends_the_job(run):
    job = run("c.sum(world.toint(), 0); c.split_after_python()")
    assert job.returncode == 1 and "MPI_Comm_split was called after Python had ended" in job.stderr


@pytest.mark.parametrize("holder", ["sys.modules[__name__]", "kept", "None"])
def test_a_file_is_written_while_python_shuts_down(run, mpirun, holder):
    mpirun.write("kept.py", "import sys\nitself = sys.modules[__name__]")
    job = run(f"""
        import sys, kept
        class Closer:
            def __del__(self, close=c.close_file):
                close()
        holder = {holder}
        c.open_file(holder is None)
        if holder:
            holder.closer = Closer()
            MPI.holder = holder  # so that it lasts until Python empties the modules
    """)
    assert lines_of(job) == [] and (mpirun.directory / "letters").read_text() == "ab"


def test_a_call_as_the_programs_module_goes_leaves_the_runtime_whole(run, mpirun):
    mpirun.write("caller.py", "class Caller(list):\n    def __del__(self): self[0](0)")
    job = run("""
        from caller import Caller
        c.open_file(True)
        caller = Caller([c.MPI_Pcontrol])
    """)
    assert lines_of(job) == [] and (mpirun.directory / "letters").read_text() == "ab"


def test_mpi4pys_own_extension_runs_on_the_library(mpirun, abi):
    program = """
        from mpi4py import MPI
        assert MPI.__file__.endswith(".so") and MPI.Get_library_version().startswith("rte")
        print(MPI.COMM_WORLD.Dup().allgather(MPI.COMM_WORLD.rank))
    """
    library = "-x", f"MPI4PY_LIBMPI={abi}/lib/libmpi.so.12"
    job = mpirun.run("-n", 2, "--mpi", "system", *library, program=program)
    assert lines_of(job) == ["[0, 1]"] * 2
