/* Sends, receives and probes, straight to the engine. */
#include "recovery.h"
#include "requests.h"

static const uint64_t never;

/* Address the request. False leaves the call to Python. */
static inline bool address(struct request *request, enum operation operation, int rank, int tag,
                           MPI_Comm comm) {
    const struct communicator *it = is_direct() ? communicator_of(comm) : NULL;
    bool receives = operation == RECEIVE;
    if (!it || kind_of(comm) != KIND_COMM || rank >= it->remote_size ||
        rank < (receives ? MPI_ANY_SOURCE : MPI_PROC_NULL) || tag < (receives ? MPI_ANY_TAG : 0))
        return false;
    /* What these make of a failure is decided in Python, not in the engine. */
    if (rte_tolerates_failures && (rank < 0 || operation == BSEND)) return false;
    request->operation = operation;
    request->comm = comm;
    request->has_no_peer = rank == MPI_PROC_NULL;
    request->envelope = rte_envelope(receives ? rank : it->rank, tag, it->context + USER_LANE);
    request->peer = rank >= 0 ? rte_member(it, rank) : NULL;
    request->message = NULL;
    request->is_persistent = false;
    return true;
}

static inline bool prepare(struct request *request, enum operation operation, const void *buffer,
                           MPI_Count count, MPI_Datatype datatype, int rank, int tag,
                           MPI_Comm comm) {
    return address(request, operation, rank, tag, comm) &&
           span_of(buffer, rank == MPI_PROC_NULL ? 0 : count, datatype, &request->data);
}

static inline bool send_at_once(const struct request *send) {
    uint32_t serial;
    struct frame frame = send->envelope;
    return send->operation != SSEND && send->peer &&
           rte_send_at_once(send->peer, &frame, &send->data, &serial);
}

/* Give a prepared request a handle, and unless it is persistent start it. */
static inline int hand_out(CALL, const struct request *prepared, MPI_Datatype datatype,
                           enum form form, MPI_Request *handle) {
    struct request *request = new_request();
    request->operation = prepared->operation;
    request->comm = prepared->comm;
    request->has_no_peer = prepared->has_no_peer;
    request->envelope = prepared->envelope;
    request->peer = prepared->peer;
    request->data = prepared->data;
    request->message = prepared->message;
    request->is_persistent = form == PERSISTENT;
    if (request->data.shape) pin(request, datatype);
    if (form == NONBLOCKING) {
        start_request(request);
        continue_in_background(call, request);
    }
    return DONE(*handle = request->handle);
}

int send_message(CALL, const void *buffer, MPI_Count count, MPI_Datatype datatype, int dest,
                 int tag, MPI_Comm comm, enum operation mode) {
    struct request send;
    if (!prepare(&send, mode, buffer, count, datatype, dest, tag, comm)) return DECLINED;
    if (send_at_once(&send)) return DONE(serve(call));
    start_request(&send);
    return finish_request(call, &send, MPI_STATUS_IGNORE);
}

int start_send(CALL, const void *buffer, MPI_Count count, MPI_Datatype datatype, int dest, int tag,
               MPI_Comm comm, MPI_Request *handle, enum operation mode) {
    struct request send;
    if (!prepare(&send, mode, buffer, count, datatype, dest, tag, comm)) return DECLINED;
    if (send_at_once(&send)) return DONE((*handle = SENT_AT_ONCE, serve(call)));
    return hand_out(call, &send, datatype, NONBLOCKING, handle);
}

int make_request(CALL, const void *buffer, MPI_Count count, MPI_Datatype datatype, int rank,
                 int tag, MPI_Comm comm, MPI_Request *handle, enum operation operation,
                 enum form form) {
    struct request request;
    if (!prepare(&request, operation, buffer, count, datatype, rank, tag, comm)) return DECLINED;
    if (form == PERSISTENT && request.data.memory) return DECLINED; /* each start awaits a stream */
    return hand_out(call, &request, datatype, form, handle);
}

int receive_message(CALL, void *buffer, MPI_Count count, MPI_Datatype datatype, int source, int tag,
                    MPI_Comm comm, MPI_Status *status) {
    struct request receive;
    if (!prepare(&receive, RECEIVE, buffer, count, datatype, source, tag, comm)) return DECLINED;
    start_request(&receive);
    return finish_request(call, &receive, status);
}

