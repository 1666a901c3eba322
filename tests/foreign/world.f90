! Prints the same as world.c, as the only program of its job.
program world
    use mpi
    implicit none
    character(len=MPI_MAX_PROCESSOR_NAME) :: host
    integer :: rank, ranks, total, neighbours, length, shared, error

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
    call MPI_Get_processor_name(host, length, error)
    call MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, shared, error)
    call MPI_Comm_size(shared, neighbours, error)
    call MPI_Allreduce(rank, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    print '(5(i0, 1x), a)', rank, ranks, total, neighbours, 0, host(:length)
    call sleep(1)  ! see world.c
    call MPI_Finalize(error)
end program
