"""MPI-IO, on the POSIX calls of a file system that the ranks share.

file        the File handle: opening, size, views, consistency
access      its methods that read, write and seek
state       what the handle refers to
view        which bytes of the file a rank sees, and in what form
pointer     the shared file pointer
background  nonblocking access
twophase    collective access to finely interleaved data
"""
