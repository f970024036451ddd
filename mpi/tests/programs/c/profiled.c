/* Calls for tool.c to count. The first scan goes round the tool, but its wait does not. */
#include "check.h"

int main(void) {
  start(MPI_THREAD_SINGLE);
  int own = rank + 1, sum = 0, prefix = 0;
  MPI_Comm copy, half;
  MPI_Request request;
  MPI_Comm_dup(WORLD, &copy);
  MPI_Comm_split(WORLD, rank % 2, 0, &half);
  FOR(i, 3) {
    (i ? MPI_Iscan : PMPI_Iscan)(&own, &prefix, 1, MPI_INT, MPI_SUM, copy, &request);
    MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    finish(&request);
    CHECK(sum == triangle(ranks) && prefix == triangle(own) && request == MPI_REQUEST_NULL);
  }
  return MPI_Finalize();
}
