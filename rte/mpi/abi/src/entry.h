/* What the entry points call: the functions that ../functions.txt names.
 *
 * One that is not sure of its arguments returns DECLINED before it has done anything. The call then
 * goes to Python, which alone says what is wrong with them.
 */
#pragma once
#include <limits.h>

#pragma GCC visibility push(default)
#include "mpi.h"
#pragma GCC visibility pop

#include "libmpi.h"

#define EXPORTED __attribute__((visibility("default")))
#define UNUSED __attribute__((unused))
#define DONE(effect) ((void)(effect), MPI_SUCCESS)
#define STORE_OR_UNDEFINED(place, value) \
    (*(place) = (__typeof__(*(place)))(value) == (value) ? (value) : MPI_UNDEFINED)

/* Each function gets the record of the program's call first. Most only pass it on. */
#define CALL const struct c_call *call UNUSED

enum { DECLINED = INT_MIN };

enum kind { KIND_COMM = 1, KIND_TYPE = 3, KIND_WIN = 8 }; /* of a handle */

static inline enum kind kind_of(int handle) { return (uint32_t)handle >> 26 & 15; }

/* ---- Python (python.c) ---- */

extern struct library {
    const struct bridge *bridge; /* NULL until a call has needed Python */
    struct phase phase;
    bool python_has_ended;
} library;

/* Whether communication may pass Python by. */
static inline bool is_direct(void) {
    if (!library.phase.is_running) return false;
    return library.python_has_ended || !(library.phase.is_watched || *library.bridge->tools);
}

int call_python(CALL, struct glue *glue, int count, const int64_t *arguments);
/* Run the error handler of the object, or else of MPI_COMM_SELF, and return the code. */
__attribute__((format(printf, 4, 5))) int fail(CALL, int handle, int code, const char *format, ...);
/* Have Python do what the engine cannot. */
void serve_in_python(CALL);
/* Go on with a long wait in Python, which shows it on the status page. Some threads refuse. */
bool wait_in_python(CALL, const uint64_t *word, uint64_t seen, struct request **requests,
                    int count);
const struct phase *current_phase(CALL);
double wall_time(CALL);

/* ---- The environment (environment.c) ---- */

__attribute__((noreturn, format(printf, 1, 2))) void end_job(const char *format, ...);
__attribute__((noreturn)) void end_for_lack_of(CALL);
int prepare_abort(int status);
double wall_time_resolution(void);
int supports_gpu(int type);
int convert_status(CALL, const void *from, void *to);
int get_fortran_booleans(CALL, int size, void *truth, void *falsehood, int *is_set);

enum question { COMM_SIZE, COMM_RANK, COMM_REMOTE_SIZE, COMM_TEST_INTER };

/* NULL unless it can be used. */
struct communicator *communicator_of(MPI_Comm comm);
int describe_communicator(CALL, MPI_Comm comm, int *answer, enum question question);

/* ---- Datatypes (datatypes.c) ---- */

/* NULL unless it is valid. A derived type's is put in `room`. */
const struct layout *layout_of(MPI_Datatype datatype, struct layout *room);
/* Describe `count` items, which start `offset` bytes from `buffer`. False leaves it to Python. */
bool span_of_items(const struct layout *layout, const void *buffer, int64_t offset, MPI_Count count,
                   struct span *span);
bool span_of(const void *buffer, MPI_Count count, MPI_Datatype datatype, struct span *span);
/* Say why `span_of` has refused, for a call that Python cannot take. */
int refuse_items(CALL, MPI_Comm comm, MPI_Count count, MPI_Datatype datatype);
/* NULL unless both are predefined, and the one is defined on the other. */
rte_kernel kernel_of(MPI_Op op, MPI_Datatype datatype);

