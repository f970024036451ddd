/* Threads of a session at MPI_THREAD_MULTIPLE, after an MPI_Init that asked for no threads. */
#include "check.h"
#include <pthread.h>

enum { THREADS = 4, PENDING = 40 };
static MPI_Comm comms[THREADS];

static void *work(void *comm) {
  FOR(turn, 50) {
    int sums[PENDING];
    MPI_Request requests[PENDING];
    FOR(i, PENDING) sums[i] = i, MPI_Iallreduce(MPI_IN_PLACE, &sums[i], 1, MPI_INT, MPI_SUM, *(MPI_Comm *)comm, &requests[i]);
    FOR(i, PENDING) finish(&requests[i]), CHECK(sums[i] == i * ranks);
  }
  return NULL;
}

int main(void) {
  start(MPI_THREAD_SINGLE);
  check_sum(WORLD);
  MPI_Info info;
  MPI_Session session;
  MPI_Group group;
  pthread_t threads[THREADS];
  MPI_Info_create(&info);
  MPI_Info_set(info, "thread_level", "MPI_THREAD_MULTIPLE");
  CHECK(!MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session));
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "threads", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comms[0]);
  FOR(i, THREADS - 1) MPI_Comm_dup(comms[0], &comms[i + 1]);
  FOR(i, THREADS) CHECK(!pthread_create(&threads[i], NULL, work, &comms[i]));
  FOR(i, THREADS) pthread_join(threads[i], NULL);
  FOR(i, THREADS) MPI_Comm_free(&comms[i]);
  MPI_Group_free(&group);
  MPI_Session_finalize(&session);
  return MPI_Finalize();
}
