"""The kinds of collective call. A tag holds one, so different calls never take each other's data.

A call that is built on another passes its own kind down. Numbers must be below 31, and may repeat
only where messages cannot meet: buffers and objects have separate lanes, and each file and window
has a communicator of its own.
"""

# On objects. The engine's `enum collective` has those on buffers.
(
    BCAST, GATHER, SCATTER, ALLGATHER, ALLTOALL, NEIGHBOR_ALLGATHER, NEIGHBOR_ALLTOALL,
    REDUCE, ALLREDUCE, SCAN, EXSCAN,
) = range(11)  # fmt: skip

# Barriers: a plain one, and those beyond the engine's own kinds
BARRIER, WIN_FENCE, WIN_FREE = 0, 29, 30

# Those that make a communicator, window or file. What they send is objects.
(
    DUP, CREATE, SPLIT, SPLIT_TYPE, MERGE, CREATE_CART, CART_SUB, CREATE_GRAPH, CREATE_DIST_GRAPH,
    CREATE_DIST_GRAPH_ADJACENT, CREATE_INTERCOMM, SPAWN, ACCEPT, CONNECT,
    WIN_CREATE, WIN_ALLOCATE, WIN_CREATE_DYNAMIC, WIN_ALLOCATE_SHARED, FILE_OPEN,
) = range(12, 31)  # fmt: skip

# On a file, besides FILE_OPEN
(
    FILE_CLOSE, SET_SIZE, PREALLOCATE, SET_VIEW, SET_ATOMICITY, SEEK_SHARED,
    READ_ALL, READ_AT_ALL, READ_ORDERED, WRITE_ALL, WRITE_AT_ALL, WRITE_ORDERED,
) = range(12)  # fmt: skip
