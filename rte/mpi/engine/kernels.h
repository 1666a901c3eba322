/* The predefined reductions, on packed elements of any alignment. */
#pragma once
#include <stddef.h>

/* target[i] = left[i] op right[i]. The target may be either operand. */
typedef void (*Kernel)(void *target, const void *left, const void *right, size_t bytes);

/* NULL if the operation is not defined on that element. */
Kernel find_kernel(const char *operation, const char *element);
