/* Rank 1 comes 0.3 s late to a barrier, and to nothing else. */
#include "check.h"

int main(void) {
  static double values[3000];
  start(MPI_THREAD_SINGLE);
  FOR(i, 5) MPI_Allreduce(MPI_IN_PLACE, values, i ? 500 : 3000, MPI_DOUBLE, MPI_SUM, WORLD);
  if (rank == 1) usleep(300000);
  MPI_Barrier(WORLD);
  return MPI_Finalize();
}
