"""A window's methods that read and write other ranks' memory.

A ``target`` is a displacement, or ``(displacement, count, datatype)``. What it leaves out is the
origin's.
"""

cimport cython
from cpython.buffer cimport PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memcpy, strncpy

from rte.mpi.binding cimport engine
from rte.mpi.binding.buffers.layout cimport Layout
from rte.mpi.binding.buffers.region cimport Region, expose, parse
from rte.mpi.binding.core.comm_state cimport check_running
from rte.mpi.binding.core.handle cimport Handle, state_in
from rte.mpi.binding.engine cimport PROC_NULL, Kernel, Span, is_plain, may_overlap, pack
from rte.mpi.binding.pickling.payload cimport Payload, copy_of
from rte.mpi.binding.requests.operation cimport Operation
from rte.mpi.binding.requests.request cimport request_for
from rte.mpi.datatype.state cimport TypeState
from rte.mpi.rma.orders cimport (
    EFFECT_REDUCE, EFFECT_REPLACE, EFFECT_SWAP_IF_EQUAL, NO_EFFECT, ORDER_GET, ORDER_PUT,
    ORDER_UPDATE, Effect, Extent, Order, Update, new_order,
)
from rte.mpi.rma.window cimport BaseWinState, Target

from rte.mpi.base import errors
from rte.mpi.base.constants import (
    ERR_ARG, ERR_COUNT, ERR_OP, ERR_RANK, ERR_RMA_RANGE, ERR_RMA_SYNC, ERR_TRUNCATE, ERR_TYPE,
    ERR_WIN,
)
from rte.mpi.base.parameters import checks_arguments
from rte.mpi.datatype.op import NO_OP, SUM, Op

cdef dict combinations = {}  # by the state of a predefined operation


cdef class Access(Handle):
    _kind = "WIN"

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyObject_GetBuffer(window_of(self).memory, view, flags)  # the view outlasts Free

    def __releasebuffer__(self, Py_buffer* view):
        """Without this, NumPy would hold on to the handle instead of the view."""

    def Put(self, origin, int target_rank, target=None):
        """Write a buffer to a rank's memory."""
        put(window_of(self), origin, target_rank, target)

    def Get(self, origin, int target_rank, target=None):
        """Read a rank's memory into a buffer."""
        get(window_of(self), origin, target_rank, target)

    def Accumulate(self, origin, int target_rank, target=None, op=SUM):
        """Combine a buffer into a rank's memory, atomically."""
        accumulate(window_of(self), origin, None, target_rank, target, op)

    def Get_accumulate(self, origin, result, int target_rank, target=None, op=SUM):
        """Like Accumulate, and store the old values in ``result``."""
        cdef Region sink = parse(result, True, 1) if target_rank != PROC_NULL else None
        accumulate(window_of(self), origin, sink, target_rank, target, op)

    def Fetch_and_op(self, origin, result, int target_rank, target_disp=0, op=SUM):
        """Get_accumulate for one item."""
        cdef BaseWinState window = window_of(self)
        if target_rank == PROC_NULL:
            return
        cdef Region sink = parse(result, True, 1), source = None
        if origin is not None or op != NO_OP:
            source = parse(origin, False, 1)
        check_single(window, sink, sink if source is None else source)
        accumulate(window, source, sink, target_rank, target_disp, op)

    def Compare_and_swap(self, origin, compare, result, int target_rank, target_disp=0):
        """Replace one item if it equals ``compare``, atomically; store the old one in ``result``."""
        cdef BaseWinState window = window_of(self)
        if target_rank == PROC_NULL:
            return
        cdef Region source = parse(origin, False, 1), expected = parse(compare, False, 1)
        cdef Region sink = parse(result, True, 1)
        check_single(window, sink, source)
        check_single(window, sink, expected)
        cdef Order order = new_order(ORDER_UPDATE)
        cdef Span there
        locate(window, target_rank, target_disp, source, &order, &there)
        cdef bytes both = PyBytes_FromStringAndSize(NULL, 2 * sink.size)
        pack(&source.span, 0, both, sink.size)
        pack(&expected.span, 0, <char*>both + sink.size, sink.size)
        cdef Update change = Update(EFFECT_SWAP_IF_EQUAL, NULL, both, &sink.span)
        with cython.critical_section(window):
            window.update(target_rank, &order, there, &change, (both, sink))

    def Rput(self, origin, int target_rank, target=None):
        """Start a Put. Once the request is done, the buffer may be reused."""
        return request_for(put(window_of(self), origin, target_rank, target))

    def Rget(self, origin, int target_rank, target=None):
        """Start a Get. Once the request is done, the buffer holds the data."""
        return request_for(get(window_of(self), origin, target_rank, target))

    def Raccumulate(self, origin, int target_rank, target=None, op=SUM):
        """Start an Accumulate. Once the request is done, the buffer may be reused."""
        return request_for(accumulate(window_of(self), origin, None, target_rank, target, op))

    def Rget_accumulate(self, origin, result, int target_rank, target=None, op=SUM):
        """Start a Get_accumulate. Once the request is done, ``result`` holds the old values."""
        cdef Region sink = parse(result, True, 1) if target_rank != PROC_NULL else None
        return request_for(accumulate(window_of(self), origin, sink, target_rank, target, op))


