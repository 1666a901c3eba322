"""The algorithms for collectives within a group. `rte.mpi.coll.table` chooses among them.

Each states its cost, for p ranks on h hosts and n bytes: in rounds of messages, and in the bytes
that the busiest rank sends.
"""
