"""Datatypes, packing, and the operations that reduce them."""

from rte.mpi import moved_class as __getattr__  # noqa: F401
