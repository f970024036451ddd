/* Stands in for libcuda.so.1, so that the real back end can run where there is no GPU. It keeps the
 * rules of the driver's documentation that rondel relies on, and proves nothing about a real one.
 *
 * Device memory faults if the host touches it. A stream does its work only while it is asked about.
 * STAND_IN_DEVICES is the number of devices, with STAND_IN_NO_PINNING no memory can be pinned, and with
 * STAND_IN_NO_SHARING the host may not touch managed memory while kernels run. */
#define _GNU_SOURCE
#include <cuda.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* A copy, or a function. It follows all earlier work of its stream, and of those that `waits_for` names. */
struct work { struct work *next; long number; CUDA_MEMCPY2D copy; CUhostFn function; void *argument; };
struct CUstream_st { CUstream next; CUcontext context; struct work *first, *last; int is_blocking; CUstreamCaptureStatus capture; };
struct CUctx_st { int device, is_alive; unsigned long long id; struct CUstream_st legacy; };
struct CUevent_st { unsigned long long context_id; CUstream stream; long after; int is_captured; };
/* The contents of managed memory lie at its start. */
struct range { struct range *next; char *start, *contents; size_t bytes; CUcontext context; unsigned long long id; };

/* What a test cannot see through the driver's own functions. */
long stand_in_copies, stand_in_legacy_events;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int devices = -1;
/* The first two are the primary ones. A new context takes the handle of a destroyed one, as a real one may. */
static struct CUctx_st contexts[64];
static long numbers;
static struct range *allocated, *pinned;
static __thread CUcontext stack[16];
static __thread int depth;
static __thread CUstreamCaptureMode capture_mode;

static void unlock(int *unused) { (void)unused; pthread_mutex_unlock(&lock); }
#define INITIALIZED \
    if (devices < 0) return CUDA_ERROR_NOT_INITIALIZED; \
    __attribute__((cleanup(unlock))) int held = pthread_mutex_lock(&lock); (void)held
#define IN_CONTEXT INITIALIZED; if (!stack[depth]) return CUDA_ERROR_INVALID_CONTEXT
#define ON_STREAM IN_CONTEXT; if (!(stream = resolve(stream))) return CUDA_ERROR_INVALID_HANDLE
#define UNCAPTURED ON_STREAM; CUresult broken = break_captures(stream); if (broken) return broken

static struct range *find(struct range *all, const void *at, size_t bytes) {
    for (; all; all = all->next)
        if ((char *)at >= all->start && (char *)at + bytes <= all->start + all->bytes) return all;
    return NULL;
}

static void add(struct range **all, struct range range) {
    range.next = *all;
    range.id = ++numbers;
    *(*all = malloc(sizeof range)) = range;
}

