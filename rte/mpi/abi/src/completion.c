/* Waits for requests that C has made. If one is Python's, or has failed, Python takes all. */
#include "requests.h"

enum { MOST_NAMED = 16 }; /* in the report of a long wait */

/* ---- Waiting ---- */

void poll_once(CALL) {
    if (rte_may_have_work()) rte_poll();
    serve(call);
}

void be_polite(void) {
    if (rte_polled_in_vain()) rte_yield();
}

void await_change(CALL, const uint64_t *word, uint64_t seen, struct request **requests,
                  int count) {
    double idle_since = 0;
    for (;;) {
        serve(call);
        if (load_acquire(word) != seen) break;
        enum wait_outcome outcome = rte_wait(word, seen, &idle_since);
        if (outcome == WAIT_DONE) break;
        if (outcome != WAIT_IDLE) continue;
        if (wait_in_python(call, word, seen, requests, count)) break;
        if (library.python_has_ended) rte_page_show(word, seen); /* with the report of Finalize */
    }
    if (library.python_has_ended) rte_page_hide();
}

int finish_request(CALL, struct request *request, MPI_Status *status) {
    await_change(call, request->done, 0, &request, 1);
    report_status(request, status);
    if (!has_failed(request)) return MPI_SUCCESS;
    char detail[LONGEST_DETAIL];
    rte_libmpi_request_explain(request, detail);
    return fail(call, request->comm, error_of(request), "%s", detail);
}

/* ---- Several requests ---- */

static bool are_ours(int count, const MPI_Request *handles) {
    bool has_any = false;
    if (count < 0 || (count && !handles)) return false;
    for (int i = 0; i < count; i++) {
        if (handles[i] == MPI_REQUEST_NULL) continue;
        if (!rte_libmpi_request(handles[i])) return false;
        has_any = true;
    }
    return has_any || is_direct();
}

static inline struct request *active_at(MPI_Request handle) {
    struct request *request = request_at(handle);
    return request && request->is_active ? request : NULL;
}

static inline MPI_Status *status_at(MPI_Status *statuses, int index) {
    return statuses <= MPI_STATUSES_IGNORE ? statuses : statuses + index;
}

static void make_empty(MPI_Status *status) {
    if (status > MPI_STATUS_IGNORE)
        *status = (MPI_Status){.MPI_SOURCE = MPI_ANY_SOURCE, .MPI_TAG = MPI_ANY_TAG};
}

static void conclude(MPI_Request *handle, MPI_Status *status, enum manner manner) {
    struct request *request = active_at(*handle);
    if (!request) return make_empty(status);
    report_status(request, status);
    if (manner == PEEK) return;
    if (!request->is_persistent) *handle = MPI_REQUEST_NULL;
    rte_libmpi_request_conclude(request);
}

int complete_all(CALL, int count, MPI_Request *handles, int *flag, MPI_Status *statuses,
                 enum manner manner) {
    if (!are_ours(count, handles)) return DECLINED;
    bool has_polled = false;
    for (int i = 0; i < count; i++) {
        struct request *request = active_at(handles[i]);
        if (request && !is_done(request)) {
            if (manner == WAIT)
                await_change(call, request->done, 0, &request, 1);
            else if (!has_polled)
                poll_once(call);
            has_polled = true;
            if (!is_done(request)) return DONE((*flag = false, be_polite()));
        }
        if (request && has_failed(request)) return DECLINED;
    }
    for (int i = 0; i < count; i++) conclude(&handles[i], status_at(statuses, i), manner);
    if (flag) *flag = true;
    return MPI_SUCCESS;
}

/* List up to `room` that are done, and return their number, MPI_UNDEFINED if none is active, or
 * DECLINED. */
static int find_done(CALL, int count, const MPI_Request *handles, int *indices, int room,
                     enum manner manner) {
    if (!are_ours(count, handles) || (count && !indices)) return DECLINED;
    poll_once(call);
    for (;;) {
        struct request *pending[MOST_NAMED];
        int found = 0, named = 0;
        uint64_t seen = load_acquire(&rte_events);
        for (int i = 0; i < count && found < room; i++) {
            struct request *request = active_at(handles[i]);
            if (!request) continue;
            if (!is_done(request)) {
                if (named < MOST_NAMED) pending[named++] = request;
            } else if (has_failed(request)) {
                return DECLINED;
            } else {
                indices[found++] = i;
            }
        }
        if (found || !named) return found ?: MPI_UNDEFINED;
        if (manner != WAIT) return be_polite(), 0;
        await_change(call, &rte_events, seen, pending, named);
    }
}

int complete_any(CALL, int count, MPI_Request *handles, int *index, int *flag, MPI_Status *status,
                 enum manner manner) {
    int found = find_done(call, count, handles, index, 1, manner);
    if (found == DECLINED) return DECLINED;
    if (found == 1)
        conclude(&handles[*index], status, manner);
    else
        *index = MPI_UNDEFINED;
    if (found == MPI_UNDEFINED) make_empty(status);
    if (flag) *flag = found != 0;
    return MPI_SUCCESS;
}

int complete_some(CALL, int count, MPI_Request *handles, int *found, int *indices,
                  MPI_Status *statuses, enum manner manner) {
    int done = find_done(call, count, handles, indices, count, manner);
    if (done == DECLINED) return DECLINED;
    for (int i = 0; i < done; i++) conclude(&handles[indices[i]], status_at(statuses, i), manner);
    return DONE(*found = done);
}

int start_all(CALL, int count, MPI_Request *handles) {
    if (!are_ours(count, handles)) return DECLINED;
    for (int i = 0; i < count; i++) {
        const struct request *request = request_at(handles[i]);
        if (!request || !request->is_persistent || request->is_active) return DECLINED;
    }
    for (int i = 0; i < count; i++) {
        struct request *request = request_at(handles[i]);
        if (request->is_active)
            return fail(call, request->comm, MPI_ERR_REQUEST, "it is listed twice");
        rte_libmpi_request_start(request);
    }
    return DONE(serve(call));
}

int cancel_request(MPI_Request handle) {
    struct request *request = rte_libmpi_request(handle);
    return request ? DONE(rte_libmpi_request_cancel(request)) : DECLINED;
}

int free_request(MPI_Request *handle) {
    struct request *request = rte_libmpi_request(*handle);
    if (!request) return DECLINED;
    rte_libmpi_request_abandon(request);
    return DONE(*handle = MPI_REQUEST_NULL);
}
