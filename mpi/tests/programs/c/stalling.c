/* Rank 1 is late for an allreduce. Rank 0 prints how its call ended. */
#include "check.h"

int main(void) {
  start(MPI_THREAD_SINGLE);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  check_sum(WORLD);
  if (rank == 1) sleep(2);
  char text[MPI_MAX_ERROR_STRING] = "succeeded";
  int own = rank + 1, sum = 0, len, code = MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, WORLD);
  if (code == MPI_SUCCESS) CHECK(sum == triangle(ranks));
  else MPI_Error_string(code, text, &len);
  if (rank == 0) puts(text);
  /* The host's own, which has no time limit. */
  HOST(Barrier)(WORLD);
  check_sum(WORLD);
  return MPI_Finalize();
}
