/* All 22 collectives, in every form that the host declares.
 * With "plain" it keeps to what the hosts survive: Open MPI 5 crashes on the rest. */
#include "every.h"

/* No rank leaves a barrier before the last has come, which the clock that they share shows. */
static void check_barrier(int form) {
  MPI_Request request = MPI_REQUEST_NULL;
#if HAS_PERSISTENT
  if (form == PERSISTENT) MPI_Barrier_init(WORLD, MPI_INFO_NULL, &request);
#endif
  if (rank == form % ranks) usleep(20000);
  double came = now(), last;
  if (form == BLOCKING) MPI_Barrier(WORLD);
  if (form == NONBLOCKING) MPI_Ibarrier(WORLD, &request);
  if (form == PERSISTENT) MPI_Start(&request);
  finish(&request);
  double left = now();
  HOST(Allreduce)(&came, &last, 1, MPI_DOUBLE, MPI_MAX, WORLD);
  CHECK(left >= last);
  if (form == PERSISTENT) MPI_Request_free(&request);
}

int main(int argc, char **argv) {
  int is_plain = argc > 1 && !strcmp(argv[1], "plain");
  start(MPI_THREAD_MULTIPLE);
  MPI_Comm line;
  MPI_Cart_create(WORLD, 1, &ranks, (int[]){0}, 0, &line);
  Edges edges = edges_of_grid(line);
  int root = 0, counts[] = {0, 1, 67};
  FOR(form, 2 + HAS_PERSISTENT) {
    check_barrier(form);
    FOR(in_place, 2) FOR(layout, is_plain ? 1 : 3) {
      FOR(is_wide, 1 + (MPI_VERSION >= 4)) FOR(i, LEN(counts))
        run_all((How){form, is_wide, in_place, layout, counts[i], root++ / 2}, line, &edges);
      if (form == layout) run_all((How){form, 0, in_place, layout, 20011, root}, line, &edges);
    }
  }
  return MPI_Finalize();
}
