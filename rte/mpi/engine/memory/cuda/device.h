/* What the files of this folder need of each other. */
#pragma once
#include <pthread.h>

#include "../../state.h"
#include "../cuda.h"
#include "driver.h"

enum {
    CHUNK = 480 * 1024, /* of pinned memory; every element's size divides it */
    PIPELINES = 8, /* so many transfers at a time get chunks of their own */
    WORTH_A_KERNEL = 256 * 1024, /* for a reduction */
};

struct chunks { /* the CPU works on one while the GPU copies the other */
    char *pinned[2];
    cu_event copied[2];
    bool is_taken;
};

struct kind { /* of a span in a device's memory, whether or not it is in a pipeline */
    struct memory memory; /* first, so that each is the address of the other */
    struct device *device;
};

struct device { /* a CUDA context, and what we keep in it. It lasts for ever. */
    struct kind kind;
    cu_context context;
    unsigned long long id; /* a context that has been reset keeps its address, and loses this */
    int max_pitch;
    bool runs_kernels;
    struct device *next;
    struct idle_stream *idle_streams;
    bool is_open; /* the rest has been made */

    pthread_mutex_t lock; /* for the rest, and for the order of work on the stream */
    int capture_mode; /* of the thread that holds the lock */
    cu_stream stream; /* for all our copies and kernels; it never waits for the program's */
    struct chunks own, shared[PIPELINES];
    char *packed; /* a chunk on the device, which kernels pack into */
    struct compiled *compiled;
};

static inline struct device *device_of(const struct span *span) {
    return span->memory ? ((struct kind *)span->memory)->device : NULL;
}

/* device.c: take the lock and make the context current, and the reverse. */
void device_enter(struct device *device);
void device_leave(struct device *device);

/* copy.c */
/* Start a copy between the span and a pinned chunk. Its device must have been entered. */
void copy_start(const struct span *span, int64_t offset, char *pinned, int64_t size, bool packing);
void copy_spans(const struct span *source, const struct span *target);
void copy_reduce(rte_kernel kernel, const struct span *target, const struct span *left,
                 const struct span *right);

/* pipeline.c */
void pipeline_pack_now(const struct span *source, int64_t offset, char *packed, int64_t size);
void pipeline_unpack_now(const struct span *target, int64_t offset, const char *packed,
                         int64_t size);
void pipeline_begin(struct transfer *transfer);

/* kernels.c: these put work on the stream of a device that has been entered. */
void kernels_move(const struct span *span, int64_t offset, char *packed, int64_t size,
                  bool packing);
/* False if the device has no such kernel, or an operand is not aligned. */
bool kernels_reduce(rte_kernel kernel, const struct span *target, const struct span *left,
                    const struct span *right);

/* ipc.c */
bool ipc_export(struct transfer *send, struct export *export);
bool ipc_import(struct peer *owner, const struct export *export, const struct span *target);

/* cache.c */
bool cache_take_scratch(struct memory *near, int64_t size, struct span *scratch);
void cache_give_back_scratch(const struct span *scratch);
/* Where a peer's allocation lies for us, or NULL if it cannot be mapped. In either case,
 * `cache_unlock` must follow, and until then it stays there. */
char *cache_lock_mapping(struct device *device, struct peer *owner, const struct export *export);
void cache_unlock(void);
