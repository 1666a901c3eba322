"""From the arguments of a collective on buffers to an operation that is ready to start."""

cimport cython
from libc.errno cimport ENOENT
from libc.stdint cimport int64_t
from libc.string cimport memset

from rte.mpi.binding cimport collective
from rte.mpi.binding.buffers.layout cimport Layout
from rte.mpi.binding.buffers.region cimport Region, parse
from rte.mpi.binding.collective cimport Blocks, Call, Communicator, Which
from rte.mpi.binding.core.comm_state cimport BaseCommState, state_of
from rte.mpi.binding.core.handle cimport Handle, state_in
from rte.mpi.binding.engine cimport PROC_NULL, part
from rte.mpi.binding.requests.collective cimport Collective, Reducer, new_collective, run
from rte.mpi.coll.arguments cimport (
    BlockList, blocks_in_a_row, is_absent, typed_blocks, varying_blocks,
)
from rte.mpi.coll.plan_cache cimport write_plan

from rte.mpi.base.constants import ERR_COUNT, ERR_NO_MEM
from rte.mpi.base.errors import error
from rte.mpi.coll import neighbours
from rte.mpi.context import placement
from rte.mpi.datatype.op import check_alike, check_same_type, reducer_for

cdef enum Form:
    EQUAL, VARYING, TYPED

cdef enum:
    REDUCERS_KEPT = 31


cpdef Collective barrier(Handle comm, int kind=0):
    """A call that is built on a barrier gives its own `kind`."""
    cdef Call call
    cdef Collective it = begin(comm, &call, collective.BARRIER)
    call.kind = kind
    return bind(it, &call)


cdef Collective bcast(Handle comm, buf, int root):
    cdef Call call
    cdef Collective it = begin(comm, &call, collective.BCAST)
    if is_root(it, &call, root):
        it.source = read(&call.source, buf, False, 1, EQUAL)
    elif root != PROC_NULL:
        it.target = read(&call.target, buf, True, 1, EQUAL)
    return bind(it, &call)


cdef Collective gather(Handle comm, sendbuf, recvbuf, int root, bint varying):
    cdef Call call
    cdef Collective it = begin(comm, &call, collective.GATHERV if varying else collective.GATHER)
    if is_root(it, &call, root):
        if not (it.comm_state.is_inter or is_absent(sendbuf)):
            it.source = read(&call.source, sendbuf, False, 1, EQUAL)
        it.target = read(&call.target, recvbuf, True, it.comm_state.remote_size, <Form>varying)
    elif root != PROC_NULL:
        it.source = read(&call.source, sendbuf, False, 1, EQUAL)
    return bind(it, &call)


cdef Collective scatter(Handle comm, sendbuf, recvbuf, int root, bint varying):
    cdef Call call
    cdef Collective it = begin(comm, &call, collective.SCATTERV if varying else collective.SCATTER)
    if is_root(it, &call, root):
        it.source = read(&call.source, sendbuf, False, it.comm_state.remote_size, <Form>varying)
        if not (it.comm_state.is_inter or is_absent(recvbuf)):
            it.target = read(&call.target, recvbuf, True, 1, EQUAL)
    elif root != PROC_NULL:
        it.target = read(&call.target, recvbuf, True, 1, EQUAL)
    return bind(it, &call)


cdef Collective allgather(Handle comm, sendbuf, recvbuf, bint varying):
    cdef Call call
    cdef Collective it = begin(
        comm, &call, collective.ALLGATHERV if varying else collective.ALLGATHER
    )
    if not is_in_place(it, sendbuf):
        it.source = read(&call.source, sendbuf, False, 1, EQUAL)
    it.target = read(&call.target, recvbuf, True, it.comm_state.remote_size, <Form>varying)
    return bind(it, &call)


cdef Collective alltoall(Handle comm, sendbuf, recvbuf):
    return exchange(comm, sendbuf, recvbuf, collective.ALLTOALL, EQUAL)


cpdef Collective alltoallv(Handle comm, sendbuf, recvbuf):
    return exchange(comm, sendbuf, recvbuf, collective.ALLTOALLV, VARYING)


cdef Collective alltoallw(Handle comm, sendbuf, recvbuf):
    return exchange(comm, sendbuf, recvbuf, collective.ALLTOALLW, TYPED)


cdef Collective exchange(Handle comm, sendbuf, recvbuf, Which which, Form form):
    cdef Call call
    cdef Collective it = begin(comm, &call, which)
    if not is_in_place(it, sendbuf):
        it.source = read(&call.source, sendbuf, False, it.comm_state.remote_size, form)
    it.target = read(&call.target, recvbuf, True, it.comm_state.remote_size, form)
    return bind(it, &call)


# Reductions

