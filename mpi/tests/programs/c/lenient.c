/* Mistakes that both hosts forgive: in "types" or in "counts". With "harmful", their neighbours that
 * would give wrong data. */
#include "arguments.h"

static const int roomy[] = {Gatherv,           Scatterv,           Alltoallv,           Alltoallw,          Allgather,
                            Neighbor_alltoall, Neighbor_alltoallv, Neighbor_allgatherv, Neighbor_allgather, Neighbor_alltoallw};

/* Each block gets `sent` ints, in room for `room`. With gaps, an element is three ints in five. */
static void with_room(int kind, int form, int sent, int room, int has_gaps, MPI_Comm grid) {
  int is = kinds[kind].traits, root = form % ranks, blocks = ranks + 4, *in, *out;
  int elements = has_gaps ? room / 3 : room, span = has_gaps ? 5 * elements : room;
  MPI_Datatype triple;
  MPI_Type_vector(3, 1, 2, MPI_INT, &triple);
  MPI_Type_commit(&triple);
  MPI_Alloc_mem((blocks * sent + 1) * sizeof(int), MPI_INFO_NULL, &in);
  MPI_Alloc_mem(blocks * span * sizeof(int), MPI_INFO_NULL, &out);
  int *want = malloc(blocks * span * sizeof(int));
  Edges near = edges_of_grid(grid);
  int sources = is & NEAR ? near.sources : is & TO_ROOT && rank != root ? 0 : is & COLLECTS ? ranks : 1;
  Arguments a = {in, out, sent, elements, sent, elements, MPI_INT, has_gaps ? triple : MPI_INT, root};
  MPI_Request request = MPI_REQUEST_NULL;
  FOR(turn, 1 + (form == PERSISTENT)) {
    CASE("%s, form %d, %d in room for %d, gaps %d, turn %d", kinds[kind].name, form, sent, room, has_gaps, turn);
    FOR(block, blocks) FOR(i, sent) in[block * sent + i] = value(rank, block, i, turn);
    FOR(i, blocks * span) out[i] = want[i] = UNTOUCHED;
    FOR(block, sources) FOR(i, sent) {
      int from = is & NEAR ? near.source[block] : is & COLLECTS ? block : root;
      int its_block = !(is & DEALS) ? 0 : is & NEAR ? block ^ 1 : rank;
      want[block * span + (has_gaps ? i / 3 * 5 + i % 3 * 2 : i)] = value(from, its_block, i, turn);
    }
    CHECK(run(kind, form, a, MPI_OP_NULL, grid, &request) == MPI_SUCCESS);
    CHECK(!memcmp(out, want, blocks * span * sizeof(int)));
  }
  if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
  MPI_Type_free(&triple);
  MPI_Free_mem(in), MPI_Free_mem(out), free(want);
}

static void counts(MPI_Comm grid) {
  FOR(i, LEN(roomy)) FOR(gaps, 2) {
    FOR(form, FORMS_HERE) for (int sent = 0; sent <= 6; sent += 2) with_room(roomy[i], form, sent, 6, gaps, grid);
    /* Long enough to be lent. The first two are also more than a sender has credit for. */
    with_room(roomy[i], NONBLOCKING, i < 2 ? 140000 : 10001, i < 2 ? 150000 : 15000, gaps, grid);
  }
}

/* The last rank has `odd` in place of `usual`. It gets what it would with that. */
static void with_type(int kind, MPI_Datatype usual, MPI_Datatype odd, MPI_Op op, MPI_Comm grid) {
  int sizes[2], in[4 * MOST_BLOCKS], out[2][4 * MOST_BLOCKS];
  MPI_Type_size(usual, &sizes[0]), MPI_Type_size(odd, &sizes[1]);
  CASE("%s of %d bytes against %d", kinds[kind].name, sizes[0], sizes[1]);
  FOR(i, LEN(in)) out[0][i] = out[1][i] = in[i] = (rank + 1) * (i - 9) * 7654321u;
  FOR(turn, 2) {
    int is_odd = turn && rank == ranks - 1, n = 16 / sizes[is_odd];
    Arguments a = {in, out[turn], n, n, n, n, is_odd ? odd : usual, is_odd ? odd : usual, 0};
    CHECK(run(kind, turn, a, op, grid, NULL) == MPI_SUCCESS);
  }
  CHECK(!memcmp(out[0], out[1], sizeof out[0]));
}

