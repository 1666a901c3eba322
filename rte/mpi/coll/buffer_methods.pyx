"""A communicator's collective methods on buffers. The hints in ``info`` change nothing."""

from rte.mpi.binding.requests.collective cimport Collective, run
from rte.mpi.binding.requests.p2p_methods cimport PointToPoint
from rte.mpi.binding.requests.request cimport persistent_request_for as persistent
from rte.mpi.binding.requests.request cimport request_for
from rte.mpi.coll cimport prepare

from rte.mpi.datatype.op import SUM
from rte.mpi.runtime.info import INFO_NULL


cdef inline object started(Collective prepared):
    prepared.start()
    return request_for(prepared)


cdef class BufferCollectives(PointToPoint):
    def Barrier(self):
        """Wait until all ranks are here."""
        run(prepare.barrier(self), "Barrier")

    def Ibarrier(self):
        """Start a Barrier."""
        return started(prepare.barrier(self))

    def Barrier_init(self, info=INFO_NULL):
        """Make a persistent Barrier."""
        return persistent(prepare.barrier(self))

    def Bcast(self, buf, int root=0):
        """Copy the root's buffer to all ranks."""
        run(prepare.bcast(self, buf, root), "Bcast")

    def Ibcast(self, buf, int root=0):
        """Start a Bcast."""
        return started(prepare.bcast(self, buf, root))

    def Bcast_init(self, buf, int root=0, info=INFO_NULL):
        """Make a persistent Bcast."""
        return persistent(prepare.bcast(self, buf, root))

    def Gather(self, sendbuf, recvbuf, int root=0):
        """Collect a block from each rank at the root."""
        run(prepare.gather(self, sendbuf, recvbuf, root, False), "Gather")

    def Igather(self, sendbuf, recvbuf, int root=0):
        """Start a Gather."""
        return started(prepare.gather(self, sendbuf, recvbuf, root, False))

    def Gather_init(self, sendbuf, recvbuf, int root=0, info=INFO_NULL):
        """Make a persistent Gather."""
        return persistent(prepare.gather(self, sendbuf, recvbuf, root, False))

    def Gatherv(self, sendbuf, recvbuf, int root=0):
        """Like Gather, into ``[buffer, counts, displacements, datatype]``."""
        run(prepare.gather(self, sendbuf, recvbuf, root, True), "Gatherv")

    def Igatherv(self, sendbuf, recvbuf, int root=0):
        """Start a Gatherv."""
        return started(prepare.gather(self, sendbuf, recvbuf, root, True))

    def Gatherv_init(self, sendbuf, recvbuf, int root=0, info=INFO_NULL):
        """Make a persistent Gatherv."""
        return persistent(prepare.gather(self, sendbuf, recvbuf, root, True))

    def Scatter(self, sendbuf, recvbuf, int root=0):
        """Give each rank a block of the root's buffer."""
        run(prepare.scatter(self, sendbuf, recvbuf, root, False), "Scatter")

    def Iscatter(self, sendbuf, recvbuf, int root=0):
        """Start a Scatter."""
        return started(prepare.scatter(self, sendbuf, recvbuf, root, False))

    def Scatter_init(self, sendbuf, recvbuf, int root=0, info=INFO_NULL):
        """Make a persistent Scatter."""
        return persistent(prepare.scatter(self, sendbuf, recvbuf, root, False))

    def Scatterv(self, sendbuf, recvbuf, int root=0):
        """Like Scatter, from ``[buffer, counts, displacements, datatype]``."""
        run(prepare.scatter(self, sendbuf, recvbuf, root, True), "Scatterv")

    def Iscatterv(self, sendbuf, recvbuf, int root=0):
        """Start a Scatterv."""
        return started(prepare.scatter(self, sendbuf, recvbuf, root, True))

    def Scatterv_init(self, sendbuf, recvbuf, int root=0, info=INFO_NULL):
        """Make a persistent Scatterv."""
        return persistent(prepare.scatter(self, sendbuf, recvbuf, root, True))

    def Allgather(self, sendbuf, recvbuf):
        """Collect a block from each rank at every rank."""
        run(prepare.allgather(self, sendbuf, recvbuf, False), "Allgather")

    def Iallgather(self, sendbuf, recvbuf):
        """Start an Allgather."""
        return started(prepare.allgather(self, sendbuf, recvbuf, False))

    def Allgather_init(self, sendbuf, recvbuf, info=INFO_NULL):
        """Make a persistent Allgather."""
        return persistent(prepare.allgather(self, sendbuf, recvbuf, False))

    def Allgatherv(self, sendbuf, recvbuf):
        """Like Allgather, into ``[buffer, counts, displacements, datatype]``."""
        run(prepare.allgather(self, sendbuf, recvbuf, True), "Allgatherv")

    def Iallgatherv(self, sendbuf, recvbuf):
        """Start an Allgatherv."""
        return started(prepare.allgather(self, sendbuf, recvbuf, True))

    def Allgatherv_init(self, sendbuf, recvbuf, info=INFO_NULL):
        """Make a persistent Allgatherv."""
        return persistent(prepare.allgather(self, sendbuf, recvbuf, True))

    def Alltoall(self, sendbuf, recvbuf):
        """Send each rank a block of its own, and receive one from each."""
        run(prepare.alltoall(self, sendbuf, recvbuf), "Alltoall")

    def Ialltoall(self, sendbuf, recvbuf):
        """Start an Alltoall."""
        return started(prepare.alltoall(self, sendbuf, recvbuf))

    def Alltoall_init(self, sendbuf, recvbuf, info=INFO_NULL):
        """Make a persistent Alltoall."""
        return persistent(prepare.alltoall(self, sendbuf, recvbuf))

    def Alltoallv(self, sendbuf, recvbuf):
        """Like Alltoall, with ``[buffer, counts, displacements, datatype]``."""
        run(prepare.alltoallv(self, sendbuf, recvbuf), "Alltoallv")

    def Ialltoallv(self, sendbuf, recvbuf):
        """Start an Alltoallv."""
        return started(prepare.alltoallv(self, sendbuf, recvbuf))

    def Alltoallv_init(self, sendbuf, recvbuf, info=INFO_NULL):
        """Make a persistent Alltoallv."""
        return persistent(prepare.alltoallv(self, sendbuf, recvbuf))

    def Alltoallw(self, sendbuf, recvbuf):
        """Like Alltoall, with ``[buffer, counts, displacements in bytes, datatypes]``."""
        run(prepare.alltoallw(self, sendbuf, recvbuf), "Alltoallw")

    def Ialltoallw(self, sendbuf, recvbuf):
        """Start an Alltoallw."""
        return started(prepare.alltoallw(self, sendbuf, recvbuf))

    def Alltoallw_init(self, sendbuf, recvbuf, info=INFO_NULL):
        """Make a persistent Alltoallw."""
        return persistent(prepare.alltoallw(self, sendbuf, recvbuf))

    def Reduce(self, sendbuf, recvbuf, op=SUM, int root=0):
        """Combine the ranks' buffers, item by item, at the root."""
        run(prepare.reduce(self, sendbuf, recvbuf, op, root), "Reduce")

    def Ireduce(self, sendbuf, recvbuf, op=SUM, int root=0):
        """Start a Reduce."""
        return started(prepare.reduce(self, sendbuf, recvbuf, op, root))

    def Reduce_init(self, sendbuf, recvbuf, op=SUM, int root=0, info=INFO_NULL):
        """Make a persistent Reduce."""
        return persistent(prepare.reduce(self, sendbuf, recvbuf, op, root))

    def Allreduce(self, sendbuf, recvbuf, op=SUM):
        """Combine the ranks' buffers, item by item, at every rank."""
        run(prepare.allreduce(self, sendbuf, recvbuf, op), "Allreduce")

    def Iallreduce(self, sendbuf, recvbuf, op=SUM):
        """Start an Allreduce."""
        return started(prepare.allreduce(self, sendbuf, recvbuf, op))

    def Allreduce_init(self, sendbuf, recvbuf, op=SUM, info=INFO_NULL):
        """Make a persistent Allreduce."""
        return persistent(prepare.allreduce(self, sendbuf, recvbuf, op))

    def Reduce_scatter_block(self, sendbuf, recvbuf, op=SUM):
        """Combine the ranks' buffers, and give each rank an equal block of the result."""
        run(prepare.reduce_scatter_block(self, sendbuf, recvbuf, op), "Reduce_scatter_block")

    def Ireduce_scatter_block(self, sendbuf, recvbuf, op=SUM):
        """Start a Reduce_scatter_block."""
        return started(prepare.reduce_scatter_block(self, sendbuf, recvbuf, op))

    def Reduce_scatter_block_init(self, sendbuf, recvbuf, op=SUM, info=INFO_NULL):
        """Make a persistent Reduce_scatter_block."""
        return persistent(prepare.reduce_scatter_block(self, sendbuf, recvbuf, op))

    def Reduce_scatter(self, sendbuf, recvbuf, recvcounts=None, op=SUM):
        """Combine the ranks' buffers, and give each rank its count of the result."""
        run(prepare.reduce_scatter(self, sendbuf, recvbuf, recvcounts, op), "Reduce_scatter")

    def Ireduce_scatter(self, sendbuf, recvbuf, recvcounts=None, op=SUM):
        """Start a Reduce_scatter."""
        return started(prepare.reduce_scatter(self, sendbuf, recvbuf, recvcounts, op))

    def Reduce_scatter_init(self, sendbuf, recvbuf, recvcounts=None, op=SUM, info=INFO_NULL):
        """Make a persistent Reduce_scatter."""
        return persistent(prepare.reduce_scatter(self, sendbuf, recvbuf, recvcounts, op))


