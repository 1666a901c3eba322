"""Requests, and the ways to wait for them."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.sequence cimport PySequence_Check
from libc.stdint cimport uint64_t

from rte.mpi.binding cimport engine
from rte.mpi.binding.core cimport progress
from rte.mpi.binding.core.comm_state cimport check_running
from rte.mpi.binding.core.endpoint cimport plugins
from rte.mpi.binding.core.handle cimport refer, state_in
from rte.mpi.binding.engine cimport ANY_SOURCE, ANY_TAG, load_acquire
from rte.mpi.binding.requests.status cimport Status

from rte.mpi.base import errors
from rte.mpi.base.constants import UNDEFINED, ERR_IN_STATUS, ERR_PROC_FAILED_PENDING, ERR_REQUEST
from rte.mpi.binding.core.handle import predefine

cdef enum:  # the bits of a manner
    WAIT = 1    # block, then complete
    TEST = 2    # complete what is done
    PEEK = 4    # only look
    LOAD = 8    # and unpickle what has come


cdef class Request(Handle):
    """A nonblocking operation. The lower-case methods also return the object received."""

    _kind = "REQUEST"

    def __await__(self):
        """Like ``wait``, in asyncio. Cancelling the task cancels the operation."""
        from rte.mpi.binding.requests.awaiting import Awaiter  # it imports asyncio

        return Awaiter(self)

    # As a coroutine, a request hears of a task that is cancelled before its first step.

    def send(self, value):
        """For asyncio: take a step as a coroutine."""
        return next(self.__await__())

    def throw(self, error, value=None, traceback=None):
        """For asyncio: raise an exception in the coroutine."""
        self.__await__().throw(error, value, traceback)

    def close(self):
        """For asyncio: do nothing."""

    def __eq__(self, other):
        return Handle.__eq__(self, other)

    def __hash__(self):
        """``asyncio.gather`` needs one."""
        if state_in(self) is None:
            raise TypeError("a null request is unhashable")
        return hash(id(state_in(self)))

    def Wait(self, Status status=None):
        """Wait until the operation is done."""
        one(self, status, WAIT, "Wait")
        return True

    def Test(self, Status status=None):
        """Tell whether the operation is done, and if so complete the request."""
        return one(self, status, TEST, None) is not PENDING

    def Get_status(self, Status status=None):
        """Tell whether the operation is done, and leave the request as it is."""
        return one(self, status, PEEK, None) is not PENDING

    @classmethod
    def Waitany(cls, requests, Status status=None):
        """Wait for one request and return its index, or UNDEFINED if none is active."""
        return any_of(requests, status, WAIT, "Waitany")[0]

    @classmethod
    def Testany(cls, requests, Status status=None):
        """Complete one request if any is done, and return ``(index, flag)``."""
        return any_of(requests, status, TEST, None)[:2]

    @classmethod
    def Get_status_any(cls, requests, Status status=None):
        """Like Testany, but leave the requests as they are."""
        return any_of(requests, status, PEEK, None)[:2]

    @classmethod
    def Waitall(cls, requests, statuses=None):
        """Wait for all the requests."""
        all_of(requests, statuses, WAIT, "Waitall")
        return True

    @classmethod
    def Testall(cls, requests, statuses=None):
        """Complete the requests if all are done, and tell whether they were."""
        return all_of(requests, statuses, TEST, None) is not None

    @classmethod
    def Get_status_all(cls, requests, statuses=None):
        """Like Testall, but leave the requests as they are."""
        return all_of(requests, statuses, PEEK, None) is not None

    @classmethod
    def Waitsome(cls, requests, statuses=None):
        """Wait for at least one request. Return the indices of all done, or None if none is active."""
        return some_of(requests, statuses, WAIT, "Waitsome")[0]

    @classmethod
    def Testsome(cls, requests, statuses=None):
        """Complete the requests that are done. Return their indices, or None if none is active."""
        return some_of(requests, statuses, TEST, None)[0]

    @classmethod
    def Get_status_some(cls, requests, statuses=None):
        """Like Testsome, but leave the requests as they are."""
        return some_of(requests, statuses, PEEK, None)[0]

    def Cancel(self):
        """Try to cancel the operation. It must still be completed; its status tells the outcome."""
        check_running()
        (<Operation>self._live()).cancel()

    def Free(self):
        """Give up the request. The operation goes on."""
        operation = self._live()
        refer(self, None, NULL_NUMBER)
        (<Operation>operation).was_interrupted = False
        operation.abandon()

    def wait(self, Status status=None):
        """Wait until the operation is done, and return its object."""
        return one(self, status, WAIT | LOAD, "wait")

    def test(self, Status status=None):
        """Like Test, and return ``(flag, object)``."""
        result = one(self, status, TEST | LOAD, None)
        return (False, None) if result is PENDING else (True, result)

    def get_status(self, Status status=None):
        """The same as Get_status."""
        return self.Get_status(status)

    @classmethod
    def waitany(cls, requests, Status status=None):
        """Like Waitany, and return ``(index, object)``."""
        return any_of(requests, status, WAIT | LOAD, "waitany")[::2]

    @classmethod
    def testany(cls, requests, Status status=None):
        """Like Testany, and return ``(index, flag, object)``."""
        return any_of(requests, status, TEST | LOAD, None)

    @classmethod
    def get_status_any(cls, requests, Status status=None):
        """The same as Get_status_any."""
        return cls.Get_status_any(requests, status)

    @classmethod
    def waitall(cls, requests, statuses=None):
        """Like Waitall, and return the objects."""
        return all_of(requests, statuses, WAIT | LOAD, "waitall")

    @classmethod
    def testall(cls, requests, statuses=None):
        """Like Testall, and return ``(flag, objects)``."""
        results = all_of(requests, statuses, TEST | LOAD, None)
        return results is not None, results

    @classmethod
    def get_status_all(cls, requests, statuses=None):
        """The same as Get_status_all."""
        return cls.Get_status_all(requests, statuses)

    @classmethod
    def waitsome(cls, requests, statuses=None):
        """Like Waitsome, and return ``(indices, objects)``."""
        return some_of(requests, statuses, WAIT | LOAD, "waitsome")

    @classmethod
    def testsome(cls, requests, statuses=None):
        """Like Testsome, and return ``(indices, objects)``."""
        return some_of(requests, statuses, TEST | LOAD, None)

    @classmethod
    def get_status_some(cls, requests, statuses=None):
        """The same as Get_status_some."""
        return cls.Get_status_some(requests, statuses)

    def cancel(self):
        """The same as Cancel."""
        self.Cancel()


cdef class Prequest(Request):
    """A persistent request: an operation that can be started again and again."""

    def __cinit__(self, request=None):
        if state_in(self) is not None and not state_in(self).persistent:
            raise TypeError("cannot make a Prequest of a request that is not persistent")

    def Start(self):
        """Start the operation."""
        check_running()
        cdef Operation operation = self._live()
        if operation.active:
            raise errors.error(ERR_REQUEST, "the request is still active; wait for it first")
        operation.start()
        operation.proceed_in_background()

    @classmethod
    def Startall(cls, requests):
        """Start each of the operations."""
        for request in requests:
            (<Prequest?>request).Start()

    def Pready(self, int partition):
        """Let a partition of a partitioned send go."""
        partitioned(self, "mark_ready")([partition])

    def Pready_range(self, int partition_low, int partition_high):
        """Let these partitions go, the last included."""
        partitioned(self, "mark_ready")(range(partition_low, partition_high + 1))

    def Pready_list(self, partitions):
        """Let these partitions go."""
        partitioned(self, "mark_ready")(partitions)

    def Parrived(self, int partition):
        """Tell whether a partition of a partitioned receive has come."""
        arrived = partitioned(self, "has_arrived")
        progress.poll()
        if arrived(partition):
            return True
        progress.be_polite()
        return False


cdef object partitioned(Prequest request, str method):
    check_running()
    found = getattr(request._live(), method, None)
    if found is None:
        raise errors.error(
            ERR_REQUEST, "Pready takes a request from Psend_init, and Parrived one from Precv_init"
        )
    return found


REQUEST_NULL = predefine("REQUEST_NULL", Request())


cpdef Request request_for(Operation operation):
    """A request for an operation that has started, or with None for one that is done."""
    if operation is not None:
        operation.proceed_in_background()
    if operation is not None and operation.can_give_back:
        try:
            PyErr_CheckSignals()  # or a handler would raise as we return, and drop the request
        except BaseException:
            operation.withdraw()
            raise
    cdef Request request = Request.__new__(Request)
    refer(request, operation if operation is not None else Operation.__new__(Operation), 0)
    return request


cpdef Prequest persistent_request_for(Operation operation):
    cdef Prequest request = Prequest.__new__(Prequest)
    operation.persistent, operation.active = True, False
    refer(request, operation, 0)
    return request


cdef object PENDING = object()


cdef inline Operation active_in(object request):
    if not isinstance(request, Request):
        raise errors.error(ERR_REQUEST, f"{request!r} is not a request", TypeError)
    cdef Operation operation = <Operation>state_in(<Request>request)
    return operation if operation is not None and operation.active else None


cdef object conclude(Request request, Status status, int manner):
    """Deal with a request that is done or inactive, and return its object."""
    cdef Operation operation = active_in(request)
    if operation is not None:
        with cython.critical_section(operation):  # of two threads, only one may finish it
            if operation.active:
                return conclude_active(request, operation, status, manner)
    if status is not None:
        status.fill(ANY_SOURCE, ANY_TAG, 0)


cdef inline object conclude_active(Request request, Operation operation, Status status, int manner):
    if operation.is_held_up:
        progress.poll()
        if not operation.is_done() or operation.is_held_up:
            raise leave_pending(operation, status)
    if not manner & (LOAD | PEEK):
        operation.forgo_result()
    if status is not None:
        operation.report(status)
    if manner == PEEK:
        return None
    operation.active = False
    if not operation.persistent:
        refer(request, None, NULL_NUMBER)
    if operation.origin != NULL:
        plugins.tools.concluded(operation)
    try:
        return operation.finish()
    except BaseException:
        if operation.was_interrupted:
            reopen(request, operation)
        raise


cdef object leave_pending(Operation operation, Status status):
    if status is not None:
        status.fill(ANY_SOURCE, ANY_TAG, 0)
        status.error = ERR_PROC_FAILED_PENDING
    return operation.held_up_error()


cdef void reopen(Request request, Operation operation) noexcept:
    """An exception keeps the object from the caller, so let it be waited for again."""
    if operation is not None and operation.can_give_back:
        refer(request, operation, 0)
        operation.active = operation.was_interrupted = True


cdef int note_interruption(object requests) except -1:
    for request in requests:
        if isinstance(request, Request) and (state := state_in(<Request>request)) is not None:
            (<Operation>state).was_interrupted = True
    return 0


cdef list conclude_each(list requests, object statuses, int manner):
    """Conclude all of them, even if one fails."""
    cdef list results = []
    cdef Status status = None
    cdef list operations = [active_in(request) for request in requests] if manner & LOAD else None
    cdef Py_ssize_t i
    failure = None
    while isinstance(statuses, list) and len(statuses) < len(requests):
        statuses.append(Status())
    for request in requests:
        if statuses is not None:
            status = statuses[len(results)] if len(results) < len(statuses) else None
        try:
            results.append(conclude(request, status, manner))
        except errors.Error as error:
            results.append(None)
            if status is not None:
                status.error = status.error or int(error)
            if failure is None:
                failure = errors.error(ERR_IN_STATUS, str(error))
                failure._is_handled = error._is_handled
        except BaseException as error:
            if operations is None:
                raise
            if active_in(request) is not None:
                for i in range(len(results)):
                    reopen(requests[i], operations[i])
                note_interruption(requests)
                raise
            results.append(None)
            failure = failure or error
    if failure is not None:
        raise failure
    return results


cdef int wait_for(Operation operation, object requests, str call) except -1:
    try:
        operation.wait_until_done(call)
        return PyErr_CheckSignals()
    except BaseException:
        note_interruption(requests)
        raise


cdef object one(Request request, Status status, int manner, str call):
    cdef Operation operation = active_in(request)
    if operation is not None and not operation.is_done():
        check_running()
        if manner & WAIT:
            wait_for(operation, (request,), call)
        else:
            progress.poll()
            if not operation.is_done():
                progress.be_polite()
                return PENDING
    return conclude(request, status, manner)


cdef list all_of(object given, object statuses, int manner, str call):
    cdef list requests = list(given)
    cdef Operation operation
    check_running()
    if not manner & WAIT:
        progress.poll()
    elif plugins.simulator != NULL:
        plugins.simulator.wait(NULL, 0, ([active_in(request) for request in requests], call))
    for request in requests:
        operation = active_in(request)
        if operation is None or operation.is_done():
            continue
        if not manner & WAIT:
            progress.be_polite()
            return None
        wait_for(operation, requests, call)
    return conclude_each(requests, statuses, manner)


cdef list find_done(object requests, bint first_only, str call):
    """The indices of those done, or None if none is active. With a `call` to name, wait for one."""
    cdef Operation operation
    cdef list done = []
    cdef bint any_active
    cdef uint64_t seen
    cdef Py_ssize_t index
    check_running()
    if not PySequence_Check(requests):  # an iterator would seem empty after the first wait
        raise errors.error(
            ERR_REQUEST, "give the requests as a sequence, such as a list", TypeError
        )
    progress.poll()
    while True:
        seen, any_active = load_acquire(&engine.events), False
        for index, request in enumerate(requests):
            operation = active_in(request)
            any_active |= operation is not None
            if operation is not None and operation.is_done():
                done.append(index)
                if first_only:
                    break
        if done or not any_active:
            return done or None
        if call is None:
            progress.be_polite()
            return done
        try:
            progress.wait(&engine.events, seen, requests, call)
            PyErr_CheckSignals()
        except BaseException:
            note_interruption(requests)
            raise


cdef tuple any_of(object requests, Status status, int manner, str call):
    done = find_done(requests, True, call)
    if done:
        try:
            return done[0], True, conclude(requests[done[0]], status, manner)
        except errors.Error as failure:
            failure._indices = done
            raise
    if done is None and status is not None:
        status.fill(ANY_SOURCE, ANY_TAG, 0)
    return UNDEFINED, done is None, None


cdef tuple some_of(object requests, object statuses, int manner, str call):
    done = find_done(requests, False, call)
    if done is None:
        return None, None
    try:
        return done, conclude_each([requests[index] for index in done], statuses, manner)
    except errors.Error as failure:
        failure._indices = done
        raise
