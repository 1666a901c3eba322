"""Work that completes later: the state behind a Request."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport Py_XDECREF

from rte.mpi.binding cimport engine
from rte.mpi.binding.core cimport progress
from rte.mpi.binding.engine cimport ANY_SOURCE, ANY_TAG, load_acquire

cdef list orphans = []  # dropped in flight: the engine still points into them
cdef Py_ssize_t next_sweep = 0
cdef object orphans_lock = object()


cdef class Operation:
    """This base is done from the start. Subclasses, in Python too, override what they need.

    One whose `is_done` can turn true other than by a message must then call `progress.wake`.
    """

    def __cinit__(self):
        self.active = True

    def __del__(self):
        if self.was_interrupted and self.can_give_back and self.active:
            self.withdraw()  # as in `comm.irecv().wait()`: nobody can wait for it again
        if self.done != NULL and not load_acquire(self.done):
            self.stop_borrowing()
            shelter(self)

    def __dealloc__(self):
        Py_XDECREF(self.origin)

    cpdef start(self):
        """Begin, or if persistent begin again."""
        self.active = True

    cpdef bint is_done(self) except -1:
        return self.done == NULL or load_acquire(self.done)

    cpdef report(self, Status status):
        """Describe the outcome. It may be asked more than once."""
        status.fill(ANY_SOURCE, ANY_TAG, 0)

    cpdef object finish(self):
        """Let go of the buffers, and return the object received or raise the error. Called once."""

    cpdef cancel(self):
        """Try to end early."""

    cpdef withdraw(self):
        """The caller has met an exception: cancel, give back any message, and let go of buffers."""
        self.cancel()

    cpdef forgo_result(self):
        """Nobody will look at what `finish` returns."""

    cdef int proceed_in_background(self) except -1:
        """It has started, and the program is about to go on without waiting for it."""
        engine.progress_in_background(0)
        return 0

    cdef void stop_borrowing(self) noexcept:
        """It goes on with no owner."""

    def abandon(self):
        """The user has freed the request."""

    def waits(self):
        """What is still outstanding, each as ``(kind, endpoint or None, tag or None, bytes)``."""
        return []

    cdef int wait_until_done(self, str call) except -1:
        if self.done != NULL:
            return progress.wait(self.done, 0, self, call)
        return self.wait_for_events(call)

    cdef void give_up(self) noexcept:
        """It is held up, and has no request that could stay pending."""

    cdef object held_up_error(self):
        raise NotImplementedError

    cdef int wait_for_events(self, str call) except -1:
        cdef uint64_t seen = load_acquire(&engine.events)
        while not self.is_done():
            progress.wait(&engine.events, seen, self, call)
            seen = load_acquire(&engine.events)
        return 0

    cpdef object wait(self, Status status=None, str call=""):
        """The second half of a blocking call. An interrupted one is withdrawn."""
        cdef bint is_finishing = False
        try:
            self.wait_until_done(call)
            while self.is_held_up:
                self.give_up()
                self.wait_until_done(call)
            if self.can_give_back:  # or a handler would raise as we return, and drop the message
                PyErr_CheckSignals()
            if status is not None:
                self.report(status)
            self.active, is_finishing = False, True
            return self.finish()
        except BaseException:
            if self.was_interrupted or not is_finishing:
                self.withdraw()
                if is_finishing and status is not None:
                    self.report(status)
            raise


cdef class Batch(Operation):
    """Batch(parts): operations that complete as one. The first gives the status."""

    def __init__(self, parts):
        self.parts = list(parts)

    cpdef start(self):
        """Begin again. Starting the parts is the caller's business."""
        self.active, self.first_pending = True, 0

    cpdef bint is_done(self) except -1:
        cdef Py_ssize_t i
        cdef Operation part
        for i in range(self.first_pending, len(self.parts)):
            self.first_pending, part = i, <Operation>self.parts[i]
            if not part.is_done():
                self.is_held_up = False
                return False
            if part.is_held_up:
                self.is_held_up = True
                return True
        self.is_held_up = False
        return True

    cdef object held_up_error(self):
        return (<Operation>self.parts[self.first_pending]).held_up_error()

    cpdef report(self, Status status):
        (self.parts[0] if self.parts else Operation()).report(status)

    cpdef object finish(self):
        for part in self.parts:
            part.finish()

    cpdef cancel(self):
        for part in self.parts:
            part.cancel()

    cpdef withdraw(self):
        for part in self.parts:
            part.withdraw()

    cdef int proceed_in_background(self) except -1:
        for part in self.parts:
            (<Operation>part).proceed_in_background()
        return 0

    def waits(self):
        return [wait for part in self.parts for wait in part.waits()]


cdef void shelter(Operation orphan) noexcept:
    global orphans, next_sweep
    cdef Operation other
    with cython.critical_section(orphans_lock):
        if len(orphans) >= next_sweep:
            orphans = [other for other in orphans if not load_acquire(other.done)]
            next_sweep = 2 * len(orphans)
        orphans.append(orphan)
