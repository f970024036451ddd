/* 100,000 communicators are made, used and freed, and the heap stays as it was. */
#include "check.h"
#include <malloc.h>

/* The bytes in use after so many have come and gone. */
static long churn(int communicators) {
  FOR(i, communicators) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    check_sum(comm);
    MPI_Comm_free(&comm);
  }
  struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

int main(void) {
  start(MPI_THREAD_SINGLE);
  long warm = churn(1000), growth = churn(100000) - warm;
  printf("rank %d grew by %ld bytes\n", rank, growth);
  CASE("%ld bytes", growth);
  CHECK(growth < 100000);
  return MPI_Finalize();
}