cdef Collective reduce(Handle comm, sendbuf, recvbuf, op, int root):
    cdef Call call
    cdef Collective it = begin(comm, &call, collective.REDUCE)
    if not is_root(it, &call, root):
        if root == PROC_NULL:
            return bind(it, &call)
        it.source = read(&call.source, sendbuf, False, 1, EQUAL)
    elif it.comm_state.is_inter:
        it.target = read(&call.target, recvbuf, True, 1, EQUAL)
    else:
        read_alike(it, &call, sendbuf, recvbuf)
    return bind_reduction(it, &call, op)


cdef Collective allreduce(Handle comm, sendbuf, recvbuf, op):
    cdef Call call
    cdef Collective it = begin(comm, &call, collective.ALLREDUCE)
    read_alike(it, &call, sendbuf, recvbuf)
    return bind_reduction(it, &call, op)


cdef Collective scan(Handle comm, sendbuf, recvbuf, op, bint inclusive):
    cdef Call call
    cdef Collective it = begin(comm, &call, collective.SCAN if inclusive else collective.EXSCAN)
    read_alike(it, &call, sendbuf, recvbuf)
    return bind_reduction(it, &call, op)


cdef Collective reduce_scatter_block(Handle comm, sendbuf, recvbuf, op):
    cdef Call call
    cdef Collective it = begin(comm, &call, collective.REDUCE_SCATTER_BLOCK)
    if is_in_place(it, sendbuf):
        it.source = it.target = read(&call.source, recvbuf, True, it.comm_state.size, EQUAL)
        call.target = Blocks(1, call.source.first, NULL)
    else:
        it.source = read(&call.source, sendbuf, False, it.comm_state.size, EQUAL)
        it.target = read(&call.target, recvbuf, True, 1, EQUAL)
        require_alike(it.source, it.target)
    return bind_reduction(it, &call, op)


cdef Collective reduce_scatter(Handle comm, sendbuf, recvbuf, counts, op):
    cdef Call call
    cdef Collective it = begin(comm, &call, collective.REDUCE_SCATTER)
    cdef Region target = parse(recvbuf, True, 1)
    cdef Region source = target if is_in_place(it, sendbuf) else parse(sendbuf, False, 1)
    if source.layout is not target.layout:
        check_same_type(source, target)
    if counts is None:
        counts = everyones(it.comm_state, target.count)
    cdef BlockList listed = blocks_in_a_row(source, counts, it.comm_state.size)
    own = listed.counts[it.comm_state.rank]
    if source is not target and own != target.count:
        detail = f"recvcounts give this rank {own} items, and its output has {target.count}"
        raise error(ERR_COUNT, detail, ValueError)
    it.source, it.target, call.source = source, target, listed.blocks()
    call.target = Blocks(1, part(&target.span, 0, own * target.layout.size), NULL)
    return bind_reduction(it, &call, op)


cdef object everyones(BaseCommState state, int64_t count):
    """The counts of a Reduce_scatter that was given none."""
    cdef Call call
    cdef Collective it = new_collective()
    it.comm_state = (<object>state).shadow("counts", local_only=True) if state.is_inter else state
    counts = memoryview(bytearray(state.size * sizeof(int64_t))).cast("q")
    counts[state.rank] = count
    memset(&call, 0, sizeof(Call))
    call.collective, call.kind = collective.ALLGATHER, collective.REDUCE_SCATTER
    it.target = read(&call.target, counts, True, state.size, EQUAL)
    run(bind(it, &call), "Reduce_scatter")
    return counts


# Among neighbours

cdef Collective neighbor_allgather(Handle comm, sendbuf, recvbuf, bint varying):
    cdef Call call
    cdef Collective it = begin(
        comm, &call, collective.NEIGHBOR_ALLGATHERV if varying else collective.NEIGHBOR_ALLGATHER
    )
    cdef Communicator* graph = with_topology(it.comm_state)
    if graph.has_destinations:
        it.source = read(&call.source, sendbuf, False, 1, EQUAL)
    if graph.has_sources or varying:
        it.target = read(&call.target, recvbuf, True, graph.indegree, <Form>varying)
    return bind(it, &call)


cdef Collective neighbor_alltoall(Handle comm, sendbuf, recvbuf):
    return swap(comm, sendbuf, recvbuf, collective.NEIGHBOR_ALLTOALL, EQUAL)


cdef Collective neighbor_alltoallv(Handle comm, sendbuf, recvbuf):
    return swap(comm, sendbuf, recvbuf, collective.NEIGHBOR_ALLTOALLV, VARYING)


cdef Collective neighbor_alltoallw(Handle comm, sendbuf, recvbuf):
    return swap(comm, sendbuf, recvbuf, collective.NEIGHBOR_ALLTOALLW, TYPED)


