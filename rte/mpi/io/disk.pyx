"""Moves data between memory and the bytes of a file that a layout, the view, picks out.

``skip`` counts the view's bytes; an offset counts the file's.
"""

from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals, PyErr_SetFromErrno
from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, madvise, mmap, munmap
from posix.unistd cimport pread, pwrite

from rte.mpi.binding.buffers.layout cimport Layout
from rte.mpi.binding.buffers.region cimport Region
from rte.mpi.binding.engine cimport Run, Shape, Span, is_plain, pack, run_holding, unpack

cdef extern from "<sys/vfs.h>" nogil:
    struct statfs_t "statfs":
        long f_type
    int fstatfs(int descriptor, statfs_t* facts)

cdef extern from "<unistd.h>" nogil:
    int getpagesize()

cdef enum:
    CHUNK = 8 << 20             # between looks for a signal, and the most that is staged
    WINDOW = 1 << 20
    CALL_WORTH = 4096           # to handle so many bytes costs about as much as a system call
    FEW_CALLS = 8
    MADV_POPULATE_WRITE = 23    # since Linux 5.14

# ext4, XFS, Btrfs, tmpfs and overlayfs, as in <linux/magic.h>
cdef tuple LOCAL_FILE_SYSTEMS = (0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0x794C7630)
cdef long NFS = 0x6969
cdef bytearray NO_SCRATCH = bytearray()


cdef Run run_at(const Shape* shape, int64_t skip) noexcept nogil:
    """The plain blocks from that byte on, as far as they are alike."""
    cdef int64_t index, count, offset = 0
    cdef Run* run
    while shape != NULL:
        run = run_holding(shape, skip)
        skip -= run.before
        index = skip // run.length
        skip -= index * run.length
        offset += run.offset + index * run.stride
        shape = run.piece
    count = 1 if skip else run.count - index
    return Run(offset + skip, count, run.stride, run.length - skip, 0, NULL)


cdef int64_t count_before(
    const Shape* shape, int64_t offset, int64_t low, int64_t high
) noexcept nogil:
    cdef int64_t middle
    while low < high:
        middle = low + (high - low) // 2
        if run_at(shape, middle).offset < offset:
            low = middle + 1
        else:
            high = middle
    return low


def offset_of(Layout view not None, int64_t skip):
    """Where a byte of the view lies in the file."""
    check(view, skip, 1)
    return run_at(&view.shape, skip).offset


def bytes_before(Layout view not None, int64_t offset):
    """How much of an ascending view lies before that offset."""
    return count_before(&view.shape, offset, 0, view.size)


