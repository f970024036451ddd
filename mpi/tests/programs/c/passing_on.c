/* What goes to the host, in a job where only rank 0 has MPI_THREAD_MULTIPLE. */
#include "check.h"
#include <pthread.h>

enum { LARGE = 1 << 18 };
static int values[LARGE], others[LARGE];
static pthread_t main_thread;

static void add(void *left, void *right, int *len, MPI_Datatype *type) {
  CHECK(pthread_equal(pthread_self(), main_thread));
  FOR(i, *len) ((int *)right)[i] += ((int *)left)[i];
}

int main(void) {
  int asked = launched_as() == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, level;
  start(asked);
  MPI_Query_thread(&level);
  CHECK(level == asked);
  main_thread = pthread_self();

  /* The blocking call is served, while the helper thread has another to attend to. */
  MPI_Op op;
  MPI_Request requests[3];
  int one = 1, sum;
  MPI_Op_create(add, 1, &op);
  FOR(i, LARGE) values[i] = 1;
  MPI_Iallreduce(&one, &sum, 1, MPI_INT, op, WORLD, &requests[0]);
  MPI_Ibcast(others, LARGE, MPI_INT, 0, WORLD, &requests[1]);
  if (rank == 0) usleep(30000);
  MPI_Allreduce(MPI_IN_PLACE, values, LARGE, MPI_INT, op, WORLD);
  MPI_Op_free(&op);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  CHECK(sum == ranks && values[LARGE - 1] == ranks);

  MPI_Comm half, inter, copy, unseen;
  int remote;
  MPI_Comm_split(WORLD, rank % 2, 0, &half);
  HOST(Intercomm_create)(half, 0, WORLD, 1 - rank % 2, 9, &inter);
  MPI_Comm_dup(inter, &copy);
  MPI_Comm_remote_size(inter, &remote);
  /* The host makes the first, so it is passed on, but its copy is seen. */
  FOR(i, 2) {
    MPI_Iallreduce(&one, &sum, 1, MPI_INT, MPI_SUM, i ? copy : inter, &requests[0]);
    MPI_Ibarrier(half, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(sum == remote);
  }

  /* It is likely to get the handle of one that was served. */
  MPI_Comm_free(&half);
  HOST(Comm_dup)(WORLD, &unseen);
  check_sum(unseen);
  return MPI_Finalize();
}
