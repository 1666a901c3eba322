/* Finds the context that an address belongs to, and waits for the program's streams. */
#include "device.h"

#include <fcntl.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

enum { MOST_ORDINALS = 256 };

struct idle_stream {
    cu_stream stream;
    struct idle_stream *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for these, and for idle streams */
static struct device *devices;
static cu_context primary_contexts[MOST_ORDINALS];

static void pop_context(void) {
    cu_context popped;
    driver.cuCtxPopCurrent(&popped);
}

/* Unless our mode is relaxed, a wait of ours spoils a graph that another thread is capturing. */
void device_enter(struct device *device) {
    pthread_mutex_lock(&device->lock);
    MUST(cuCtxPushCurrent, device->context);
    device->capture_mode = CAPTURE_RELAXED;
    MUST(cuThreadExchangeStreamCaptureMode, &device->capture_mode);
}

void device_leave(struct device *device) {
    MUST(cuThreadExchangeStreamCaptureMode, &device->capture_mode);
    pop_context();
    pthread_mutex_unlock(&device->lock);
}

/* ---- A context's first use ---- */

/* As rte.mpi.base.parameters reads one. A C program gets here with no Python on the way. */
static bool is_on(const char *parameter) {
    static const char *const off[] = {"", "0", "f", "false", "n", "no", "off", "disabled"};
    for (size_t i = 0; i < sizeof off / sizeof *off; i++)
        if (!strcasecmp(getenv(parameter) ?: "", off[i])) return false;
    return true;
}

static struct device *new_device(cu_context context, unsigned long long id) {
    bool uses_kernels = is_on("OMPI_MCA_cuda_kernels");
    struct memory memory = {
        .pack = pipeline_pack_now,
        .unpack = pipeline_unpack_now,
        .copy = copy_spans,
        .reduce = copy_reduce,
        .begin_pipeline = pipeline_begin,
    };
    if (uses_kernels) {
        memory.take_scratch = cache_take_scratch;
        memory.give_back_scratch = cache_give_back_scratch;
    }
    if (is_on("OMPI_MCA_cuda_ipc")) {
        memory.export = ipc_export;
        memory.import = ipc_import;
    }
    struct device *device = rte_allocate(sizeof *device);
    *device = (struct device){
        .kind = {memory, device},
        .context = context,
        .id = id,
        .runs_kernels = uses_kernels,
        .next = devices,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    return devices = device;
}

static const char *make_chunks(struct chunks *chunks) {
    const char *failure = NULL;
    if (!chunks->pinned[0]) failure = ATTEMPT(cuMemAllocHost, &chunks->pinned[0], 2 * CHUNK);
    if (!failure) chunks->pinned[1] = chunks->pinned[0] + CHUNK;
    for (int i = 0; i < 2 && !failure; i++)
        if (!chunks->copied[i])
            failure = ATTEMPT(cuEventCreate, &chunks->copied[i], EVENT_DISABLE_TIMING);
    return failure;
}

/* Get all that copies need now, while a lack of memory can still be the caller's error. After a
 * failure, the next call goes on from where this one got. */
static const char *open_device(struct device *device) {
    int number;
    const char *failure = ATTEMPT(cuCtxPushCurrent, device->context);
    if (failure) return failure;
    failure = ATTEMPT(cuCtxGetDevice, &number)
        ?: ATTEMPT(cuDeviceGetAttribute, &device->max_pitch, DEVICE_MAX_PITCH, number)
        ?: make_chunks(&device->own);
    for (int i = 0; i < PIPELINES && !failure; i++) failure = make_chunks(&device->shared[i]);
    if (!failure && !device->stream)
        failure = ATTEMPT(cuStreamCreate, &device->stream, STREAM_NON_BLOCKING);
    if (!failure && device->runs_kernels) failure = ATTEMPT(cuMemAlloc, &device->packed, CHUNK);
    pop_context();
    device->is_open = !failure;
    return failure;
}

/* Pools and mapped ranges belong to a device and to no context. */
static const char *retain_primary(int ordinal, cu_context *context) {
    int number;
    if (ordinal < 0 || ordinal >= MOST_ORDINALS) return "there is no such device";
    cu_context *primary = &primary_contexts[ordinal];
    const char *failure = NULL;
    if (!*primary)
        failure = ATTEMPT(cuDeviceGet, &number, ordinal)
            ?: ATTEMPT(cuDevicePrimaryCtxRetain, primary, number);
    *context = *primary;
    return failure;
}

static const char *find_device(cu_context context, int ordinal, struct memory **memory) {
    unsigned long long id;
    if (driver.is_too_old) return "the driver is older than CUDA 12";
    pthread_mutex_lock(&lock);
    const char *failure = context ? NULL : retain_primary(ordinal, &context);
    if (!(failure = failure ?: ATTEMPT(cuCtxGetId, context, &id))) {
        struct device *device = devices;
        while (device && device->id != id) device = device->next;
        if (!device) device = new_device(context, id);
        if (!device->is_open) failure = open_device(device);
        if (!failure) *memory = &device->kind.memory;
    }
    pthread_mutex_unlock(&lock);
    return failure;
}

/* ---- Kinds of memory ---- */

bool rte_is_readable(const void *address) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) return false;
    bool is_readable = write(ends[1], address, 1) == 1;
    close(ends[0]);
    close(ends[1]);
    return is_readable;
}

