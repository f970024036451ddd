/* Times the host's own traffic with a rank that waits in a barrier, on two ranks: rank 0 updates a number in rank 1's
 * window, or receives 64 MiB that rank 1 has begun to send from every other run of 64 bytes.
 *
 * Columns: op, form, bytes, microseconds. `race` runs it with and without a preloaded library.
 */
#include <stdio.h>
#include <unistd.h>

#include "timing.h"

enum { UPDATES = 200, RUN = 64, BYTES = 64 << 20 };

static MPI_Win window;
static MPI_Datatype strided;
static char *buffer;

/* Long enough for a waiter to stop spinning. */
static void let_the_peer_settle(void) { usleep(20000); }

static double update(void) {
    double seconds = 0;
    if (rank == 0) {
        static long expected;
        long one = 1, before;
        let_the_peer_settle();
        double start = now();
        for (int i = 0; i < UPDATES; i++) {
            MPI_Fetch_and_op(&one, &before, MPI_LONG, 1, 0, MPI_SUM, window);
            MPI_Win_flush(1, window);
            if (before != expected++) MPI_Abort(MPI_COMM_WORLD, 1);
        }
        seconds = (now() - start) / UPDATES;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return seconds;
}

static double receive(void) {
    double seconds = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) {
        buffer[BYTES - 1] = 0;
        let_the_peer_settle();
        double start = now();
        MPI_Recv(buffer, BYTES, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        seconds = now() - start;
        if (buffer[BYTES - 1] != 1) MPI_Abort(MPI_COMM_WORLD, 1);
    } else {
        MPI_Isend(buffer, 1, strided, 0, 1, MPI_COMM_WORLD, &request);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return seconds;
}

static void measure(const char *name, int bytes, double (*batch)(void)) {
    double samples[BATCHES];
    batch();
    for (int b = 0; b < BATCHES; b++) samples[b] = batch() * 1e6;
    if (rank == 0) printf("%s\tblocking\t%d\t%.3f\n", name, bytes, median(samples));
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2) return fprintf(stderr, "beside needs two ranks\n"), MPI_Abort(MPI_COMM_WORLD, 2);

    /* Private memory, which only its owner can update. */
    long *counter = calloc(1, sizeof *counter);
    MPI_Win_create(counter, sizeof *counter, sizeof *counter, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    measure("fetch_and_op", sizeof *counter, update);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);

    buffer = memset(malloc(2 * BYTES), rank, 2 * BYTES);
    MPI_Type_vector(BYTES / RUN, RUN, 2 * RUN, MPI_BYTE, &strided);
    MPI_Type_commit(&strided);
    measure("strided_recv", BYTES, receive);
    MPI_Type_free(&strided);
    return MPI_Finalize();
}
