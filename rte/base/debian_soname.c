/* libmpich.so.12, as Debian calls MPICH's library. It holds nothing, and links libmpi.so.12. */
