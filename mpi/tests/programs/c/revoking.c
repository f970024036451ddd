/* Rank 0 revokes a communicator while the others wait in a barrier on it. */
#include "check.h"
#include <mpi-ext.h>

int main(void) {
  start(MPI_THREAD_SINGLE);
  FOR(blocks, 2) {
    MPI_Comm comm;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    if (rank == 0) usleep(100000), MPIX_Comm_revoke(comm);
    else if (blocks) CHECK(class_of(MPI_Barrier(comm)) == MPIX_ERR_REVOKED);
    else MPI_Ibarrier(comm, &request), CHECK(class_of(MPI_Wait(&request, MPI_STATUS_IGNORE)) == MPIX_ERR_REVOKED);
    CHECK(class_of(MPI_Barrier(comm)) == MPIX_ERR_REVOKED);
    check_sum(WORLD);
    MPI_Comm_free(&comm);
  }
  CHECK(MPI_Finalize() == MPI_SUCCESS);
}
