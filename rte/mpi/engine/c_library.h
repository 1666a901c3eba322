/* What the engine does for libmpi (rte/mpi/abi), and for those who watch its calls. */
#pragma once
#include <stdint.h>

#pragma GCC visibility push(default)

struct c_call {
    const char *name; /* such as "MPI_Send" */
    void *caller; /* the address that it returns to */
};

/* The call of libmpi for which this thread is in Python. Its name is NULL if there is none. */
struct c_call *rte_c_call(void);

/* Go through the handles that are not predefined, from a `cursor` of 0. After the last comes 0. */
uint32_t rte_next_handle(uint32_t *cursor);

/* End the job without Python. With no reason, the cause is the user's own call of Abort. */
__attribute__((noreturn)) void rte_abort(int status, const char *reason);

/* Leave the job after all exit handlers and destructors of other libraries, which may call MPI. */
void rte_finalize_last(void);

#pragma GCC visibility pop
