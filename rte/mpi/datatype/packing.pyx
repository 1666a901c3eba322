"""Packing into a user's buffer, as it is in memory or in the portable form, external32."""

from libc.stdint cimport int64_t

from rte.mpi.binding.buffers.layout cimport Layout
from rte.mpi.binding.buffers.region cimport Region, expose, parse
from rte.mpi.binding.core.comm_state cimport state_of
from rte.mpi.binding.core.handle cimport Handle
from rte.mpi.binding.engine cimport copy

from rte.mpi.base.constants import ERR_ARG, ERR_COUNT, ERR_TRUNCATE, ERR_UNSUPPORTED_DATAREP
from rte.mpi.base.errors import error

cdef enum:
    BRIEF = 64 * 1024   # up to here a copy keeps the GIL

cdef Layout BYTES = Layout([(0, 1, 0, 1)])


cdef class PackingMethods(Handle):
    def Pack(self, inbuf, outbuf, int64_t position, comm):
        """Pack the items of `inbuf` at a position of `outbuf`, and return the next position."""
        state_of(comm)
        return store(items_in(self, inbuf, False), outbuf, position)

    def Unpack(self, inbuf, int64_t position, outbuf, comm):
        """Fill `outbuf` from a position of `inbuf`, and return the next position."""
        state_of(comm)
        cdef Region items = items_in(self, outbuf, True)
        move(bytes_in(inbuf, position, items.size, False), items)
        return position + items.size

    def Pack_size(self, count, comm):
        """Return the bytes that Pack makes of so many items."""
        state_of(comm)
        return size_of(count, self._live().size)

    def Pack_external(self, datarep, inbuf, outbuf, int64_t position):
        """Like Pack, into the portable form "external32"."""
        portable = representation(datarep).encode(items_in(self, inbuf, False))
        return store(parse(portable, False, 1), outbuf, position)

    def Unpack_external(self, datarep, inbuf, int64_t position, outbuf):
        """Like Unpack, from the portable form "external32"."""
        decode, items = representation(datarep).decode, items_in(self, outbuf, True)
        size = items.count * self._live().external_size
        decode(bytes_in(inbuf, position, size, False), items)
        return position + size

    def Pack_external_size(self, datarep, count):
        """Return the bytes that Pack_external makes of so many items."""
        representation(datarep)
        return size_of(count, self._live().external_size)


cdef object representation(object datarep):
    if datarep != "external32":
        raise error(ERR_UNSUPPORTED_DATAREP, f"it is {datarep!r}, and must be 'external32'")
    from rte.mpi.datatype import external32

    return external32


cdef object size_of(object count, object item_size):
    if count < 0:
        raise error(ERR_COUNT, f"count is {count}", ValueError)
    return count * item_size


cdef int64_t store(Region source, object outbuf, int64_t position) except -1:
    move(source, bytes_in(outbuf, position, source.size, True))
    return position + source.size


cdef void move(Region source, Region target) noexcept:
    if source.size <= BRIEF:
        copy(&source.span, &target.span)
    else:
        with nogil:
            copy(&source.span, &target.span)


cdef Region items_in(Handle datatype, object memory, bint writable):
    """As many as the buffer has room for."""
    cdef Region region = expose(memory, datatype, writable)
    cdef int64_t extent = region.layout.extent
    region.cover(0, region.view.len // extent if extent > 0 else 0, 1)
    return region


cdef Region bytes_in(object memory, int64_t position, int64_t size, bint writable):
    cdef Region region = expose(memory, BYTES, writable)
    if position < 0:
        raise error(ERR_ARG, f"position is {position}", ValueError)
    if size > region.view.len - position:
        detail = f"{size} bytes from position {position} on do not fit in {region.view.len}"
        raise error(ERR_TRUNCATE, detail)
    region.cover(position, size, 1)
    return region
