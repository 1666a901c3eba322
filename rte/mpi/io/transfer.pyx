"""From the arguments of a read or write to the bytes that it moves.

`where` is an offset, or the `Pointer` at which the access starts.
"""

from rte.mpi.binding.buffers.region cimport Region, parse

from rte.mpi.base.constants import (
    ERR_ACCESS, ERR_READ_ONLY, ERR_UNSUPPORTED_OPERATION, MODE_RDONLY, MODE_SEQUENTIAL, MODE_WRONLY,
)
from rte.mpi.base.errors import error
from rte.mpi.base.integers import whole
from rte.mpi.coll import kinds
from rte.mpi.datatype import external32
from rte.mpi.io import disk, twophase
from rte.mpi.io.agreement import Agreement
from rte.mpi.io.pointer import Pointer


cdef class BaseFileState:
    """A subclass sets the fields, and provides ``size``."""

    cdef public object group, path, file, view, shared, amode, position, _lock
    cdef public bint atomic, _has_gaps, _is_local, _is_on_nfs, _unsynced

    cpdef collective(self, kind):
        return Agreement(self.group, kind, self.path)

    cpdef permit(self, bint writing):
        if writing and self.amode & MODE_RDONLY:
            raise error(ERR_READ_ONLY, f"{self.path} is open with MODE_RDONLY; use MODE_RDWR")
        if not writing and self.amode & MODE_WRONLY:
            raise error(ERR_ACCESS, f"{self.path} is open with MODE_WRONLY; use MODE_RDWR")
        self._unsynced |= writing

    cpdef refuse_if_sequential(self):
        if self.amode & MODE_SEQUENTIAL:
            why = "with MODE_SEQUENTIAL, a file can only be read or written at the shared pointer"
            raise error(ERR_UNSUPPORTED_OPERATION, why)

    def move_together(self, bint writing, where, buf):
        if type(where) is not Pointer:
            call = self.collective(kinds.WRITE_AT_ALL if writing else kinds.READ_AT_ALL)
        elif where is Pointer.OWN:
            call = self.collective(kinds.WRITE_ALL if writing else kinds.READ_ALL)
        else:
            call = self.collective(kinds.WRITE_ORDERED if writing else kinds.READ_ORDERED)
        items, skip = self.locate(writing, where, buf, call)
        return self.move(self.view, skip, items, writing, call)

    cpdef tuple locate(self, bint writing, where, buf, call=None):
        """The buffer, and the view's bytes before it. A pointer moves by all that was asked for."""
        self.permit(writing)
        cdef Region items = parse(buf, not writing)
        size = stored_size(self.view, items)
        etypes = self.view.etypes_in(size)
        if type(where) is not Pointer:
            self.refuse_if_sequential()
            offset = where if type(where) is int else whole(where)
        elif where is Pointer.OWN:
            self.refuse_if_sequential()
            offset, self.position = self.position, self.position + etypes
        elif where is Pointer.SHARED:
            offset = self.shared.advance(etypes)
        else:
            offset = self.shared.advance_in_order(call, etypes)
        return items, self.view.skip_to(offset, size)

    cpdef move(self, view, skip, Region items, bint writing, call=None):
        """Read or write, alone or in a collective call. Return the bytes of memory moved."""
        if not view.is_external:
            return self.move_bytes(view.layout, skip, items, writing, call)
        if writing:
            self.move_bytes(view.layout, skip, parse(external32.encode(items)), writing, call)
            return items.size
        stored = parse(bytearray(stored_size(view, items)), True)
        moved = self.move_bytes(view.layout, skip, stored, writing, call)
        return external32.decode(stored.part(0, moved), items)

    cdef move_bytes(self, layout, skip, Region data, bint writing, call):
        alone = self._move_under_lock if self.atomic else self._move_alone
        if call is None:
            return alone(layout, skip, data, writing)
        if self._has_gaps and not self.atomic:
            share = twophase.share_of(layout, skip, data.size)
            if share and not writing and share.end > self.size():
                share = None
            if stretch := twophase.stretch_worth_trading(call, share, self._is_local, writing):
                trade = twophase.Trade(call, self.file.fileno(), stretch)
                call.together(trade.write if writing else trade.read, layout, skip, data)
                return data.size
        call.meet()  # what any rank did to the file before this call comes first
        return call.together(alone, layout, skip, data, writing)

    def _move_alone(self, layout, skip, Region data, bint writing):
        if not writing:
            # At the file's end, NFS puts its padding into the buffer of a direct read.
            return disk.read(self.file.fileno(), layout, skip, data, self._is_on_nfs)
        disk.write(self.file.fileno(), layout, skip, data)
        return data.size

    def _move_under_lock(self, layout, skip, data, writing):
        with self._lock.held(exclusive=writing):
            return self._move_alone(layout, skip, data, writing)


cdef object stored_size(view, Region items):
    return items.count * items.layout.external_size if view.is_external else items.size
