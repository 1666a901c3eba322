"""MPI-IO, on the POSIX calls of a file system that the ranks share.

file        the File handle: opening, size, views, consistency
access      its methods that read, write and seek
state       what the handle refers to
transfer    compiled: from the arguments of a read or write to the bytes that it moves
agreement   compiled: what the ranks tell each other in a collective call
reporting   the file system's errors as MPI's
view        which bytes of the file a rank sees, and in what form
pointer     the shared file pointer
locks       file locks, for that pointer and for atomic mode
nfs         what keeps an NFS client's caches from losing or hiding data
background  nonblocking access
disk        compiled: moves data between memory and the file
twophase    collective access to finely interleaved data
"""
