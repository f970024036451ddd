/* Every constructor of intra-communicators, and every kind of topology. */
#include "every.h"

static void try_and_free(MPI_Comm *comm, const Edges *edges) {
  static int turn;
  if (*comm == MPI_COMM_NULL) return;
  FOR(form, 2 + HAS_PERSISTENT) run_all((How){form, 0, form == 1, PLAIN, 3, 1}, *comm, edges);
  /* A duplicate keeps the topology, and a pending call outlives its communicator. */
  MPI_Comm copy;
  MPI_Request request;
  int one = 1, size, sum;
  MPI_Comm_size(*comm, &size);
  MPI_Comm_idup(*comm, &copy, &request);
  finish(&request);
  if (rank == 0 && turn++ % 2) usleep(2000);
  MPI_Iallreduce(&one, &sum, 1, MPI_INT, MPI_SUM, *comm, &request);
  MPI_Comm_free(comm);
  run_all((How){NONBLOCKING, 0, 0, PLAIN, 2, 0}, copy, edges);
  finish(&request);
  CHECK(sum == size);
  MPI_Comm_free(&copy);
}

/* The others make their call only once rank 0's has returned. */
static void check_first_call_returns(MPI_Comm comm) {
  MPI_Request request;
  int own = rank + 1, sum;
  if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Iallreduce(&own, &sum, 1, MPI_INT, MPI_SUM, comm, &request);
  if (rank == 0) FOR(i, ranks - 1) MPI_Send(NULL, 0, MPI_INT, i + 1, 0, WORLD);
  finish(&request);
  CHECK(sum == triangle(ranks));
}

static void try_groups(void) {
  MPI_Comm comm, half, inter;
  MPI_Group all, reversed, most;
  MPI_Request request;
  MPI_Comm_group(WORLD, &all);
  MPI_Group_range_incl(all, 1, (int[][3]){{ranks - 1, 0, -1}}, &reversed);
  MPI_Group_excl(all, 1, (int[]){0}, &most);
#define TRY(constructor, ...) (constructor(__VA_ARGS__, &comm), try_and_free(&comm, NULL))
  TRY(MPI_Comm_dup, MPI_COMM_SELF);
  TRY(MPI_Comm_dup_with_info, WORLD, MPI_INFO_NULL);
  TRY(MPI_Comm_create, WORLD, most);
  TRY(MPI_Comm_create_group, WORLD, reversed, 5);
  TRY(MPI_Comm_split, WORLD, rank % 2, -rank);
  TRY(MPI_Comm_split, WORLD, rank ? 0 : MPI_UNDEFINED, 0);
  TRY(MPI_Comm_split_type, WORLD, MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL);
  if (ranks > 1) {
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 9, &inter);
    TRY(MPI_Intercomm_merge, inter, rank % 2 == 0);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);
  }
#if HAS_PERSISTENT
  TRY(MPI_Comm_create_from_group, reversed, "reversed", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_idup_with_info(WORLD, MPI_INFO_NULL, &comm, &request);
  finish(&request);
  try_and_free(&comm, NULL);
#endif
  FOR(is_blocking, 2) {
    is_blocking ? MPI_Comm_dup(WORLD, &comm) : MPI_Comm_idup(WORLD, &comm, &request);
    finish(&request);
    check_first_call_returns(comm);
    try_and_free(&comm, NULL);
  }
}

static void try_topologies(void) {
  MPI_Comm comm, grid;
  int dims[2] = {0, 0}, next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
  MPI_Dims_create(ranks, 2, dims);
  MPI_Cart_create(WORLD, 2, dims, (int[]){1, 1}, 0, &grid);
  /* Where both neighbours are one rank, block i still arrives in block i ^ 1. */
  Edges edges = edges_of_grid(grid);
  int sent[4], got[4];
  FOR(i, 4) sent[i] = 4 * rank + i;
  MPI_Neighbor_alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, grid);
  FOR(i, 4) CHECK(got[i] == 4 * edges.source[i] + (i ^ 1));
  FOR(keeps, 2) {
    MPI_Cart_sub(grid, (int[]){keeps, 0}, &comm);
    /* MPICH 4 makes a grid of no dimensions on one rank only. */
    if (comm == MPI_COMM_NULL) continue;
    Edges kept = edges_of_grid(comm);
    try_and_free(&comm, &kept);
  }
  try_and_free(&grid, &edges);

  int index[MOST_BLOCKS], ends[2 * MOST_BLOCKS];
  FOR(i, ranks) index[i] = 2 * i + 2, ends[2 * i] = (i + 1) % ranks, ends[2 * i + 1] = (i + ranks - 1) % ranks;
  MPI_Graph_create(WORLD, ranks, index, ends, 0, &comm);
  try_and_free(&comm, &(Edges){2, 2, {next, previous}, {next, previous}});

  /* MVAPICH 4 hangs in this constructor. */
  if (!host_is("MVAPICH")) {
    MPI_Dist_graph_create(WORLD, 1, &rank, (int[]){1}, &next, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm);
    try_and_free(&comm, &(Edges){1, 1, {previous}, {next}});
  }

  /* Rank 0 gives twice to rank 1 and once to itself, and the others have no edges. */
  edges = rank == 0 ? (Edges){1, ranks > 1 ? 3 : 1, {0}, {0, 1, 1}} : (Edges){rank == 1 ? 2 : 0, 0, {0, 0}};
  int weights[] = {1, 2, 3};
  MPI_Dist_graph_create_adjacent(WORLD, edges.sources, edges.source, weights, edges.destinations,
                                 edges.destination, weights, MPI_INFO_NULL, 0, &comm);
  MPI_Neighbor_alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, comm);
  if (rank == 1) CHECK(got[0] == 1 && got[1] == 2);
  MPI_Neighbor_allgather(rank ? NULL : &ranks, 1, MPI_INT, rank > 1 ? NULL : got, 1, MPI_INT, comm);
  if (rank == 1) CHECK(got[0] == ranks && got[1] == ranks);
  try_and_free(&comm, &edges);
}

int main(void) {
  start(MPI_THREAD_SINGLE);
  check_first_call_returns(WORLD);
  run_all((How){NONBLOCKING, 0, 0, PLAIN, 3, 0}, MPI_COMM_SELF, NULL);
  try_groups();
  try_topologies();
  return MPI_Finalize();
}
