/* What libmpi and the Cython modules beside it (bridge.pyx, library.pyx) know of each other. */
#pragma once
#include "c_library.h"
#include "collective.h"

struct glue { /* the Python function that makes one C call */
    const char *source;
    void *compiled;
};

struct layout { /* of a datatype */
    struct shape *shape; /* NULL if its items are plain bytes in a row */
    int64_t size, lb, extent, true_lb;
    bool is_committed;
};

struct request;

struct bridge {
    /* These need the GIL. */
    int (*call)(struct glue *glue, int count, const int64_t *arguments);
    int (*fail)(int handle, int code, const char *detail);
    void (*serve)(void);
    void (*wait)(const uint64_t *word, uint64_t seen, struct request **requests, int count);
    double (*wall_time)(void);
    /* These do not, and work after Python has ended. They refuse a handle that is not valid. */
    struct communicator *(*communicator)(int handle);
    bool (*layout)(int handle, struct layout *layout);
    void **tools; /* points to NULL while no tool watches */
};

struct phase {
    bool is_initialized, is_finalized;
    bool is_running; /* communicators can be used */
    bool is_watched; /* by mpi_check, tools or the simulator, which see only calls through Python */
    int thread_level;
};

struct outcome { /* of a request that is done */
    int source, tag, error;
    int64_t size;
    bool is_cancelled;
};

struct awaited { /* a message that a request waits for */
    bool sends, has_tag;
    struct peer *peer; /* NULL for any */
    int tag;
    int64_t size;
};

enum { LONGEST_DETAIL = 256 };

#pragma GCC visibility push(default)

/* ---- python.c ---- */

void rte_libmpi_attach(const struct bridge *bridge);
void rte_libmpi_set_phase(const struct phase *phase);
bool rte_libmpi_embeds_python(void);
/* From now on nothing may enter Python. */
void rte_libmpi_end_python(void);

/* ---- datatypes.c ---- */

/* `element` is as `rte_find_kernel` takes it. */
void rte_libmpi_predefine_type(int handle, const char *element);

/* ---- records.c, attributes.c, late.c ---- */

/* Whether a request still uses the datatype's shape. */
bool rte_libmpi_is_pinned(int datatype);
bool rte_libmpi_owns_keyval(int keyval);
/* These call the program's functions, and return the first error code that one gives. */
int rte_libmpi_copy_attributes(int original, int duplicate);
int rte_libmpi_delete_attributes(int handle);
bool rte_libmpi_find_attribute(int handle, int keyval, void **value);
/* Say which communicator synchronises a window's ranks, for MPI_Win_free after Python. */
void rte_libmpi_keep_window(int window, struct communicator *comm);
/* The same for a commutative operation. With `takes_state`, it is one of MPICH's closures. */
void rte_libmpi_keep_operation(int op, void *function, bool takes_state, void *state);

/* ---- requests.c: a request that C has made, for Python to drive ---- */

/* NULL if the handle is none of those. */
struct request *rte_libmpi_request(int handle);
int rte_libmpi_request_comm(const struct request *request);
bool rte_libmpi_request_is_active(const struct request *request);
bool rte_libmpi_request_is_persistent(const struct request *request);
bool rte_libmpi_request_is_done(const struct request *request);
/* Returns how many it has listed. */
int rte_libmpi_request_awaits(const struct request *request, struct awaited *list, int room);
void rte_libmpi_request_outcome(const struct request *request, struct outcome *outcome);
void rte_libmpi_request_explain(const struct request *request, char detail[LONGEST_DETAIL]);
/* Keep `is_active` up to date as C starts and completes a persistent request. */
void rte_libmpi_request_mirror(struct request *request, int *is_active);
void rte_libmpi_request_start(struct request *request);
void rte_libmpi_request_cancel(struct request *request);
/* It is done, and its outcome has been read. Unless it is persistent, that frees it. */
void rte_libmpi_request_conclude(struct request *request);
/* The operation goes on. */
void rte_libmpi_request_abandon(struct request *request);

#pragma GCC visibility pop
