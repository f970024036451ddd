// An error handler that throws, through rondel's calls and through those that are passed on.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include "check.h"

struct Failure { int code; };

static void raise_failure(MPI_Comm *, int *code, ...) { throw Failure{*code}; }

template <class Call> static int thrown_by(Call call) {
  try {
    call();
  } catch (Failure failure) {
    return class_of(failure.code);
  }
  return MPI_SUCCESS;
}

int main() {
  start(MPI_THREAD_SINGLE);
  int in[2] = {0}, out[2];
  MPI_Request request;
  MPI_Errhandler handler;
  MPI_Comm_create_errhandler(raise_failure, &handler);
  MPI_Comm_set_errhandler(WORLD, handler);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
  CHECK(thrown_by([&] { MPI_Bcast(in, 1, MPI_INT, ranks, WORLD); }) == MPI_ERR_ROOT);
  CHECK(thrown_by([&] { MPI_Allreduce(in, out, 1 + rank % 2, MPI_INT, MPI_SUM, WORLD); }) == MPI_ERR_TRUNCATE);
  FOR(is_one, 2) {
    CHECK(thrown_by([&] {
      MPI_Iallreduce(in, out, 1 + rank % 2, MPI_INT, MPI_SUM, WORLD, &request);
      is_one ? MPI_Wait(&request, MPI_STATUS_IGNORE) : MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
    }) == MPI_ERR_TRUNCATE);
  }
  MPI_Comm comm;
  CHECK(thrown_by([&] { MPI_Comm_dup(MPI_COMM_NULL, &comm); }) == MPI_ERR_COMM);
  check_sum(WORLD);
  return MPI_Finalize();
}
