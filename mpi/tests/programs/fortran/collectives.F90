! Collectives from Fortran alone.
#include "fail.h"

! Writes the digits of one number after the other's, which does not commute.
subroutine append(left_at, right_at, n, datatype)
#ifdef F08
  use iso_c_binding
#endif
#include "binding.h"
  integer :: n
  HANDLE(MPI_Datatype) :: datatype
#ifdef F08
  type(c_ptr), value :: left_at, right_at
  integer, pointer :: left(:), right(:)
  call c_f_pointer(left_at, left, [n])
  call c_f_pointer(right_at, right, [n])
#else
  integer, target :: left_at(n), right_at(n)
  integer, pointer :: left(:), right(:)
  left => left_at
  right => right_at
#endif
  CHECK(datatype == MPI_INTEGER)
  right = left * 10**(1 + int(log10(right + 0.5))) + right
end subroutine

program collectives
#include "binding.h"
  integer :: rank, ranks, total, provided, e, i

  call MPI_Init_thread(MPI_THREAD_MULTIPLE, provided, e)
  CHECK(provided == MPI_THREAD_MULTIPLE)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
  total = ranks * (ranks + 1) / 2
  call in_place
  call fortrans_types
  call derived_types
  call requests
  call arrays_of_types
#ifdef HAS_PERSISTENT
  call persistent
#endif
  call users_operator
  call communicators
  call between_groups
  call MPI_Finalize(e)

contains

  subroutine in_place
    integer :: x(3), each(ranks)
    x = (rank + 1) * [1, 2, 3]
    call MPI_Allreduce(MPI_IN_PLACE, x, 3, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
    CHECK(all(x == total * [1, 2, 3]))
    each = -1
    each(rank + 1) = rank
    call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, each, 1, MPI_INTEGER, MPI_COMM_WORLD, e)
    CHECK(all(each == [(i, i = 0, ranks - 1)]))
    each = each + 10 * rank
    call MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, each, 1, MPI_INTEGER, MPI_COMM_WORLD, e)
    CHECK(all(each == [(10 * i + rank, i = 0, ranks - 1)]))
    if (rank == 0) then
      call MPI_Scatter(each, 1, MPI_INTEGER, MPI_IN_PLACE, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, e)
    else
      call MPI_Scatter(x, 1, MPI_INTEGER, each, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, e)
    end if
    CHECK(each(1) == 10 * rank)
  end subroutine

