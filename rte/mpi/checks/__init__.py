"""``--mca mpi_check 1``: finds the mistakes that corrupt results in silence.

contents      what a buffer holds, and where
array_order   C order against Fortran order
watches       follows an operation from its call to its end
messages      point-to-point calls
buffering     sends that work only if they are buffered
collectives   collective calls
notes         compiled: the notes that go ahead of a program's messages
switch        what Init calls
"""
