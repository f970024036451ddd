/* Memory from MPI_Alloc_mem is the host's. If a hint or the variable asks, it is shared, mixes with
 * any other, and serves wherever the host's does. */
#include "check.h"
#include <sys/wait.h>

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

/* A forked child has its own copy. */
static void check_private(MPI_Info info) {
  int *memory, status;
  CHECK(MPI_Alloc_mem(COUNT * sizeof(int), info, &memory) == MPI_SUCCESS);
  memory[0] = 1;
  pid_t child = fork();
  if (!child) _exit(memory[0]++ != 1);
  CHECK(waitpid(child, &status, 0) == child && status == 0 && memory[0] == 1 && !is_shared(memory));
  CHECK(MPI_Free_mem(memory) == MPI_SUCCESS);
}

int main(void) {
  start(MPI_THREAD_SINGLE);
  MPI_Info hints, shared = MPI_INFO_NULL;
  MPI_Info_create(&hints);
  check_private(hints);
  if (!getenv("RONDEL_MPI_ALLOC_MEM")) {
    check_private(MPI_INFO_NULL);
    MPI_Info_set(hints, "rondel_shared", "true");
    shared = hints;
  }
  int *private = malloc(COUNT * sizeof(int)), *own, *all, *little;
  FOR(turn, 4) {
    CASE("turn %d", turn);
    CHECK(MPI_Alloc_mem(COUNT * sizeof(int), shared, &own) == MPI_SUCCESS && is_shared(own));
    CHECK(MPI_Alloc_mem(ranks * COUNT * sizeof(int), shared, &all) == MPI_SUCCESS);
    CHECK(MPI_Alloc_mem(sizeof(int), shared, &little) == MPI_SUCCESS);
    exchange(turn >> rank % 2 & 1 ? private : own, all, turn);
    MPI_Sendrecv(own, COUNT, MPI_INT, (rank + 1) % ranks, 0, all, COUNT, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(!MPI_Free_mem(own) && !MPI_Free_mem(all) && !MPI_Free_mem(little) && !is_shared(own));
  }
  return MPI_Finalize();
}
