"""One-sided operations that their origin cannot do itself, as orders to the target.

Whichever thread moves the target's messages carries them out, under the engine's lock. They need
no Python, so they are served while the program holds the GIL, and after it has ended. One is taken
at a time, which keeps each origin's in sequence: the answer to FLUSH vouches for all before it.
"""

from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from . cimport guard as guards
from . cimport protocol
from .collective cimport kernel_for
from .core cimport Continuation, Frame, Task, allocate
from .guard cimport NOBODY, Update
from .layout cimport Run, Span, plain, unpack

cdef struct Job:            # one order, from its arrival to its answer
    Task task               # first, so that a runnable Task is its Job
    Transfer transfer       # the one under way
    Server* server
    int origin
    Order* order
    Span target
    char* operand           # of an UPDATE, if it is not enclosed
    char* before


cdef Job* new_job(Server* server) noexcept nogil:
    cdef Job* job = <Job*>allocate(sizeof(Job))
    memset(job, 0, sizeof(Job))
    job.server = server
    return job


cdef void discard(Task* task) noexcept nogil:
    cdef Job* job = <Job*>task
    free(job.order)
    free(job.operand)
    free(job.before)
    free(job)


cdef Transfer* prepare(Job* job, int source, int tag, Span data, Continuation then) noexcept nogil:
    memset(&job.transfer, 0, sizeof(Transfer))
    job.transfer.frame = Frame(0, 0, 0, 0, source, tag, job.server.context, 0)
    job.transfer.peer = job.server.peers[job.origin]
    job.transfer.data, job.transfer.task = data, &job.task
    job.task.pending, job.task.then = 1, then
    return &job.transfer


cdef void answer(Job* job, Span data) noexcept nogil:
    protocol.send(prepare(job, job.server.rank, job.order.tag + 1, data, discard), False)


cdef void listen(Server* server) noexcept nogil:
    server.listening = prepare(new_job(server), ANYONE, ORDER, plain(NULL, 0), take)
    server.listening.allocates = True
    protocol.receive(server.listening)


cdef void take(Task* task) noexcept nogil:
    """An order has come. Get its operand, if it has one."""
    cdef Job* job = <Job*>task
    if job.transfer.cancelled:
        discard(task)
        return
    cdef Server* server = job.server
    cdef Order* order = <Order*>job.transfer.data.base
    cdef Shape* shape = <Shape*>(order + 1) if order.shapes_size else NULL
    job.order, job.origin, server.listening = order, order.origin, NULL
    if shape != NULL:
        link_shapes(shape)
    job.target = Span(server.base + order.offset, shape, 0, order.size)
    if (order.size and server.guard.extents != NULL
            and not guards.is_attached(&server.guard, order.touched, shape != NULL)):
        job.target, server.refused[job.origin] = plain(NULL, 0), True
    if order.enclosed:
        carry_out(task)
        return
    cdef Span space = job.target
    if order.verb == UPDATE:
        job.operand = <char*>allocate(order.operand_size)
        space = plain(job.operand, order.operand_size)
    protocol.receive(prepare(job, job.origin, order.tag, space, carry_out))


cdef void carry_out(Task* task) noexcept nogil:
    cdef Job* job = <Job*>task
    cdef Server* server = job.server
    cdef Order* order = job.order
    cdef char* enclosure = <char*>(order + 1) + order.shapes_size
    cdef int origin = job.origin
    listen(server)
    if order.verb == GET:
        answer(job, job.target)
    elif order.verb == UPDATE:
        accumulate(job, enclosure if order.enclosed else job.operand)
    elif order.verb == FLUSH:
        order.offset = server.rank
        answer(job, plain(&order.offset, sizeof(order.offset) * server.refused[origin]))
        server.refused[origin] = False
    else:
        if order.verb == UNLOCK:
            release(server, &server.guard, server.rank)
        elif order.verb != PUT:
            if guards.lock_or_queue(&server.guard, origin, order.verb == LOCK_EXCLUSIVE):
                grant(server, origin, server.rank)
        elif order.enclosed:
            unpack(&job.target, 0, enclosure, job.target.size)
        discard(task)


cdef void accumulate(Job* job, char* operand) noexcept nogil:
    cdef Order* order = job.order
    cdef Span before
    cdef Update change = Update(
        order.effect, kernel_for(order.operation, order.element), operand, NULL
    )
    if order.fetches:
        job.before = <char*>allocate(max(job.target.size, 1))
        before, change.before = plain(job.before, job.target.size), &before
    guards.update(&job.server.guard, NULL, &job.target, &change)
    if order.fetches:
        answer(job, before)
    else:
        discard(&job.task)


cdef void release(Server* server, Guard* guard, int owner) noexcept nogil:
    """Give up a hold on the owner's lock, and tell those who get it next."""
    guards.unlock(guard)
    cdef int rank
    while (rank := guards.admit_next(guard)) != NOBODY:
        grant(server, rank, owner)


cdef void grant(Server* server, int rank, int owner) noexcept nogil:
    cdef Job* job = new_job(server)
    job.origin = rank
    protocol.send(prepare(job, owner, GRANTED, plain(NULL, 0), discard), False)


# A datatype travels as its tree of shapes, depth first. The origin's pointers stay in it only to
# mark which runs have a piece, and which share the piece of the run before.

cdef int64_t write_shapes(const Shape* shape, char* place) noexcept nogil:
    """Return the size. With NULL for a `place`, only measure."""
    cdef int64_t i, size = sizeof(Shape) + shape.count * sizeof(Run)
    cdef Shape* last = NULL
    if place != NULL:
        memcpy(place, shape, sizeof(Shape))
        memcpy(place + sizeof(Shape), shape.runs, size - sizeof(Shape))
    for i in range(shape.count):
        if shape.runs[i].piece != NULL and shape.runs[i].piece != last:
            last = shape.runs[i].piece
            size += write_shapes(last, place + size if place != NULL else NULL)
    return size


cdef Shape* link_shapes(Shape* shape) noexcept nogil:
    """Make the pointers true, and return the end."""
    cdef int64_t i
    cdef Shape* mark = NULL
    cdef Shape* piece = NULL
    shape.runs = <Run*>(shape + 1)
    cdef Shape* end = <Shape*>(shape.runs + shape.count)
    for i in range(shape.count):
        if shape.runs[i].piece == NULL:
            continue
        if shape.runs[i].piece != mark:
            mark, piece = shape.runs[i].piece, end
            end = link_shapes(piece)
        shape.runs[i].piece = piece
    return end
