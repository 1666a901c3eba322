# The engine's memory/memory.h and memory/cuda.h, as Cython sees them.

from libc.stdint cimport int64_t, uintptr_t

from rte.mpi.binding.engine cimport Kernel, Memory, Span, bool


cdef extern from "memory/memory.h" nogil:
    void reduce "rte_reduce"(Kernel, const Span* target, const Span* left, const Span* right)
    bool take_scratch "rte_take_scratch"(Memory* near, int64_t size, Span* scratch)
    void give_back_scratch "rte_give_back_scratch"(Span* scratch)

cdef extern from "memory/cuda.h" nogil:
    enum:
        CUDA_DEFAULT_STREAM "RTE_CUDA_DEFAULT_STREAM"
    bool cuda_is_loaded "rte_cuda_is_loaded"()
    bool is_readable "rte_is_readable"(const void* address)
    const char* cuda_memory_at "rte_cuda_memory_at"(const void*, bool or_pinned, Memory** memory)
    const char* cuda_memory_of "rte_cuda_memory_of"(const Span* span, Memory** memory)
    const char* cuda_memory_on "rte_cuda_memory_on"(int ordinal, Memory** memory)
    const char* cuda_wait "rte_cuda_wait"(Memory* memory, uintptr_t stream)
    const char* cuda_lend_stream "rte_cuda_lend_stream"(Memory* memory, uintptr_t* stream)
    const char* cuda_return_stream "rte_cuda_return_stream"(Memory* memory, uintptr_t stream)
