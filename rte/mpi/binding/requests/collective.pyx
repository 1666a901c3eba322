"""A collective in progress: the engine's schedule, and what keeps its buffers alive."""

cimport cython
from cpython.buffer cimport PyBUF_WRITE
from cpython.mem cimport PyMem_Free
from cpython.memoryview cimport PyMemoryView_FromMemory, PyMemoryView_GET_BUFFER

from rte.mpi.binding cimport collective, engine
from rte.mpi.binding.buffers.region cimport Region
from rte.mpi.binding.collective cimport Piece, Step
from rte.mpi.binding.core cimport progress
from rte.mpi.binding.core.endpoint cimport plugins
from rte.mpi.binding.core.handle cimport FREE_THREADED
from rte.mpi.binding.engine cimport Span, Transfer, load_acquire

from rte.mpi.base.constants import ERR_TRUNCATE
from rte.mpi.binding.core import clock, process

cdef enum:
    BRIEF = 64 * 1024  # collectives that move less keep the GIL while they start

# Any thread may run a reduction in Python, and has only a borrowed pointer to its collective.
# With no GIL, the owner could be dropping the last reference at that moment.
cdef set reducing_in_python = set()


cdef class Reducer:
    """Combines packed operands. This base runs a compiled kernel; Python overrides `reduce`."""

    @staticmethod
    def compiled(str operation, str element):
        """The reducer for a predefined operation, or None if it is not defined on the element."""
        cdef Reducer reducer = Reducer()
        reducer.kernel = engine.find_kernel(operation.encode(), element.encode())
        return reducer if reducer.kernel != NULL else None

    def reduce(self, target, left, right):
        """``target = left op right``, on memoryviews. The target may be either operand."""
        cdef Py_buffer* result = PyMemoryView_GET_BUFFER(target)
        cdef void* first = PyMemoryView_GET_BUFFER(left).buf
        cdef void* second = PyMemoryView_GET_BUFFER(right).buf
        with nogil:
            self.kernel(result.buf, first, second, result.len)


@cython.final
@cython.no_gc
cdef class Collective(Operation):
    """rte.mpi.coll.prepare makes them."""

    def __dealloc__(self):
        if self.schedule != NULL:
            PyMem_Free(self.schedule.log)
            collective.schedule_free(self.schedule)

    def run(self):
        """The blocking form."""
        self.run_as("")

    cdef int run_as(self, str call) except -1:
        try:
            self.start()
            self.wait(None, call)
        except BaseException:
            if self.active and self.done != NULL:  # it goes on, without the caller's buffers
                with nogil:
                    collective.schedule_use_copies(self.schedule)
                self.source = self.target = None
            raise
        return 0

    cpdef start(self):
        if self.persistent:  # any other has waited as its buffers were read
            wait_for_device(self.source)
            wait_for_device(self.target)
            self.schedule.tag |= collective.PERSISTENT_TAG
        if plugins.tools != NULL:
            plugins.tools.collective_starts(self)
        if FREE_THREADED and self.reducer is not None and self.reducer.kernel == NULL:
            reducing_in_python.add(self)
        self.done, self.active, self.failure = &self.schedule.done, True, None
        if self.schedule.volume <= BRIEF:
            collective.schedule_start(self.schedule)
        elif plugins.simulator == NULL:
            start_lengthy(self)
        else:
            clock.compute(start_lengthy, self)
        if load_acquire(&engine.needs_caller):
            progress.serve()

    def reduce_in_python(self):
        """Take the step that the engine has handed over."""
        cdef const Step* step = self.schedule.step
        cdef Span target = collective.schedule_piece(self.schedule, &step.target)
        try:
            result = view(self, &step.target)
            left, right = view(self, &step.left), view(self, &step.right)
            clock.compute(self.reducer.reduce, result, left, right)
            if not engine.is_plain(&target):
                engine.unpack(&target, 0, <char*>PyMemoryView_GET_BUFFER(result).buf, target.size)
        except BaseException as error:  # kept for our own waiter; the other ranks must go on
            self.failure = self.failure or error
        with nogil:
            collective.schedule_reduced(self.schedule)

    cdef int proceed_in_background(self) except -1:
        collective.schedule_continue_in_background(self.schedule)
        return progress.serve()

    cpdef object finish(self):
        if FREE_THREADED and self.reducer is not None and self.reducer.kernel == NULL:
            reducing_in_python.discard(self)
        if self.schedule.log != NULL:
            plugins.tools.collective_finished(self)
        if not self.persistent:
            self.source = self.target = None
        if engine.is_broken_off(self.schedule.completion.fault):
            raise self.comm_state.failure(self.schedule.completion.fault)
        if self.failure is not None:
            raise self.failure
        if self.schedule.completion.fault:
            raise self.comm_state.fail(
                ERR_TRUNCATE, "a rank did not send what this one expected: the counts differ"
            )

    def waits(self):
        cdef Transfer* transfer
        cdef Py_ssize_t i
        outstanding = []
        for i in range(self.schedule.used):
            transfer = &self.schedule.transfers[i].transfer
            if not transfer.done:
                kind = "send" if transfer.sends else "recv"
                peer = process.numbered(transfer.peer.number)
                outstanding.append((kind, peer, None, transfer.data.size))
        return outstanding


cdef int start_lengthy(Collective operation) except -1:
    with nogil:
        collective.schedule_start(operation.schedule)
    return 0


cdef Collective spare = None  # making and finalizing one costs as much as a small call's steps


cdef Collective new_collective():
    global spare
    cdef Collective taken = spare
    if taken is None:
        return Collective.__new__(Collective)
    spare = None
    return taken


cdef int run(Collective prepared, str call) except -1:
    """The blocking form, for one that the caller has no further use for."""
    global spare
    prepared.run_as(call)
    if not FREE_THREADED and prepared.origin == NULL and prepared.schedule.log == NULL:
        collective.schedule_free(prepared.schedule)
        prepared.schedule, prepared.done = NULL, NULL
        prepared.comm_state = prepared.reducer = None
        spare = prepared
    return 0


cdef int wait_for_device(object regions) except -1:
    if type(regions) is list:
        for region in <list>regions:
            wait_for_device(region)
    elif regions is not None and (<Region>regions).span.memory != NULL:
        regions.wait_until_ready()
    return 0


cdef object view(Collective of, const Piece* piece):
    """Of a copy, if the piece is on a device."""
    cdef Span span = collective.schedule_piece(of.schedule, piece)
    if engine.is_plain(&span):
        return PyMemoryView_FromMemory(span.base, span.size, PyBUF_WRITE)
    cdef bytearray copy = bytearray(span.size)
    engine.pack(&span, 0, copy, span.size)
    return memoryview(copy)
