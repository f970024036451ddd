/* Hosts give a freed handle to the next object, and the library may see neither the free nor the making. */
#include "check.h"

enum { INTS = 512 };

/* A broadcast must move what the host packs. */
static void check_type(MPI_Datatype type) {
  int all[INTS], got[INTS], wanted[INTS], packed[INTS], len = 0, at = 0;
  FOR(i, INTS) all[i] = i, got[i] = wanted[i] = rank ? -1 : i;
  MPI_Pack(all, 1, type, packed, sizeof packed, &len, WORLD);
  MPI_Unpack(packed, len, &at, wanted, 1, type, WORLD);
  MPI_Bcast(got, 1, type, 0, WORLD);
  CHECK(!memcmp(got, wanted, sizeof got));
}

/* Within a kind, types differ in one argument only. */
static MPI_Datatype make_type(int kind, int n) {
  MPI_Datatype type, part;
  int starts[200];
  FOR(i, LEN(starts)) starts[i] = 2 * i + (i == 199) * n;
  if (kind == 0) HOST(Type_vector)(2, 1, n + 1, MPI_INT, &type);
  if (kind == 1) HOST(Type_create_hvector)(2, 1, 4 * (n + 1), MPI_INT, &type);
  if (kind == 2) HOST(Type_contiguous)(3, n % 2 ? MPI_INT : MPI_2INT, &type);
  if (kind == 3) HOST(Type_create_indexed_block)(LEN(starts), 1, starts, MPI_INT, &type);
  if (kind == 4) {
    part = make_type(0, n);
    HOST(Type_create_struct)(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_INT, part}, &type);
    HOST(Type_free)(&part);
  }
  HOST(Type_commit)(&type);
  return type;
}

/* However often a type was used, the next one is not taken for it. */
static void reuse_types(void) {
  FOR(kind, 5) FOR(uses, 8) FOR(n, 4) {
    CASE("kind %d, %d uses, %d", kind, uses + 1, n);
    MPI_Datatype type = make_type(kind, n);
    FOR(use, uses + 1) check_type(type);
    n == 3 ? MPI_Type_free(&type) : HOST(Type_free)(&type);
  }
  /* More constructions than are remembered, twice over. */
  FOR(i, 800) {
    CASE("construction %d", i);
    MPI_Datatype type = make_type(i % 3 ? 4 : 0, i % 400);
    check_type(type);
    MPI_Type_free(&type);
  }
}

static void add(int *left, int *right, int *len, MPI_Datatype *type) { FOR(i, *len) right[i] += left[i]; }
static void first(int *left, int *right, int *len, MPI_Datatype *type) { FOR(i, *len) right[i] = left[i]; }

static void reuse_operators(void) {
  FOR(turn, 8) {
    MPI_Op op;
    int own = rank + 1, all;
    HOST(Op_create)((MPI_User_function *)(turn % 2 ? add : first), turn % 2, &op);
    MPI_Allreduce(&own, &all, 1, MPI_INT, op, WORLD);
    CHECK(all == (turn % 2 ? triangle(ranks) : 1));
    turn < 4 ? MPI_Op_free(&op) : HOST(Op_free)(&op);
  }
}

/* Each turn passes one call on to the host. */
static void reuse_communicators(void) {
  FOR(way, 5) FOR(is_free_seen, 2) {
    CASE("way %d, %d", way, is_free_seen);
    MPI_Comm parent = WORLD, comm;
    MPI_Request request = MPI_REQUEST_NULL;
    if (way == 4) MPI_Comm_idup(WORLD, &parent, &request), finish(&request);
    if (way == 0) MPI_Comm_dup(parent, &comm);
    if (way == 1) MPI_Comm_dup_with_info(parent, MPI_INFO_NULL, &comm);
    if (way == 2) MPI_Comm_split(parent, 0, 0, &comm);
    if (way >= 3) MPI_Comm_idup(parent, &comm, &request), finish(&request);
    check_sum(comm);
    is_free_seen ? MPI_Comm_free(&comm) : HOST(Comm_free)(&comm);
    HOST(Comm_split)(WORLD, rank % 2, 0, &comm);
    check_sum(comm);
    HOST(Comm_free)(&comm);
    check_sum(parent);
    if (way == 4) MPI_Comm_free(&parent);
  }
}

/* A duplicate of one that was made unseen is served, and so is that of a grid, with its neighbors. */
static void duplicate_others(void) {
  MPI_Comm parent, comm;
  int got[2];
  HOST(Cart_create)(WORLD, 1, &ranks, (int[]){1}, 0, &parent);
  FOR(generation, 2) {
    MPI_Comm_dup(parent, &comm);
    MPI_Comm_free(&parent);
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, got, 1, MPI_INT, parent = comm);
    CHECK(got[0] == (rank + ranks - 1) % ranks && got[1] == (rank + 1) % ranks);
  }
  MPI_Comm_free(&comm);
}

static int must_fail;

/* Stands for a host that fails on one rank, after the ranks have agreed. */
int PMPI_Comm_dup(MPI_Comm parent, MPI_Comm *comm) {
  int code = HOST(Comm_dup)(parent, comm);
  return must_fail ? HOST(Comm_free)(comm), MPI_ERR_OTHER : code;
}

static void duplicate_after_a_failure(void) {
  FOR(turn, 2) {
    MPI_Comm comm;
    must_fail = turn == 0 && rank == 0;
    CHECK((MPI_Comm_dup(WORLD, &comm) != MPI_SUCCESS) == must_fail);
    if (turn == 1) check_sum(comm);
    if (!must_fail) MPI_Comm_free(&comm);
  }
}

int main(int argc, char **argv) {
  start(level_in(argv));
  reuse_types();
  reuse_operators();
  reuse_communicators();
  duplicate_others();
  duplicate_after_a_failure();
  return MPI_Finalize();
}