static bool is_running(int result) { return result != NOT_INITIALIZED && result != DEINITIALIZED; }

const char *rte_cuda_memory_at(const void *address, bool or_pinned, struct memory **memory) {
    static const int wanted[] = {POINTER_MEMORY_TYPE, POINTER_IS_MANAGED, POINTER_CONTEXT,
                                 POINTER_DEVICE_ORDINAL};
    int type = 0, is_managed = 0, ordinal = 0;
    cu_context context = NULL;
    void *answers[] = {&type, &is_managed, &context, &ordinal};
    *memory = NULL;
    if (!address || !rte_cuda_is_loaded()) return NULL;
    int result = driver.cuPointerGetAttributes(4, wanted, answers, address);
    /* Before CUDA starts nothing is on a device, but exit handlers may use MPI after it ends. */
    if (result == DEINITIALIZED && !rte_is_readable(address)) return "CUDA has shut down";
    if (result >= FIRST_FAULT && !rte_is_readable(address))
        return driver_failure("cuPointerGetAttributes", result);
    if (result || !type || (type == MEMORY_HOST && !is_managed && !or_pinned)) return NULL;
    return find_device(context, ordinal, memory);
}

struct survey {
    bool has_begun;
    struct memory *memory;
    const char *failure;
};

static void survey_stretches(const struct stretches *stretches, void *argument) {
    struct survey *survey = argument;
    int64_t last = stretches->count - 1;
    for (int64_t i = 0; i <= last && !survey->failure; i += MAX(last, 1)) {
        struct memory *memory;
        const char *address = rte_displaced(stretches->base, i * stretches->stride);
        survey->failure = rte_cuda_memory_at(address, false, &memory);
        if (!survey->failure && survey->has_begun && memory != survey->memory)
            survey->failure = "one datatype has addresses both on a GPU and elsewhere";
        survey->memory = memory;
        survey->has_begun = true;
    }
}

/* A datatype with a base describes one buffer, so its ends tell, however many runs it has. */
const char *rte_cuda_memory_of(const struct span *span, struct memory **memory) {
    struct survey survey = {false, NULL, NULL};
    if (span->size && rte_cuda_is_loaded()) {
        int64_t start = span->shape && !span->base ? MIN(span->shape->size, span->size) : 1;
        memory_walk(span, 0, start, survey_stretches, &survey);
        if (span->shape) memory_walk(span, span->size - 1, 1, survey_stretches, &survey);
    }
    *memory = survey.memory;
    return survey.failure;
}

const char *rte_cuda_memory_on(int ordinal, struct memory **memory) {
    int number;
    *memory = NULL;
    if (!rte_cuda_is_loaded() || !is_running(driver.cuDeviceGet(&number, ordinal))) return NULL;
    return find_device(NULL, ordinal, memory);
}

/* ---- The program's streams. No lock is held during a wait, which may be long. ---- */

static const char *wait_and_pop(uintptr_t stream) {
    const char *failure = ATTEMPT(cuStreamSynchronize, (cu_stream)stream);
    pop_context();
    return failure;
}

const char *rte_cuda_wait(struct memory *memory, uintptr_t stream) {
    return ATTEMPT(cuCtxPushCurrent, ((struct device *)memory)->context) ?: wait_and_pop(stream);
}

/* Each caller has a stream to itself, or one thread would wait for another's kernels. */
const char *rte_cuda_lend_stream(struct memory *memory, uintptr_t *stream) {
    struct device *device = (struct device *)memory;
    const char *failure = ATTEMPT(cuCtxPushCurrent, device->context);
    if (failure) return failure;
    pthread_mutex_lock(&lock);
    struct idle_stream *idle = device->idle_streams;
    if (idle) device->idle_streams = idle->next;
    pthread_mutex_unlock(&lock);
    cu_stream lent = idle ? idle->stream : NULL;
    free(idle);
    if (!lent && (failure = ATTEMPT(cuStreamCreate, &lent, STREAM_NON_BLOCKING))) pop_context();
    *stream = (uintptr_t)lent;
    return failure;
}

const char *rte_cuda_return_stream(struct memory *memory, uintptr_t stream) {
    struct device *device = (struct device *)memory;
    const char *failure = wait_and_pop(stream);
    struct idle_stream *idle = rte_allocate(sizeof *idle);
    pthread_mutex_lock(&lock);
    *idle = (struct idle_stream){(cu_stream)stream, device->idle_streams};
    device->idle_streams = idle;
    pthread_mutex_unlock(&lock);
    return failure;
}