/* If it is predefined, this sets its combiner. */
bool is_named(MPI_Datatype datatype, int *combiner);
int size_of_type(CALL, MPI_Datatype datatype, MPI_Count *size);
int extent_of_type(CALL, MPI_Datatype datatype, MPI_Count *lb, MPI_Count *extent);
int count_items(CALL, const MPI_Status *status, MPI_Datatype datatype, MPI_Count *count);
int packed_size(CALL, MPI_Count count, MPI_Datatype datatype, MPI_Comm comm, MPI_Count *size);
int pack_items(CALL, const void *items, MPI_Count count, MPI_Datatype datatype, void *packed,
               MPI_Count room, MPI_Count *position, MPI_Comm comm);
int unpack_items(CALL, const void *packed, MPI_Count room, MPI_Count *position, void *items,
                 MPI_Count count, MPI_Datatype datatype, MPI_Comm comm);
int reduce_locally(CALL, const void *in, void *inout, MPI_Count count, MPI_Datatype datatype,
                   MPI_Op op);

/* ---- Attributes (attributes.c) ---- */

enum { VALUE_POINTER }; /* how C sets and gets a value; Fortran's forms are not 0 */

int create_keyval(CALL, MPI_Copy_function *copy, MPI_Delete_function *delete, int *keyval,
                  void *extra_state, enum kind kind);
int set_proxies(CALL, int keyval, void *copy, void *delete);
int free_keyval(CALL, int *keyval, enum kind kind);
int set_attribute(CALL, int handle, int keyval, void *value, int form, enum kind kind);
int get_attribute(CALL, int handle, int keyval, void *value, int *flag, int form, enum kind kind);
int delete_attribute(CALL, int handle, int keyval, enum kind kind);

/* ---- Point-to-point (point_to_point.c) ---- */

enum operation { SEND, RSEND = SEND, SSEND, BSEND, RECEIVE, COLLECTIVE, MATCHED_MESSAGE };
enum form { BLOCKING, NONBLOCKING, PERSISTENT };

int send_message(CALL, const void *buffer, MPI_Count count, MPI_Datatype datatype, int dest,
                 int tag, MPI_Comm comm, enum operation mode);
int start_send(CALL, const void *buffer, MPI_Count count, MPI_Datatype datatype, int dest, int tag,
               MPI_Comm comm, MPI_Request *handle, enum operation mode);
int make_request(CALL, const void *buffer, MPI_Count count, MPI_Datatype datatype, int rank,
                 int tag, MPI_Comm comm, MPI_Request *handle, enum operation operation,
                 enum form form);
int receive_message(CALL, void *buffer, MPI_Count count, MPI_Datatype datatype, int source, int tag,
                    MPI_Comm comm, MPI_Status *status);
int exchange_messages(CALL, const void *sendbuf, MPI_Count sendcount, MPI_Datatype sendtype,
                      int dest, int sendtag, void *recvbuf, MPI_Count recvcount,
                      MPI_Datatype recvtype, int source, int recvtag, MPI_Comm comm,
                      MPI_Status *status);
int replace_message(CALL, void *buffer, MPI_Count count, MPI_Datatype datatype, int dest,
                    int sendtag, int source, int recvtag, MPI_Comm comm, MPI_Status *status);
/* With no `flag` it waits. With a `message` it sets what it finds aside. */
int probe(CALL, int source, int tag, MPI_Comm comm, int *flag, MPI_Message *message,
          MPI_Status *status);
/* With no `handle` it waits. */
int receive_matched(CALL, void *buffer, MPI_Count count, MPI_Datatype datatype,
                    MPI_Message *message, MPI_Status *status, MPI_Request *handle);

/* ---- Completion (completion.c). A call that waits has no `flag`. ---- */

enum manner { WAIT, TEST, PEEK };

int complete_all(CALL, int count, MPI_Request *handles, int *flag, MPI_Status *statuses,
                 enum manner manner);
int complete_any(CALL, int count, MPI_Request *handles, int *index, int *flag, MPI_Status *status,
                 enum manner manner);
int complete_some(CALL, int count, MPI_Request *handles, int *found, int *indices,
                  MPI_Status *statuses, enum manner manner);
int start_all(CALL, int count, MPI_Request *handles);
int cancel_request(MPI_Request handle);
int free_request(MPI_Request *handle);

