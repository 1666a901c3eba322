/* The integers of MPICH's ABI that stand for ranks, tags and objects. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { RTE_ANY_SOURCE = -2, RTE_ANY_TAG = -1, RTE_PROC_NULL = -1 };

#pragma GCC visibility push(default)

/* The table of handles. It takes no lock: callers that change it take turns. */

/* Give an object the handle that MPICH's header has for it. False if there is no room. */
bool rte_handle_predefine(uint32_t handle, void *object);
/* A new handle, of the kind whose null handle is `null`. 0 if there is no room. */
uint32_t rte_handle_add(uint32_t null, void *object);
/* NULL for a number that is no handle, or is one no longer. */
void *rte_handle_object(uint32_t handle);
/* The number comes back into use only after all the other 2^26 have had their turn. */
void rte_handle_remove(uint32_t handle);

#pragma GCC visibility pop