cpdef BaseWinState window_of(Handle win):
    """A window's state, if it can be used."""
    check_running()
    cdef BaseWinState window = state_in(win) if state_in(win) is not None else win._live()
    if not window.comm_state.alive:
        raise errors.error(ERR_WIN, "the window has been freed")
    return window


cdef Operation put(BaseWinState window, object origin, int rank, object target):
    if rank == PROC_NULL:
        return None
    cdef Region source = parse(origin, False, 1)
    cdef Order order = new_order(ORDER_PUT)
    cdef Span there
    layout = locate(window, rank, target, source, &order, &there)
    check_fits(window, source.size, there.size, "target")
    there.size = source.size
    with cython.critical_section(window):
        return window.put(rank, &order, there, source.span, source) if there.size else None


cdef Operation get(BaseWinState window, object origin, int rank, object target):
    if rank == PROC_NULL:
        return None
    cdef Region sink = parse(origin, True, 1)
    cdef Order order = new_order(ORDER_GET)
    cdef Span there
    layout = locate(window, rank, target, sink, &order, &there)
    check_fits(window, there.size, sink.size, "buffer")
    with cython.critical_section(window):
        return window.get(rank, &order, there, sink.span, sink) if there.size else None


cdef Operation accumulate(
    BaseWinState window, object origin, Region sink, int rank, object target, object op
):
    if rank == PROC_NULL:
        return None
    cdef Combination how = combination_for(window, op)
    cdef Update change = Update(how.effect, NULL, NULL, NULL)
    cdef Order order = new_order(ORDER_UPDATE)
    cdef Span there
    cdef Region source = sink
    cdef Payload packed = None
    if how.effect != NO_EFFECT or sink is None:
        source = origin if type(origin) is Region else parse(origin, False, 1)
    layout = locate(window, rank, target, source, &order, &there)
    if how.effect != NO_EFFECT:
        check_fits(window, source.size, there.size, "target")
        there.size, change.operand = source.size, source.span.base
        if not is_plain(&source.span) or (
            sink is not None and may_overlap(&source.span, &sink.span)
        ):
            packed = copy_of(&source.span)
            change.operand = packed.span.base
    if sink is not None:
        check_fits(window, there.size, sink.size, "result")
        change.before = &sink.span
    if there.size == 0:
        return None
    if how.effect == EFFECT_REDUCE:
        change.kernel = how.kernel_for(window, source.layout, layout, &order)
    with cython.critical_section(window):
        return window.update(rank, &order, there, &change, (source, packed, sink))


