/* Makes the host a relative of MPICH that nobody has heard of. With an argument, it is one whose ABI differs. */
#include "check.h"

static int differs;

int PMPI_Get_library_version(char *text, int *len) { return *len = strlen(strcpy(text, "Vendor's MPI 9")), MPI_SUCCESS; }

int PMPI_Reduce_local(const void *left, void *right, int count, MPI_Datatype type, MPI_Op op) {
  return HOST(Reduce_local)(left, right, count, type, differs && op == MPI_MIN ? MPI_MAX : op);
}

int main(int argc, char **argv) {
  differs = argc > 1;
  start(MPI_THREAD_SINGLE);
  check_sum(WORLD);
  return MPI_Finalize();
}
