"""mpi4py's C API and object layout, seen through ctypes as an extension sees them."""

import pytest

PRELUDE = """
    import ctypes
    from rte import MPI

    def ob_mpi(value):
        return ctypes.c_int.from_address(id(value) + object.__basicsize__)

    def function(name, signature, result, argument):
        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = get(("PyCapsule_GetPointer", ctypes.pythonapi))(MPI.__pyx_capi__[name], signature)
        return ctypes.PYFUNCTYPE(result, argument)(address)
"""

PROGRAMS = {
    "objects old and new show their handles": """
    old = MPI.COMM_WORLD.Dup()
    assert MPI._addressof(MPI.SUM) == id(MPI.SUM) + object.__basicsize__
    new = MPI.INT.Create_contiguous(2)
    for each in old, new, MPI.Info(), MPI.COMM_WORLD, MPI.WIN_NULL, MPI.MESSAGE_NO_PROC:
        assert ob_mpi(each).value == each.toint() == ctypes.c_int(MPI._handleof(each)).value
    new.Free()
    assert ob_mpi(new).value == MPI.DATATYPE_NULL.toint()
    assert [MPI._sizeof(each) for each in (MPI.Comm, old, MPI.File, MPI.Status)] == [4, 4, 8, 20]
    """,
    "an object follows what C writes": """
    comm = MPI.Intracomm()
    ob_mpi(comm).value = MPI.COMM_WORLD.toint()
    assert comm.allreduce(1) == 2 and comm == MPI.COMM_WORLD
    ob_mpi(comm).value = MPI.COMM_SELF.toint()
    comm.Barrier()
    assert comm.size == 1
    ob_mpi(comm).value = MPI.COMM_NULL.toint()
    assert not comm
    """,
    "a request is numbered when asked, and null once complete": """
    comm = MPI.COMM_WORLD
    request, copy = comm.irecv(comm.rank), MPI.Request()
    MPI._addressof(request)
    ob_mpi(copy).value = ob_mpi(request).value
    comm.send("text", comm.rank)
    assert copy.wait() == "text" and ob_mpi(copy).value == MPI.REQUEST_NULL.toint()
    """,
    "the functions have mpi4py's signatures": """
    assert len(MPI.__pyx_capi__) == 26
    to_int = ctypes.POINTER(ctypes.c_int)
    get = function("PyMPIComm_Get", b"MPI_Comm *(PyObject *)", to_int, ctypes.py_object)
    new = function("PyMPIComm_New", b"PyObject *(MPI_Comm)", ctypes.py_object, ctypes.c_int)
    grid = MPI.COMM_WORLD.Create_cart([2])
    assert new(get(grid)[0]).dims == [2]
    try:
        get(MPI.INT)
    except TypeError as error:
        assert "expected an MPI.Comm" in str(error)
    else:
        raise AssertionError
    status = MPI.Status()
    status.tag = 7
    get = function("PyMPIStatus_Get", b"MPI_Status *(PyObject *)", to_int, ctypes.py_object)
    new = function("PyMPIStatus_New", b"PyObject *(MPI_Status *)", ctypes.py_object, to_int)
    assert MPI._addressof(status) == id(status) + object.__basicsize__
    assert new(get(status)) == status
    """,
}


@pytest.mark.parametrize("claim", PROGRAMS)
def test_that(mpirun, claim):
    program = f"{PRELUDE}{PROGRAMS[claim]}\n    print(MPI.COMM_WORLD.size)"
    assert mpirun.check("-n", 2, "--mpi", "rte", program=program).lines == ["2", "2"]
