#include "requests.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "records.h"

#define FIRST_HANDLE 0xAC000000u /* the engine's table uses other top bits */

enum { CHUNK = 256, MOST_REQUESTS = 1 << 24 };

static const uint64_t already = 1;
static struct request sent_at_once = {.is_active = true, .done = &already, .handle = SENT_AT_ONCE};

/* The engine points into requests, so they never move. */
static struct request *chunks[MOST_REQUESTS / CHUNK];
static uint32_t made;
static struct request *unused;
static struct request *abandoned; /* by the program, before they were done */
static size_t abandoned_count, next_sweep;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* ---- Handles ---- */

static void add_chunk(void) {
    struct request *chunk = made < MOST_REQUESTS ? calloc(CHUNK, sizeof *chunk) : NULL;
    if (!chunk) end_job("there is no room for more than %u requests; complete or free some", made);
    for (int i = CHUNK - 1; i >= 0; i--) {
        chunk[i].index = made + i;
        chunk[i].next = unused;
        unused = &chunk[i];
    }
    chunks[made / CHUNK] = chunk;
    store_release(&made, made + CHUNK);
}

struct request *new_request(void) {
    pthread_mutex_lock(&lock);
    if (!unused) add_chunk();
    struct request *request = unused;
    unused = request->next;
    pthread_mutex_unlock(&lock);
    request->handle = FIRST_HANDLE + request->index;
    request->is_persistent = request->is_active = false;
    request->mirror = NULL;
    return request;
}

void pin(struct request *request, MPI_Datatype datatype) {
    pin_datatype(request->pinned[request->pinned[0] != 0] = datatype);
}

void release_request(struct request *request) {
    if (request == &sent_at_once) return;
    for (int i = 0; i < 2 && request->pinned[i]; i++) unpin_datatype(request->pinned[i]);
    if (request->operation == COLLECTIVE) rte_schedule_free(request->schedule);
    if (request->copy) rte_give_back_block(request->copy, request->data.size);
    request->handle = request->pinned[0] = request->pinned[1] = 0;
    request->operation = SEND;
    request->copy = NULL;
    pthread_mutex_lock(&lock);
    request->next = unused;
    unused = request;
    pthread_mutex_unlock(&lock);
}

struct request *request_at(int handle) {
    uint32_t index = handle - FIRST_HANDLE;
    if (index >= load_acquire(&made)) return handle == SENT_AT_ONCE ? &sent_at_once : NULL;
    struct request *request = &chunks[index / CHUNK][index % CHUNK];
    return request->handle == handle ? request : NULL;
}

struct request *rte_libmpi_request(int handle) {
    struct request *request = request_at(handle);
    return request && request->operation != MATCHED_MESSAGE ? request : NULL;
}

void rte_libmpi_request_abandon(struct request *request) {
    if (!request->is_active || is_done(request)) return release_request(request);
    struct request *finished = NULL;
    request->handle = 0;
    pthread_mutex_lock(&lock);
    request->next = abandoned;
    abandoned = request;
    if (++abandoned_count > next_sweep) {
        for (struct request **link = &abandoned, *each; (each = *link);) {
            if (!is_done(each)) {
                link = &each->next;
                continue;
            }
            *link = each->next;
            each->next = finished;
            finished = each;
            abandoned_count--;
        }
        next_sweep = 2 * abandoned_count;
    }
    pthread_mutex_unlock(&lock);
    for (struct request *each; (each = finished); release_request(each)) finished = each->next;
}

/* ---- Starting ---- */

/* A buffered send leaves the attached buffer alone, and so is never short of room. */
static void send_copy(const struct request *original) {
    uint32_t serial;
    struct frame frame = original->envelope;
    if (rte_send_at_once(original->peer, &frame, &original->data, &serial)) return;
    struct request *twin = new_request();
    int64_t size = original->data.size;
    if (!(twin->copy = rte_take_block(size)))
        end_job("there is no memory for a buffered send of %lld bytes", (long long)size);
    rte_pack(&original->data, 0, twin->copy, size);
    twin->operation = SEND;
    twin->has_no_peer = false;
    twin->envelope = original->envelope;
    twin->peer = original->peer;
    twin->data = rte_plain(twin->copy, size);
    start_request(twin);
    rte_progress_in_background(size);
    rte_libmpi_request_abandon(twin);
}

void start_request(struct request *request) {
    request->is_active = true;
    if (request->operation == COLLECTIVE) {
        request->done = &request->schedule->done;
        return rte_schedule_start(request->schedule);
    }
    struct transfer *transfer = &request->transfer;
    *transfer = (struct transfer){
        .frame = request->envelope, .data = request->data, .peer = request->peer};
    request->done = &transfer->done;
    if (request->has_no_peer || request->operation == BSEND) {
        if (!request->has_no_peer) send_copy(request);
        transfer->done = true;
    } else if (request->operation != RECEIVE) {
        rte_send(transfer, request->operation == SSEND);
    } else if (request->message) {
        rte_receive_taken(transfer, request->message);
    } else {
        rte_receive(transfer);
    }
}

