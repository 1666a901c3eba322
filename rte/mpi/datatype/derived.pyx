"""The constructors of derived datatypes. Each keeps strides as strides, and lists no items."""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t

from rte.mpi.binding.buffers.layout cimport Layout
from rte.mpi.binding.core.handle cimport Handle, destroy, handle_of, state_in
from rte.mpi.datatype.state cimport TypeState

from _operator import index
from functools import partial

from rte.mpi.base.constants import ERR_ARG, ERR_COUNT, ERR_TYPE, ORDER_C, ORDER_FORTRAN
from rte.mpi.base.errors import error
from rte.mpi.base.integers import whole
from rte.mpi.datatype.recipe import ARGUMENTS
from rte.mpi.runtime import c_library
from rte.mpi.runtime.attributes import delete_attributes

cdef extern from *:
    bint multiplying_overflows "__builtin_mul_overflow"(int64_t, int64_t, int64_t* product)


cdef class Constructors(Handle):
    _kind = "DATATYPE"

    def Create_contiguous(self, count):
        """Return the type of so many items in a row."""
        return handle_of(type(self), contiguous(live(self), count))

    def Create_vector(self, count, blocklength, stride):
        """Return the type of equal blocks whose starts are `stride` items apart."""
        return handle_of(type(self), vector("VECTOR", live(self), count, blocklength, stride))

    def Create_hvector(self, count, blocklength, stride):
        """Like Create_vector, with the stride in bytes."""
        return handle_of(type(self), vector("HVECTOR", live(self), count, blocklength, stride))

    def Create_indexed(self, blocklengths, displacements):
        """Return the type of blocks that each have a length and a start, counted in items."""
        return handle_of(type(self), indexed("INDEXED", live(self), blocklengths, displacements))

    def Create_hindexed(self, blocklengths, displacements):
        """Like Create_indexed, with the displacements in bytes."""
        return handle_of(type(self), indexed("HINDEXED", live(self), blocklengths, displacements))

    def Create_indexed_block(self, blocklength, displacements):
        """Like Create_indexed, with one length for all blocks."""
        state = indexed_block("INDEXED_BLOCK", live(self), blocklength, displacements)
        return handle_of(type(self), state)

    def Create_hindexed_block(self, blocklength, displacements):
        """Like Create_hindexed, with one length for all blocks."""
        state = indexed_block("HINDEXED_BLOCK", live(self), blocklength, displacements)
        return handle_of(type(self), state)

    @classmethod
    def Create_struct(cls, blocklengths, displacements, datatypes):
        """Return the type of blocks that each have a length, a start in bytes and a datatype."""
        members = []
        for datatype in datatypes:
            if not isinstance(datatype, Constructors):
                raise error(ERR_TYPE, f"{datatype!r} is not a datatype", TypeError)
            members.append(live(datatype))
        return handle_of(cls, structure(None, blocklengths, displacements, members))

    def Create_subarray(self, sizes, subsizes, starts, order=ORDER_C):
        """Return the type of a box within an array. Its extent is the whole array's."""
        return handle_of(type(self), subarray(live(self), sizes, subsizes, starts, order))

    def Create_darray(self, size, rank, gsizes, distribs, dargs, psizes, order=ORDER_C):
        """Return the type of one rank's share of an array that is dealt over a grid of ranks."""
        state = distributed(live(self), size, rank, gsizes, distribs, dargs, psizes, order)
        return handle_of(type(self), state)

    def Create_resized(self, lb, extent):
        """Return the type of the same data, with other bounds."""
        return handle_of(type(self), resized(live(self), lb, extent))

    def Commit(self):
        """Make it usable in communication, and return it."""
        live(self).committed = True
        return self

    def Free(self):
        """Give up the datatype. Those made from it, and operations under way, keep working."""
        cdef TypeState state = live(self)
        if state.base is None and state.is_predefined:
            raise error(ERR_TYPE, "a predefined datatype cannot be freed")
        if state.has_attributes or c_library.attached is not None:
            delete_attributes(self)
        destroy(self)


cdef inline TypeState live(Handle datatype):
    return state_in(datatype) if state_in(datatype) is not None else datatype._live()


def build(str combiner, TypeState base, dict arguments):
    """Make a datatype by a recipe."""
    return CONSTRUCTORS[combiner](base, *arguments.values())


def twin(TypeState original):
    """An equal datatype, with a life, name and attributes of its own."""
    cdef TypeState state = duplicate(original)
    state.combiner, state.base = original.combiner, original.base
    state.arguments = original.arguments
    return state


# Arguments

cdef object too_large():
    return error(ERR_ARG, "the datatype is too large for 64-bit addresses", ValueError)


cdef object number(object given, str name):
    try:
        return given if type(given) is int else whole(given)
    except TypeError as refusal:
        raise error(ERR_ARG, f"{name} must be a whole number: {refusal}", TypeError) from None


