/* Collectives whose plan is in the engine's cache. The first call of each sort is declined, and
 * Python then writes the plan. */
#include <stdlib.h>

#include "requests.h"

enum { FEW_BLOCKS = 16 };
enum side { IN, OUT };

struct arguments { /* of a collective, as they are read */
    MPI_Comm handle;
    struct communicator *comm; /* NULL once something is amiss */
    struct collective_call call;
    bool is_root;
    int peers[2]; /* blocks of each side, where it has one for each */
    MPI_Datatype shaped[2]; /* the datatype of each side, if the engine needs its shape */
    bool has_more_shapes;
    struct span *lists[2], few[2][FEW_BLOCKS];
};

static inline bool begin(struct arguments *it, enum collective which, MPI_Comm handle) {
    struct communicator *comm = is_direct() ? communicator_of(handle) : NULL;
    bool is_among_neighbours = which >= NEIGHBOR_ALLGATHER;
    if (!comm || (is_among_neighbours && !comm->topology)) return false;
    it->handle = handle;
    it->comm = comm;
    it->call = (struct collective_call){.collective = which};
    it->peers[IN] = is_among_neighbours ? comm->outdegree : comm->remote_size;
    it->peers[OUT] = is_among_neighbours ? comm->indegree : comm->remote_size;
    it->shaped[IN] = it->shaped[OUT] = 0;
    it->lists[IN] = it->lists[OUT] = NULL;
    it->has_more_shapes = false;
    return true;
}

static inline bool begin_rooted(struct arguments *it, enum collective which, MPI_Comm handle,
                                int root) {
    if (!begin(it, which, handle)) return false;
    bool is_inter = it->comm->is_inter;
    it->call.root = root;
    it->is_root = root == (is_inter ? MPI_ROOT : it->comm->rank);
    return root >= 0 ? root < it->comm->remote_size
                     : is_inter && (root == MPI_ROOT || root == MPI_PROC_NULL);
}

static inline bool is_in_place(const struct arguments *it, const void *buffer) {
    return buffer == MPI_IN_PLACE && !it->comm->is_inter &&
           it->call.collective < NEIGHBOR_ALLGATHER;
}

/* Whether this rank has a block of its own for a rooted collective. */
static inline bool takes_part(const struct arguments *it, const void *buffer) {
    return it->call.root >= 0 && !(it->is_root && is_in_place(it, buffer));
}

/* ---- Buffers. False leaves the call to Python. ---- */

static inline struct blocks *blocks_on(struct arguments *it, enum side side) {
    return side == IN ? &it->call.in : &it->call.out;
}

static inline bool read_equal(struct arguments *it, enum side side, int blocks, const void *buffer,
                              MPI_Count count, MPI_Datatype datatype) {
    struct blocks *own = blocks_on(it, side);
    own->count = blocks;
    if (!span_of(buffer, count, datatype, &own->first)) return false;
    if (own->first.shape) it->shaped[side] = datatype;
    return true;
}

static inline int64_t number_at(struct numbers numbers, int index) {
    if (numbers.width == sizeof(int)) return ((const int *)numbers.array)[index];
    return ((const MPI_Count *)numbers.array)[index];
}

static struct span *new_list(struct arguments *it, enum side side, int blocks) {
    struct span *list = it->few[side];
    if (blocks > FEW_BLOCKS) list = it->lists[side] = rte_allocate(blocks * sizeof *list);
    *blocks_on(it, side) = (struct blocks){.count = blocks, .listed = blocks ? list : NULL};
    return list;
}

