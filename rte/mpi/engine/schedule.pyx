"""Takes the steps of a collective, as far as they go without waiting."""

from libc.string cimport memset

from . cimport clock, protocol
from .core cimport Frame, announce, engine
from .layout cimport copy, part
from .system cimport store_release

cdef Schedule* in_python = NULL


cdef void resume(Schedule* schedule) noexcept nogil:
    cdef Span left, target
    cdef Step* step
    schedule.task.pending += 1  # or a transfer that ends at once would make us runnable
    while schedule.step != schedule.end:
        step = schedule.step
        if step.action == SEND:
            if schedule.log != NULL:
                log(schedule, NULL)
            send(schedule)
        elif step.action == RECEIVE:
            if schedule.log != NULL:
                log(schedule, &schedule.transfers[schedule.used])
            protocol.receive(next_transfer(schedule, step.peer, &step.target))
        elif step.action == COPY:
            left, target = operand(schedule, &step.left), operand(schedule, &step.target)
            copy(&left, &target)
        elif step.action == WAIT:
            if schedule.task.pending > 1:
                schedule.task.pending -= 1
                return
            if schedule.log != NULL:
                log_arrivals(schedule)
            schedule.used = 0
        elif schedule.kernel == NULL:
            hand_to_python(schedule)
            return
        else:
            schedule.kernel(
                operand(schedule, &step.target).base,
                operand(schedule, &step.left).base,
                operand(schedule, &step.right).base,
                step.size,
            )
        schedule.step += 1
    schedule.task.pending = 0
    store_release(&schedule.done, 1)
    announce()


cdef void resume_runnable() noexcept nogil:
    cdef Task* task
    while engine.runnable != NULL:
        task = engine.runnable
        engine.runnable = task.next
        if task.then != NULL:
            task.then(task)
        else:
            resume(<Schedule*>task)


cdef Span operand(Schedule* schedule, Operand* place) noexcept nogil:
    return part(&schedule.slots[place.slot], place.offset, schedule.step.size)


cdef void send(Schedule* schedule) noexcept nogil:
    cdef Step* step = schedule.step
    # Within its own group of an intercommunicator, a rank's number follows the remote group's.
    cdef int source = schedule.rank + schedule.remote_size * (step.peer >= schedule.remote_size)
    cdef Frame frame = Frame(0, 0, 0, 0, source, schedule.tag, schedule.context, 0)
    cdef Span data = operand(schedule, &step.left)
    if not protocol.send_at_once(schedule.peers[step.peer], &frame, &data):
        protocol.send(next_transfer(schedule, source, &step.left), False)


cdef Transfer* next_transfer(Schedule* schedule, int source, Operand* place) noexcept nogil:
    cdef Transfer* transfer = &schedule.transfers[schedule.used]
    memset(transfer, 0, sizeof(Transfer))
    transfer.frame = Frame(0, 0, 0, 0, source, schedule.tag, schedule.context, 0)
    transfer.data = operand(schedule, place)
    transfer.peer = schedule.peers[schedule.step.peer]
    transfer.task = &schedule.task
    schedule.task.pending += 1
    schedule.used += 1
    return transfer


cdef void log(Schedule* schedule, Transfer* receive) noexcept nogil:
    """Note the message of the step that is about to be taken."""
    cdef Peer* peer = schedule.peers[schedule.step.peer]
    schedule.log[schedule.logged] = Passage(
        clock.read(), schedule.step.size, peer, receive, peer.serial_out + 1
    )
    schedule.logged += 1


cdef void log_arrivals(Schedule* schedule) noexcept nogil:
    """Complete the notes of the round that has just ended."""
    cdef Passage* passage = schedule.log + schedule.logged
    cdef Step* step = schedule.step
    cdef int64_t now = clock.read()
    while passage != schedule.log and step[-1].action != WAIT:
        step -= 1
        passage -= step.action in (SEND, RECEIVE)
        if step.action == RECEIVE:
            passage.time, passage.serial = now, passage.receive.serial


cdef void hand_to_python(Schedule* schedule) noexcept nogil:
    """The schedule keeps its extra count of pending until Python has taken the step."""
    global in_python
    schedule.next_in_python, in_python = in_python, schedule
    store_release(&engine.needs_python, True)
    announce()


cdef Schedule* take_for_python() noexcept nogil:
    global in_python
    cdef Schedule* schedule = in_python
    if schedule != NULL:
        in_python = schedule.next_in_python
    return schedule