cdef tuple numbers(object given, str name):
    cdef tuple items
    try:
        items = tuple(given)
        for each in items:
            if type(each) is not int:
                return tuple(map(index, items))
        return items
    except TypeError as refusal:
        detail = f"{name} must be a sequence of whole numbers: {refusal}"
        raise error(ERR_ARG, detail, TypeError) from None


cdef inline int64_t signed_value(object integer) except? -1:
    cdef int has_overflowed
    cdef int64_t value = PyLong_AsLongLongAndOverflow(integer, &has_overflowed)
    if has_overflowed:
        raise too_large()
    return value


cdef inline int64_t count_in(object integer, str name) except -1:
    cdef int64_t value = signed_value(integer)
    if value < 0:
        code = ERR_COUNT if name == "count" else ERR_ARG
        raise error(code, f"{name} must not be negative, as {value} is", ValueError)
    return value


cdef inline int64_t times(int64_t first, int64_t second) except? -1:
    cdef int64_t product
    if multiplying_overflows(first, second, &product):
        raise too_large()
    return product


cdef TypeState begin(str combiner, TypeState base, tuple arguments):
    """A datatype with nothing in it yet."""
    cdef Py_ssize_t length = -1
    for each in arguments:
        if type(each) is tuple:
            if length not in (-1, len(<tuple>each)):
                raise unequal_lengths(combiner, arguments)
            length = len(<tuple>each)
    cdef TypeState state = TypeState.__new__(TypeState)
    state.combiner, state.base, state.arguments = combiner, base, arguments
    return state


cdef object unequal_lengths(str combiner, tuple arguments):
    named = zip(ARGUMENTS[combiner], arguments)
    lists = ", ".join([f"{len(each)} {name}" for name, each in named if type(each) is tuple])
    return error(ERR_ARG, f"the lists must be equally long, and there are {lists}", ValueError)


# Layouts

cdef inline int lay(
    Layout layout, int64_t offset, int64_t count, int64_t stride, Layout piece
) except -1:
    if not layout.place(offset, count, stride, piece):
        raise too_large()
    return 0


cdef Layout row(int64_t offset, int64_t count, int64_t stride, Layout piece):
    cdef Layout layout = Layout.__new__(Layout)
    lay(layout, offset, count, stride, piece)
    return layout


cdef TypeState finish(TypeState state):
    """It has been laid out, of items of its base alone."""
    cdef TypeState base = state.base
    state.element = base.element
    state.resized |= base.resized and state.is_bounded
    if state.size:
        state.repeated, state.repeats = base, state.size // base.size
    elif not state.resized:
        state.bound(0, 0)
    return state


cdef TypeState finish_with_bounds(TypeState state, int64_t lb, int64_t extent):
    state.resized = True
    state.bound(lb, extent)
    return finish(state)


# The constructors

cpdef TypeState duplicate(TypeState base):
    cdef TypeState state = begin("DUP", base, ())
    state.code, state.committed = base.code, base.committed
    lay(state, 0, 1, 0, base)
    return finish(state)


cpdef TypeState contiguous(TypeState base, count):
    count = number(count, "count")
    cdef TypeState state = begin("CONTIGUOUS", base, (count,))
    lay(state, 0, count_in(count, "count"), base.extent, base)
    return finish(state)


cpdef TypeState resized(TypeState base, lb, extent):
    lb, extent = number(lb, "lb"), number(extent, "extent")
    cdef TypeState state = begin("RESIZED", base, (lb, extent))
    lay(state, 0, 1, 0, base)
    return finish_with_bounds(state, signed_value(lb), signed_value(extent))


cdef inline int64_t unit_of(str combiner, TypeState base) noexcept:
    """That of displacements and strides."""
    return 1 if combiner[0] == "H" else base.extent


cpdef TypeState vector(str combiner, TypeState base, count, blocklength, stride):
    count, blocklength = number(count, "count"), number(blocklength, "blocklength")
    stride = number(stride, "stride")
    cdef TypeState state = begin(combiner, base, (count, blocklength, stride))
    cdef int64_t blocks = count_in(count, "count"), length = count_in(blocklength, "blocklength")
    cdef int64_t step = times(signed_value(stride), unit_of(combiner, base))
    if length:
        lay(state, 0, blocks, step, base if length == 1 else row(0, length, base.extent, base))
    return finish(state)


cpdef TypeState indexed(str combiner, TypeState base, blocklengths, displacements):
    cdef tuple lengths = numbers(blocklengths, "blocklengths")
    cdef tuple starts = numbers(displacements, "displacements")
    cdef TypeState state = begin(combiner, base, (lengths, starts))
    cdef int64_t offset, unit = unit_of(combiner, base)
    cdef Py_ssize_t i
    for i in range(len(starts)):
        offset = times(signed_value(starts[i]), unit)
        lay(state, offset, count_in(lengths[i], "blocklengths"), base.extent, base)
    return finish(state)


