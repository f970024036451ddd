/* Times two calls that the grid of collbench.c lacks, by its method, and checks their results.
 *
 *   shapes OPS FORMS SIZES        e.g.  shapes strided blocking,nonblocking 8,64,1024
 *
 * OPS    strided: a bcast of 4 MiB through a vector type on both ends. SIZES are the bytes of a
 *                 run, and each gap is as long.
 *        varying: an allreduce of doubles whose count differs on every call, up to SIZES bytes.
 * FORMS  blocking | nonblocking (start, wait)
 *
 * Columns: op, form, bytes; microseconds per call (back to back, slowest rank, median batch).
 * ISOLATED=1 times each call alone, on buffers that were just used.
 */
#include <stdint.h>
#include <stdio.h>

#include "timing.h"

enum op { STRIDED, VARYING, OPS };
enum form { BLOCKING, NONBLOCKING, FORMS };
static const char *const op_names[OPS] = {"strided", "varying"};
static const char *const form_names[FORMS] = {"blocking", "nonblocking"};

enum { STRIDED_BYTES = 4 << 20 };
static const double BATCH_SECONDS = 0.004;

static int isolated;

struct shape {
    enum op op;
    enum form form;
    long size;   /* doubles in a run, or the largest count */
    long length; /* doubles in each buffer */
    double *in, *out;
    MPI_Datatype vector;
    uint64_t seed;
    long count, calls_per_batch;
};

/* A random count from the lower half, then its mirror image in the upper half. No count follows
 * itself, and every batch moves the same bytes per call. `rondel bench` has the same sequence. */
static long next_count(struct shape *s) {
    long half = s->size / 2;
    if (s->count <= half) return s->count = s->size + 1 - s->count;
    s->seed = s->seed * 6364136223846793005u + 1442695040888963407u;
    return s->count = 1 + (long)(((s->seed >> 32) * half) >> 32);
}

static void call(struct shape *s) {
    MPI_Comm c = MPI_COMM_WORLD;
    MPI_Request request;
    if (s->op == STRIDED) {
        double *buffer = rank == 0 ? s->in : s->out;
        if (s->form == BLOCKING) MPI_Bcast(buffer, 1, s->vector, 0, c);
        else MPI_Ibcast(buffer, 1, s->vector, 0, c, &request);
    } else {
        int count = next_count(s);
        if (s->form == BLOCKING) MPI_Allreduce(s->in, s->out, count, MPI_DOUBLE, MPI_SUM, c);
        else MPI_Iallreduce(s->in, s->out, count, MPI_DOUBLE, MPI_SUM, c, &request);
    }
    if (s->form != BLOCKING) MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static double input(int of_rank, long i) { return (of_rank + 1) * 3 + i % 1021; }

/* Runs the call once more on new input. Gaps, and whatever lies past the count, must not change. */
static void check(struct shape *s) {
    for (long i = 0; i < s->length; i++) s->in[i] = input(rank, i), s->out[i] = -1;
    call(s);
    for (long i = 0; i < s->length; i++) {
        double want = -1;
        if (s->op == STRIDED && rank != 0 && i / s->size % 2 == 0) want = input(0, i);
        if (s->op == VARYING && i < s->count) {
            want = 0;
            for (int r = 0; r < ranks; r++) want += input(r, i);
        }
        if (s->out[i] != want) {
            fprintf(stderr, "%s %s: rank %d element %ld is %g, not %g\n", op_names[s->op],
                    form_names[s->form], rank, i, s->out[i], want);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
    }
}

static void use_buffers(struct shape *s) {
    double seen = 0;
    for (long i = 0; i < s->length; i += 8) seen += s->out[i];
    for (long i = 0; i < s->length; i += 8) s->in[i] = seen > 0;
}

static double batch(struct shape *s) {
    long in_a_row = isolated ? 1 : s->calls_per_batch;
    double seconds = 0;
    for (long made = 0; made < s->calls_per_batch; made += in_a_row) {
        if (isolated) use_buffers(s);
        meet();
        double start = now();
        for (long i = 0; i < in_a_row; i++) call(s);
        seconds += now() - start;
    }
    return slowest(seconds) / s->calls_per_batch;
}

static void measure(enum op op, enum form form, long bytes) {
    long size = bytes / (long)sizeof(double);
    if (op == STRIDED ? size < 1 || bytes % sizeof(double) || STRIDED_BYTES % bytes : size < 2) {
        fprintf(stderr, "%s cannot take a size of %ld bytes\n", op_names[op], bytes);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    struct shape s = {.op = op, .form = form, .size = size, .count = size, .calls_per_batch = 2};
    s.length = op == STRIDED ? 2 * STRIDED_BYTES / (long)sizeof(double) : size;
    size_t room = ((s.length * sizeof(double)) | 4095) + 1;
    s.in = memset(aligned_alloc(4096, room), 0, room);
    s.out = memset(aligned_alloc(4096, room), 0, room);
    if (op == STRIDED) {
        MPI_Type_vector(STRIDED_BYTES / bytes, size, 2 * size, MPI_DOUBLE, &s.vector);
        MPI_Type_commit(&s.vector);
    }

    batch(&s);
    while (batch(&s) * s.calls_per_batch < BATCH_SECONDS / (isolated ? 4 : 1)) s.calls_per_batch *= 2;
    double samples[BATCHES];
    for (int b = 0; b < BATCHES; b++) samples[b] = batch(&s) * 1e6;
    check(&s);
    if (rank == 0) printf("%s\t%s\t%ld\t%.3f\n", op_names[op], form_names[form], bytes, median(samples));

    if (op == STRIDED) MPI_Type_free(&s.vector);
    free(s.in);
    free(s.out);
}

int main(int argc, char **argv) {
    if (argc != 4) return fprintf(stderr, "usage: shapes OPS FORMS SIZES\n"), 2;
    isolated = getenv("ISOLATED") != NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (enum op op = 0; op < OPS; op++)
        for (enum form form = 0; form < FORMS; form++)
            if (listed(argv[1], op_names[op]) && listed(argv[2], form_names[form]))
                for (char *at = argv[3]; *at; at += *at == ',') measure(op, form, strtol(at, &at, 10));
    return MPI_Finalize();
}
