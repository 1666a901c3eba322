"""mpi4py's C API, which ``import_mpi4py()`` takes from ``__pyx_capi__``.

Cython fills that table with the `api` functions. Importers compare each one's signature as text, so
the types have MPI's names.
"""

from libc.stdint cimport uintptr_t

from rte.mpi.binding.core.handle cimport Handle, address_of_number
from rte.mpi.binding.requests.status cimport Status

from rte.mpi.binding.requests.message import Message
from rte.mpi.binding.requests.request import Prequest, Request
from rte.mpi.comm.communicator import Comm
from rte.mpi.context.group import Group
from rte.mpi.datatype.datatype import Datatype
from rte.mpi.datatype.op import Op
from rte.mpi.environment.session import Session
from rte.mpi.io.file import File
from rte.mpi.p2p.generalized import Grequest
from rte.mpi.rma.win import Win
from rte.mpi.runtime.errhandler import Errhandler
from rte.mpi.runtime.info import Info

cdef extern from *:
    """
    typedef int MPI_Comm, MPI_Datatype, MPI_Errhandler, MPI_Group, MPI_Info, MPI_Message, MPI_Op,
        MPI_Request, MPI_Session, MPI_Win;
    typedef void* MPI_File;
    typedef struct { int fields[5]; } MPI_Status;
    """
    ctypedef int MPI_Comm
    ctypedef int MPI_Datatype
    ctypedef int MPI_Errhandler
    ctypedef void* MPI_File
    ctypedef int MPI_Group
    ctypedef int MPI_Info
    ctypedef int MPI_Message
    ctypedef int MPI_Op
    ctypedef int MPI_Request
    ctypedef int MPI_Session
    ctypedef int MPI_Win
    ctypedef struct MPI_Status:
        pass

cdef enum:
    STATUS_IGNORE = 1


def address_of(value):
    """Return where an MPI object keeps its handle, or a status its fields."""
    if isinstance(value, Status):
        return <uintptr_t>PyMPIStatus_Get(value)
    return <uintptr_t>place_in(value, Handle)


cdef void* place_in(object value, object kind) except NULL:
    if not isinstance(value, kind):
        raise TypeError(f"expected an MPI.{kind.__name__}, not {type(value).__name__}")
    return address_of_number(value)


cdef api object PyMPIStatus_New(MPI_Status* fields):
    status = Status()
    if <uintptr_t>fields > STATUS_IGNORE:
        PyMPIStatus_Get(status)[0] = fields[0]
    return status

cdef api MPI_Status* PyMPIStatus_Get(object status) except? NULL:
    return <MPI_Status*>STATUS_IGNORE if status is None else <MPI_Status*>&(<Status?>status).count_low


cdef api object PyMPIComm_New(MPI_Comm handle):
    return Comm.fromhandle(handle)

cdef api MPI_Comm* PyMPIComm_Get(object value) except NULL:
    return <MPI_Comm*>place_in(value, Comm)


cdef api object PyMPIDatatype_New(MPI_Datatype handle):
    return Datatype.fromhandle(handle)

cdef api MPI_Datatype* PyMPIDatatype_Get(object value) except NULL:
    return <MPI_Datatype*>place_in(value, Datatype)


cdef api object PyMPIErrhandler_New(MPI_Errhandler handle):
    return Errhandler.fromhandle(handle)

cdef api MPI_Errhandler* PyMPIErrhandler_Get(object value) except NULL:
    return <MPI_Errhandler*>place_in(value, Errhandler)


cdef api object PyMPIFile_New(MPI_File handle):
    return File.fromhandle(<uintptr_t>handle)

cdef api MPI_File* PyMPIFile_Get(object value) except NULL:
    return <MPI_File*>place_in(value, File)


cdef api object PyMPIGroup_New(MPI_Group handle):
    return Group.fromhandle(handle)

cdef api MPI_Group* PyMPIGroup_Get(object value) except NULL:
    return <MPI_Group*>place_in(value, Group)


cdef api object PyMPIInfo_New(MPI_Info handle):
    return Info.fromhandle(handle)

cdef api MPI_Info* PyMPIInfo_Get(object value) except NULL:
    return <MPI_Info*>place_in(value, Info)


cdef api object PyMPIMessage_New(MPI_Message handle):
    return Message.fromhandle(handle)

cdef api MPI_Message* PyMPIMessage_Get(object value) except NULL:
    return <MPI_Message*>place_in(value, Message)


cdef api object PyMPIOp_New(MPI_Op handle):
    return Op.fromhandle(handle)

cdef api MPI_Op* PyMPIOp_Get(object value) except NULL:
    return <MPI_Op*>place_in(value, Op)


cdef api object PyMPIRequest_New(MPI_Request handle):
    return Request.fromhandle(handle)

cdef api object PyMPIPrequest_New(MPI_Request handle):
    return Prequest.fromhandle(handle)

cdef api object PyMPIGrequest_New(MPI_Request handle):
    return Grequest.fromhandle(handle)

cdef api MPI_Request* PyMPIRequest_Get(object value) except NULL:
    return <MPI_Request*>place_in(value, Request)


cdef api object PyMPISession_New(MPI_Session handle):
    return Session.fromhandle(handle)

cdef api MPI_Session* PyMPISession_Get(object value) except NULL:
    return <MPI_Session*>place_in(value, Session)


cdef api object PyMPIWin_New(MPI_Win handle):
    return Win.fromhandle(handle)

cdef api MPI_Win* PyMPIWin_Get(object value) except NULL:
    return <MPI_Win*>place_in(value, Win)
