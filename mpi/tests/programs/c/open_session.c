/* One rank, which the argument names, has a session that outlives the world. */
#include "check.h"

int main(int argc, char **argv) {
  start(MPI_THREAD_SINGLE);
  MPI_Session session;
  int has_session = rank == atoi(argv[1]);
  CHECK(!has_session || !MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session));
  check_sum(WORLD);
  CHECK(!MPI_Finalize());
  return has_session && MPI_Session_finalize(&session);
}
