/* Operations that C has started without Python. A blocking call keeps its request on the stack. */
#pragma once
#include "entry.h"

struct request {
    enum operation operation;
    bool is_persistent, is_active;
    bool has_no_peer; /* MPI_PROC_NULL */
    MPI_Comm comm;
    const uint64_t *done;

    /* A send or receive */
    struct frame envelope;
    struct peer *peer;
    struct span data;
    struct transfer *message; /* which a probe has set aside */
    /* A collective */
    struct schedule *schedule;

    /* Only for one that has a handle */
    MPI_Request handle; /* 0 while it is free */
    uint32_t index;
    MPI_Datatype pinned[2];
    void *copy; /* of a buffered send's data */
    int *mirror; /* Python's copy of a persistent one's `is_active`, or NULL */
    struct request *next;

    struct transfer transfer;
};

/* All sends that were done at once share this request. */
#define SENT_AT_ONCE ((MPI_Request)0x6C000001)

struct request *new_request(void);
/* Keep the datatype for as long as the request, if that has a handle. Each has room for two. */
void pin(struct request *request, MPI_Datatype datatype);
void release_request(struct request *request);
/* NULL if the handle is none of ours. */
struct request *request_at(int handle);

void start_request(struct request *request);
/* It has started, and the program goes on without waiting for it. */
void continue_in_background(CALL, struct request *request);
bool has_failed(const struct request *request);
int error_of(const struct request *request);
void fill_status(MPI_Status *status, int source, int tag, int64_t size, bool is_cancelled);
void report_status(const struct request *request, MPI_Status *status);

static inline bool is_done(const struct request *request) { return load_acquire(request->done); }

/* ---- Waiting (completion.c) ---- */

static inline void serve(CALL) {
    if (load_acquire(&rte_needs_caller)) serve_in_python(call);
}

void poll_once(CALL);
/* After a test that found nothing: a polling loop must not starve the rank that it waits for. */
void be_polite(void);
/* Move messages until `word` is no longer `seen`. The requests say what for. */
void await_change(CALL, const uint64_t *word, uint64_t seen, struct request **requests,
                  int count);
/* The second half of a blocking call. It returns the call's error code. */
int finish_request(CALL, struct request *request, MPI_Status *status);
