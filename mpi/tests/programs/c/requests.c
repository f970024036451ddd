/* Arrays in which the host's requests and rondel's lie side by side. */
#include "check.h"

enum { MESSAGE, SUM, NOTHING, SENDING, PREFIX, IDLE, COUNT };
enum { WAIT, TEST, WAITALL, TESTALL, WAITANY, TESTANY, WAITSOME, TESTSOME, WAYS };
static MPI_Request requests[COUNT];
static int own, got, sum, prefix;

/* Tries once to complete some requests, and says how many and which. */
static int complete(int way, int next, int *which, MPI_Status *statuses) {
  int done = 1;
  MPI_Status *status = statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : statuses;
  FOR(i, COUNT) which[i] = next + i;
  switch (way) {
  case WAIT: MPI_Wait(&requests[next], status); return 1;
  case TEST: MPI_Test(&requests[next], &done, status); return done;
  case WAITALL: MPI_Waitall(COUNT, requests, statuses); return COUNT;
  case TESTALL: MPI_Testall(COUNT, requests, &done, statuses); return done * COUNT;
  case WAITANY: MPI_Waitany(COUNT, requests, which, status); break;
  case TESTANY: MPI_Testany(COUNT, requests, which, &done, status); break;
  case WAITSOME: MPI_Waitsome(COUNT, requests, &done, which, statuses); return done;
  case TESTSOME: MPI_Testsome(COUNT, requests, &done, which, statuses); return done;
  }
  return done && *which == MPI_UNDEFINED ? MPI_UNDEFINED : done;
}

/* Looking says when all have ended, and completes none. */
static void look(int is_persistent) {
  /* Looking makes MPICH deactivate its own persistent messages, so those are left out. */
  int flag = 0;
  FOR(i, COUNT) if (!is_persistent || (i != MESSAGE && i != SENDING))
    do MPI_Request_get_status(requests[i], &flag, MPI_STATUS_IGNORE); while (!flag);
#if MPI_VERSION > 4 || (MPI_VERSION == 4 && MPI_SUBVERSION >= 1)
  int done, which[COUNT];
  MPI_Status statuses[COUNT];
  int first = is_persistent ? PREFIX : 0, found = 0;
  MPI_Request_get_status_all(COUNT - first, requests + first, &flag, statuses);
  CHECK(flag && statuses[0].MPI_TAG == (first == MESSAGE ? 7 : MPI_ANY_TAG));
  MPI_Request_get_status_some(COUNT - first, requests + first, &done, which, statuses);
  FOR(i, done) found |= 1 << which[i];
  CHECK(found == (1 << MESSAGE | 1 << SUM | 1 << SENDING | 1 << PREFIX) >> first);
  MPI_Request_get_status_any(COUNT - first, requests + first, which, &flag, statuses);
  CHECK(flag && *which >= 0 && found & 1 << *which);
#endif
  CHECK(sum == triangle(ranks) && requests[SUM] != MPI_REQUEST_NULL);
}

static void check_way(int way, int is_persistent, int wants_statuses) {
  int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks, which[COUNT], seen[COUNT] = {0};
  MPI_Status statuses[COUNT];
  CASE("way %d, persistent %d, statuses %d", way, is_persistent, wants_statuses);
  got = sum = prefix = 0;
  FOR(i, COUNT) requests[i] = MPI_REQUEST_NULL;
  if (rank == way % ranks) usleep(1000);
  if (!is_persistent) {
    MPI_Irecv(&got, 1, MPI_INT, previous, 7, WORLD, &requests[MESSAGE]);
    MPI_Iallreduce(&own, &sum, 1, MPI_INT, MPI_SUM, WORLD, &requests[SUM]);
    MPI_Issend(&own, 1, MPI_INT, next, 7, WORLD, &requests[SENDING]);
    MPI_Iscan(&own, &prefix, 1, MPI_INT, MPI_SUM, WORLD, &requests[PREFIX]);
  }
#if HAS_PERSISTENT
  if (is_persistent) {
    MPI_Recv_init(&got, 1, MPI_INT, previous, 7, WORLD, &requests[MESSAGE]);
    MPI_Allreduce_init(&own, &sum, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &requests[SUM]);
    MPI_Ssend_init(&own, 1, MPI_INT, next, 7, WORLD, &requests[SENDING]);
    MPI_Scan_init(&own, &prefix, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &requests[PREFIX]);
    MPI_Barrier_init(WORLD, MPI_INFO_NULL, &requests[IDLE]);
    /* Ranks may start them in different orders. */
    FOR(i, 2) MPI_Startall(2, &requests[(i + rank) % 2 ? MESSAGE : SENDING]);
  }
#endif
#ifndef MPI_ABI
  requests[SUM] = MPI_Request_f2c(MPI_Request_c2f(requests[SUM]));
#endif
#if MPI_VERSION >= 5
  requests[SUM] = MPI_Request_fromint(MPI_Request_toint(requests[SUM]));
#endif
  if (way % 2 == wants_statuses) look(is_persistent);

  /* The calls that choose among requests go on until they say that none is active. */
  for (int total = 0, done; way >= WAITANY || total < COUNT; total += done) {
    done = complete(way, total, which, wants_statuses ? statuses : MPI_STATUSES_IGNORE);
    if (done == MPI_UNDEFINED) break;
    FOR(i, done) {
      int is_cancelled = 0, count;
      seen[which[i]]++;
      if (!wants_statuses || which[i] == SENDING) continue;
      MPI_Test_cancelled(&statuses[i], &is_cancelled);
      MPI_Get_count(&statuses[i], MPI_INT, &count);
      CHECK(!is_cancelled && count == (which[i] == MESSAGE));
      CHECK(statuses[i].MPI_SOURCE == (which[i] == MESSAGE ? previous : MPI_ANY_SOURCE));
      CHECK(statuses[i].MPI_TAG == (which[i] == MESSAGE ? 7 : MPI_ANY_TAG));
    }
  }
  CHECK(got == previous + 1 && sum == triangle(ranks) && prefix == triangle(own));
  FOR(i, COUNT) {
    CHECK(seen[i] == (way < WAITANY || (i != NOTHING && i != IDLE)));
    if (is_persistent && i != NOTHING) MPI_Request_free(&requests[i]);
    CHECK(requests[i] == MPI_REQUEST_NULL);
  }
}

