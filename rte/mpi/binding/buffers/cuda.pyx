"""Finds the GPU that memory belongs to, and waits for the program's work on it.

A kind of memory is the address of the engine's record of it, or 0 for the host's.
"""

from libc.stdint cimport uintptr_t

from rte.mpi.binding cimport memory_kinds
from rte.mpi.binding.engine cimport Memory, Span

from rte.mpi.base import errors
from rte.mpi.base.constants import ERR_BUFFER, ERR_NO_MEM

DEFAULT_STREAM = memory_kinds.CUDA_DEFAULT_STREAM


def is_readable(size_t address):
    return memory_kinds.is_readable(<void*>address)


def memory_at(size_t address, bint or_pinned):
    cdef Memory* memory
    cdef const char* failure
    with nogil:
        failure = memory_kinds.cuda_memory_at(<void*>address, or_pinned, &memory)
    check(failure)
    return <size_t>memory


def memory_of(size_t span):
    """The argument is the address of one of the engine's spans."""
    cdef Memory* memory
    cdef const char* failure
    with nogil:
        failure = memory_kinds.cuda_memory_of(<Span*>span, &memory)
    check(failure)
    return <size_t>memory


def wait(size_t memory, uintptr_t stream):
    cdef const char* failure
    with nogil:
        failure = memory_kinds.cuda_wait(<Memory*>memory, stream)
    check(failure)


def wait_for_producer(int device, export):
    """Return ``export(stream)``, once all that it has made the stream wait for is done.

    The device is the current one meanwhile, as PyTorch demands. If CUDA has not started, no work
    can be under way, and the stream is DLPack's -1.
    """
    cdef Memory* memory
    cdef uintptr_t stream
    cdef const char* failure
    with nogil:
        failure = memory_kinds.cuda_memory_on(device, &memory)
        if memory != NULL:
            failure = memory_kinds.cuda_lend_stream(memory, &stream)
    check(failure)
    if memory == NULL:
        return export(-1)
    try:
        exported = export(stream)
    finally:
        with nogil:
            failure = memory_kinds.cuda_return_stream(memory, stream)
    check(failure)
    return exported


cdef int check(const char* failure) except -1:
    if failure == NULL:
        return 0
    detail = "cannot use the GPU's memory: " + failure.decode(errors="replace")
    if "OUT_OF_MEMORY" in detail:
        raise errors.error(ERR_NO_MEM, detail, MemoryError)
    raise errors.error(ERR_BUFFER, detail, BufferError)