@cython.final
cdef class Combination:
    """What a predefined operation does to the target. It remembers its latest kernel."""

    cdef Effect effect
    cdef bytes name
    cdef str element
    cdef char[8] element_name
    cdef Kernel kernel

    cdef Kernel kernel_for(
        self, BaseWinState window, TypeState ours, TypeState theirs, Order* order
    ) except NULL:
        """Name it in the order too."""
        if ours.element != theirs.element and checks_arguments():
            detail = "the origin and the target must have the same basic datatype"
            raise window.fail(ERR_TYPE, detail)
        cdef Kernel kernel
        with cython.critical_section(self):
            while ours.element != self.element:  # dropping the former may let another thread in
                self.remember(ours.element)
            kernel = self.kernel
            memcpy(order.element, self.element_name, sizeof(self.element_name))
        if kernel == NULL:
            what = ours.name or "this datatype"
            raise window.fail(ERR_OP, f"{self.name.decode()} is not defined on {what}")
        strncpy(order.operation, self.name, sizeof(order.operation) - 1)
        return kernel

    cdef int remember(self, str element) except -1:
        cdef bytes name = (element or "").encode()
        strncpy(self.element_name, name, sizeof(self.element_name) - 1)
        self.kernel = engine.find_kernel(self.name, name)
        self.element = element
        return 0


cdef Combination combination_for(BaseWinState window, object op):
    if not isinstance(op, Op):
        raise window.fail(ERR_OP, f"{op!r} is not an MPI.Op", TypeError)
    cdef Combination found = combinations.get(state_in(<Handle>op))
    if found is None:
        if not (name := op._live().name):
            raise window.fail(ERR_OP, "one-sided calls take only predefined operations")
        found = Combination()
        found.name = name.encode()
        found.effect = {"NO_OP": NO_EFFECT, "REPLACE": EFFECT_REPLACE}.get(name, EFFECT_REDUCE)
        combinations[state_in(<Handle>op)] = found
    return found


cdef Layout locate(
    BaseWinState window, int rank, object target, Region origin, Order* order, Span* there
):
    """Check an access, and find its span from the rank's base. The span lasts as the result does."""
    cdef Layout layout = origin.layout
    cdef int64_t displacement = 0, count = origin.count
    if not 0 <= rank < window.comm_state.size:
        raise window.fail(
            ERR_RANK,
            f"target_rank is {rank}, and the window has ranks 0 to {window.comm_state.size - 1}"
        )
    if target is None:
        pass
    elif type(target) is int:
        displacement = target
    elif isinstance(target, (list, tuple)) and len(target) <= 3:
        displacement, count, datatype = tuple(target) + (0, count, layout)[len(target):]
        layout = expose(b"", datatype, False).layout
    elif hasattr(target, "__index__"):
        displacement = target
    else:
        raise window.fail(
            ERR_ARG, "give target as a displacement, or (displacement, count, datatype)", ValueError
        )
    cdef Target* part = &window.targets[rank]
    if not (part.open or window.open_to_all) and checks_arguments():
        raise window.fail(
            ERR_RMA_SYNC, f"no epoch is open for rank {rank}; call Fence, Lock or Start first"
        )
    if count < 0 or (count >> 31 and count > INT64_MAX // max(layout.size, 1)):
        raise window.fail(ERR_COUNT, f"the target's count is {count}", ValueError)
    cdef double first = <double>displacement * part.unit + layout.true_lb  # cannot overflow
    cdef double reach = <double>(count - 1) * layout.extent
    cdef double low = first + min(reach, 0), high = first + layout.true_extent + max(reach, 0)
    if count and layout.size and (low < 0 or high > (INT64_MAX if window.dynamic else part.size)):
        raise window.fail(
            ERR_RMA_RANGE,
            f"the target is bytes {low:.0f} to {high:.0f}, and rank {rank} has {part.size} in the "
            f"window, with a disp_unit of {part.unit}",
        )
    order.touched = Extent(<int64_t>low, <int64_t>high)
    there[0] = layout.span(<char*>(displacement * part.unit), count)
    return layout


cdef int check_fits(BaseWinState window, int64_t size, int64_t room, str where) except -1:
    if size > room:
        raise window.fail(ERR_TRUNCATE, f"{size} bytes do not fit in a {where} of {room}")
    return 0


cdef int check_single(BaseWinState window, Region first, Region second) except -1:
    if first.count != 1 or second.count != 1 or first.size != second.size:
        raise window.fail(ERR_COUNT, "each buffer must be one item, of the same type", ValueError)
    return 0
