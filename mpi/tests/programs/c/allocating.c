/* Memory from MPI_Alloc_mem is shared, mixes with any other, and serves wherever the host's does. */
#include "check.h"

enum { COUNT = 100003 };

static int is_shared(void *address) {
  char line[400], access[5];
  unsigned long start, end;
  int found = 0;
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps))
    if (sscanf(line, "%lx-%lx %4s", &start, &end, access) == 3 && start <= (unsigned long)address && (unsigned long)address < end)
      found = access[3] == 's' && strstr(line, "rondel");
  fclose(maps);
  return found;
}

static void exchange(int *own, int *all, int salt) {
  FOR(i, COUNT) own[i] = (rank + 1) * (i % 100 + salt);
  CHECK(MPI_Allgather(own, COUNT, MPI_INT, all, COUNT, MPI_INT, WORLD) == MPI_SUCCESS);
  FOR(peer, ranks) FOR(i, COUNT) CHECK(all[peer * COUNT + i] == (peer + 1) * (i % 100 + salt));
  CHECK(MPI_Allreduce(MPI_IN_PLACE, own, COUNT, MPI_INT, MPI_SUM, WORLD) == MPI_SUCCESS);
  FOR(i, COUNT) CHECK(own[i] == triangle(ranks) * (i % 100 + salt));
}

int main(void) {
  start(MPI_THREAD_SINGLE);
  int *private = malloc(COUNT * sizeof(int)), *own, *all, *little;
  FOR(turn, 4) {
    CASE("turn %d", turn);
    CHECK(MPI_Alloc_mem(COUNT * sizeof(int), MPI_INFO_NULL, &own) == MPI_SUCCESS && is_shared(own));
    CHECK(MPI_Alloc_mem(ranks * COUNT * sizeof(int), MPI_INFO_NULL, &all) == MPI_SUCCESS);
    CHECK(MPI_Alloc_mem(sizeof(int), MPI_INFO_NULL, &little) == MPI_SUCCESS);
    exchange(turn >> rank % 2 & 1 ? private : own, all, turn);
    MPI_Sendrecv(own, COUNT, MPI_INT, (rank + 1) % ranks, 0, all, COUNT, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(!MPI_Free_mem(own) && !MPI_Free_mem(all) && !MPI_Free_mem(little) && !is_shared(own));
  }
  return MPI_Finalize();
}