/* With no displacements, the blocks lie in a row. */
static bool read_varying(struct arguments *it, enum side side, int blocks, const void *buffer,
                         struct numbers counts, const struct numbers *displacements,
                         MPI_Datatype datatype) {
    struct layout room;
    const struct layout *layout = layout_of(datatype, &room);
    if (!layout || (blocks && (!counts.array || (displacements && !displacements->array))))
        return false;
    struct span *list = new_list(it, side, blocks);
    for (int64_t i = 0, next = 0; i < blocks; i++) {
        int64_t first = displacements ? number_at(*displacements, i) : next;
        int64_t count = number_at(counts, i);
        /* The engine tells that shaped blocks follow each other by their common base. */
        int64_t offset = layout->shape && first >= 0 ? 0 : first * layout->extent;
        if (!span_of_items(layout, buffer, offset, count, &list[i])) return false;
        if (layout->shape && first >= 0) list[i].skip = first * layout->size;
        next += count;
    }
    if (layout->shape) it->shaped[side] = datatype;
    return true;
}

static bool read_typed(struct arguments *it, enum side side, const void *buffer,
                       struct numbers counts, struct numbers displacements,
                       const MPI_Datatype *datatypes) {
    int blocks = it->peers[side];
    if (blocks && !(counts.array && displacements.array && datatypes)) return false;
    struct span *list = new_list(it, side, blocks);
    for (int i = 0; i < blocks; i++) {
        struct layout room;
        int64_t count = number_at(counts, i);
        const struct layout *layout = layout_of(count ? datatypes[i] : MPI_BYTE, &room);
        if (!span_of_items(layout, buffer, number_at(displacements, i), count, &list[i]))
            return false;
        it->has_more_shapes |= list[i].shape != NULL;
    }
    return true;
}

static inline bool read_operation(const struct launch *launch, struct arguments *it, MPI_Op op,
                                  MPI_Datatype datatype) {
    struct layout room;
    it->call.kernel = kernel_of(op, datatype);
    if (!it->call.kernel && library.python_has_ended && launch->form == BLOCKING)
        it->call.kernel = late_kernel(op, datatype);
    if (!it->call.kernel) return false;
    it->call.unit = layout_of(datatype, &room)->size;
    it->call.commutes = true;
    return true;
}

/* ---- Running ---- */

static int hand_out(const struct launch *launch, const struct arguments *it,
                    struct schedule *schedule) {
    struct request *request = new_request();
    request->operation = COLLECTIVE;
    request->comm = it->handle;
    request->schedule = schedule;
    request->is_persistent = launch->form == PERSISTENT;
    if (request->is_persistent) schedule->tag |= PERSISTENT_TAG;
    for (enum side side = IN; side <= OUT; side++)
        if (it->shaped[side]) pin(request, it->shaped[side]);
    if (launch->form == NONBLOCKING) {
        start_request(request);
        continue_in_background(launch->call, request);
    }
    return DONE(*launch->handle = request->handle);
}

static bool is_on_device(const struct blocks *blocks) {
    for (int64_t i = 0; i < blocks->count; i++)
        if (rte_block(blocks, i).memory) return true;
    return false;
}

/* Only Python keeps more than two datatypes alive, and waits for a stream at each start. */
static bool can_hand_out(const struct arguments *it, enum form form) {
    return !it->has_more_shapes &&
           !(form == PERSISTENT && (is_on_device(&it->call.in) || is_on_device(&it->call.out)));
}

static inline int run(const struct launch *launch, struct arguments *it, bool is_read) {
    struct schedule *schedule;
    bool is_ready = is_read && (launch->form == BLOCKING || can_hand_out(it, launch->form)) &&
                    !rte_schedule_new(it->comm, &it->call, &schedule);
    if (it->lists[IN]) free(it->lists[IN]);
    if (it->lists[OUT]) free(it->lists[OUT]);
    if (!is_ready) return DECLINED;
    if (launch->form != BLOCKING) return hand_out(launch, it, schedule);

    struct request request;
    request.operation = COLLECTIVE;
    request.comm = it->handle;
    request.schedule = schedule;
    request.is_persistent = false;
    start_request(&request);
    int code = finish_request(launch->call, &request, MPI_STATUS_IGNORE);
    rte_schedule_free(schedule);
    return code;
}

/* ---- Moving data ---- */

int barrier(const struct launch *launch, MPI_Comm comm) {
    struct arguments it;
    return begin(&it, BARRIER, comm) ? run(launch, &it, true) : DECLINED;
}

