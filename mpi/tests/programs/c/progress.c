/* Neither library's waits hold up the other's traffic. A fault here is a hang. */
#include "check.h"

enum { LARGE = 1 << 19, MESSAGE = 1 << 15 };
static int sent[LARGE], got[MESSAGE], sums[LARGE];

static void add(void *left, void *right, int *len, MPI_Datatype *type) {
  FOR(i, *len) ((int *)right)[i] += ((int *)left)[i];
}

/* Rank 0 is in the host, or in no library at all, until the others have their results. */
static void check_host_waits(int computes) {
  MPI_Request request;
  memset(sums, 0, sizeof sums);
  MPI_Iallreduce(sent, sums, LARGE, MPI_INT, MPI_SUM, WORLD, &request);
  if (rank > 0) finish(&request);
  while (computes && ((volatile int *)sums)[LARGE - 1] != ranks * (LARGE - 1)) usleep(100);
  HOST(Barrier)(WORLD);
  finish(&request);
  FOR(i, LARGE) CHECK(sums[i] == ranks * i);
}

enum { IN_BARRIER, IN_WAIT, IN_TEST, IN_WAITANY, IN_TESTSOME, IN_WAITALL, NEVER_WAITS, WAYS };

/* Rank 1 joins a collective only once it has a message that needs rank 0's help: it has gaps, so
   the receiver cannot fetch it alone. */
static void check_rondel_waits(int way, MPI_Datatype every_other) {
  MPI_Request message = MPI_REQUEST_NULL, barrier;
  int is_done = 0, index;
  memset(got, 0, sizeof got);
  if (rank == 0) MPI_Issend(sent, 1, every_other, 1, 0, WORLD, &message);
  if (rank == 1) MPI_Irecv(got, MESSAGE, MPI_INT, 0, 0, WORLD, &message);
  if (way == NEVER_WAITS) {
    /* Rank 0 comes last to each call. */
    while (!is_done) {
      if (rank == 0) usleep(200);
      if (rank == 1) MPI_Test(&message, &is_done, MPI_STATUS_IGNORE);
      MPI_Bcast(&is_done, 1, MPI_INT, 1, WORLD);
    }
  } else {
    if (rank == 1) finish(&message);
    way == IN_BARRIER ? MPI_Barrier(WORLD) : MPI_Ibarrier(WORLD, &barrier);
    if (way == IN_WAIT) finish(&barrier);
    if (way == IN_WAITANY) MPI_Waitany(1, &barrier, &index, MPI_STATUS_IGNORE);
    if (way == IN_WAITALL) MPI_Waitall(1, &barrier, MPI_STATUSES_IGNORE);
    while (way == IN_TEST && !is_done) MPI_Test(&barrier, &is_done, MPI_STATUS_IGNORE);
    while (way == IN_TESTSOME && !is_done) MPI_Testsome(1, &barrier, &is_done, &index, MPI_STATUSES_IGNORE);
  }
  finish(&message);
  if (rank == 1) FOR(i, MESSAGE) CHECK(got[i] == 2 * i);
}

/* The same for the host's own collectives, and for a window that only its origin works on. */
static void check_other_traffic(void) {
  MPI_Request request;
  MPI_Comm copy;
  MPI_Comm_idup(WORLD, &copy, &request);
  if (rank > 0) finish(&request);
  MPI_Barrier(WORLD);
  finish(&request);
  MPI_Comm_free(&copy);

  MPI_Op op;
  MPI_Op_create(add, 1, &op);
  HOST(Iallreduce)(sent, sums, LARGE, MPI_INT, op, WORLD, &request);
  if (rank > 0) finish(&request);
  MPI_Barrier(WORLD);
  finish(&request);
  MPI_Op_free(&op);

  MPI_Win window;
  int *cell, own = rank + 1;
  MPI_Win_allocate(sizeof *cell, sizeof *cell, MPI_INFO_NULL, WORLD, &cell, &window);
  *cell = 0;
  MPI_Barrier(WORLD);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
  MPI_Accumulate(&own, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
  MPI_Win_unlock(0, window);
  MPI_Barrier(WORLD);
  if (rank == 0) CHECK(*cell == triangle(ranks));
  MPI_Win_free(&window);
}

int main(int argc, char **argv) {
  start(level_in(argv));
  FOR(i, LEN(sent)) sent[i] = i;
  MPI_Datatype every_other;
  MPI_Type_vector(MESSAGE, 1, 2, MPI_INT, &every_other);
  MPI_Type_commit(&every_other);
  FOR(computes, 2) check_host_waits(computes);
  FOR(way, WAYS) CASE("way %d", way), check_rondel_waits(way, every_other);
  check_other_traffic();
  MPI_Type_free(&every_other);
  return MPI_Finalize();
}
