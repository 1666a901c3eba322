from libc.stdint cimport int64_t, uint32_t


# As mpi4py lays its status out. Apart, since the table of Status's methods would come first.
cdef class BaseStatus:
    cdef uint32_t count_low, count_high_and_cancelled  # the five integers of MPICH's status
    cdef public int source, tag, error
    cdef uint32_t flags
    cdef object __weakref__


cdef class Status(BaseStatus):
    cdef void fill(self, int source, int tag, int64_t count) noexcept
