/* Makes any collective in any form from one set of arguments. */
#include "every.h"

typedef struct {
  void *s, *r;
  /* The counts of equal blocks, and the elements from the start of one block to the next. */
  int sent, room, sent_step, room_step;
  MPI_Datatype st, rt;
  int root;
} Arguments;

/* The calls that have one count for sending and another for receiving. */
#define TWO_COUNTS(X)                                                            \
  X(Gather, gather, , s, a.sent, st, r, a.room, rt, root)                        \
  X(Scatter, scatter, , s, a.sent, st, r, a.room, rt, root)                      \
  X(Allgather, allgather, , s, a.sent, st, r, a.room, rt)                        \
  X(Alltoall, alltoall, , s, a.sent, st, r, a.room, rt)                          \
  X(Neighbor_allgather, neighbor_allgather, , s, a.sent, st, r, a.room, rt)      \
  X(Neighbor_alltoall, neighbor_alltoall, , s, a.sent, st, r, a.room, rt)

/* Gives the error code. A persistent call is only made, and is left in `made`. */
static int make(int kind, int form, Arguments a, MPI_Op op, MPI_Comm comm, MPI_Request *made) {
  void *s = a.s, *r = a.r;
  MPI_Datatype st = a.st, rt = a.rt, sts[MOST_BLOCKS], rts[MOST_BLOCKS];
  MPI_Aint sa[MOST_BLOCKS], ra[MOST_BLOCKS], unused, sent_extent, room_extent;
  int sc[MOST_BLOCKS], sd[MOST_BLOCKS], sb[MOST_BLOCKS], rc[MOST_BLOCKS], rd[MOST_BLOCKS], rb[MOST_BLOCKS];
  MPI_Type_get_extent(st, &unused, &sent_extent);
  MPI_Type_get_extent(rt, &unused, &room_extent);
  FOR(i, MOST_BLOCKS) {
    sc[i] = a.sent, sd[i] = i * a.sent_step, sa[i] = sb[i] = sd[i] * sent_extent, sts[i] = st;
    rc[i] = a.room, rd[i] = i * a.room_step, ra[i] = rb[i] = rd[i] * room_extent, rts[i] = rt;
  }
  int n = a.room, root = a.root, code = MPI_ERR_OTHER;
  How how = {form};
  MPI_Request request = MPI_REQUEST_NULL;
  switch (kind) {
    TWO_COUNTS(NARROW)
  default:
    switch (kind) { COLLECTIVES(NARROW, sc, sd, sb, rc, rd, rb) }
  }
  if (form == PERSISTENT) *made = request;
  return form == NONBLOCKING && code == MPI_SUCCESS ? MPI_Wait(&request, MPI_STATUS_IGNORE) : code;
}

/* Makes the call. A persistent one is made if `request` is null, and then started. */
static int run(int kind, int form, Arguments a, MPI_Op op, MPI_Comm comm, MPI_Request *request) {
  int code = form == PERSISTENT && *request != MPI_REQUEST_NULL ? MPI_SUCCESS : make(kind, form, a, op, comm, request);
  if (form != PERSISTENT || code != MPI_SUCCESS) return code;
  code = MPI_Start(request);
  return code == MPI_SUCCESS ? MPI_Wait(request, MPI_STATUS_IGNORE) : code;
}

enum { FORMS_HERE = 2 + HAS_PERSISTENT };

/* A ring of all ranks, in which each is also its own neighbour in a second dimension. */
static MPI_Comm ring_with_loops(void) {
  MPI_Comm grid;
  MPI_Cart_create(WORLD, 2, (int[]){ranks, 1}, (int[]){1, 1}, 0, &grid);
  return grid;
}