static void hand_to_progress_thread(struct request *request) {
    if (request->operation == COLLECTIVE)
        rte_schedule_continue_in_background(request->schedule);
    else if (!is_done(request))
        rte_progress_in_background(request->data.size);
}

void continue_in_background(CALL, struct request *request) {
    hand_to_progress_thread(request);
    serve(call);
}

void rte_libmpi_request_mirror(struct request *request, int *is_active) {
    request->mirror = is_active;
}

void rte_libmpi_request_start(struct request *request) {
    if (request->mirror) *request->mirror = true;
    start_request(request);
    hand_to_progress_thread(request);
}

void rte_libmpi_request_cancel(struct request *request) {
    if (request->is_active && request->operation != COLLECTIVE && !is_done(request))
        rte_cancel(&request->transfer);
}

/* ---- Outcomes ---- */

static inline enum fault fault_of(const struct request *request) {
    if (request->operation == COLLECTIVE) return request->schedule->completion.fault;
    return request->transfer.fault;
}

bool has_failed(const struct request *request) { return fault_of(request); }

int error_of(const struct request *request) {
    switch (fault_of(request)) {
    case NO_FAULT: return MPI_SUCCESS;
    case FAULT_PROC_FAILED: return MPIX_ERR_PROC_FAILED;
    case FAULT_REVOKED: return MPIX_ERR_REVOKED;
    default: return MPI_ERR_TRUNCATE;
    }
}

static inline struct outcome outcome_of(const struct request *request) {
    const struct transfer *transfer = &request->transfer;
    struct outcome outcome = {.source = MPI_ANY_SOURCE, .tag = MPI_ANY_TAG};
    outcome.error = error_of(request);
    if (request->operation == COLLECTIVE) return outcome;
    outcome.is_cancelled = transfer->cancelled;
    if (request->has_no_peer) {
        outcome.source = MPI_PROC_NULL;
    } else if (request->operation == RECEIVE && !transfer->cancelled) {
        outcome.source = transfer->frame.source;
        outcome.tag = transfer->frame.tag;
        outcome.size = rte_is_broken_off(transfer->fault) ? 0 : transfer->data.size;
    }
    return outcome;
}

void rte_libmpi_request_outcome(const struct request *request, struct outcome *outcome) {
    *outcome = outcome_of(request);
}

/* As the standard says, MPI_ERROR stays as it is. */
void fill_status(MPI_Status *status, int source, int tag, int64_t size, bool is_cancelled) {
    if (status <= MPI_STATUS_IGNORE) return;
    status->MPI_SOURCE = source;
    status->MPI_TAG = tag;
    status->count_lo = (uint32_t)size;
    status->count_hi_and_cancelled = size >> 32 << 1 | is_cancelled;
}

void report_status(const struct request *request, MPI_Status *status) {
    if (status <= MPI_STATUS_IGNORE) return;
    struct outcome it = outcome_of(request);
    fill_status(status, it.source, it.tag, it.size, it.is_cancelled);
}

void rte_libmpi_request_explain(const struct request *request, char detail[LONGEST_DETAIL]) {
    const struct frame *frame = &request->transfer.frame;
    if (fault_of(request) == FAULT_REVOKED)
        snprintf(detail, LONGEST_DETAIL, "MPIX_Comm_shrink makes a new one");
    else if (fault_of(request) == FAULT_PROC_FAILED)
        snprintf(detail, LONGEST_DETAIL, "MPIX_Comm_get_failed tells which");
    else if (request->operation == COLLECTIVE)
        snprintf(detail, LONGEST_DETAIL,
                 "a rank did not send what this one expected: the counts differ");
    else
        snprintf(detail, LONGEST_DETAIL,
                 "a message of %lld bytes from rank %d with tag %d came to a buffer of %lld",
                 (long long)frame->length, frame->source, frame->tag,
                 (long long)request->data.size);
}

void rte_libmpi_request_conclude(struct request *request) {
    if (!request->is_persistent) return release_request(request);
    request->is_active = false;
    if (request->mirror) *request->mirror = false;
}

/* ---- Questions ---- */

int rte_libmpi_request_comm(const struct request *request) { return request->comm; }
bool rte_libmpi_request_is_active(const struct request *request) { return request->is_active; }
bool rte_libmpi_request_is_done(const struct request *request) { return is_done(request); }

bool rte_libmpi_request_is_persistent(const struct request *request) {
    return request->is_persistent;
}

int rte_libmpi_request_awaits(const struct request *request, struct awaited *list, int room) {
    if (!request->is_active || is_done(request)) return 0;
    if (request->operation != COLLECTIVE) {
        *list = (struct awaited){request->operation != RECEIVE, true, request->peer,
                                 request->envelope.tag, request->data.size};
        return 1;
    }
    int count = 0;
    for (int64_t i = 0; i < request->schedule->used && count < room; i++) {
        const struct transfer *it = &request->schedule->transfers[i].transfer;
        if (!load_acquire(&it->done))
            list[count++] = (struct awaited){it->sends, false, it->peer, 0, it->data.size};
    }
    return count;
}
