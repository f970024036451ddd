/* The host's I/O, which makes collectives of its own, beside rondel's calls. The argument names a file. */
#include "check.h"

enum { INTS = 1 << 16 };
static int own[INTS], got[INTS];

int main(int argc, char **argv) {
  start(MPI_THREAD_SINGLE);
  MPI_File file;
  MPI_Datatype dealt, one;
  MPI_Request requests[2];
  CHECK(!MPI_File_open(WORLD, argv[1], MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
  MPI_Type_contiguous(64, MPI_INT, &one);
  MPI_Type_create_resized(one, 0, 64 * sizeof(int) * ranks, &dealt);
  MPI_Type_commit(&dealt);
  FOR(way, 3) {
    CASE("way %d", way);
    FOR(i, INTS) own[i] = way + rank + i;
    CHECK(!MPI_File_set_view(file, 64 * sizeof(int) * rank, MPI_INT, dealt, "native", MPI_INFO_NULL));
    if (way == 0) CHECK(!MPI_File_write_all(file, own, INTS, MPI_INT, MPI_STATUS_IGNORE));
    else CHECK(!MPI_File_iwrite_all(file, own, INTS, MPI_INT, &requests[1]));
    /* Rank 0 waits for both, and the others enter the barrier only once they have written. */
    if (way > 0 && rank > 0) finish(&requests[1]);
    MPI_Ibarrier(WORLD, &requests[0]);
    if (way < 2) CHECK(!MPI_Waitall(1 + way, requests, MPI_STATUSES_IGNORE));
    for (int has_ended = way < 2; !has_ended;) CHECK(!MPI_Testall(2, requests, &has_ended, MPI_STATUSES_IGNORE));
    MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
    CHECK(!MPI_File_read_at_all(file, 0, got, INTS, MPI_INT, MPI_STATUS_IGNORE) && !memcmp(own, got, sizeof own));
  }
  MPI_File_close(&file);
  return MPI_Finalize();
}
