/* Times what a preloaded library does not serve, on two ranks: MPI_Init, and a round trip of 8 bytes.
 *
 * Columns: op, form, bytes, microseconds. `race` runs it with and without a preloaded library.
 */
#include <stdio.h>

#include "timing.h"

enum { TRIPS = 10000 };

static void pass(int nonblocking, int sends) {
    static double token;
    MPI_Request request;
    if (!nonblocking && sends) MPI_Send(&token, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD);
    else if (!nonblocking) MPI_Recv(&token, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else if (sends) MPI_Isend(&token, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD, &request);
    else MPI_Irecv(&token, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD, &request);
    if (nonblocking) MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static double batch(int nonblocking) {
    meet();
    double start = now();
    for (int half = 0; half < 2 * TRIPS; half++) pass(nonblocking, half % 2 == rank);
    return slowest(now() - start) / TRIPS;
}

static void measure(int nonblocking) {
    double samples[BATCHES];
    batch(nonblocking);
    for (int b = 0; b < BATCHES; b++) samples[b] = batch(nonblocking) * 1e6;
    if (rank == 0) printf("round_trip\t%s\t8\t%.3f\n", nonblocking ? "nonblocking" : "blocking", median(samples));
}

int main(int argc, char **argv) {
    double start = now();
    MPI_Init(&argc, &argv);
    double init = now() - start;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2) return fprintf(stderr, "overhead needs two ranks\n"), MPI_Abort(MPI_COMM_WORLD, 2);
    init = slowest(init);
    if (rank == 0) printf("init\tblocking\t0\t%.3f\n", init * 1e6);
    measure(0);
    measure(1);
    /* A served call shows `race` that the library did not stand aside. */
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