! Each rank gives `own`, and all must get `expected`.
#define REDUCES(x, datatype, op, own, same, expected) \
    x = own; call MPI_Allreduce(MPI_IN_PLACE, x, 1, datatype, op, MPI_COMM_WORLD, e); CHECK(all([x same expected]))

  subroutine fortrans_types
    integer(1) :: i1
    integer(8) :: i8
    real :: r, r2(2)
    double precision :: d, d2(2)
    complex :: c
    complex(8) :: z
    logical :: l
    integer :: i2(2)
    character(5) :: word
    HANDLE(MPI_Datatype) :: precise
    REDUCES(i1, MPI_INTEGER1, MPI_MIN, int(-rank, 1), ==, 1 - ranks)
    REDUCES(i8, MPI_INTEGER8, MPI_SUM, (rank + 1) * 2_8**40, ==, total * 2_8**40)
    REDUCES(r, MPI_REAL, MPI_SUM, (rank + 1) / 2.0, ==, total / 2.0)
    REDUCES(d, MPI_DOUBLE_PRECISION, MPI_MAX, rank + 0.25d0, ==, ranks - 0.75d0)
    REDUCES(d, MPI_REAL8, MPI_PROD, 2, ==, 2**ranks)
    REDUCES(c, MPI_COMPLEX, MPI_PROD, (1, 1), ==, (1, 1)**ranks)
    REDUCES(z, MPI_DOUBLE_COMPLEX, MPI_SUM, (rank + 1) * (1, -2), ==, total * (1, -2))
    REDUCES(l, MPI_LOGICAL, MPI_LAND, rank == 0, .eqv., .false.)
    REDUCES(l, MPI_LOGICAL, MPI_LOR, rank == 0, .eqv., .true.)
    REDUCES(l, MPI_LOGICAL, MPI_LXOR, rank < 2, .eqv., .false.)
    REDUCES(i2, MPI_2INTEGER, MPI_MINLOC, ([-rank, rank]), ==, ([1 - ranks, ranks - 1]))
    REDUCES(r2, MPI_2REAL, MPI_MAXLOC, ([7, -rank]), ==, ([7, 1 - ranks]))
    REDUCES(d2, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, ([rank, 5 + rank]), ==, ([ranks - 1, ranks + 4]))
    call MPI_Type_create_f90_real(12, 100, precise, e)
    REDUCES(d, precise, MPI_SUM, rank + 1, ==, total)
    word = merge('round', '     ', rank == 1)
    call MPI_Bcast(word, 5, MPI_CHARACTER, 1, MPI_COMM_WORLD, e)
    CHECK(word == 'round')
  end subroutine

  subroutine derived_types
    integer, volatile :: grid(3, 2)
    integer(MPI_ADDRESS_KIND) :: address(1)
    HANDLE(MPI_Datatype) :: row, absolute
    grid = rank
    call MPI_Type_create_subarray(2, [3, 2], [1, 2], [1, 0], MPI_ORDER_FORTRAN, MPI_INTEGER, row, e)
    call MPI_Type_commit(row, e)
    call MPI_Bcast(grid, 1, row, 1, MPI_COMM_WORLD, e)
    CHECK(all(grid(2, :) == 1) .and. all(grid(1:3:2, :) == rank))
    call MPI_Get_address(grid(3, 2), address(1), e)
    call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute, e)
    call MPI_Type_commit(absolute, e)
    call MPI_Bcast(MPI_BOTTOM, 1, absolute, 0, MPI_COMM_WORLD, e)
    CHECK(grid(3, 2) == 0 .and. grid(3, 1) == rank)
    call MPI_Type_free(row, e)
    call MPI_Type_free(absolute, e)
  end subroutine

  subroutine requests
    integer, asynchronous :: own, from_below, prefix, large(50000)
    HANDLE(MPI_Request) :: pending(4)
    integer :: which
    logical :: has_ended
    own = rank + 1
    large = own
    call MPI_Irecv(from_below, 1, MPI_INTEGER, modulo(rank - 1, ranks), 0, MPI_COMM_WORLD, pending(1), e)
    call MPI_Iallreduce(MPI_IN_PLACE, large, size(large), MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, pending(2), e)
    call MPI_Isend(own, 1, MPI_INTEGER, modulo(rank + 1, ranks), 0, MPI_COMM_WORLD, pending(3), e)
    call MPI_Iscan(own, prefix, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, pending(4), e)
    call MPI_Waitall(4, pending, MPI_STATUSES_IGNORE, e)
    CHECK(all(large == total) .and. prefix == own * (own + 1) / 2)
    CHECK(from_below == modulo(rank - 1, ranks) + 1 .and. all(INTEGER_OF(pending) == INTEGER_OF(MPI_REQUEST_NULL)))

    call MPI_Ibcast(own, 1, MPI_INTEGER, 1, MPI_COMM_WORLD, pending(3), e)
    call MPI_Waitany(4, pending, which, MPI_STATUS_IGNORE, e)
    CHECK(own == 2 .and. pending(3) == MPI_REQUEST_NULL)
#ifndef F08
    ! Some releases of mpi_f08 count from 0 here.
    CHECK(which == 3)
#endif
    call MPI_Ibarrier(MPI_COMM_WORLD, pending(1), e)
    has_ended = .false.
    do while (.not. has_ended)
      call MPI_Test(pending(1), has_ended, MPI_STATUS_IGNORE, e)
    end do
    CHECK(pending(1) == MPI_REQUEST_NULL)
  end subroutine

! The bindings translate the types into arrays that must outlive the call's start.
  subroutine arrays_of_types
    integer, asynchronous :: sent(ranks), got(ranks), ones(ranks), places(ranks)
    HANDLE(MPI_Datatype), asynchronous :: types(ranks)
    HANDLE(MPI_Request) :: request
    integer :: turn
    ones = 1
    places = [(4 * i, i = 0, ranks - 1)]
    types = MPI_INTEGER
    do turn = 1, 3
      sent = [(100 * turn + 10 * rank + i, i = 0, ranks - 1)]
      call MPI_Ialltoallw(sent, ones, places, types, got, ones, places, types, MPI_COMM_WORLD, request, e)
      call MPI_Wait(request, MPI_STATUS_IGNORE, e)
      CHECK(all(got == [(100 * turn + 10 * i + rank, i = 0, ranks - 1)]))
    end do
  end subroutine