int bcast(const struct launch *launch, void *buffer, MPI_Count count, MPI_Datatype datatype,
          int root, MPI_Comm comm) {
    struct arguments it;
    if (!begin_rooted(&it, BCAST, comm, root)) return DECLINED;
    return run(launch, &it,
               root == MPI_PROC_NULL ||
                   read_equal(&it, it.is_root ? IN : OUT, 1, buffer, count, datatype));
}

int gather(const struct launch *launch, const void *sendbuf, MPI_Count sendcount,
           MPI_Datatype sendtype, void *recvbuf, MPI_Count recvcount, MPI_Datatype recvtype,
           int root, MPI_Comm comm) {
    struct arguments it;
    if (!begin_rooted(&it, GATHER, comm, root)) return DECLINED;
    bool own = !takes_part(&it, sendbuf) || read_equal(&it, IN, 1, sendbuf, sendcount, sendtype);
    bool all = !it.is_root || read_equal(&it, OUT, it.peers[OUT], recvbuf, recvcount, recvtype);
    return run(launch, &it, own && all);
}

int gatherv(const struct launch *launch, const void *sendbuf, MPI_Count sendcount,
            MPI_Datatype sendtype, void *recvbuf, struct numbers recvcounts, struct numbers displs,
            MPI_Datatype recvtype, int root, MPI_Comm comm) {
    struct arguments it;
    if (!begin_rooted(&it, GATHERV, comm, root)) return DECLINED;
    bool own = !takes_part(&it, sendbuf) || read_equal(&it, IN, 1, sendbuf, sendcount, sendtype);
    bool all = !it.is_root ||
               read_varying(&it, OUT, it.peers[OUT], recvbuf, recvcounts, &displs, recvtype);
    return run(launch, &it, own && all);
}

int scatter(const struct launch *launch, const void *sendbuf, MPI_Count sendcount,
            MPI_Datatype sendtype, void *recvbuf, MPI_Count recvcount, MPI_Datatype recvtype,
            int root, MPI_Comm comm) {
    struct arguments it;
    if (!begin_rooted(&it, SCATTER, comm, root)) return DECLINED;
    bool all = !it.is_root || read_equal(&it, IN, it.peers[IN], sendbuf, sendcount, sendtype);
    bool own = !takes_part(&it, recvbuf) || read_equal(&it, OUT, 1, recvbuf, recvcount, recvtype);
    return run(launch, &it, own && all);
}

int scatterv(const struct launch *launch, const void *sendbuf, struct numbers sendcounts,
             struct numbers displs, MPI_Datatype sendtype, void *recvbuf, MPI_Count recvcount,
             MPI_Datatype recvtype, int root, MPI_Comm comm) {
    struct arguments it;
    if (!begin_rooted(&it, SCATTERV, comm, root)) return DECLINED;
    bool all = !it.is_root ||
               read_varying(&it, IN, it.peers[IN], sendbuf, sendcounts, &displs, sendtype);
    bool own = !takes_part(&it, recvbuf) || read_equal(&it, OUT, 1, recvbuf, recvcount, recvtype);
    return run(launch, &it, own && all);
}

int exchange_equal(const struct launch *launch, const void *sendbuf, MPI_Count sendcount,
                   MPI_Datatype sendtype, void *recvbuf, MPI_Count recvcount, MPI_Datatype recvtype,
                   MPI_Comm comm, enum collective which) {
    struct arguments it;
    if (!begin(&it, which, comm)) return DECLINED;
    int sent = which == ALLGATHER || which == NEIGHBOR_ALLGATHER ? 1 : it.peers[IN];
    bool in = is_in_place(&it, sendbuf) || read_equal(&it, IN, sent, sendbuf, sendcount, sendtype);
    bool out = read_equal(&it, OUT, it.peers[OUT], recvbuf, recvcount, recvtype);
    return run(launch, &it, in && out);
}

