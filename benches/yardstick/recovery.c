/* The recovery of benches/failures.rs, on an MPI with ULFM.
 *
 * The last rank prints the time and is killed, while all repeat an allreduce. Each survivor prints
 * the time at which it has finished an allreduce on the shrunk communicator. */
#include <mpi.h>

#include <mpi-ext.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void say(double time) {
    printf("%.9f\n", time);
    fflush(stdout);
}

static void *die(void *unused) {
    usleep(100000);
    say(now());
    kill(getpid(), SIGKILL);
    return unused;
}

static int count_ranks(MPI_Comm comm, double *count) {
    *count = 1;
    return MPI_Allreduce(MPI_IN_PLACE, count, 1, MPI_DOUBLE, MPI_SUM, comm);
}

int main(int argc, char **argv) {
    int rank, ranks, provided;
    double count;
    pthread_t killer;
    MPI_Comm shrunk;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == ranks - 1) pthread_create(&killer, NULL, die, NULL);
    while (count_ranks(MPI_COMM_WORLD, &count) == MPI_SUCCESS) {}
    MPIX_Comm_revoke(MPI_COMM_WORLD);
    if (MPIX_Comm_shrink(MPI_COMM_WORLD, &shrunk) || count_ranks(shrunk, &count) || count != ranks - 1) return 1;
    double done = now();
    /* Printing wakes the launcher, which would delay the ranks that are not done. */
    usleep(200000);
    say(done);
    /* MPI_Finalize is not timed, and may hang after a death. */
    _exit(0);
}
