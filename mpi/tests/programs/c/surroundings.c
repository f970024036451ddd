/* A collective on ranks that are each alone in a network and a tree of files, which the shell
 * commands of the arguments furnish in turn. These have $RANK, and $NEXT for the next rank's
 * network. The host starts first, so only rondel sees any of it. */
#include "check.h"
#include <sched.h>
#include <sys/mount.h>

static char **commands;
static double furnished;

int PMPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
  int code = HOST(Init_thread)(argc, argv, required, provided);
  int own = getpid(), all[16];
  char text[20];
  PMPI_Comm_rank(WORLD, &rank), PMPI_Comm_size(WORLD, &ranks);
  /* The host opens what it needs for each pair. */
  FOR(i, ranks) PMPI_Sendrecv(&own, 1, MPI_INT, (rank + i) % ranks, 0, &all[(rank + ranks - i) % ranks], 1, MPI_INT, (rank + ranks - i) % ranks, 0, WORLD, MPI_STATUS_IGNORE);
  CHECK(!unshare(CLONE_NEWNET | CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
  sprintf(text, "%d", rank), setenv("RANK", text, 1);
  sprintf(text, "%d", all[(rank + 1) % ranks]), setenv("NEXT", text, 1);
  for (; *commands; commands++) {
    PMPI_Barrier(WORLD);
    CHECK(!system(*commands));
  }
  furnished = now();
  return code;
}

int main(int argc, char **argv) {
  commands = argv + 1;
  start(MPI_THREAD_SINGLE);
  CHECK(now() - furnished < 8);
  check_sum(WORLD);
  return MPI_Finalize();
}