int allgatherv(const struct launch *launch, const void *sendbuf, MPI_Count sendcount,
               MPI_Datatype sendtype, void *recvbuf, struct numbers recvcounts,
               struct numbers displs, MPI_Datatype recvtype, MPI_Comm comm, enum collective which) {
    struct arguments it;
    if (!begin(&it, which, comm)) return DECLINED;
    bool in = is_in_place(&it, sendbuf) || read_equal(&it, IN, 1, sendbuf, sendcount, sendtype);
    bool out = read_varying(&it, OUT, it.peers[OUT], recvbuf, recvcounts, &displs, recvtype);
    return run(launch, &it, in && out);
}

int alltoallv(const struct launch *launch, const void *sendbuf, struct numbers sendcounts,
              struct numbers sdispls, MPI_Datatype sendtype, void *recvbuf,
              struct numbers recvcounts, struct numbers rdispls, MPI_Datatype recvtype,
              MPI_Comm comm, enum collective which) {
    struct arguments it;
    if (!begin(&it, which, comm)) return DECLINED;
    bool in = is_in_place(&it, sendbuf) ||
              read_varying(&it, IN, it.peers[IN], sendbuf, sendcounts, &sdispls, sendtype);
    bool out = read_varying(&it, OUT, it.peers[OUT], recvbuf, recvcounts, &rdispls, recvtype);
    return run(launch, &it, in && out);
}

int alltoallw(const struct launch *launch, const void *sendbuf, struct numbers sendcounts,
              struct numbers sdispls, const MPI_Datatype *sendtypes, void *recvbuf,
              struct numbers recvcounts, struct numbers rdispls, const MPI_Datatype *recvtypes,
              MPI_Comm comm, enum collective which) {
    struct arguments it;
    if (!begin(&it, which, comm)) return DECLINED;
    bool in = is_in_place(&it, sendbuf) ||
              read_typed(&it, IN, sendbuf, sendcounts, sdispls, sendtypes);
    bool out = read_typed(&it, OUT, recvbuf, recvcounts, rdispls, recvtypes);
    return run(launch, &it, in && out);
}

/* ---- Reductions ---- */

int reduce(const struct launch *launch, const void *sendbuf, void *recvbuf, MPI_Count count,
           MPI_Datatype datatype, MPI_Op op, int root, MPI_Comm comm) {
    struct arguments it;
    if (!begin_rooted(&it, REDUCE, comm, root)) return DECLINED;
    bool in = !takes_part(&it, sendbuf) || read_equal(&it, IN, 1, sendbuf, count, datatype);
    bool out = !it.is_root || read_equal(&it, OUT, 1, recvbuf, count, datatype);
    bool combines = root == MPI_PROC_NULL || read_operation(launch, &it, op, datatype);
    return run(launch, &it, in && out && combines);
}

int reduce_for_all(const struct launch *launch, const void *sendbuf, void *recvbuf, MPI_Count count,
                   MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, enum collective which) {
    struct arguments it;
    if (!begin(&it, which, comm) || (it.comm->is_inter && (which == SCAN || which == EXSCAN)))
        return DECLINED;
    bool in_place = is_in_place(&it, sendbuf), in;
    if (which == REDUCE_SCATTER_BLOCK)
        in = read_equal(&it, IN, it.comm->size, in_place ? recvbuf : sendbuf, count, datatype);
    else
        in = in_place || read_equal(&it, IN, 1, sendbuf, count, datatype);
    bool out = read_equal(&it, OUT, 1, recvbuf, count, datatype);
    return run(launch, &it, in && out && read_operation(launch, &it, op, datatype));
}

int reduce_scatter(const struct launch *launch, const void *sendbuf, void *recvbuf,
                   struct numbers recvcounts, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {
    struct arguments it;
    if (!begin(&it, REDUCE_SCATTER, comm)) return DECLINED;
    const void *whole = is_in_place(&it, sendbuf) ? recvbuf : sendbuf;
    bool is_read = read_varying(&it, IN, it.comm->size, whole, recvcounts, NULL, datatype) &&
                   read_equal(&it, OUT, 1, recvbuf, number_at(recvcounts, it.comm->rank), datatype);
    return run(launch, &it, is_read && read_operation(launch, &it, op, datatype));
}