cdef Collective swap(Handle comm, sendbuf, recvbuf, Which which, Form form):
    """A count for each neighbour asks nothing of the buffer if there is none."""
    cdef Call call
    cdef Collective it = begin(comm, &call, which)
    cdef Communicator* graph = with_topology(it.comm_state)
    if graph.has_destinations or form != EQUAL:
        it.source = read(&call.source, sendbuf, False, graph.outdegree, form)
    if graph.has_sources or form != EQUAL:
        it.target = read(&call.target, recvbuf, True, graph.indegree, form)
    return bind(it, &call)


cdef Communicator* with_topology(BaseCommState state) except NULL:
    cdef Communicator* comm = state.communicator
    if not comm.topology:
        topology = neighbours.topology_of(state)
        comm.indegree, comm.outdegree = len(topology.sources), len(topology.destinations)
        comm.has_sources = topology.sources.count(PROC_NULL) < comm.indegree
        comm.has_destinations = topology.destinations.count(PROC_NULL) < comm.outdegree
        comm.topology = placement.number_of_neighbourhood(
            topology.sources, topology.destinations, topology.arrivals
        )
    return comm


# What they have in common

cdef inline Collective begin(Handle comm, Call* call, Which which):
    cdef Collective it = new_collective()
    it.comm_state = state_of(comm)
    memset(call, 0, sizeof(Call))
    call.collective = which
    return it


cdef inline bint is_root(Collective it, Call* call, int root) except -1:
    call.root = root
    if 0 <= root < it.comm_state.size and not it.comm_state.is_inter:
        return root == it.comm_state.rank
    return (<object>it.comm_state).is_root(root)


cdef inline bint is_in_place(Collective it, object buffer) except -1:
    return is_absent(buffer) and not it.comm_state.is_inter


cdef inline object read(Blocks* blocks, object spec, bint writable, int count, Form form):
    """Returns what keeps the blocks alive."""
    cdef Region region
    cdef BlockList listed
    if form == EQUAL:
        region = parse(spec, writable, count)
        blocks[0] = Blocks(count, part(&region.span, 0, region.size), NULL)
        return region
    if form == VARYING:
        listed = varying_blocks(spec, writable, count)
    else:
        listed = typed_blocks(spec, writable, count)
    blocks[0] = listed.blocks()
    return listed


cdef inline int read_alike(Collective it, Call* call, sendbuf, recvbuf) except -1:
    it.target = read(&call.target, recvbuf, True, 1, EQUAL)
    if not is_in_place(it, sendbuf):
        it.source = read(&call.source, sendbuf, False, 1, EQUAL)
        require_alike(<Region>it.source, <Region>it.target)
    return 0


cdef inline int require_alike(Region source, Region target) except -1:
    if source.layout is not target.layout or source.count != target.count:
        check_alike(source, target)
    return 0


@cython.final
cdef class Reduction:
    """What an operation is on one datatype."""

    cdef object op_state
    cdef Layout layout
    cdef Reducer reducer
    cdef bint commutes


cdef list reductions = [None] * REDUCERS_KEPT  # the latest of those that are compiled, by a hash


cdef Reduction reduction_for(object op, Region region):
    op_state = state_in(<Handle>op) if isinstance(op, Handle) else None
    cdef size_t place = (<size_t><void*>op_state ^ <size_t><void*>region.layout) % REDUCERS_KEPT
    cdef Reduction found = <Reduction>reductions[place]
    if found is None or found.op_state is not op_state or found.layout is not region.layout:
        found = Reduction.__new__(Reduction)
        found.reducer = reducer_for(op, region)
        found.op_state, found.layout, found.commutes = op_state, region.layout, op_state.commutes
        if found.reducer.kernel != NULL:
            reductions[place] = found
    return found


cdef Collective bind_reduction(Collective it, Call* call, object op):
    cdef Region either = <Region>(it.target if it.source is None else it.source)
    cdef Reduction reduction = reduction_for(op, either)
    it.reducer, call.kernel = reduction.reducer, reduction.reducer.kernel
    call.unit, call.commutes = either.layout.size, reduction.commutes
    return bind(it, call)


cdef Collective bind(Collective it, Call* call):
    cdef int failure
    while failure := collective.schedule_new(it.comm_state.communicator, call, &it.schedule):
        if failure != ENOENT:
            raise it.comm_state.fail(ERR_NO_MEM, "no memory for the collective's own use")
        write_plan(it.comm_state, call)
    it.schedule.owner = <void*>it
    if type(it.source) is BlockList:
        it.source = (<BlockList>it.source).owner
    if type(it.target) is BlockList:
        it.target = (<BlockList>it.target).owner
    return it
