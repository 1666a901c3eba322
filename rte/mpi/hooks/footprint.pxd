from libc.stdint cimport int64_t

from rte.mpi.binding.requests.collective cimport Collective


cdef (int64_t, int64_t) bytes_in_and_out(Collective it) except *
