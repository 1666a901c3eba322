"""libmpi.so.12: the runtime as a C library with MPICH's ABI. It adds no rules of its own.

``functions.txt`` lists its functions, and says how each is made. The build puts the library in
``lib`` and mpi.h in ``include``.

- ``generator`` writes the entry points and the header from that table.
- ``src`` is the C: what goes straight to the engine, and the way into Python.
- ``bridge`` is where C enters Python, and ``calls`` turns C's arguments into ``rte.MPI``'s.
"""