/* While one side's request cannot end, the other's still does, and nothing says that all have. */
static void check_one_side_pending(int is_hosts) {
  MPI_Request both[2];
  int flag, index;
  if (rank > 0) {
    if (!is_hosts && rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
    if (!is_hosts) HOST(Barrier)(WORLD);
    MPI_Ibarrier(WORLD, both), finish(both);
    if (is_hosts) HOST(Barrier)(WORLD);
    if (is_hosts && rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
    return;
  }
  MPI_Irecv(NULL, 0, MPI_INT, 1, 0, WORLD, &both[0]);
  MPI_Ibarrier(WORLD, &both[1]);
  do MPI_Request_get_status(both[is_hosts], &flag, MPI_STATUS_IGNORE); while (!flag);
  MPI_Testall(2, both, &flag, MPI_STATUSES_IGNORE);
  CHECK(!flag && both[0] != MPI_REQUEST_NULL && both[1] != MPI_REQUEST_NULL);
  MPI_Waitany(2, both, &index, MPI_STATUS_IGNORE);
  CHECK(index == is_hosts);
  MPI_Testany(2, both, &index, &flag, MPI_STATUS_IGNORE);
  CHECK(!flag && index == MPI_UNDEFINED);
  MPI_Testsome(2, both, &flag, &index, MPI_STATUSES_IGNORE);
  CHECK(flag == 0);
  HOST(Barrier)(WORLD);
  MPI_Waitall(2, both, MPI_STATUSES_IGNORE);
}

static void check_thousands(void) {
  static MPI_Request many[5000];
  static int values[LEN(many)];
  FOR(i, LEN(many)) values[i] = i + rank, MPI_Ibcast(&values[i], 1, MPI_INT, i % ranks, WORLD, &many[i]);
  FOR(i, LEN(many)) finish(&many[rank % 2 ? i : LEN(many) - 1 - i]);
  FOR(i, LEN(many)) CHECK(values[i] == i + i % ranks);
}

static int query(void *state, MPI_Status *status) { return MPI_Status_set_elements(status, MPI_BYTE, 0); }
static int release(void *state) { return MPI_SUCCESS; }
static int cancel(void *state, int is_complete) { return MPI_SUCCESS; }

/* So many that the host gives their memory back to the system as it completes them. */
static void check_generalized(void) {
  static MPI_Request many[30000];
  FOR(i, LEN(many) - 1) MPI_Grequest_start(query, release, cancel, NULL, &many[i]), MPI_Grequest_complete(many[i]);
  MPI_Ibarrier(WORLD, &many[LEN(many) - 1]);
  CHECK(MPI_Waitall(LEN(many), many, MPI_STATUSES_IGNORE) == MPI_SUCCESS);
  FOR(i, LEN(many)) CHECK(many[i] == MPI_REQUEST_NULL);
}

int main(void) {
  start(MPI_THREAD_SINGLE);
  own = rank + 1;
  FOR(way, WAYS) FOR(is_persistent, 1 + HAS_PERSISTENT) FOR(wants_statuses, 2)
    check_way(way, is_persistent, wants_statuses);
  FOR(is_hosts, 2) check_one_side_pending(is_hosts);
  check_thousands();
  check_generalized();
  return MPI_Finalize();
}
