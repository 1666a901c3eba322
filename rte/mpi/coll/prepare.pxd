from rte.mpi.binding.core.handle cimport Handle
from rte.mpi.binding.requests.collective cimport Collective


cpdef Collective barrier(Handle comm, int kind=*)
cdef Collective bcast(Handle comm, buf, int root)
cdef Collective gather(Handle comm, sendbuf, recvbuf, int root, bint varying)
cdef Collective scatter(Handle comm, sendbuf, recvbuf, int root, bint varying)
cdef Collective allgather(Handle comm, sendbuf, recvbuf, bint varying)
cdef Collective alltoall(Handle comm, sendbuf, recvbuf)
cpdef Collective alltoallv(Handle comm, sendbuf, recvbuf)
cdef Collective alltoallw(Handle comm, sendbuf, recvbuf)
cdef Collective reduce(Handle comm, sendbuf, recvbuf, op, int root)
cdef Collective allreduce(Handle comm, sendbuf, recvbuf, op)
cdef Collective scan(Handle comm, sendbuf, recvbuf, op, bint inclusive)
cdef Collective reduce_scatter_block(Handle comm, sendbuf, recvbuf, op)
cdef Collective reduce_scatter(Handle comm, sendbuf, recvbuf, counts, op)
cdef Collective neighbor_allgather(Handle comm, sendbuf, recvbuf, bint varying)
cdef Collective neighbor_alltoall(Handle comm, sendbuf, recvbuf)
cdef Collective neighbor_alltoallv(Handle comm, sendbuf, recvbuf)
cdef Collective neighbor_alltoallw(Handle comm, sendbuf, recvbuf)
