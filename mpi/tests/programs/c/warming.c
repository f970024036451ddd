/* Once they are warm, calls allocate nothing, however their counts, roots and communicators change. */
#include "check.h"

enum { STEPS = 100, TRIES = 40, MOST = 64, PLANS = 100 };

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t), *__libc_memalign(size_t, size_t);

static _Thread_local long allocations;
void *malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return allocations++, __libc_calloc(count, bytes); }
void *realloc(void *old, size_t bytes) { return allocations++, __libc_realloc(old, bytes); }
int posix_memalign(void **at, size_t alignment, size_t bytes) {
  return allocations++, !(*at = __libc_memalign(alignment, bytes));
}

static double in[8 * MOST], out[8 * MOST];
static MPI_Comm copies[STEPS];
static MPI_Request plans[PLANS];

static void changing_counts(int step) {
  MPI_Request request;
  MPI_Iallreduce(in, out, 1 + step * 7 % 61, MPI_DOUBLE, MPI_SUM, WORLD, &request);
  finish(&request);
}

static void rotating_roots(int step) {
  MPI_Bcast(out, 1 + step % 13, MPI_DOUBLE, step % ranks, WORLD);
  MPI_Barrier(WORLD);
}

static void v_calls(int step) {
  int sent[8], received[8], starts[8];
  FOR(peer, ranks) {
    sent[peer] = (step + 3 * rank + 7 * peer) % MOST, received[peer] = (step + 3 * peer + 7 * rank) % MOST;
    starts[peer] = MOST * peer;
  }
  MPI_Alltoallv(in, sent, starts, MPI_DOUBLE, out, received, starts, MPI_DOUBLE, WORLD);
  FOR(peer, ranks) received[peer] = (step + peer) % MOST;
  MPI_Allgatherv(in, received[rank], MPI_DOUBLE, out, received, starts, MPI_DOUBLE, WORLD);
}

static void persistent_calls(int step) {
  MPI_Start(&plans[step % PLANS]);
  finish(&plans[step % PLANS]);
}

static void fresh_copies(int step) { check_sum(copies[step]); }

/* It shows that the count works. */
static void allocating(int step) {
  char *volatile text = strdup("a control");
  (void)step, free(text);
}

/* Pools grow when more comes early than ever before, so a run with no allocation may take some tries. */
static int comes_to_rest(void (*call)(int)) {
  FOR(try, TRIES) {
    if (call == fresh_copies) FOR(step, STEPS) MPI_Comm_dup(WORLD, &copies[step]);
    long before = allocations;
    FOR(step, STEPS) call(step);
    long most = allocations - before;
    if (call == fresh_copies) FOR(step, STEPS) MPI_Comm_free(&copies[step]);
    MPI_Allreduce(MPI_IN_PLACE, &most, 1, MPI_LONG, MPI_MAX, WORLD);
    if (!most) return 1;
  }
  return 0;
}

int main(void) {
  start(MPI_THREAD_FUNNELED);
  CHECK(ranks <= 8);
  CHECK(comes_to_rest(changing_counts));
  CHECK(comes_to_rest(rotating_roots));
  CHECK(comes_to_rest(v_calls));
  CHECK(comes_to_rest(fresh_copies));
#if HAS_PERSISTENT
  FOR(plan, PLANS) MPI_Allreduce_init(in, out, 1 + plan, MPI_DOUBLE, MPI_SUM, WORLD, MPI_INFO_NULL, &plans[plan]);
  CHECK(comes_to_rest(persistent_calls));
  FOR(plan, PLANS) MPI_Request_free(&plans[plan]);
#endif
  CHECK(!comes_to_rest(allocating));
  return MPI_Finalize();
}