def runs_of(Layout view not None, int64_t skip, int64_t size, int64_t origin):
    """A stretch of the view, as the runs of a layout that starts at offset ``origin``."""
    cdef Run run
    check(view, skip, size)
    runs = []
    while size:
        run = run_at(&view.shape, skip)
        run.length = min(run.length, size)
        run.count = min(run.count, size // run.length)
        runs.append((run.offset - origin, run.count, run.stride, run.length))
        skip += run.count * run.length
        size -= run.count * run.length
    return runs


def is_local(int descriptor):
    """Tell whether the file is on this host's own storage, so that all its users share a cache."""
    cdef statfs_t facts
    return fstatfs(descriptor, &facts) == 0 and facts.f_type in LOCAL_FILE_SYSTEMS


def is_on_nfs(int descriptor):
    cdef statfs_t facts
    return fstatfs(descriptor, &facts) == 0 and facts.f_type == NFS


def write(int descriptor, Layout view not None, int64_t skip, Region source not None):
    """Write the region to the view, and touch no other byte of the file."""
    cdef int64_t step, done = 0
    cdef char* data
    cdef bint mapping = view.ascending and not view.is_one_block() and is_local(descriptor)
    check(view, skip, source.size)
    cdef bint staged = not is_plain(&source.span)
    stage = scratch(min(source.size, CHUNK) if staged else 0)
    while done < source.size:
        step = min(source.size - done, CHUNK)
        data = PyByteArray_AS_STRING(stage) if staged else source.span.base + done
        with nogil:
            if mapping:
                step = within_window(&view.shape, skip + done, step)
            if staged:
                pack(&source.span, done, data, step)
            if not (mapping and write_mapped(descriptor, &view.shape, skip + done, data, step)):
                step = move(descriptor, &view.shape, skip + done, data, step, True)
        done += checked(step)


def read(
    int descriptor, Layout view not None, int64_t skip, Region target not None, bint staged=False
):
    """Fill the region from the view. Return the bytes read, which are fewer at the file's end.

    ``staged`` is for a file whose short reads may change the bytes after those they return.
    """
    cdef int64_t step, done = 0
    cdef char* data
    cdef bint sifting = view.ascending and not view.is_one_block()
    staged |= not is_plain(&target.span)
    check(view, skip, target.size)
    stage = scratch(min(target.size, CHUNK) if staged else 0)
    window = scratch(WINDOW if sifting else 0)
    cdef char* sieve = PyByteArray_AS_STRING(window)
    while done < target.size:
        step = min(target.size - done, CHUNK)
        data = PyByteArray_AS_STRING(stage) if staged else target.span.base + done
        with nogil:
            if sifting:
                step = within_window(&view.shape, skip + done, step)
            if sifting and is_fine(&view.shape, skip + done, step):
                step = sift(descriptor, &view.shape, skip + done, data, step, sieve)
            else:
                step = move(descriptor, &view.shape, skip + done, data, step, False)
            if staged and step > 0:
                unpack(&target.span, done, data, step)
        if checked(step) == 0:
            break
        done += step
    return done


cdef int64_t within_window(const Shape* shape, int64_t skip, int64_t size) noexcept nogil:
    """How many of the bytes lie within a window's length of the first."""
    return count_before(shape, run_at(shape, skip).offset + WINDOW, skip, skip + size) - skip


cdef int64_t reach_of(const Shape* shape, int64_t skip, int64_t size) noexcept nogil:
    return run_at(shape, skip + size - 1).offset + 1 - run_at(shape, skip).offset


cdef bint is_fine(const Shape* shape, int64_t skip, int64_t size) noexcept nogil:
    """Whether the blocks are so many and so close that it pays to handle the gaps with them."""
    cdef int64_t blocks = 0, done = 0
    cdef int64_t enough = FEW_CALLS + reach_of(shape, skip, size) // CALL_WORTH
    cdef Run run
    while done < size and blocks < enough:
        run = run_at(shape, skip + done)
        run.count = min(run.count, (size - done) // run.length + 1)
        blocks += run.count
        done += run.count * run.length
    return blocks >= enough


cdef int64_t sift(
    int descriptor, Shape* shape, int64_t skip, char* data, int64_t size, char* sieve
) noexcept nogil:
    """Read the blocks and the gaps between them at once, and keep the blocks."""
    cdef int64_t start = run_at(shape, skip).offset
    cdef Span blocks = Span(sieve - start, shape, 0, shape.size, NULL)
    cdef int64_t got = move_block(descriptor, start, sieve, reach_of(shape, skip, size), False)
    if got <= 0:
        return got
    size = count_before(shape, start + got, skip, skip + size) - skip
    pack(&blocks, skip, data, size)
    return size


cdef bint write_mapped(
    int descriptor, Shape* shape, int64_t skip, char* data, int64_t size
) noexcept nogil:
    """Store fine blocks straight into the kernel's cache, if that can be done.

    To read, change and write back the whole stretch would undo what others write into the gaps.
    """
    if not is_fine(shape, skip, size):
        return False
    cdef int64_t start = run_at(shape, skip).offset // getpagesize() * getpagesize()
    cdef int64_t length = run_at(shape, skip + size - 1).offset + 1 - start
    if move(descriptor, shape, skip + size - 1, data + size - 1, 1, True) != 1:  # extends the file
        return False
    cdef void* pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, start)
    if pages == MAP_FAILED:
        return False
    cdef Span blocks = Span(<char*>pages - start, shape, 0, shape.size, NULL)
    # On a full disk this fails, where a store would raise SIGBUS.
    cdef bint ready = madvise(pages, length, MADV_POPULATE_WRITE) == 0
    if ready:
        unpack(&blocks, skip, data, size)
    munmap(pages, length)
    return ready


cdef int64_t move(
    int descriptor, const Shape* shape, int64_t skip, char* data, int64_t size, bint writing
) noexcept nogil:
    """One system call for each block. Return the bytes moved, or -1 with errno set."""
    cdef Run run
    cdef int64_t moved, done = 0
    while done < size:
        run = run_at(shape, skip + done)
        run.length = min(run.length, size - done)
        moved = move_block(descriptor, run.offset, data + done, run.length, writing)
        if moved < run.length:
            return moved if moved < 0 else done + moved
        done += moved
    return done


cdef int64_t move_block(
    int descriptor, int64_t offset, char* data, int64_t size, bint writing
) noexcept nogil:
    cdef int64_t moved, done = 0
    while done < size:
        if writing:
            moved = pwrite(descriptor, data + done, size - done, offset + done)
        else:
            moved = pread(descriptor, data + done, size - done, offset + done)
        if moved > 0:
            done += moved
        elif moved == 0:
            break
        elif errno != EINTR:
            return -1
    return done


cdef object scratch(Py_ssize_t size):
    return PyByteArray_FromStringAndSize(NULL, size) if size else NO_SCRATCH


cdef int64_t checked(int64_t moved) except -1:
    if moved < 0:
        PyErr_SetFromErrno(OSError)
    PyErr_CheckSignals()
    return moved


cdef int check(Layout view, int64_t skip, int64_t size) except -1:
    if size and not 0 <= skip <= view.size - size:
        raise IndexError("outside the view")
    return 0
