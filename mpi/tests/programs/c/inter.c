/* Every collective of an inter-communicator, in every form. Arguments that MPI ignores are nonsense. */
#include "arguments.h"

/* One group: 0 or 1, and its number of ranks. */
typedef struct { int id, size; } Group;

/* How many ints rank `from` of group `id` has for rank `to` of the other. */
static int count_of(int is, int n, int id, int from, int to) {
  if (is & VARIES) return (id + (is & COLLECTS ? from : 0) + (is & DEALS ? 2 * to : 0)) % 3 * n;
  return is & (SUMS | FROM_ROOT | TO_ROOT) ? n : n * (1 + id);
}

static int *filled(int len) {
  int *buffer = malloc((len + 1) * sizeof(int));
  FOR(i, len) buffer[i] = UNTOUCHED;
  return buffer;
}

/* `how.root` is the group of the root, which is its last rank. */
static void run_between(int kind, How how, MPI_Comm comm, int id) {
  Group own = {id}, other = {!id};
  int me, is = kinds[kind].traits, n = how.count, step = how.layout == PLAIN ? 1 : 2;
  MPI_Comm_rank(comm, &me);
  MPI_Comm_size(comm, &own.size);
  MPI_Comm_remote_size(comm, &other.size);
  CASE("%s, form %d, wide %d, layout %d, count %d, root %d", kinds[kind].name, how.form, how.is_wide, how.layout, n, how.root);
  int root = id != how.root ? other.size - 1 : me == own.size - 1 ? MPI_ROOT : MPI_PROC_NULL;
  int sends = is & FROM_ROOT ? root == MPI_ROOT : is & TO_ROOT ? root >= 0 : 1;
  int gets = is & TO_ROOT ? root == MPI_ROOT : is & FROM_ROOT ? root >= 0 : 1;

  /* A reduce-scatter has one vector, of which this rank gets a part from `first` on. */
  int is_cut = (is & SUMS) && (is & DEALS), total = n * own.size * other.size, first = 0;
  int sc[MOST_BLOCKS], sd[MOST_BLOCKS], sb[MOST_BLOCKS], rc[MOST_BLOCKS], rd[MOST_BLOCKS], rb[MOST_BLOCKS];
  int sent = 0, room = 0, gap = is & VARIES && !is_cut;
  int destinations = is_cut ? own.size : is & DEALS ? other.size : 1, sources = is & COLLECTS ? other.size : 1;
  FOR(i, destinations) {
    int end = is & VARIES ? total * (i + 1) * (i + 1) / (own.size * own.size) : total / own.size * (i + 1);
    sc[i] = is_cut ? end - sent : count_of(is, n, id, me, i);
    if (is_cut && i == me) first = sent;
    sd[i] = sent, sb[i] = sent * step * sizeof(int), sent += sc[i] + gap;
  }
  FOR(i, sources) {
    rc[i] = is_cut ? sc[me] : count_of(is, n, !id, i, me);
    rd[i] = room, rb[i] = room * step * sizeof(int), room += rc[i] + gap;
  }
  int *input = filled(sent * step), *output = filled(room * step), *wanted = filled(room * step);
  FOR(i, destinations) FOR(j, sc[i]) input[(sd[i] + j) * step] = is_cut ? value(me, id, sd[i] + j, 0) : value(me, id, j, i);
  if (gets) FOR(i, sources) FOR(j, rc[i]) {
    int *place = &wanted[(rd[i] + j) * step];
    *place = is & SUMS ? 0 : value(is & FROM_ROOT ? root : i, !id, j, is & DEALS ? me : 0);
    if (is & SUMS) FOR(from, other.size) *place += value(from, !id, first + j, 0);
  }

  MPI_Datatype type = step == 1 ? MPI_INT : spaced(0), sts[MOST_BLOCKS], rts[MOST_BLOCKS];
  MPI_Op sum = MPI_SUM;
  if (step > 1) MPI_Op_create(add_ints, 1, &sum);
  FOR(i, MOST_BLOCKS) sts[i] = rts[i] = type;
  /* In a broadcast and a reduction, the count and the type are those of both buffers. */
  int has_one_type = kind == Bcast || is & SUMS, is_typed = gets || (sends && has_one_type);
  void *s = sends ? input : NULL, *r = gets ? output : kind == Bcast ? s : NULL;
  MPI_Datatype st = sends ? type : MPI_DATATYPE_NULL, rt = is_typed ? type : MPI_DATATYPE_NULL;
  MPI_Op op = is_typed ? sum : MPI_OP_NULL;
  Arguments a = {.sent = sends ? sc[0] : -1, .room = n = is_typed ? rc[0] : -1};
  int code = MPI_ERR_OTHER;
  MPI_Aint *sa = NULL, *ra = NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  if (!how.is_wide) switch (kind) {
    TWO_COUNTS(NARROW)
  default:
    switch (kind) { COLLECTIVES(NARROW, (sends || kind == Gatherv ? sc : NULL), (sends ? sd : NULL), sb, (gets || kind == Scatterv ? rc : NULL), (gets ? rd : NULL), rb) }
  }
#if MPI_VERSION >= 4
  MPI_Count wsc[MOST_BLOCKS], wrc[MOST_BLOCKS];
  MPI_Aint wsd[MOST_BLOCKS], wsb[MOST_BLOCKS], wrd[MOST_BLOCKS], wrb[MOST_BLOCKS];
  FOR(i, destinations) wsc[i] = sc[i], wsd[i] = sd[i], wsb[i] = sb[i];
  FOR(i, sources) wrc[i] = rc[i], wrd[i] = rd[i], wrb[i] = rb[i];
  if (how.is_wide) switch (kind) {
    TWO_COUNTS(WIDE)
  default:
    switch (kind) { COLLECTIVES(WIDE, wsc, wsd, wsb, wrc, wrd, wrb) }
  }
#endif
  CHECK(code == MPI_SUCCESS);
  FOR(turn, how.form == PERSISTENT ? 2 : 1) {
    if (how.form == PERSISTENT) MPI_Start(&request);
    finish(&request);
    FOR(i, room * step) CHECK(output[i] == wanted[i]), output[i] = UNTOUCHED;
  }
  if (how.form == PERSISTENT) MPI_Request_free(&request);
  if (step > 1) MPI_Op_free(&sum), MPI_Type_free(&type);
  free(input), free(output), free(wanted);
}

