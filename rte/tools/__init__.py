"""Tools that watch a program's MPI calls."""
