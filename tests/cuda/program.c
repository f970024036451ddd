/* An MPI program with buffers on a GPU, for the preloaded library. Odd ranks keep some on the host.
 * An argument runs only the case of that name. */
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(claim) do if (!(claim)) { fprintf(stderr, "line %d: %s\n", __LINE__, #claim); exit(1); } while (0)
#define CU(call) CHECK((call) == CUDA_SUCCESS)
#define COUNT 200001

static int rank, ranks, values[COUNT], results[COUNT];

/* RONDEL_MPI_CUDA_STREAM=none, under which the program synchronises as any MPI asks. */
static int must_synchronise;

/* Only the stand-in counts. With a real driver these are null, and the results alone are checked. */
static long *copies, *legacy_events;
#define CHECK_RISES(counter, should, call) do { \
    long before = counter ? *counter : 0; \
    call; \
    CHECK(!counter || (*counter > before) == (should)); \
} while (0)

static void *to_device(const void *contents, size_t bytes) {
    CUdeviceptr at;
    CU(cuMemAlloc(&at, bytes));
    CU(cuMemcpyHtoD(at, contents, bytes));
    /* That may return before the copy has landed. */
    CU(cuStreamSynchronize(NULL));
    return (void *)at;
}

static void take(void *contents, void *at, size_t bytes) {
    CU(cuMemcpyDtoH(contents, (CUdeviceptr)at, bytes));
    CU(cuMemFree((CUdeviceptr)at));
}

static void fill(int round) {
    for (int i = 0; i < COUNT; i++) values[i] = round + rank + i;
}

static void check_sums(int round) {
    for (int i = 0; i < COUNT; i++) CHECK(results[i] == ranks * (round + i) + ranks * (ranks - 1) / 2);
}

static void reduce_in_each_form(void) {
    MPI_Request request;
    for (int round = 0; round < 2; round++) {
        fill(round);
        void *input = to_device(values, sizeof values), *output = to_device(results, sizeof results);
        MPI_Iallreduce(rank % 2 ? values : input, output, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        take(results, output, sizeof results);
        check_sums(round);
        MPI_Allreduce(MPI_IN_PLACE, input, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        take(results, input, sizeof results);
        check_sums(round);
    }
    void *both = to_device(values, sizeof values);
    MPI_Allreduce_init(MPI_IN_PLACE, both, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    for (int round = 5; round < 7; round++) {
        fill(round);
        /* Not waited for: the call comes after the default stream. */
        CU(cuMemcpyHtoDAsync((CUdeviceptr)both, values, sizeof values, NULL));
        if (must_synchronise) CU(cuStreamSynchronize(NULL));
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CU(cuMemcpyDtoH(results, (CUdeviceptr)both, sizeof results));
        check_sums(round);
    }
    MPI_Request_free(&request);
}

static void keep_what_is_not_written(void) {
    struct { double value; int index, padding; } pairs[100];
    for (int i = 0; i < 100; i++) pairs[i].value = i % ranks == rank, pairs[i].index = rank, pairs[i].padding = 77;
    void *at = to_device(pairs, sizeof pairs);
    MPI_Allreduce(MPI_IN_PLACE, at, 100, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD);
    take(pairs, at, sizeof pairs);
    for (int i = 0; i < 100; i++) CHECK(pairs[i].value == 1 && pairs[i].index == i % ranks && pairs[i].padding == 77);

    int one = 1, prefix = -1;
    at = to_device(&prefix, sizeof prefix);
    MPI_Exscan(&one, at, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    take(&prefix, at, sizeof prefix);
    CHECK(prefix == (rank ?: -1));

    /* Every other number, by its absolute address. */
    MPI_Datatype strided, absolute;
    fill(0);
    MPI_Aint address = (MPI_Aint)(at = to_device(values, sizeof values));
    MPI_Type_vector(COUNT / 2, 1, 2, MPI_INT, &strided);
    MPI_Type_create_hindexed_block(1, 1, &address, strided, &absolute);
    MPI_Type_commit(&absolute);
    MPI_Bcast(MPI_BOTTOM, 1, absolute, 0, MPI_COMM_WORLD);
    take(results, at, sizeof results);
    for (int i = 0; i < COUNT; i++) CHECK(results[i] == i + (i % 2 || i == COUNT - 1 ? rank : 0));
}

static void sum(void *at) { MPI_Allreduce(MPI_IN_PLACE, at, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD); }

static void take_sums(void *at, int round) {
    take(results, at, sizeof results);
    check_sums(round);
}

static void nap(void *unused) { (void)unused, usleep(20000); }

static CUstream blocking_stream(void) {
    CUstream stream;
    CU(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
    return stream;
}

/* Has `stream` write this round's values, late enough for a call that does not wait to miss them. */
static void fill_late(void *at, int round, CUstream stream) {
    void *pinned;
    fill(round);
    CU(cuMemHostAlloc(&pinned, sizeof values, 0));
    CU(cuLaunchHostFunc(stream, nap, NULL));
    CU(cuMemcpyHtoDAsync((CUdeviceptr)at, memcpy(pinned, values, sizeof values), sizeof values, stream));
    if (must_synchronise) CU(cuStreamSynchronize(stream));
}

static void leave_idle_streams_alone(void) {
    fill(1);
    void *at = to_device(values, sizeof values);
    CHECK_RISES(legacy_events, 0, sum(at));
    take_sums(at, 1);
}

static void follow_blocking_streams_unless_told_not_to(void) {
    void *at = to_device(values, sizeof values);
    fill_late(at, 2, blocking_stream());
    CU(cuLaunchHostFunc(blocking_stream(), nap, NULL));
    CHECK_RISES(legacy_events, !must_synchronise, sum(at));
    take_sums(at, 2);
}

static void keep_a_capture_and_follow_the_default_stream(void) {
    CUstream stream = blocking_stream();
    CUgraph graph;
    void *at = to_device(values, sizeof values);
    fill_late(at, 3, NULL);
    CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    sum(at);
    CU(cuStreamEndCapture(stream, &graph));
    take_sums(at, 3);
}

/* The second context may get the handle of the first. A request may outlive its context. */
static void serve_other_contexts(void) {
    for (int round = 4; round < 6; round++) {
        CUcontext other, current;
        MPI_Request request;
        CU(cuCtxCreate(&other, 0, 0));
        void *at = to_device(values, sizeof values);
        MPI_Allreduce_init(MPI_IN_PLACE, at, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
        fill_late(at, round, NULL);
        CU(cuCtxPopCurrent(&current));
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CU(cuCtxPushCurrent(other));
        take_sums(at, round);
        CU(cuCtxDestroy(other));
        MPI_Request_free(&request);
    }
}

static void refuse_a_buffer_in_two_contexts(void) {
    CUcontext other;
    MPI_Datatype both;
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Aint addresses[2] = {(MPI_Aint)to_device(values, sizeof(int))};
    CU(cuCtxCreate(&other, 0, 0));
    addresses[1] = (MPI_Aint)to_device(values, sizeof(int));
    MPI_Type_create_hindexed_block(2, 1, addresses, MPI_INT, &both);
    MPI_Type_commit(&both);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Error_string(MPI_Bcast(MPI_BOTTOM, 1, both, 0, MPI_COMM_WORLD), text, &length);
    CHECK(strstr(text, "another CUDA context"));
}

static void *managed(int round) {
    CUdeviceptr at;
    fill(round);
    CU(cuMemAllocManaged(&at, sizeof values, CU_MEM_ATTACH_GLOBAL));
    CU(cuStreamSynchronize(NULL));
    return memcpy((void *)at, values, sizeof values);
}

static void stage_managed_memory_only_behind_work(void) {
    int is_shared;
    MPI_Request request;
    CU(cuDeviceGetAttribute(&is_shared, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 0));
    void *at = managed(6), *output = to_device(results, sizeof results);
    MPI_Allreduce(at, output, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    take_sums(output, 6);
    CHECK_RISES(copies, !is_shared, sum(at));
    take_sums(at, 6);

    fill_late(at = managed(0), 7, blocking_stream());
    sum(at);
    take_sums(at, 7);

    at = managed(0);
    MPI_Allreduce_init(MPI_IN_PLACE, at, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    for (int round = 8; round < 12; round++) {
        int is_busy = round % 2 && !must_synchronise;
        fill_late(at, round, NULL);
        if (!is_busy) CU(cuStreamSynchronize(NULL));
        CHECK_RISES(copies, is_busy || !is_shared, MPI_Start(&request); MPI_Wait(&request, MPI_STATUS_IGNORE));
        memcpy(results, at, sizeof results);
        check_sums(round);
    }
    MPI_Request_free(&request);
}

/* Between nodes, the sizes may go first, in a stage of their own. */
static void gather_managed_memory_behind_work(void) {
    int counts[ranks], starts[ranks];
    for (int peer = 0; peer < ranks; peer++) counts[peer] = 100, starts[peer] = 100 * peer;
    MPI_Request request;
    void *at = managed(0);
    MPI_Gatherv_init(at, 100, MPI_INT, results, counts, starts, MPI_INT, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    fill_late(at, 12, NULL);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; rank == 0 && i < 100 * ranks; i++) CHECK(results[i] == 12 + i / 100 + i % 100);
    MPI_Request_free(&request);
}

#define RUN(name) if (argc < 2 || !strcmp(argv[1], #name)) name()

int main(int argc, char **argv) {
    CUcontext context;
    const char *launched_as = getenv("PMIX_RANK") ?: getenv("PMI_RANK");
    if (getenv("TWO_NODES")) setenv("RONDEL_NODE", atoi(launched_as) < 2 ? "0" : "1", 1);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    /* The same call comes again with a device's pointer, once the driver is up. */
    fill(0);
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CU(cuInit(0));
    CU(cuDevicePrimaryCtxRetain(&context, 0));
    CU(cuCtxSetCurrent(context));
    must_synchronise = !strcmp(getenv("RONDEL_MPI_CUDA_STREAM") ?: "", "none");
    copies = dlsym(RTLD_DEFAULT, "stand_in_copies");
    legacy_events = dlsym(RTLD_DEFAULT, "stand_in_legacy_events");
    RUN(reduce_in_each_form);
    RUN(keep_what_is_not_written);
    RUN(leave_idle_streams_alone);
    RUN(follow_blocking_streams_unless_told_not_to);
    RUN(keep_a_capture_and_follow_the_default_stream);
    RUN(serve_other_contexts);
    RUN(stage_managed_memory_only_behind_work);
    RUN(gather_managed_memory_behind_work);
    RUN(refuse_a_buffer_in_two_contexts);
    return MPI_Finalize();
}
