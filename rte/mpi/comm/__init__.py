"""The classes of communicator, and how one is made from another."""

from rte.mpi import moved_class as __getattr__  # noqa: F401
