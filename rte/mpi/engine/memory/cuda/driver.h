/* The part of CUDA's driver API that the engine uses, so that it builds with no toolkit. The tests'
 * stand-in for the driver is built with the toolkit's own header, which holds these to it. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "../../atomics.h"

typedef struct cu_context *cu_context;
typedef struct cu_stream *cu_stream;
typedef struct cu_event *cu_event;
typedef struct cu_module *cu_module;
typedef struct cu_function *cu_function;
typedef struct { char bytes[64]; } cu_ipc_handle;

enum { NOT_INITIALIZED = 3, DEINITIALIZED = 4 }; /* results; 0 is success */
enum { FIRST_FAULT = 200 }; /* lower results come where there is no GPU; these, as after a crash */
enum { MEMORY_HOST = 1, MEMORY_UNIFIED = 4 };
enum { STREAM_NON_BLOCKING = 1, EVENT_DISABLE_TIMING = 2, IPC_LAZY_PEER_ACCESS = 1 };
enum { CAPTURE_RELAXED = 2, DEVICE_MAX_PITCH = 11 };
enum {
    POINTER_CONTEXT = 1,
    POINTER_MEMORY_TYPE = 2,
    POINTER_BUFFER_ID = 7,
    POINTER_IS_MANAGED = 8,
    POINTER_DEVICE_ORDINAL = 9,
    POINTER_IS_IPC_CAPABLE = 10,
};

struct cu_rows { /* one side of a copy in two dimensions */
    size_t x, y;
    int memory_type;
    void *host, *address, *array;
    size_t pitch;
};

struct cu_copy_2d {
    struct cu_rows source, target;
    size_t width, height;
};

/* Each as its name, the suffix of its symbol, and its parameters. A device's address is 64 bits. */
#define DRIVER_FUNCTIONS(X)                                                                       \
    X(cuGetErrorName, "", int, const char **)                                                     \
    X(cuGetErrorString, "", int, const char **)                                                   \
    X(cuPointerGetAttributes, "", unsigned, const int *, void **, const void *)                   \
    X(cuDeviceGet, "", int *, int)                                                                \
    X(cuDeviceGetAttribute, "", int *, int, int)                                                  \
    X(cuDevicePrimaryCtxRetain, "", cu_context *, int)                                            \
    X(cuCtxGetId, "", cu_context, unsigned long long *)                                           \
    X(cuCtxGetDevice, "", int *)                                                                  \
    X(cuCtxPushCurrent, "_v2", cu_context)                                                        \
    X(cuCtxPopCurrent, "_v2", cu_context *)                                                       \
    X(cuThreadExchangeStreamCaptureMode, "", int *)                                               \
    X(cuStreamCreate, "", cu_stream *, unsigned)                                                  \
    X(cuStreamSynchronize, "", cu_stream)                                                         \
    X(cuEventCreate, "", cu_event *, unsigned)                                                    \
    X(cuEventRecord, "", cu_event, cu_stream)                                                     \
    X(cuEventSynchronize, "", cu_event)                                                           \
    X(cuMemAlloc, "_v2", char **, size_t)                                                         \
    X(cuMemFree, "_v2", char *)                                                                   \
    X(cuMemAllocHost, "_v2", char **, size_t)                                                     \
    X(cuMemGetAddressRange, "_v2", char **, size_t *, const char *)                               \
    X(cuMemcpyAsync, "", char *, const char *, size_t, cu_stream)                                 \
    X(cuMemcpy2DAsync, "_v2", const struct cu_copy_2d *, cu_stream)                               \
    X(cuIpcGetMemHandle, "", cu_ipc_handle *, char *)                                             \
    X(cuIpcOpenMemHandle, "_v2", char **, cu_ipc_handle, unsigned)                                \
    X(cuIpcCloseMemHandle, "", char *)                                                            \
    X(cuModuleLoadData, "", cu_module *, const void *)                                            \
    X(cuModuleGetFunction, "", cu_function *, cu_module, const char *)                            \
    X(cuLaunchKernel, "", cu_function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
      unsigned, cu_stream, void **, void **)

#define DECLARE(name, suffix, ...) int (*name)(__VA_ARGS__);
extern struct driver {
    DRIVER_FUNCTIONS(DECLARE)
    bool is_too_old; /* some of those are missing */
} driver;
#undef DECLARE

/* NULL for success, and otherwise a text that lasts until the thread's next call. */
const char *driver_failure(const char *function, int result);
/* End the job, and this process at once, so that nobody goes on with half a copy. */
_Noreturn void driver_give_up(const char *failure);

#define ATTEMPT(name, ...) driver_failure(#name, driver.name(__VA_ARGS__))

#define MUST(name, ...)                                    \
    do {                                                   \
        const char *failure_ = ATTEMPT(name, __VA_ARGS__); \
        if (failure_) driver_give_up(failure_);            \
    } while (0)
