/* Devices, contexts, and what each call begins with: it is counted, and may be made to fail. */
#include <pthread.h>
#include <signal.h>

#include "stand_in.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_initialized;
static struct CUctx_st primary[DEVICES];
static unsigned long long context_ids;
static _Thread_local CUcontext stack[16];
static _Thread_local int depth;

static struct record {
    char name[48];
    long calls, fails_at;
    int result;
} records[128];

static struct record *record_of(const char *symbol) {
    size_t length = strcspn(symbol, "_"); /* without its version */
    struct record *record = records;
    while (*record->name && (strncmp(record->name, symbol, length) || record->name[length]))
        record++;
    memcpy(record->name, symbol, length);
    return record;
}

long stand_in_calls(const char *name) {
    pthread_mutex_lock(&lock);
    long calls = record_of(name)->calls;
    pthread_mutex_unlock(&lock);
    return calls;
}

/* After so many more calls, each gives `result`. 0 mends it, and -1 kills the process. */
void stand_in_fail(const char *name, long after, int result) {
    pthread_mutex_lock(&lock);
    struct record *record = record_of(name);
    record->fails_at = record->calls + after;
    record->result = result;
    pthread_mutex_unlock(&lock);
}

int stand_in_context_depth(void) { return depth; }

CUresult begin_call(const char *name, bool needs_context) {
    pthread_mutex_lock(&lock);
    struct record *record = record_of(name);
    if (record->calls++ >= record->fails_at && record->result)
        return record->result < 0 ? raise(SIGKILL) : record->result;
    if (!is_initialized) return CUDA_ERROR_NOT_INITIALIZED;
    if (!needs_context) return CUDA_SUCCESS;
    return depth ? current_context()->fault : CUDA_ERROR_INVALID_CONTEXT;
}

void end_call(const CUresult *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}

CUcontext current_context(void) { return depth ? stack[depth - 1] : NULL; }

CUresult cuInit(unsigned flags) {
    NEED(!flags);
    is_initialized = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char **name) {
#define NAME(constant) result == constant ? #constant:
    *name = NAME(CUDA_ERROR_INVALID_VALUE) NAME(CUDA_ERROR_OUT_OF_MEMORY)
        NAME(CUDA_ERROR_INVALID_CONTEXT) NAME(CUDA_ERROR_INVALID_HANDLE)
        NAME(CUDA_ERROR_INVALID_PTX) NAME(CUDA_ERROR_ILLEGAL_ADDRESS)
        NAME(CUDA_ERROR_MISALIGNED_ADDRESS) NAME(CUDA_ERROR_ECC_UNCORRECTABLE) NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult result, const char **text) {
    *text = result ? "the stand-in has refused" : "no error";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    CALL;
    *count = DEVICES;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    CALL;
    *device = ordinal;
    return 0 <= ordinal && ordinal < DEVICES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    CALL;
    NEED(attribute == CU_DEVICE_ATTRIBUTE_MAX_PITCH && device < DEVICES);
    *value = MAX_PITCH;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    CALL;
    NEED(0 <= device && device < DEVICES);
    if (!primary[device].id) primary[device] = (struct CUctx_st){device, ++context_ids, 0, NULL};
    *context = &primary[device];
    return CUDA_SUCCESS;
}

/* Its streams and events become invalid, by their context's id. */
CUresult cuDevicePrimaryCtxReset(CUdevice device) {
    CALL;
    primary[device] = (struct CUctx_st){device, ++context_ids, 0, NULL};
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    CALL;
    NEED(context && depth < 16);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    CALL;
    if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
    *context = stack[--depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    CALL;
    depth -= depth > 0;
    if (context) stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    CALL;
    *context = current_context();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    CALL_IN_CONTEXT;
    *device = current_context()->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    CALL_WITH(!context);
    *id = (context ?: current_context())->id;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    static _Thread_local CUstreamCaptureMode own = CU_STREAM_CAPTURE_MODE_GLOBAL;
    CUstreamCaptureMode before = own;
    NEED(*mode == CU_STREAM_CAPTURE_MODE_GLOBAL || *mode == CU_STREAM_CAPTURE_MODE_RELAXED);
    own = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}
