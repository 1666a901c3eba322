! What MPICH's Fortran library does through the internals of the C library.
module callbacks
  use mpi
  implicit none
  integer :: handled = 0, queried = 0
  integer(MPI_ADDRESS_KIND) :: deleted = 0
contains
  subroutine add_twice(in, inout, count, datatype)
    integer :: count, datatype, in(count), inout(count)
    inout = inout + 2 * in
  end subroutine

  subroutine copy(comm, keyval, state, value, copied, flag, ierr)
    integer :: comm, keyval, ierr
    integer(MPI_ADDRESS_KIND) :: state, value, copied
    logical :: flag
    copied = value + 1
    flag = .true.
    ierr = MPI_SUCCESS
  end subroutine

  subroutine delete(comm, keyval, value, state, ierr)
    integer :: comm, keyval, ierr
    integer(MPI_ADDRESS_KIND) :: state, value
    deleted = value
    ierr = MPI_SUCCESS
  end subroutine

  subroutine note(comm, code)
    integer :: comm, code
    handled = code
  end subroutine

  subroutine query(state, status, ierr)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: status(MPI_STATUS_SIZE), ierr
    queried = queried + 1
    ierr = MPI_SUCCESS
  end subroutine

  subroutine release(state, ierr)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: ierr
    ierr = MPI_SUCCESS
  end subroutine
end module

subroutine modern(total)
  use mpi_f08
  integer :: total, got
  type(MPI_Status) :: status
  total = 1
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
  call MPI_Sendrecv(total, 1, MPI_INTEGER, 0, 9, got, 1, MPI_INTEGER, 0, 9, MPI_COMM_SELF, status)
  call MPI_Sendrecv(got, 1, MPI_INTEGER, 0, 9, total, 1, MPI_INTEGER, 0, 9, MPI_COMM_SELF, &
                    MPI_STATUS_IGNORE)
  if (status%MPI_TAG /= 9) stop 1
end subroutine

program main
  use callbacks
  integer :: ierr, rank, op, result, keyval, twin, handler, request, total
  integer(MPI_ADDRESS_KIND) :: bound, state = 0
  logical :: flag
  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  call MPI_Op_create(add_twice, .false., op, ierr)
  call MPI_Allreduce(rank + 1, result, 1, MPI_INTEGER, op, MPI_COMM_WORLD, ierr)
  call MPI_Op_free(op, ierr)
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, bound, flag, ierr)
  call MPI_Comm_create_keyval(copy, delete, keyval, state, ierr)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, keyval, 40_MPI_ADDRESS_KIND, ierr)
  call MPI_Comm_dup(MPI_COMM_WORLD, twin, ierr)
  call MPI_Comm_create_errhandler(note, handler, ierr)
  call MPI_Comm_set_errhandler(twin, handler, ierr)
  call MPI_Send(rank, 1, MPI_INTEGER, 99, 0, twin, ierr)
  call MPI_Comm_free(twin, ierr)
  call MPI_Grequest_start(query, release, release, state, request, ierr)
  call MPI_Grequest_complete(request, ierr)
  call MPI_Wait(request, MPI_STATUS_IGNORE, ierr)
  call modern(total)
  print '(i0, 5(1x, i0))', total, result, bound, deleted, handled, queried
  call MPI_Finalize(ierr)
end program
