"""Where large messages lie between their send and their receive: one sparse memfd for all ranks.

Fresh pages cost several times the copy that fills them. So a rank keeps a few of the slots that it
has emptied, whoever made them, for its own next sends.
"""

import os

from libc.errno cimport errno
from libc.stdint cimport int64_t, uint64_t
from posix.types cimport off_t
from posix.unistd cimport pread, pwrite

from rte.mpi.binding.engine cimport Span, Transfer, is_plain, pack, unpack

cdef extern from "<fcntl.h>" nogil:
    enum: FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE
    int fallocate(int fd, int mode, off_t offset, off_t length)

cdef enum:
    PIECE = 256 * 1024          # a multiple of the page size
    MOST_KEPT = 8 * 1024 * 1024

cdef char[PIECE] stage


cdef class MessageStore:
    """MessageStore(descriptor, start, share): the rank makes new slots in that range of the file."""

    cdef int descriptor
    cdef int64_t start, share, made, kept
    cdef dict empty  # slots, by their room

    def __init__(self, int descriptor, int64_t start, int64_t share):
        self.descriptor, self.start, self.share, self.empty = descriptor, start, share, {}

    def put(self, uint64_t token):
        """Store a send's data, and return its place."""
        cdef Span* data = &(<Transfer*>token).data
        cdef int64_t step, done = 0, slot = self.take_slot(room_for(data.size))
        while done < data.size:
            step = min(data.size - done, <int64_t>PIECE)
            if not is_plain(data):
                pack(data, done, stage, step)
            done += checked(pwrite(self.descriptor, packed(data, done), step, slot + done))
        return slot, data.size

    def get(self, uint64_t token, int64_t slot, int64_t size):
        """Empty a place into a receive that has accepted its message."""
        cdef Span* data = &(<Transfer*>token).data
        cdef int64_t step, done = 0
        while done < data.size:
            step = min(data.size - done, <int64_t>PIECE)
            step = checked(pread(self.descriptor, packed(data, done), step, slot + done))
            if not is_plain(data):
                unpack(data, done, stage, step)
            done += step
        self.give_slot(slot, room_for(size))

    cdef int64_t take_slot(self, int64_t room) except -1:
        if self.empty.get(room):
            self.kept -= room
            return self.empty[room].pop()
        self.made += room
        if self.made > self.share:
            raise MemoryError(f"a simulated rank can send at most {self.share} bytes")
        return self.start + self.made - room

    cdef int give_slot(self, int64_t slot, int64_t room) except -1:
        if self.kept + room > MOST_KEPT:
            return checked(
                fallocate(self.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, slot, room)
            )
        self.empty.setdefault(room, []).append(slot)
        self.kept += room
        return 0


cdef inline char* packed(Span* data, int64_t offset) noexcept:
    return data.base + offset if is_plain(data) else &stage[0]


cdef inline int64_t room_for(int64_t size) noexcept:
    return (size + PIECE - 1) // PIECE * PIECE


cdef int64_t checked(int64_t result) except -1:
    if result < 0:
        raise OSError(errno, os.strerror(errno))
    return result
