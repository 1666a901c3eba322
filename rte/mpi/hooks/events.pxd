cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint16_t, uint32_t

from rte.mpi.binding.core.comm_state cimport BaseCommState
from rte.mpi.binding.requests.operation cimport Operation


cdef enum:
    ABSENT = -0x7FFF_FFFF   # the peer or tag of a call that has none

cdef enum Trait:            # of an MPI function
    CARRIES = 1             # its messages are the program's own
    FINDS = 2               # its peer and tag are a receive's, and may be wildcards
    ON_BUFFERS = 4          # it starts collectives on the program's buffers
    ON_OBJECTS = 8          # it is a collective on objects
    NAMES = 16              # it may change its communicator's name
    REGION = 32

cdef struct Thread:
    PyObject* call          # the innermost under way; NULL if there is none, or the thread is muted
    bint is_muted
    int number              # from 1; 0 until it has made a call


@cython.final
cdef class Site:
    cdef readonly str name, kind, file, caller
    cdef readonly int line
    cdef int traits
    cdef uint32_t recorded_as


@cython.final
cdef class Roll:
    cdef uint32_t recorded_as
    cdef object recorded_name


# Users' tools get these two, so what rte.tools does not promise has an underscore.
@cython.final
cdef class Call:
    cdef readonly Site _site
    cdef readonly BaseCommState _comm_state
    cdef readonly Call _completed
    cdef readonly tuple _arguments
    cdef readonly dict _keywords
    cdef readonly int64_t sent, received
    cdef readonly int requests
    cdef readonly bint _failed
    cdef void* frame
    cdef uint32_t number, collective
    cdef uint16_t thread
    cdef int64_t began, latest
    cdef bint has_ended     # `latest` will do as its end
    cdef int partner, label


@cython.final
cdef class Message:
    cdef readonly BaseCommState _comm_state
    cdef readonly int peer, tag
    cdef readonly int64_t size
    cdef readonly bint _is_internal
    cdef bint is_received
    cdef int64_t moment
    cdef uint32_t serial, within, posted_in


cdef class Observer:
    cdef bint wants_internals, wants_arguments

    cdef int begin(self, Call call) except -1
    cdef int end(self, Call call) except -1
    cdef int message(self, Message message) except -1
    cdef int completed(self, Call call, Call origin) except -1


cdef bint is_on, wants_arguments, is_paused
cdef object tools_lock      # with no GIL, threads take turns in the observers and all that they keep

cdef Thread* this_thread() noexcept
cdef Thread mute() noexcept
cdef void unmute(Thread former) noexcept
cdef Call new_call(Site site, Thread* thread)
cdef int announce_begin(Call call) except -1
cdef int announce_end(Call call) except -1
cdef void set_origin(Operation operation, Call call) noexcept
cdef Roll roll_of(BaseCommState comm_state)
