"""Fills the engine's cache with the plans that `planning` writes."""

from libc.stdint cimport INT32_MAX, int64_t

from rte.mpi.binding cimport collective
from rte.mpi.binding.collective cimport Blocks, Piece, Plan, Step, Which
from rte.mpi.binding.engine cimport plain

from rte.mpi.coll import plan as language
from rte.mpi.coll import planning

cdef dict ACTIONS = {
    language.SEND: collective.STEP_SEND,
    language.RECEIVE: collective.STEP_RECEIVE,
    language.SEND_IF_ANY: collective.STEP_SEND_IF_ANY,
    language.RECEIVE_IF_ANY: collective.STEP_RECEIVE_IF_ANY,
    language.COPY: collective.STEP_COPY,
    language.REDUCE: collective.STEP_REDUCE,
    language.WAIT: collective.STEP_WAIT,
}
cdef dict SLOTS = {
    language.NONE: collective.SLOT_NONE,
    language.INPUT: collective.SLOT_IN,
    language.OUTPUT: collective.SLOT_OUT,
    language.SCRATCH: collective.SLOT_SCRATCH,
}
cdef int64_t misses = 0


def usage():
    """The number of plans written so far, and the bytes of those that are kept."""
    return misses, collective.plan_cache_bytes()


def pin_plans(BaseCommState state not None):
    """Write the plans that C may need once Python has gone. Those with a root have root 0."""
    cdef int64_t[2] items
    cdef Blocks unused = Blocks(0, plain(NULL, 0), NULL)
    cdef Blocks source = Blocks(1, plain(&items[0], sizeof(int64_t)), NULL)
    cdef Blocks target = Blocks(1, plain(&items[1], sizeof(int64_t)), NULL)
    pin(state, collective.BARRIER, unused, unused)
    pin(state, collective.ALLREDUCE, source, target)
    pin(state, collective.ALLREDUCE, unused, target)
    if state.is_inter:
        return
    pin(state, collective.BCAST, source, unused)
    pin(state, collective.REDUCE, source, target if state.rank == 0 else unused)
    if state.rank == 0:
        pin(state, collective.REDUCE, unused, target)


cdef int pin(BaseCommState state, Which which, Blocks source, Blocks target) except -1:
    """For all sizes of an Allreduce, and for small data of the others."""
    cdef Call call = Call(which, 0, 0, source, target, 1, NULL, True)
    cdef int64_t most = write_plan(state, &call)
    while which == collective.ALLREDUCE and most < INT32_MAX:
        call.target.first.size = most + 1
        most = write_plan(state, &call)
    return 0


cdef int64_t write_plan(BaseCommState state, Call* call) except -1:
    """Returns the largest size that the plan serves."""
    global misses
    cdef Plan plan
    cdef Step* step
    cdef Py_ssize_t i
    size = collective.classify_call(state.communicator, call, &plan.key)
    written = planning.write_plan(
        language.Shape(
            name=collective.collective_name(call.collective).decode(),
            size=size,
            root=call.root,
            in_place=bool(plan.key.traits & collective.TRAIT_IN_PLACE),
            commutes=bool(plan.key.traits & collective.TRAIT_COMMUTES),
            strided=bool(plan.key.traits & collective.TRAIT_STRIDED),
            in_a_row=bool(plan.key.traits & collective.TRAIT_IN_A_ROW),
        ),
        (<object>state).place,
        (<object>state).topology,
    )
    plan.least, plan.most, plan.segment = written.least, written.most, written.segment
    plan.step_count, plan.scratch_count = len(written.steps), len(written.scratch)
    cdef bytearray memory = bytearray(
        plan.step_count * sizeof(Step) + plan.scratch_count * sizeof(Piece) + 1
    )
    plan.steps = step = <Step*><char*>memory
    for action, peer, target, left, right in written.steps:
        step.action, step.peer = ACTIONS[action], peer
        step.target, step.left, step.right = piece_of(target), piece_of(left), piece_of(right)
        step += 1
    plan.scratch = <Piece*>step
    for i, like in enumerate(written.scratch):
        plan.scratch[i] = piece_of(like)
    collective.add_plan(&plan)
    misses += 1
    return plan.most


cdef Piece piece_of(object piece) except *:
    slot, first, count, share, shares, parts = piece
    return Piece(SLOTS[slot], first, count, share, shares, parts)
