"""Tells rte.tools.sampler which thread to look at, and which MPI call that thread is in."""

cimport cython
from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState_Get
from libc.stdlib cimport calloc

from _thread import get_native_id

from rte.mpi.hooks.events cimport REGION, Call, Observer

cdef extern from *:
    """#define store(word, value) __atomic_store_n(word, value, __ATOMIC_RELAXED)"""
    void store(size_t* word, size_t value)

cdef enum:
    THREAD_STATE, TASK, CALL_NAME, WORDS


@cython.final
cdef class Focus(Observer):
    """It follows the thread that makes most of the calls, by Boyer and Moore's majority vote."""

    cdef size_t* words      # never freed: after a failure, the sampler outlives the interpreter
    cdef int thread
    cdef long lead

    def __init__(self):
        self.words = <size_t*>calloc(WORDS, sizeof(size_t))
        if self.words == NULL:
            raise MemoryError
        self.follow_caller()

    @property
    def address(self):
        return <size_t>self.words

    cdef int follow_caller(self) except -1:
        store(self.words + THREAD_STATE, <size_t>PyThreadState_Get())
        store(self.words + TASK, get_native_id())
        return 0

    cdef int begin(self, Call call) except -1:
        if call._site.traits & REGION:
            return 0
        self.lead += 1 if call.thread == self.thread else -1
        if self.lead < 0:
            self.thread, self.lead = call.thread, 1
            self.follow_caller()
        if call.thread == self.thread:
            store(self.words + CALL_NAME, <size_t><PyObject*>call._site.name)
        return 0

    cdef int end(self, Call call) except -1:
        if call.thread == self.thread:
            store(self.words + CALL_NAME, 0)
        return 0