static int has_meaning(int kind) { return kind != Scan && kind != Exscan && !(kinds[kind].traits & NEAR); }

static void run_all_between(How how, MPI_Comm comm, int id) {
  FOR(kind, KINDS) if (has_meaning(kind)) run_between(kind, how, comm, id);
  MPI_Request request = MPI_REQUEST_NULL;
  how.form == BLOCKING ? MPI_Barrier(comm) : MPI_Ibarrier(comm, &request);
  finish(&request);
}

static void check_constructors(MPI_Comm half, MPI_Comm inter, int id) {
  MPI_Comm comm;
  MPI_Group local, remote, most;
  MPI_Request request;
  int size, root = 0;
  MPI_Comm_group(inter, &local);
  MPI_Comm_remote_group(inter, &remote);
  MPI_Group_size(local, &size);
  MPI_Group_excl(local, size > 1, (int[]){0}, &most);
#define TRY(constructor, ...)                                                                      \
  if (constructor(__VA_ARGS__), root++, comm != MPI_COMM_NULL)                                     \
  run_all_between((How){NONBLOCKING, 0, 0, PLAIN, 2, root % 2}, comm, id), MPI_Comm_free(&comm)
#define IDUP(...) (MPI_Comm_idup(__VA_ARGS__, &request), finish(&request))
  TRY(MPI_Comm_dup, inter, &comm);
  TRY(IDUP, inter, &comm);
  TRY(MPI_Comm_split, inter, 0, -rank, &comm);
  TRY(MPI_Comm_create, inter, most, &comm);
#if HAS_PERSISTENT
  TRY(MPI_Intercomm_create_from_groups, local, 0, remote, 0, "both", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
#endif
  /* MPICH has no room for the name of a port on this network. */
  if (host_is("Open MPI")) {
    char port[MPI_MAX_PORT_NAME] = "";
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD);
    TRY((id ? MPI_Comm_connect : MPI_Comm_accept), port, MPI_INFO_NULL, 0, half, &comm);
  }
  MPI_Intercomm_merge(inter, id, &comm);
  check_sum(comm);
}

static void check_errors(MPI_Comm inter) {
  int own = 1, got[MOST_BLOCKS];
  MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
  CHECK(class_of(MPI_Scan(&own, got, 1, MPI_INT, MPI_SUM, inter)) == MPI_ERR_COMM);
  CHECK(class_of(MPI_Neighbor_allgather(&own, 1, MPI_INT, got, 1, MPI_INT, inter)) == MPI_ERR_COMM);
  CHECK(class_of(MPI_Bcast(&own, 1, MPI_INT, ranks - 1, inter)) == MPI_ERR_ROOT);
  CHECK(class_of(MPI_Allreduce(MPI_IN_PLACE, got, 1, MPI_INT, MPI_SUM, inter)) == MPI_ERR_BUFFER);
  CHECK(class_of(MPI_Allgather(MPI_IN_PLACE, 1, MPI_INT, got, 1, MPI_INT, inter)) == MPI_ERR_BUFFER);
}

int main(void) {
  start(MPI_THREAD_MULTIPLE);
  /* The groups are interleaved, and the second is in falling order. */
  MPI_Comm half, inter;
  int id = rank % 2, last_odd = ranks - 1 - ranks % 2, counts[] = {0, 1, 67};
  MPI_Comm_split(WORLD, id, id ? -rank : rank, &half);
  MPI_Intercomm_create(half, 0, WORLD, id ? 0 : last_odd, 9, &inter);
  FOR(form, FORMS_HERE) FOR(root, 2) {
    FOR(layout, 2) FOR(is_wide, 1 + (MPI_VERSION >= 4)) FOR(i, LEN(counts))
      run_all_between((How){form, is_wide, 0, layout, counts[i], root}, inter, id);
    run_all_between((How){form, 0, 0, form % 2, 9001, root}, inter, id);
  }
  check_constructors(half, inter, id);
  check_errors(inter);
  run_all_between((How){BLOCKING, 0, 0, PLAIN, 3, 0}, inter, id);
  return MPI_Finalize();
}