cpdef TypeState indexed_block(str combiner, TypeState base, blocklength, displacements):
    blocklength = number(blocklength, "blocklength")
    cdef tuple starts = numbers(displacements, "displacements")
    cdef TypeState state = begin(combiner, base, (blocklength, starts))
    cdef int64_t length = count_in(blocklength, "blocklength"), unit = unit_of(combiner, base)
    for start in starts:
        lay(state, times(signed_value(start), unit), length, base.extent, base)
    return finish(state)


cpdef TypeState structure(no_base, blocklengths, displacements, datatypes):
    """As the standard has it, resized members alone give the bounds. Without any, C's do."""
    cdef tuple lengths = numbers(blocklengths, "blocklengths"), members = tuple(datatypes)
    cdef tuple offsets = numbers(displacements, "displacements")
    cdef TypeState member, state = begin("STRUCT", None, (lengths, offsets, members))
    cdef Layout outline = Layout.__new__(Layout)
    cdef int64_t count, offset, alignment = 1
    cdef Py_ssize_t i
    cdef bint is_first
    for i in range(len(members)):
        member, count = members[i], count_in(lengths[i], "blocklengths")
        if not count:
            continue
        offset, is_first = signed_value(offsets[i]), not state.size
        lay(state, offset, count, member.extent, member)
        alignment = max(alignment, member.find_alignment())
        if member.resized and not state.resized:
            state.resized, outline = True, Layout.__new__(Layout)
        if member.resized or (member.size and not state.resized):
            outline.enclose(offset, count, member.extent, member)
        if member.size:
            state.element = member.element if is_first or member.element == state.element else None
    cdef int64_t padding = 0 if state.resized else (alignment - outline.extent % alignment)
    state.bound(outline.lb, outline.extent + padding % alignment)
    return state


cdef bint is_row_major(object order, tuple sizes) except -1:
    if order != ORDER_C and order != ORDER_FORTRAN:
        raise error(ERR_ARG, f"order is {order}, and must be ORDER_C or ORDER_F", ValueError)
    if not sizes:
        raise error(ERR_ARG, "the array must have at least one dimension", ValueError)
    return order == ORDER_C


cpdef TypeState subarray(TypeState base, sizes, subsizes, starts, order):
    cdef tuple totals = numbers(sizes, "sizes"), lengths = numbers(subsizes, "subsizes")
    cdef tuple firsts = numbers(starts, "starts")
    order = number(order, "order")
    cdef TypeState state = begin("SUBARRAY", base, (totals, lengths, firsts, order))
    cdef bint is_reversed = is_row_major(order, totals)
    cdef Py_ssize_t level, axis, last = len(totals) - 1
    cdef int64_t size, length, start, unit = base.extent
    cdef Layout outer, piece = base
    for level in range(last + 1):
        axis = last - level if is_reversed else level
        size, length = count_in(totals[axis], "sizes"), count_in(lengths[axis], "subsizes")
        start = count_in(firsts[axis], "starts")
        if start > size - length:
            detail = f"on axis {axis}, {length} items from {start} on do not fit in {size}"
            raise error(ERR_ARG, detail, ValueError)
        outer = state if level == last else Layout.__new__(Layout)
        lay(outer, times(start, unit), length, unit, piece)
        piece, unit = outer, times(unit, size)
    return finish_with_bounds(state, 0, unit)


cpdef TypeState distributed(TypeState base, size, rank, gsizes, distribs, dargs, psizes, order):
    from rte.mpi.datatype import darray

    gsizes, order = numbers(gsizes, "gsizes"), number(order, "order")
    cdef tuple grid = (
        number(size, "size"), number(rank, "rank"), gsizes, numbers(distribs, "distribs"),
        numbers(dargs, "dargs"), numbers(psizes, "psizes"),
    )
    cdef TypeState state = begin("DARRAY", base, (*grid, order))
    cdef int64_t unit = base.extent
    cdef Layout outer, piece = base
    axes = list(zip([count_in(each, "gsizes") for each in gsizes], darray.share(*grid)))
    for extent, stretches in reversed(axes) if is_row_major(order, gsizes) else axes:
        outer = Layout.__new__(Layout)
        for start, count, step, length in stretches:
            block = row(0, signed_value(length), unit, piece)
            lay(outer, signed_value(start * unit), count, signed_value(step * unit), block)
        piece, unit = outer, times(unit, extent)
    lay(state, 0, 1, 0, piece)
    return finish_with_bounds(state, 0, unit)


cdef dict CONSTRUCTORS = {
    "DUP": duplicate,
    "CONTIGUOUS": contiguous,
    "VECTOR": partial(vector, "VECTOR"),
    "HVECTOR": partial(vector, "HVECTOR"),
    "INDEXED": partial(indexed, "INDEXED"),
    "HINDEXED": partial(indexed, "HINDEXED"),
    "INDEXED_BLOCK": partial(indexed_block, "INDEXED_BLOCK"),
    "HINDEXED_BLOCK": partial(indexed_block, "HINDEXED_BLOCK"),
    "STRUCT": structure,
    "SUBARRAY": subarray,
    "DARRAY": distributed,
    "RESIZED": resized,
}