cdef class BufferScans(PointToPoint):
    def Scan(self, sendbuf, recvbuf, op=SUM):
        """Combine the buffers of the ranks up to this one."""
        run(prepare.scan(self, sendbuf, recvbuf, op, True), "Scan")

    def Iscan(self, sendbuf, recvbuf, op=SUM):
        """Start a Scan."""
        return started(prepare.scan(self, sendbuf, recvbuf, op, True))

    def Scan_init(self, sendbuf, recvbuf, op=SUM, info=INFO_NULL):
        """Make a persistent Scan."""
        return persistent(prepare.scan(self, sendbuf, recvbuf, op, True))

    def Exscan(self, sendbuf, recvbuf, op=SUM):
        """Combine the buffers of the ranks before this one."""
        run(prepare.scan(self, sendbuf, recvbuf, op, False), "Exscan")

    def Iexscan(self, sendbuf, recvbuf, op=SUM):
        """Start an Exscan."""
        return started(prepare.scan(self, sendbuf, recvbuf, op, False))

    def Exscan_init(self, sendbuf, recvbuf, op=SUM, info=INFO_NULL):
        """Make a persistent Exscan."""
        return persistent(prepare.scan(self, sendbuf, recvbuf, op, False))


cdef class NeighbourCollectives(PointToPoint):
    def Neighbor_allgather(self, sendbuf, recvbuf):
        """Send all neighbours the same block, and receive one from each."""
        run(prepare.neighbor_allgather(self, sendbuf, recvbuf, False), "Neighbor_allgather")

    def Ineighbor_allgather(self, sendbuf, recvbuf):
        """Start a Neighbor_allgather."""
        return started(prepare.neighbor_allgather(self, sendbuf, recvbuf, False))

    def Neighbor_allgather_init(self, sendbuf, recvbuf, info=INFO_NULL):
        """Make a persistent Neighbor_allgather."""
        return persistent(prepare.neighbor_allgather(self, sendbuf, recvbuf, False))

    def Neighbor_allgatherv(self, sendbuf, recvbuf):
        """Like Neighbor_allgather, into ``[buffer, counts, displacements, datatype]``."""
        run(prepare.neighbor_allgather(self, sendbuf, recvbuf, True), "Neighbor_allgatherv")

    def Ineighbor_allgatherv(self, sendbuf, recvbuf):
        """Start a Neighbor_allgatherv."""
        return started(prepare.neighbor_allgather(self, sendbuf, recvbuf, True))

    def Neighbor_allgatherv_init(self, sendbuf, recvbuf, info=INFO_NULL):
        """Make a persistent Neighbor_allgatherv."""
        return persistent(prepare.neighbor_allgather(self, sendbuf, recvbuf, True))

    def Neighbor_alltoall(self, sendbuf, recvbuf):
        """Send each neighbour a block of its own, and receive one from each."""
        run(prepare.neighbor_alltoall(self, sendbuf, recvbuf), "Neighbor_alltoall")

    def Ineighbor_alltoall(self, sendbuf, recvbuf):
        """Start a Neighbor_alltoall."""
        return started(prepare.neighbor_alltoall(self, sendbuf, recvbuf))

    def Neighbor_alltoall_init(self, sendbuf, recvbuf, info=INFO_NULL):
        """Make a persistent Neighbor_alltoall."""
        return persistent(prepare.neighbor_alltoall(self, sendbuf, recvbuf))

    def Neighbor_alltoallv(self, sendbuf, recvbuf):
        """Like Neighbor_alltoall, with ``[buffer, counts, displacements, datatype]``."""
        run(prepare.neighbor_alltoallv(self, sendbuf, recvbuf), "Neighbor_alltoallv")

    def Ineighbor_alltoallv(self, sendbuf, recvbuf):
        """Start a Neighbor_alltoallv."""
        return started(prepare.neighbor_alltoallv(self, sendbuf, recvbuf))

    def Neighbor_alltoallv_init(self, sendbuf, recvbuf, info=INFO_NULL):
        """Make a persistent Neighbor_alltoallv."""
        return persistent(prepare.neighbor_alltoallv(self, sendbuf, recvbuf))

    def Neighbor_alltoallw(self, sendbuf, recvbuf):
        """Like Neighbor_alltoall, with ``[buffer, counts, displacements in bytes, datatypes]``."""
        run(prepare.neighbor_alltoallw(self, sendbuf, recvbuf), "Neighbor_alltoallw")

    def Ineighbor_alltoallw(self, sendbuf, recvbuf):
        """Start a Neighbor_alltoallw."""
        return started(prepare.neighbor_alltoallw(self, sendbuf, recvbuf))

    def Neighbor_alltoallw_init(self, sendbuf, recvbuf, info=INFO_NULL):
        """Make a persistent Neighbor_alltoallw."""
        return persistent(prepare.neighbor_alltoallw(self, sendbuf, recvbuf))