static void types(MPI_Comm grid) {
  FOR(kind, KINDS) {
    with_type(kind, MPI_INT, MPI_UNSIGNED, MPI_SUM, grid);
    with_type(kind, MPI_UNSIGNED_LONG, MPI_LONG, MPI_PROD, grid);
    with_type(kind, MPI_CHAR, MPI_BYTE, MPI_BOR, grid);
    if (kinds[kind].traits & SUMS) continue;
    with_type(kind, MPI_DOUBLE, MPI_CHAR, MPI_OP_NULL, grid);
    with_type(kind, MPI_DOUBLE, MPI_C_DOUBLE_COMPLEX, MPI_OP_NULL, grid);
  }
  /* Types that differ within a rank's own call may be any. */
  int all[MOST_BLOCKS];
  CHECK(MPI_Allgather(&rank, 1, MPI_INT, all, 1, MPI_FLOAT, WORLD) == MPI_SUCCESS);
  FOR(i, ranks) CHECK(all[i] == i);
  /* Ranks that wait for a late one ask each other how the call stands. */
  int own = 1, sum = 0;
  if (rank == 0) usleep(500000);
  MPI_Allreduce(&own, &sum, 1, rank % 2 ? MPI_INT : MPI_UNSIGNED, MPI_SUM, WORLD);
  CHECK(sum == ranks);
}

/* Every rank hears of it: in the call, or if it had finished, in a later one. */
static void fails(int kind, Arguments a, MPI_Op op, int class) {
  static int in[8 * MOST_BLOCKS], out[8 * MOST_BLOCKS];
  MPI_Comm grid = ring_with_loops();
  MPI_Comm_set_errhandler(grid, MPI_ERRORS_RETURN);
  CASE("%s of %d into %d", kinds[kind].name, a.sent, a.room);
  a.s = in, a.r = out, a.sent_step = a.room_step = 8;
  int code = run(kind, BLOCKING, a, op, grid, NULL), found;
  double began = now();
  for (int all_have_heard = 0; !all_have_heard; CHECK(now() - began < 10)) {
    int has_heard = code != MPI_SUCCESS, next = MPI_Allreduce(&has_heard, &all_have_heard, 1, MPI_INT, MPI_MIN, grid);
    if (!has_heard) code = next;
  }
  MPI_Error_class(code, &found);
  CHECK(found == class);
}

static void harmful(void) {
  int is_last = rank == ranks - 1;
#define OF(sent, room, type) (Arguments){NULL, NULL, sent, room, 0, 0, type, type, 0}
  fails(Bcast, OF(4, 4, is_last ? MPI_FLOAT : MPI_INT), MPI_OP_NULL, MPI_ERR_ARG);
  fails(Gatherv, OF(4, 4, is_last ? MPI_FLOAT : MPI_INT), MPI_OP_NULL, MPI_ERR_ARG);
  fails(Allreduce, OF(4, 4, is_last ? MPI_UNSIGNED : MPI_INT), MPI_MAX, MPI_ERR_ARG);
  fails(Allreduce, OF(4, 4, is_last ? MPI_UNSIGNED : MPI_INT), MPI_MIN, MPI_ERR_ARG);
  fails(Bcast, OF(4, 4 + is_last, MPI_INT), MPI_OP_NULL, MPI_ERR_TRUNCATE);
  fails(Gatherv, OF(4 + is_last, 4, MPI_INT), MPI_OP_NULL, MPI_ERR_TRUNCATE);
  fails(Scatterv, OF(4, 4 - is_last, MPI_INT), MPI_OP_NULL, MPI_ERR_TRUNCATE);
  FOR(i, LEN(roomy)) fails(roomy[i], OF(5, 4, MPI_INT), MPI_OP_NULL, MPI_ERR_TRUNCATE);
  int exact[] = {Gather, Scatter, Alltoall, Allgatherv};
  FOR(i, LEN(exact)) fails(exact[i], OF(4, 5, MPI_INT), MPI_OP_NULL, MPI_ERR_TRUNCATE);
}

int main(int argc, char **argv) {
  start(MPI_THREAD_SINGLE);
  CHECK(argc == 2);
  if (!strcmp(argv[1], "types")) types(ring_with_loops());
  else if (!strcmp(argv[1], "counts")) counts(ring_with_loops());
  else harmful();
  return MPI_Finalize();
}
