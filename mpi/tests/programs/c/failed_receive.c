/* Tests a receive that has failed together with a collective that is still pending. */
#include "check.h"

static int errors;
static void count(MPI_Comm *comm, int *code, ...) { errors++; }

int main(void) {
  start(MPI_THREAD_SINGLE);
  int numbers[4] = {0}, flag = 0, code = MPI_SUCCESS;
  MPI_Errhandler handler;
  MPI_Request requests[2];
  MPI_Status statuses[2];
  MPI_Comm_create_errhandler(count, &handler);
  MPI_Comm_set_errhandler(WORLD, handler), MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
  if (rank) MPI_Send(numbers, 4, MPI_INT, 0, 0, WORLD), usleep(100000);
  else MPI_Irecv(numbers, 1, MPI_INT, 1, 0, WORLD, &requests[0]);
  MPI_Ibarrier(WORLD, &requests[1]);
  while (!rank && !flag && !code) code = MPI_Testall(2, requests, &flag, statuses);
  CHECK(rank || (class_of(code) == MPI_ERR_IN_STATUS && class_of(statuses[0].MPI_ERROR) == MPI_ERR_TRUNCATE));
  CHECK(rank || statuses[1].MPI_ERROR == (requests[1] == MPI_REQUEST_NULL ? MPI_SUCCESS : MPI_ERR_PENDING));
  CHECK(errors <= 2);
  finish(&requests[1]);
  return MPI_Finalize();
}
