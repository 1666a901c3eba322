"""What the ranks tell each other in a collective call on a file."""

cimport cython

from rte.mpi.binding.core.handle cimport Handle, handle_of
from rte.mpi.binding.requests.collective cimport run
from rte.mpi.coll cimport prepare

import os

from rte.mpi.base.constants import ERR_NOT_SAME, IN_PLACE
from rte.mpi.base.errors import Error, error
from rte.mpi.coll.objects import allgather_in_group
from rte.mpi.datatype.op import MAX
from rte.mpi.io.reporting import explain


@cython.final
cdef class Agreement:
    """Agreement(group, kind, path): one call.

    Its first exchange has its `kind`, so a rank in another call takes no part in it.
    """

    cdef readonly object group
    cdef readonly int kind
    cdef str path
    cdef bint has_met

    def __cinit__(self, group, int kind, str path):
        self.group, self.kind, self.path = group, kind, path

    def meet(self):
        """Return once every rank is in this call."""
        if not self.has_met:
            self.has_met = True
            run(prepare.barrier(handle_of(Handle, self.group), self.kind), "")

    def allgather(self, value):
        self.has_met = True
        return allgather_in_group(self.group, value, self.kind)

    def together(self, action, *arguments, str advice=""):
        """Run it on every rank. If it fails on any, all raise the first one's error."""
        result = report = None
        try:
            result = action(*arguments)
        except (OSError, Error) as raised:
            failure = explain(raised, self.path)
            place = f" (rank {self.group.rank}, on {os.uname().nodename})" * (self.group.size > 1)
            report = int(failure), failure._detail + place + advice
        if not self.has_met or self.holds_anywhere(report is not None):
            for first in self.allgather(report):
                if first is not None:
                    raise error(*first)
        return result

    cdef bint holds_anywhere(self, bint condition) except -1:
        """This is quicker than `allgather`, but has no kind."""
        cdef bytearray flag = bytearray(b"\1" if condition else b"\0")
        run(prepare.allreduce(handle_of(Handle, self.group), IN_PLACE, flag, MAX), "")
        return flag[0]

    def at_first_rank(self, action):
        self.together(action if self.group.rank == 0 else lambda: None)

    def same(self, value, what):
        """Wait for all ranks, and raise unless they have the same value."""
        require_same(self.allgather(value), what)


def require_same(list values, str what):
    for rank, other in enumerate(values):
        if other != values[0]:
            detail = f"the {what} is {values[0]} on rank 0, and {other} on rank {rank}"
            raise error(ERR_NOT_SAME, detail)
