/* A forked child cannot make a collective, and nothing that it tries disturbs its parent. */
#include "check.h"
#include <sys/wait.h>

static int status_of(void (*child)(void)) {
  int status;
  pid_t pid = fork();
  if (!pid) alarm(10), child(), _exit(0);
  CHECK(waitpid(pid, &status, 0) == pid && WIFEXITED(status));
  return WEXITSTATUS(status);
}

static int own = 1, sum;
static MPI_Request pending;

static void keep(void *in, void *inout, int *count, MPI_Datatype *type) {
  (void)in, (void)inout, (void)count, (void)type;
}

static void with_errors_returned(void) {
  char text[MPI_MAX_ERROR_STRING];
  int len, flag;
  MPI_Request request;
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  /* Enough for a rank to advance its host in between. */
  FOR(i, 200) MPI_Error_string(MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, WORLD), text, &len);
  CASE("%.150s", text);
  CHECK(strstr(text, "rondel: ") && strstr(text, "fork"));
  CHECK(MPI_Ibarrier(WORLD, &request) != MPI_SUCCESS);
  CHECK(MPI_Bcast(&own, -1, MPI_INT, 0, WORLD) != MPI_SUCCESS);
  /* At this thread level, the parent would leave such a call to its host. */
  MPI_Op op;
  MPI_Op_create(keep, 1, &op);
  CHECK(MPI_Iallreduce(&own, &sum, 1, MPI_INT, op, WORLD, &request) != MPI_SUCCESS);
  CHECK(MPI_Test(&pending, &flag, MPI_STATUS_IGNORE) != MPI_SUCCESS);
  CHECK(MPI_Finalize() == MPI_SUCCESS);
}

static void with_the_fatal_handler(void) { MPI_Barrier(WORLD); }

int main(void) {
  start(MPI_THREAD_SINGLE);
  check_sum(WORLD);
  /* The others join this call only once rank 0's children have ended. */
  if (rank) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Iallreduce(&own, &sum, 1, MPI_INT, MPI_SUM, WORLD, &pending);
  if (!rank) {
    CHECK(status_of(with_errors_returned) == 0);
    CHECK(status_of(with_the_fatal_handler) == 1);
    FOR(peer, ranks - 1) MPI_Send(NULL, 0, MPI_INT, peer + 1, 0, WORLD);
  }
  finish(&pending);
  CHECK(sum == ranks);
  check_sum(WORLD);
  return MPI_Finalize();
}
