/* NVIDIA's GPUs, for those who make spans: finding a buffer's kind of memory, and waiting for the
 * work that produces it.
 *
 * Only a program that has loaded the driver can have device memory, so the engine uses that copy of
 * libcuda and never starts one. Functions that return a text return NULL, or else what went wrong,
 * which lasts until the thread's next call.
 */
#pragma once
#include "memory.h"

#pragma GCC visibility push(default)

enum { RTE_CUDA_DEFAULT_STREAM = 1 };

/* It takes a few nanoseconds, unless a library has been loaded since the last call. */
bool rte_cuda_is_loaded(void);
/* Whether the CPU can read there. The kernel tries, where we would crash. */
bool rte_is_readable(const void *address);

/* These set NULL for what is not CUDA's. Pinned memory counts as the host's unless `or_pinned`. */
const char *rte_cuda_memory_at(const void *address, bool or_pinned, struct memory **memory);
/* For a span that came as bare addresses, all of which must lie in one kind. */
const char *rte_cuda_memory_of(const struct span *span, struct memory **memory);
/* That of a device's primary context, which is the one that the array libraries use. */
const char *rte_cuda_memory_on(int ordinal, struct memory **memory);

/* Wait for what has been put on a stream of the memory's context. */
const char *rte_cuda_wait(struct memory *memory, uintptr_t stream);
/* Make the context current, and lend an idle stream for a producer to order after its work. */
const char *rte_cuda_lend_stream(struct memory *memory, uintptr_t *stream);
/* Wait for that stream, and undo the rest. */
const char *rte_cuda_return_stream(struct memory *memory, uintptr_t stream);

#pragma GCC visibility pop
