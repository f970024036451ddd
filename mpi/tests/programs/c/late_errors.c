/* The root of a short bcast has finished before it can hear that another rank expected less.
 * The argument says what the program does next. */
#include "check.h"

static int heard;

static void note(MPI_Comm *comm, int *code, ...) { heard = class_of(*code); }

int main(int argc, char **argv) {
  start(MPI_THREAD_SINGLE);
  int values[4] = {0};
  MPI_Errhandler noting;
  MPI_Comm_create_errhandler(note, &noting);
  MPI_Comm_set_errhandler(WORLD, strcmp(argv[1], "finalize") ? MPI_ERRORS_RETURN : noting);
  if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
  int code = MPI_Bcast(values, rank ? 2 : 4, MPI_INT, 0, WORLD);
  if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
  CHECK(rank ? class_of(code) == MPI_ERR_TRUNCATE : code == MPI_SUCCESS);
  if (!strcmp(argv[1], "finalize")) {
    code = MPI_Finalize();
    CHECK(rank || (code != MPI_SUCCESS && heard == MPI_ERR_TRUNCATE));
    return 0;
  }
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
  if (!strcmp(argv[1], "call")) FOR(i, 20) usleep(1000), check_sum(WORLD);
  CHECK(MPI_Finalize() == MPI_SUCCESS);
}
