! Makes each call once, through the module that MODULE names, or else mpif.h.
program checked
#ifdef MODULE
  use MODULE
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer :: rank, ranks, error, i, one
  integer, allocatable :: each(:), all(:)
  double precision :: total

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  each = [(100 * rank + i, i = 0, ranks - 1)]
  allocate(all(ranks))

  call MPI_Barrier(MPI_COMM_WORLD, error)
  one = rank
  call MPI_Bcast(one, 1, MPI_INTEGER, 2, MPI_COMM_WORLD, error)
  call check(one == 2)
  call MPI_Scatter(each, 1, MPI_INTEGER, one, 1, MPI_INTEGER, 1, MPI_COMM_WORLD, error)
  call check(one == 100 + rank)
  call MPI_Gather(one, 1, MPI_INTEGER, all, 1, MPI_INTEGER, 1, MPI_COMM_WORLD, error)
  if (rank == 1) call check(.not. any(all /= each))
  call MPI_Alltoall(each, 1, MPI_INTEGER, all, 1, MPI_INTEGER, MPI_COMM_WORLD, error)
  call check(.not. any(all /= [(100 * i + rank, i = 0, ranks - 1)]))
  call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, 1, MPI_INTEGER, MPI_COMM_WORLD, error)
  call check(.not. any(all /= [(101 * i, i = 0, ranks - 1)]))
  call MPI_Reduce(rank, one, 1, MPI_INTEGER, MPI_MAX, 0, MPI_COMM_WORLD, error)
  if (rank == 0) call check(one == ranks - 1)
  total = 0.5d0
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  call check(nint(2 * total) == ranks)

  if (rank == 0) print '(a)', &
    'expect barrier=1 broadcast=1 scatter=1 gather=1 allgather=1 alltoall=1 reduce=1 allreduce=1'
  call MPI_Finalize(error)

contains

  subroutine check(condition)
    logical, intent(in) :: condition
    if (.not. condition .or. error /= MPI_SUCCESS) call MPI_Abort(MPI_COMM_WORLD, 1, error)
  end subroutine
end program
