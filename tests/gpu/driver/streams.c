/* Streams and events. Work runs as late as it may: when something waits for it, and no sooner. */
#include "stand_in.h"

struct work {
    work_function *function;
    void *argument;
    struct work *next;
};

struct CUstream_st {
    CUcontext context;
    unsigned long long context_id;
    bool is_blocking; /* it takes turns with the legacy stream */
    struct work *first, **end;
    long queued, done;
    CUstream next;
};

struct CUevent_st { /* a place in a stream */
    CUstream stream;
    long count;
};

static CUstream streams;

static CUstream new_stream(bool is_blocking) {
    CUstream stream = malloc(sizeof *stream);
    CUcontext context = current_context();
    *stream = (struct CUstream_st){context, context->id, is_blocking, NULL, &stream->first, 0, 0,
                                   streams};
    return streams = stream;
}

/* NULL if it is not valid. */
static CUstream resolve(CUstream stream) {
    CUcontext context = current_context();
    if (stream && stream != CU_STREAM_LEGACY)
        return stream->context_id == stream->context->id ? stream : NULL;
    return context->legacy ?: (context->legacy = new_stream(true));
}

static CUresult run_until(void *place) {
    struct CUevent_st *event = place;
    CUstream stream = event->stream;
    while (stream && stream->done < event->count) {
        struct work *work = stream->first;
        if (!(stream->first = work->next)) stream->end = &stream->first;
        stream->context->fault = stream->context->fault ?: work->function(work->argument);
        stream->done++;
        free(work->argument);
        free(work);
    }
    return stream ? stream->context->fault : CUDA_SUCCESS;
}

static void append(CUstream stream, work_function *function, void *argument) {
    struct work *work = *stream->end = malloc(sizeof *work);
    *work = (struct work){function, argument, NULL};
    stream->end = &work->next;
    stream->queued++;
}

static void append_wait(CUstream stream, struct CUevent_st place) {
    if (place.stream && place.stream->done < place.count)
        append(stream, run_until, memcpy(malloc(sizeof place), &place, sizeof place));
}

static void take_turn(CUstream stream) {
    CUstream legacy = stream->context->legacy;
    for (CUstream other = streams; other && stream->is_blocking; other = other->next)
        if (other != stream && other->context_id == stream->context_id && other->is_blocking &&
            (stream == legacy || other == legacy))
            append_wait(stream, (struct CUevent_st){other, other->queued});
}

CUresult enqueue(CUstream stream, work_function *function, void *argument) {
    if (!(stream = resolve(stream)) || stream->context != current_context())
        return CUDA_ERROR_INVALID_HANDLE;
    take_turn(stream);
    append(stream, function, argument);
    return CUDA_SUCCESS;
}

void finish_context(CUcontext context) {
    for (CUstream stream = streams; stream; stream = stream->next)
        if (stream->context_id == context->id)
            run_until(&(struct CUevent_st){stream, stream->queued});
}

CUresult cuCtxSynchronize(void) {
    CALL_IN_CONTEXT;
    finish_context(current_context());
    return current_context()->fault;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    CALL_IN_CONTEXT;
    NEED(flags == CU_STREAM_DEFAULT || flags == CU_STREAM_NON_BLOCKING);
    *stream = new_stream(flags == CU_STREAM_DEFAULT);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    CALL_IN_CONTEXT;
    if (!(stream = resolve(stream))) return CUDA_ERROR_INVALID_HANDLE;
    return run_until(&(struct CUevent_st){stream, stream->queued});
}

CUresult cuStreamQuery(CUstream stream) {
    CALL_IN_CONTEXT;
    if (!(stream = resolve(stream))) return CUDA_ERROR_INVALID_HANDLE;
    return stream->first ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    CALL_IN_CONTEXT;
    NEED(!flags);
    if (!(stream = resolve(stream))) return CUDA_ERROR_INVALID_HANDLE;
    append_wait(stream, *event);
    return CUDA_SUCCESS;
}

struct host_call {
    CUhostFn function;
    void *argument;
};

static CUresult call_host(void *argument) {
    struct host_call *call = argument;
    call->function(call->argument);
    return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument) {
    CALL_IN_CONTEXT;
    struct host_call *call = malloc(sizeof *call);
    *call = (struct host_call){function, argument};
    return enqueue(stream, call_host, call);
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CALL_IN_CONTEXT;
    NEED(flags == CU_EVENT_DEFAULT || flags == CU_EVENT_DISABLE_TIMING);
    *event = calloc(1, sizeof **event);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    CALL_IN_CONTEXT;
    if (!(stream = resolve(stream))) return CUDA_ERROR_INVALID_HANDLE;
    take_turn(stream);
    *event = (struct CUevent_st){stream, stream->queued};
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    CALL;
    return run_until(event);
}