#ifdef HAS_PERSISTENT
  subroutine persistent
    integer, asynchronous :: own, summed, got(ranks), ones(ranks), places(ranks), zeros(ranks)
    HANDLE(MPI_Datatype), asynchronous :: types(ranks)
    HANDLE(MPI_Request) :: both(2)
    integer :: turn
    ones = 1
    zeros = 0
    places = [(4 * i, i = 0, ranks - 1)]
    types = MPI_INTEGER
    call MPI_Allreduce_init(own, summed, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, both(1), e)
    call MPI_Alltoallw_init(own, ones, zeros, types, got, ones, places, types, MPI_COMM_WORLD, MPI_INFO_NULL, both(2), e)
    do turn = 1, 3
      own = turn * (rank + 1)
      call MPI_Startall(2, both, e)
      call MPI_Waitall(2, both, MPI_STATUSES_IGNORE, e)
      CHECK(summed == turn * total .and. all(got == [(turn * i, i = 1, ranks)]))
    end do
    call MPI_Request_free(both(1), e)
    call MPI_Request_free(both(2), e)
    CHECK(both(2) == MPI_REQUEST_NULL)
  end subroutine
#endif

  subroutine users_operator
#ifdef F08
    procedure(MPI_User_function) :: append
#else
    external :: append
#endif
    integer, asynchronous :: own(2), got(2)
    HANDLE(MPI_Op) :: op
    HANDLE(MPI_Request) :: request
    own = rank + 1
    call MPI_Op_create(append, .false., op, e)
    call MPI_Scan(own, got, 2, MPI_INTEGER, op, MPI_COMM_WORLD, e)
    CHECK(all(got == 1234 / 10**(3 - rank)))
    call MPI_Iallreduce(own, got, 2, MPI_INTEGER, op, MPI_COMM_WORLD, request, e)
    call MPI_Op_free(op, e)
    call MPI_Wait(request, MPI_STATUS_IGNORE, e)
    CHECK(all(got == 1234 / 10**(4 - ranks)) .and. op == MPI_OP_NULL)
  end subroutine

  subroutine communicators
    HANDLE(MPI_Comm) :: reversed, line
    HANDLE(MPI_Comm), asynchronous :: copy
    HANDLE(MPI_Request) :: request
    integer :: each(ranks), beside(2)
    call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, reversed, e)
    call MPI_Comm_idup(reversed, copy, request, e)
    call MPI_Wait(request, MPI_STATUS_IGNORE, e)
    call MPI_Allgather(rank, 1, MPI_INTEGER, each, 1, MPI_INTEGER, copy, e)
    CHECK(all(each == [(ranks - i, i = 1, ranks)]))
    call MPI_Comm_free(copy, e)
    call MPI_Comm_free(reversed, e)
    call MPI_Cart_create(MPI_COMM_WORLD, 1, [ranks], [.false.], .false., line, e)
    beside = [-1, ranks]
    call MPI_Neighbor_allgather(rank, 1, MPI_INTEGER, beside, 1, MPI_INTEGER, line, e)
    CHECK(all(beside == [rank - 1, rank + 1]))
    call MPI_Comm_free(line, e)
  end subroutine

  subroutine between_groups
    HANDLE(MPI_Comm) :: half, inter
    HANDLE(MPI_Request) :: request
    integer, asynchronous :: own, got
    integer :: remote, root
    if (ranks < 2) return
    call MPI_Comm_split(MPI_COMM_WORLD, mod(rank, 2), 0, half, e)
    call MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - mod(rank, 2), 7, inter, e)
    call MPI_Comm_remote_size(inter, remote, e)
    own = 1
    call MPI_Allreduce(own, got, 1, MPI_INTEGER, MPI_SUM, inter, e)
    CHECK(got == remote)
    root = merge(0, merge(MPI_ROOT, MPI_PROC_NULL, rank == 0), mod(rank, 2) == 1)
    got = -1
    call MPI_Ireduce(own, got, 1, MPI_INTEGER, MPI_SUM, root, inter, request, e)
    call MPI_Wait(request, MPI_STATUS_IGNORE, e)
    CHECK(got == merge(remote, -1, rank == 0))
    call MPI_Comm_free(inter, e)
    call MPI_Comm_free(half, e)
  end subroutine
end program
