/* One array as both buffers gives what a separate send buffer would. With "lawful" the two only
 * interleave, touch or are empty. */
#include "arguments.h"

static void fill(int *array, int len, int turn) { FOR(i, len) array[i] = (rank * 1000003 + i * 7 + turn) % 9973; }

/* The send buffer starts `shift` ints past the receive buffer. Each int is `step` from the last. */
static void try(int kind, int form, int count, int step, int shift, MPI_Comm comm) {
  int margin = abs(shift), len = 2 * margin + step * count * (ranks + 4) + 1, is = kinds[kind].traits;
  int *both = malloc(3 * len * sizeof(int)), *separate = both + len, *want = separate + len;
  MPI_Datatype gapped = spaced(0), type = step == 1 ? MPI_INT : gapped;
  MPI_Request request = MPI_REQUEST_NULL;
  Arguments apart = {separate + margin + shift, want + margin, count, count, count, count, type, type, ranks - 1}, one = apart;
  one.s = both + margin + shift, one.r = both + margin;
  FOR(turn, 2) {
    CASE("%s, form %d, count %d, step %d, shift %d, turn %d", kinds[kind].name, form, count, step, shift, turn);
    fill(both, len, turn), fill(separate, len, turn), fill(want, len, turn);
    /* The second call differs from the first only in its addresses. */
    CHECK(run(kind, BLOCKING, apart, MPI_SUM, comm, NULL) == MPI_SUCCESS);
    CHECK(run(kind, form, one, MPI_SUM, comm, &request) == MPI_SUCCESS);
    /* In place, what follows a reduce-scatter's result is undefined. */
    int is_cut_off = shift == 0 && is & SUMS && is & DEALS;
    CHECK(!memcmp(both, want, (is_cut_off ? step * count : len) * sizeof(int)));
  }
  if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
  MPI_Type_free(&gapped);
  free(both);
}

/* The faces of one array go to its halos. Both faces are the same cell, and the ends of the line
 * name that cell for the neighbour that they lack. */
static void exchange_halos(void) {
  MPI_Comm line;
  MPI_Cart_create(WORLD, 1, &ranks, (int[]){0}, 0, &line);
  int cells[3], ones[] = {1, 1}, halos[] = {rank == 0, rank == ranks - 1 ? 1 : 2};
  FOR(turn, 2) {
    cells[0] = cells[2] = -1, cells[1] = rank + turn;
    MPI_Neighbor_alltoallv(cells, ones, ones, MPI_INT, cells, ones, halos, MPI_INT, line);
    CHECK(cells[0] == (rank ? rank + turn - 1 : -1) && cells[1] == rank + turn && cells[2] == (rank < ranks - 1 ? rank + turn + 1 : -1));
  }
}

/* A rank that gets nothing has no receive buffer, so that pointer may be the send buffer's. */
static void receive_nothing(void) {
  int own = rank + 1, sum = 0, counts[MOST_BLOCKS] = {1};
  MPI_Reduce_scatter(&own, rank ? &own : &sum, counts, MPI_INT, MPI_SUM, WORLD);
  CHECK(own == rank + 1 && sum == (rank ? 0 : ranks * (ranks + 1) / 2));
  MPI_Exscan(&own, rank ? &sum : &own, 1, MPI_INT, MPI_SUM, WORLD);
  CHECK(own == rank + 1 && (!rank || sum == rank * (rank + 1) / 2));
}

/* Buffers that were found to interleave are not taken to do so at any other distance. */
static void interleave_and_then_overlap(void) {
  enum { COUNT = 9000 };
  int *array = malloc((2 * COUNT * ranks + 2) * sizeof(int));
  MPI_Datatype gapped = spaced(0);
  for (int shift = 1; shift <= 2; shift++) {
    FOR(i, COUNT * ranks) array[2 * i + shift] = value(rank, i / COUNT, i % COUNT, shift);
    MPI_Alltoall(array + shift, COUNT, gapped, array, COUNT, gapped, WORLD);
    FOR(i, COUNT * ranks) CHECK(array[2 * i] == value(i / COUNT, rank, i % COUNT, shift));
  }
}

/* MPI forbids naming one place twice instead of MPI_IN_PLACE, but old programs do. */
static void check_aliases(void) {
  enum { N = 5000 };
  static int all[MOST_BLOCKS * N];
  FOR(i, N) all[rank * N + i] = rank + i;
  MPI_Allgather(all + rank * N, N, MPI_INT, all, N, MPI_INT, WORLD);
  FOR(i, ranks * N) CHECK(all[i] == i / N + i % N);
  MPI_Allreduce(all, all, ranks * N, MPI_INT, MPI_SUM, WORLD);
  MPI_Reduce_scatter_block(all, all, N, MPI_INT, MPI_SUM, WORLD);
  FOR(i, N) CHECK(all[i] == ranks * ranks * (rank + i));
}

int main(int argc, char **argv) {
  start(MPI_THREAD_SINGLE);
  MPI_Comm grid = ring_with_loops();
  for (int kind = Bcast + 1; kind < KINDS; kind++) FOR(form, FORMS_HERE) {
    int blocks = !(kinds[kind].traits & DEALS) ? 1 : kinds[kind].traits & NEAR ? 4 : ranks;
    if (argc > 1) {
      try(kind, form, 5, 2, 1, grid), try(kind, form, 0, 1, 0, grid), try(kind, form, 5, 1, -5 * blocks, grid);
      continue;
    }
    try(kind, form, 9000, 1, 0, grid), try(kind, form, 9000, 1, -1, grid), try(kind, form, 5, 2, 2, grid);
    /* The rank's own block, and only one int in common. */
    try(kind, form, 5, 1, 5 * rank, grid), try(kind, form, 5, 1, 1 - 5 * blocks, grid);
  }
  if (argc > 1) exchange_halos(), receive_nothing();
  else interleave_and_then_overlap(), check_aliases();
  return MPI_Finalize();
}