/* ---- Collectives (collectives.c) ---- */

struct launch {
    const struct c_call *call;
    enum form form;
    MPI_Request *handle;
};

struct numbers { /* counts or displacements, of either width */
    const void *array;
    size_t width;
};

#define NUMBERS(array) ((struct numbers){array, sizeof *(array)})

int barrier(const struct launch *launch, MPI_Comm comm);
int bcast(const struct launch *launch, void *buffer, MPI_Count count, MPI_Datatype datatype,
          int root, MPI_Comm comm);
int gather(const struct launch *launch, const void *sendbuf, MPI_Count sendcount,
           MPI_Datatype sendtype, void *recvbuf, MPI_Count recvcount, MPI_Datatype recvtype,
           int root, MPI_Comm comm);
int gatherv(const struct launch *launch, const void *sendbuf, MPI_Count sendcount,
            MPI_Datatype sendtype, void *recvbuf, struct numbers recvcounts, struct numbers displs,
            MPI_Datatype recvtype, int root, MPI_Comm comm);
int scatter(const struct launch *launch, const void *sendbuf, MPI_Count sendcount,
            MPI_Datatype sendtype, void *recvbuf, MPI_Count recvcount, MPI_Datatype recvtype,
            int root, MPI_Comm comm);
int scatterv(const struct launch *launch, const void *sendbuf, struct numbers sendcounts,
             struct numbers displs, MPI_Datatype sendtype, void *recvbuf, MPI_Count recvcount,
             MPI_Datatype recvtype, int root, MPI_Comm comm);
int exchange_equal(const struct launch *launch, const void *sendbuf, MPI_Count sendcount,
                   MPI_Datatype sendtype, void *recvbuf, MPI_Count recvcount, MPI_Datatype recvtype,
                   MPI_Comm comm, enum collective which);
int allgatherv(const struct launch *launch, const void *sendbuf, MPI_Count sendcount,
               MPI_Datatype sendtype, void *recvbuf, struct numbers recvcounts,
               struct numbers displs, MPI_Datatype recvtype, MPI_Comm comm, enum collective which);
int alltoallv(const struct launch *launch, const void *sendbuf, struct numbers sendcounts,
              struct numbers sdispls, MPI_Datatype sendtype, void *recvbuf,
              struct numbers recvcounts, struct numbers rdispls, MPI_Datatype recvtype,
              MPI_Comm comm, enum collective which);
int alltoallw(const struct launch *launch, const void *sendbuf, struct numbers sendcounts,
              struct numbers sdispls, const MPI_Datatype *sendtypes, void *recvbuf,
              struct numbers recvcounts, struct numbers rdispls, const MPI_Datatype *recvtypes,
              MPI_Comm comm, enum collective which);
int reduce(const struct launch *launch, const void *sendbuf, void *recvbuf, MPI_Count count,
           MPI_Datatype datatype, MPI_Op op, int root, MPI_Comm comm);
int reduce_for_all(const struct launch *launch, const void *sendbuf, void *recvbuf, MPI_Count count,
                   MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, enum collective which);
int reduce_scatter(const struct launch *launch, const void *sendbuf, void *recvbuf,
                   struct numbers recvcounts, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm);

/* ---- After Python has ended (late.c) ---- */

int finalize_late(CALL);
/* If the program succeeds without MPI_Finalize, tell the libraries that wait for that call. */
void imply_finalize_at_exit(void);
int duplicate_late(CALL, MPI_Comm comm, MPI_Comm *duplicate);
int make_contiguous_late(CALL, MPI_Count count, MPI_Datatype item, MPI_Datatype *made);
int commit_late(MPI_Datatype datatype);
/* Like `layout_of`, for a datatype from that function. */
const struct layout *late_layout(MPI_Datatype datatype, struct layout *room);
/* Like `kernel_of`, for a commutative operation of the program's. It serves until the next call. */
rte_kernel late_kernel(MPI_Op op, MPI_Datatype datatype);
int free_late(CALL, int *handle, int null);
int free_window_late(CALL, MPI_Win *window);