static CUresult release(struct range **all, void *start) {
    for (; *all; all = &(*all)->next) {
        struct range *gone = *all;
        if (gone->start != start) continue;
        *all = gone->next;
        munmap(start, gone->bytes);
        if (gone->contents != start) free(gone->contents);
        free(gone);
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_INVALID_VALUE;
}

static char *contents(CUcontext context, CUdeviceptr at, size_t bytes) {
    struct range *range = find(allocated, (void *)at, bytes);
    if (!range || range->context != context) abort();
    return range->contents + ((char *)at - range->start);
}

/* Null, unless the stream is one of the current context's. */
static CUstream resolve(CUstream stream) {
    CUstream known = &stack[depth]->legacy;
    if (!stream || stream == CU_STREAM_LEGACY) return known;
    while (known && known != stream) known = known->next;
    return known;
}

static int is_legacy(CUstream stream) { return stream == &stream->context->legacy; }

static int waits_for(CUstream stream, CUstream other) {
    return stream == other || (is_legacy(stream) && other->is_blocking) || (stream->is_blocking && is_legacy(other));
}

#define EACH_AWAITED(other, stream) \
    for (CUstream other = &stream->context->legacy; other; other = other->next) if (waits_for(stream, other))

/* The stream with the oldest work, up to the number `last`, that `stream` waits for. */
static CUstream next_due(CUstream stream, long last) {
    CUstream due = NULL;
    EACH_AWAITED(other, stream)
        if (other->first && other->first->number <= last) due = other, last = other->first->number;
    return due;
}

static void work_until(CUstream stream, long last) {
    for (CUstream due; (due = next_due(stream, last));) {
        struct work *work = due->first;
        work_until(due, work->number - 1);
        CUDA_MEMCPY2D *it = &work->copy;
        size_t width = it->WidthInBytes;
        for (size_t row = 0; row < it->Height; row++) {
            size_t from = row * it->srcPitch, to = row * it->dstPitch;
            if (it->srcMemoryType == CU_MEMORYTYPE_HOST)
                memcpy(contents(due->context, it->dstDevice + to, width), (char *)it->srcHost + from, width);
            else
                memcpy((char *)it->dstHost + to, contents(due->context, it->srcDevice + from, width), width);
        }
        if (work->function) work->function(work->argument);
        due->first = work->next;
        free(work);
    }
}

static CUresult ask_about(CUstream stream, long last) {
    if (!next_due(stream, last)) return CUDA_SUCCESS;
    if (rand() % 3 == 0) work_until(stream, last);
    return CUDA_ERROR_NOT_READY;
}

/* Any use of the legacy stream is one of all blocking streams. */
static CUresult break_captures(CUstream stream) {
    CUresult result = CUDA_SUCCESS;
    EACH_AWAITED(other, stream) if (other->capture) {
        other->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
        result = other == stream ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
    return result;
}

static CUresult enqueue(CUstream stream, struct work contents) {
    struct work *work = malloc(sizeof *work);
    *work = contents;
    work->number = ++numbers;
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    return CUDA_SUCCESS;
}

/* From pageable memory a real copy may block, so here that is refused but on the default stream. */
static CUresult give(CUstream stream, CUDA_MEMCPY2D copy) {
    int is_up = copy.srcMemoryType == CU_MEMORYTYPE_HOST;
    size_t bytes = (copy.Height - 1) * (is_up ? copy.srcPitch : copy.dstPitch) + copy.WidthInBytes;
    if (copy.srcPitch < copy.WidthInBytes || copy.dstPitch < copy.WidthInBytes
        || (!is_legacy(stream) && !find(pinned, is_up ? copy.srcHost : copy.dstHost, bytes)))
        return CUDA_ERROR_INVALID_VALUE;
    stand_in_copies++;
    return enqueue(stream, (struct work){.copy = copy});
}

static CUcontext open_context(CUcontext context, CUdevice device) {
    if (!context->is_alive) *context = (struct CUctx_st){device, 1, ++numbers, {.context = context}};
    return context;
}

static CUDA_MEMCPY2D linear(int is_up, const void *host, CUdeviceptr device, size_t bytes) {
    return (CUDA_MEMCPY2D){
        .srcMemoryType = is_up ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
        .dstMemoryType = is_up ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
        .srcHost = host, .dstHost = (void *)host, .srcDevice = device, .dstDevice = device,
        .srcPitch = bytes, .dstPitch = bytes, .WidthInBytes = bytes, .Height = 1};
}

CUresult cuInit(unsigned flags) {
    int count = atoi(getenv("STAND_IN_DEVICES") ?: "2");
    if (flags || !count) return CUDA_ERROR_NO_DEVICE;
    devices = count;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_NO_DEVICE       ? "no CUDA-capable device is detected"
            : error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory"
                                                : NULL;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count) { INITIALIZED; *count = devices; return CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { INITIALIZED; *device = ordinal; return CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    if (device >= devices) return CUDA_ERROR_INVALID_DEVICE;
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH: *value = 2147483647; return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS: *value = !getenv("STAND_IN_NO_SHARING"); return CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { INITIALIZED; *context = open_context(&contexts[device], device); return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return device < devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE; }
CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) { (void)device, (void)flags; return CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { INITIALIZED; if (!context->is_alive) abort(); stack[++depth] = context; return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *context) { IN_CONTEXT; if (!depth) abort(); *context = stack[depth--]; return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { INITIALIZED; stack[depth] = context; return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) { INITIALIZED; *context = stack[depth]; return CUDA_SUCCESS; }
CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device) {
    INITIALIZED;
    (void)flags;
    for (size_t i = 2; i < sizeof contexts / sizeof *contexts; i++)
        if (!contexts[i].is_alive) return stack[++depth] = *context = open_context(&contexts[i], device), CUDA_SUCCESS;
    return CUDA_ERROR_OUT_OF_MEMORY;
}
CUresult cuCtxDestroy(CUcontext context) { INITIALIZED; context->is_alive = 0; depth -= depth && stack[depth] == context; return CUDA_SUCCESS; }
CUresult cuCtxGetId(CUcontext context, unsigned long long *id) { INITIALIZED; *id = context->id; return CUDA_SUCCESS; }

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    IN_CONTEXT;
    CUstream legacy = &stack[depth]->legacy;
    *(*stream = malloc(sizeof **stream)) = (struct CUstream_st){.next = legacy->next, .context = stack[depth], .is_blocking = !flags};
    legacy->next = *stream;
    return CUDA_SUCCESS;
}
CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) { (void)priority; return cuStreamCreate(stream, flags); }
CUresult cuStreamSynchronize(CUstream stream) { UNCAPTURED; work_until(stream, numbers); return CUDA_SUCCESS; }
CUresult cuStreamQuery(CUstream stream) { UNCAPTURED; return next_due(stream, numbers) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS; }
/* It is not freed, since events may still point to it. */
CUresult cuStreamDestroy(CUstream stream) {
    INITIALIZED;
    work_until(stream, numbers);
    for (CUstream before = &stream->context->legacy; before; before = before->next)
        if (before->next == stream) before->next = stream->next;
    return CUDA_SUCCESS;
}
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument) { UNCAPTURED; return enqueue(stream, (struct work){.function = function, .argument = argument}); }

/* Graphs stay empty: all that counts is whether a capture survives. */
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) { UNCAPTURED; (void)mode; stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE; return CUDA_SUCCESS; }
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ON_STREAM;
    int has_survived = stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    *graph = NULL;
    return has_survived ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    ON_STREAM;
    EACH_AWAITED(other, stream) if (other != stream && other->capture) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = stream->capture;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    IN_CONTEXT;
    (void)flags;
    *(*event = malloc(sizeof **event)) = (struct CUevent_st){.context_id = stack[depth]->id};
    return CUDA_SUCCESS;
}
CUresult cuEventDestroy(CUevent event) { IN_CONTEXT; free(event); return CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream stream) {
    ON_STREAM;
    if (event->context_id != stack[depth]->id) return CUDA_ERROR_INVALID_HANDLE;
    if (is_legacy(stream) && break_captures(stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    stand_in_legacy_events += is_legacy(stream);
    *event = (struct CUevent_st){event->context_id, stream, numbers, stream->capture != 0};
    return CUDA_SUCCESS;
}
CUresult cuEventQuery(CUevent event) {
    IN_CONTEXT;
    /* As if another thread were capturing a graph. */
    if (capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (event->is_captured) return break_captures(event->stream), CUDA_ERROR_CAPTURED_EVENT;
    return event->stream ? ask_about(event->stream, event->after) : CUDA_SUCCESS;
}

static char *map(size_t bytes, int access) { return mmap(NULL, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

CUresult cuMemAlloc(CUdeviceptr *at, size_t bytes) {
    IN_CONTEXT;
    add(&allocated, (struct range){NULL, map(bytes, PROT_NONE), malloc(bytes), bytes, stack[depth], 0});
    *at = (CUdeviceptr)allocated->start;
    return CUDA_SUCCESS;
}
CUresult cuMemAllocManaged(CUdeviceptr *at, size_t bytes, unsigned flags) {
    IN_CONTEXT;
    (void)flags;
    char *start = map(bytes, PROT_READ | PROT_WRITE);
    add(&allocated, (struct range){NULL, start, start, bytes, stack[depth], 0});
    *at = (CUdeviceptr)start;
    return CUDA_SUCCESS;
}
CUresult cuMemFree(CUdeviceptr at) { IN_CONTEXT; return release(&allocated, (void *)at); }
CUresult cuMemHostAlloc(void **at, size_t bytes, unsigned flags) {
    IN_CONTEXT;
    if (flags || getenv("STAND_IN_NO_PINNING")) return CUDA_ERROR_OUT_OF_MEMORY;
    add(&pinned, (struct range){NULL, *at = map(bytes, PROT_READ | PROT_WRITE), NULL, bytes, stack[depth], 0});
    return CUDA_SUCCESS;
}
CUresult cuMemAllocHost(void **at, size_t bytes) { return cuMemHostAlloc(at, bytes, 0); }
CUresult cuMemFreeHost(void *at) { IN_CONTEXT; return release(&pinned, at); }

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *copy, CUstream stream) { UNCAPTURED; return give(stream, *copy); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) { UNCAPTURED; return give(stream, linear(1, from, to, bytes)); }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) { UNCAPTURED; return give(stream, linear(0, to, from, bytes)); }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) { return cuMemcpyHtoDAsync(to, from, bytes, NULL) ?: cuStreamSynchronize(NULL); }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) { return cuMemcpyDtoHAsync(to, from, bytes, NULL) ?: cuStreamSynchronize(NULL); }

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *wanted, void **places, CUdeviceptr at) {
    INITIALIZED;
    /* The two values of MPI_IN_PLACE. */
    if (at == 1 || at == (CUdeviceptr)-1) abort();
    struct range *range = find(allocated, (void *)at, 1);
    for (unsigned i = 0; i < count; i++) switch (wanted[i]) {
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)places[i] = range ? CU_MEMORYTYPE_DEVICE : 0; break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)places[i] = range ? range->context->device : -2; break;
        case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)places[i] = range ? range->context : NULL; break;
        case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)places[i] = range && range->contents == range->start; break;
        case CU_POINTER_ATTRIBUTE_BUFFER_ID: *(unsigned long long *)places[i] = range ? range->id : 0; break;
        default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}