static int swap(CALL, struct request *send, struct request *receive, MPI_Status *status) {
    bool is_sent = send_at_once(send);
    if (!is_sent) start_request(send);
    start_request(receive);
    int code = is_sent ? MPI_SUCCESS : finish_request(call, send, MPI_STATUS_IGNORE);
    if (!code) return finish_request(call, receive, status);
    rte_withdraw_receive(&receive->transfer);
    return code;
}

/* For a receive that may overwrite what is sent. */
static int swap_copy(CALL, struct request *send, struct request *receive, MPI_Status *status) {
    int64_t size = send->data.size;
    void *copy = rte_take_block(size);
    if (!copy) return DECLINED;
    rte_pack(&send->data, 0, copy, size);
    send->data = rte_plain(copy, size);
    int code = swap(call, send, receive, status);
    rte_give_back_block(copy, size);
    return code;
}

int exchange_messages(CALL, const void *sendbuf, MPI_Count sendcount, MPI_Datatype sendtype,
                      int dest, int sendtag, void *recvbuf, MPI_Count recvcount,
                      MPI_Datatype recvtype, int source, int recvtag, MPI_Comm comm,
                      MPI_Status *status) {
    struct request send, receive;
    if (!prepare(&send, SEND, sendbuf, sendcount, sendtype, dest, sendtag, comm) ||
        !prepare(&receive, RECEIVE, recvbuf, recvcount, recvtype, source, recvtag, comm))
        return DECLINED;
    if (rte_may_overlap(&send.data, &receive.data)) return swap_copy(call, &send, &receive, status);
    return swap(call, &send, &receive, status);
}

int replace_message(CALL, void *buffer, MPI_Count count, MPI_Datatype datatype, int dest,
                    int sendtag, int source, int recvtag, MPI_Comm comm, MPI_Status *status) {
    struct request send, receive;
    if (!prepare(&send, SEND, buffer, count, datatype, dest, sendtag, comm) ||
        !prepare(&receive, RECEIVE, buffer, count, datatype, source, recvtag, comm))
        return DECLINED;
    return swap_copy(call, &send, &receive, status);
}

int probe(CALL, int source, int tag, MPI_Comm comm, int *flag, MPI_Message *message,
          MPI_Status *status) {
    struct request pattern, *awaited = &pattern;
    if (rte_tolerates_failures || !address(&pattern, RECEIVE, source, tag, comm)) return DECLINED;
    pattern.is_active = true;
    pattern.done = &never;
    pattern.data = rte_plain(NULL, 0);

    struct frame found = {.source = MPI_PROC_NULL, .tag = MPI_ANY_TAG};
    struct transfer *matched = NULL;
    poll_once(call);
    while (!pattern.has_no_peer) {
        uint64_t seen = load_acquire(&rte_events);
        if ((matched = rte_probe(&pattern.envelope, message != NULL, &found))) break;
        if (flag) {
            if (message) *message = MPI_MESSAGE_NULL;
            be_polite();
            return DONE(*flag = false);
        }
        await_change(call, &rte_events, seen, &awaited, 1);
    }
    if (flag) *flag = true;
    fill_status(status, found.source, found.tag, found.length, false);
    if (!message) return MPI_SUCCESS;
    if (!matched) return DONE(*message = MPI_MESSAGE_NO_PROC);
    pattern.operation = MATCHED_MESSAGE;
    pattern.message = matched;
    pattern.envelope = rte_envelope(found.source, found.tag, pattern.envelope.context);
    pattern.peer = rte_member(communicator_of(comm), found.source);
    return hand_out(call, &pattern, MPI_BYTE, PERSISTENT, message);
}

int receive_matched(CALL, void *buffer, MPI_Count count, MPI_Datatype datatype,
                    MPI_Message *message, MPI_Status *status, MPI_Request *handle) {
    struct request *receive = request_at(*message);
    if (!receive || receive->operation != MATCHED_MESSAGE) return DECLINED;
    if (!span_of(buffer, count, datatype, &receive->data)) /* Python does not know this message */
        return refuse_items(call, receive->comm, count, datatype);
    receive->operation = RECEIVE;
    receive->is_persistent = false;
    if (receive->data.shape) pin(receive, datatype);
    *message = MPI_MESSAGE_NULL;
    start_request(receive);
    if (handle) return DONE((*handle = receive->handle, continue_in_background(call, receive)));
    int code = finish_request(call, receive, status);
    release_request(receive);
    return code;
}
