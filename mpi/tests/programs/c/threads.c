/* Threads that make communicators and calls at once, and wait for each other's requests. */
#include "every.h"
#include <pthread.h>

enum { THREADS = 4 };
static struct Work { MPI_Comm comm; MPI_Request last; int sum; } works[THREADS];

static void *work(void *argument) {
  struct Work *work = argument;
  FOR(turn, 3) {
    MPI_Comm comm;
    MPI_Comm_dup(work->comm, &comm);
    run_all((How){turn % (2 + HAS_PERSISTENT), 0, turn == 2, turn, 300, turn}, comm, NULL);
    FOR(i, 100) check_sum(comm);
    MPI_Comm_free(&comm);
  }
  work->sum = work - works;
  MPI_Iallreduce(MPI_IN_PLACE, &work->sum, 1, MPI_INT, MPI_SUM, work->comm, &work->last);
  return NULL;
}

static void *await(void *request) {
  finish(request);
  return NULL;
}

/* The other ranks start only after rank 0 has looked. */
static void a_call_that_another_thread_waits_for_is_still_pending(int is_persistent) {
  int sum = rank + 1, has_ended;
  MPI_Request request;
#if HAS_PERSISTENT
  if (is_persistent) MPI_Allreduce_init(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, works[0].comm, MPI_INFO_NULL, &request);
#endif
  if (rank != 0) MPI_Barrier(WORLD);
  if (is_persistent) MPI_Start(&request);
  else MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, works[0].comm, &request);
  MPI_Request awaited = request;
  pthread_t waiter;
  CHECK(!pthread_create(&waiter, NULL, await, &awaited));
  if (rank == 0) {
    usleep(50000);
    MPI_Request_get_status(request, &has_ended, MPI_STATUS_IGNORE);
    CHECK(!has_ended);
    MPI_Barrier(WORLD);
  }
  pthread_join(waiter, NULL);
  CHECK(sum == triangle(ranks));
  if (is_persistent) MPI_Request_free(&request);
}

int main(void) {
  start(MPI_THREAD_MULTIPLE);
  pthread_t threads[THREADS];
  FOR(i, THREADS) MPI_Comm_dup(WORLD, &works[i].comm);
  FOR(i, THREADS) CHECK(!pthread_create(&threads[i], NULL, work, &works[i]));
  FOR(i, THREADS) pthread_join(threads[i], NULL);
  FOR(i, THREADS) finish(&works[i].last), CHECK(works[i].sum == i * ranks);
  FOR(is_persistent, 1 + HAS_PERSISTENT) a_call_that_another_thread_waits_for_is_still_pending(is_persistent);
  return MPI_Finalize();
}
