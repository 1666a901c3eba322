/* A stand-in for libcuda, which is as awkward as the driver's documentation allows.
 *
 * The CPU cannot touch its device memory. Work on a stream runs only when something waits for it.
 * It is compiled with the toolkit's cuda.h, so its symbols, constants and structures are the real
 * ones. One lock covers each call.
 */
#pragma once
#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICES = 2, MAX_PITCH = INT32_MAX };

struct CUctx_st {
    int device;
    unsigned long long id;
    CUresult fault; /* of a kernel or a copy; it never goes away */
    CUstream legacy;
};

/* calls.c */
CUresult begin_call(const char *name, bool needs_context);
void end_call(const CUresult *unused);
CUcontext current_context(void);

#define CALL_WITH(needs_context)                                                        \
    __attribute__((cleanup(end_call))) CUresult refusal = begin_call(__func__, needs_context); \
    if (refusal) return refusal
#define CALL CALL_WITH(false)
#define CALL_IN_CONTEXT CALL_WITH(true)
#define NEED(condition) \
    if (!(condition)) return CUDA_ERROR_INVALID_VALUE

/* memory.c: where the bytes really are. NULL unless one allocation holds them all. */
char *device_bytes(CUdeviceptr address, size_t size);

/* streams.c */
typedef CUresult work_function(void *argument);
/* It takes over `argument`, which came from malloc. */
CUresult enqueue(CUstream stream, work_function *function, void *argument);
void finish_context(CUcontext context);
