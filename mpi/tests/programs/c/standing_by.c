/* Rank 0 passes MPI_PROC_NULL, and so cannot know which reduces the others leave to the host. */
#include "every.h"

int main(void) {
  start(MPI_THREAD_SINGLE);
  MPI_Comm half, inter;
  MPI_Op add;
  MPI_Request request;
  MPI_Op_create(add_ints, 1, &add);
  MPI_Comm_split(WORLD, rank == 2, 0, &half);
  MPI_Intercomm_create(half, 0, WORLD, rank == 2 ? 0 : 2, 9, &inter);
  int root = rank == 0 ? MPI_PROC_NULL : rank == 1 ? MPI_ROOT : 1, own = 5, got;
  FOR(form, 2 + HAS_PERSISTENT) FOR(is_users, 2) FOR(count, 2) {
    int n = rank ? count : 0, code = MPI_ERR_OTHER;
    MPI_Op op = !rank ? MPI_OP_NULL : is_users ? add : MPI_SUM;
    MPI_Comm comm = inter;
    How how = {form};
    request = MPI_REQUEST_NULL, got = -1;
    switch (Reduce) { NARROW(Reduce, reduce, , &own, &got, n, MPI_INT, op, root) }
    if (form == PERSISTENT) MPI_Start(&request);
    finish(&request);
    CHECK(code == MPI_SUCCESS && got == (rank == 1 && count ? 5 : -1));
    if (form == PERSISTENT) MPI_Request_free(&request);
  }
  /* Each of these meets its counterpart only if all ranks have counted alike, in the host and in rondel. */
  FOR(is_users, 2) {
    MPI_Iallreduce(&own, &got, 1, MPI_INT, is_users ? add : MPI_SUM, inter, &request);
    finish(&request);
    CHECK(got == (rank == 2 ? 10 : 5));
  }
  return MPI_Finalize();
}
