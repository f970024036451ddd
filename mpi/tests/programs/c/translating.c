/* The library has the host translate only a few ranks for a new communicator, however that is made.
 * With an argument, the communicators have ranks outside the world, which do not run the library. */
#include "check.h"

static int translated;

int PMPI_Group_translate_ranks(MPI_Group from, int count, const int *own, MPI_Group to, int *found) {
  translated += count;
  return HOST(Group_translate_ranks)(from, count, own, to, found);
}

/* Each rank's number in the world must arrive in the place that the host gives it. */
static void check_members(MPI_Comm comm) {
  MPI_Group all, peers;
  int is_inter, size, got[64], expected;
  CHECK(0 < translated && translated <= 5);
  MPI_Comm_test_inter(comm, &is_inter);
  (is_inter ? MPI_Comm_remote_group : MPI_Comm_group)(comm, &peers);
  MPI_Comm_group(WORLD, &all);
  MPI_Group_size(peers, &size);
  MPI_Allgather(&rank, 1, MPI_INT, got, 1, MPI_INT, comm);
  FOR(i, size) HOST(Group_translate_ranks)(peers, 1, &i, all, &expected), CHECK(got[i] == expected);
}

#define TRY(constructor, ...) \
  (CASE(#constructor), translated = 0, constructor(__VA_ARGS__, &comm), check_members(comm))

/* An order with no pattern that the ranks could be guessed from. */
static int shuffled(int rank) { return (rank * rank * rank * 7 + 3) % 17; }

static void try_inter(int boundary) {
  MPI_Comm comm, part, inter;
  int is_high = rank >= boundary;
  MPI_Comm_split(WORLD, is_high, rank == 0 || rank == boundary ? -1 : shuffled(rank), &part);
  TRY(MPI_Intercomm_create, part, 0, WORLD, is_high ? 0 : boundary, 9);
  inter = comm;
  TRY(MPI_Intercomm_merge, inter, !is_high);
  TRY(MPI_Comm_split, inter, 0, -rank);
  MPI_Group own;
  MPI_Comm_group(inter, &own);
  TRY(MPI_Comm_create, inter, own);
#if HAS_PERSISTENT
  MPI_Group others;
  MPI_Comm_remote_group(inter, &others);
  TRY(MPI_Intercomm_create_from_groups, own, 0, others, 0, "both", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL);
#endif
  char port[MPI_MAX_PORT_NAME];
  if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
  MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD);
  TRY((is_high ? MPI_Comm_connect : MPI_Comm_accept), port, MPI_INFO_NULL, 0, part);
  MPI_Comm_disconnect(&comm);
}

static void try_within_the_world(void) {
  MPI_Comm comm, grid;
  MPI_Group mixed;
  int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks, index[64], ends[64];
  TRY(MPI_Comm_split, WORLD, 0, shuffled(rank));
  MPI_Comm_group(comm, &mixed);
  TRY(MPI_Comm_split_type, WORLD, MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL);
  TRY(MPI_Comm_create, WORLD, mixed);
  TRY(MPI_Comm_create_group, WORLD, mixed, 5);
#if HAS_PERSISTENT
  TRY(MPI_Comm_create_from_group, mixed, "mixed", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL);
#endif
  TRY(MPI_Cart_create, comm, 2, (int[]){ranks, 1}, (int[]){0, 0}, 0);
  grid = comm;
  TRY(MPI_Cart_sub, grid, (int[]){1, 0});
  FOR(i, ranks) index[i] = i + 1, ends[i] = i;
  TRY(MPI_Graph_create, WORLD, ranks, index, ends, 0);
  TRY(MPI_Dist_graph_create, WORLD, 1, &rank, (int[]){1}, &next, (int[]){1}, MPI_INFO_NULL, 0);
  TRY(MPI_Dist_graph_create_adjacent, WORLD, 1, &previous, (int[]){1}, 1, &next, (int[]){1}, MPI_INFO_NULL, 0);
  try_inter(1);
  try_inter(ranks / 2);
  try_inter(ranks - 3);
}

/* The one spawned rank takes each place in turn. It makes no call that the library would. */
static void try_beyond_the_world(MPI_Comm family, int is_spawned) {
  MPI_Comm all, comm, part, inter;
  int own, size, sum, one = 1;
  MPI_Intercomm_merge(family, is_spawned, &all);
  MPI_Comm_size(all, &size);
  FOR(place, size) {
    MPI_Comm_split(all, 0, is_spawned ? 2 * place : 2 * rank + 1, &comm);
    check_sum(comm);
    MPI_Comm_rank(comm, &own);
    MPI_Comm_split(comm, own < 3, 0, &part);
    MPI_Intercomm_create(part, 0, comm, own < 3 ? 3 : 0, 9, &inter);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, inter);
    CHECK(sum == (own < 3 ? size - 3 : 3));
    MPI_Comm_free(&inter), MPI_Comm_free(&part), MPI_Comm_free(&comm);
  }
  /* Open MPI 4 may die of SIGPIPE if two jobs end while they are connected. */
  MPI_Comm_free(&all);
  MPI_Comm_disconnect(&family);
}

int main(int count, char **arguments) {
  MPI_Comm inter;
  start(MPI_THREAD_SINGLE);
  MPI_Comm_get_parent(&inter);
  if (inter != MPI_COMM_NULL) {
    try_beyond_the_world(inter, 1);
  } else if (count > 1) {
    char *command[] = {"-u", "LD_PRELOAD", arguments[0], NULL};
    check_sum(WORLD);
    MPI_Comm_spawn("/usr/bin/env", command, 1, MPI_INFO_NULL, 0, WORLD, &inter, MPI_ERRCODES_IGNORE);
    try_beyond_the_world(inter, 0);
  } else {
    try_within_the_world();
  }
  return MPI_Finalize();
}
