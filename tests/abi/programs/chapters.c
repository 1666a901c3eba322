/* Checks the chapters that its arguments name, each twice: the first collective of a sort goes
 * through Python, and the second does not. */
#include "check.h"

#define WORLD MPI_COMM_WORLD

enum { MOST_RANKS = 8, LARGE = 100000 };

static int rank, size, left, right;
static int big[LARGE], other[LARGE];

static int class_of(int code) {
    MPI_Error_class(code, &code);
    return code;
}

static int count_of(const MPI_Status *status) {
    int count;
    MPI_Get_count(status, MPI_INT, &count);
    return count;
}

static void messages(void) {
    MPI_Status status = {.MPI_ERROR = 77};
    MPI_Request request;
    MPI_Message message;
    int got, flag;
    for (int i = 0; i < LARGE; i++) big[i] = rank + i;
    MPI_Sendrecv(big, LARGE, MPI_INT, right, 1, other, LARGE, MPI_INT, MPI_ANY_SOURCE, 1, WORLD,
                 &status);
    CHECK(other[LARGE - 1] == left + LARGE - 1 && status.MPI_SOURCE == left);
    CHECK(count_of(&status) == LARGE && status.MPI_ERROR == 77);

    MPI_Bsend(big, LARGE, MPI_INT, right, 2, WORLD);
    big[0] = -1;
    MPI_Mprobe(left, 2, WORLD, &message, &status);
    MPI_Iprobe(left, 2, WORLD, &flag, MPI_STATUS_IGNORE);
    MPI_Mrecv(other, count_of(&status), MPI_INT, &message, MPI_STATUS_IGNORE);
    CHECK(!flag && other[0] == left && message == MPI_MESSAGE_NULL);

    MPI_Sendrecv(other, LARGE - 1, MPI_INT, left, 1, other + 1, LARGE - 1, MPI_INT, right, 1, WORLD,
                 MPI_STATUS_IGNORE);
    for (int i = 1; i < LARGE; i++) CHECK(other[i] == rank + i - 1);

    got = rank;
    MPI_Sendrecv_replace(&got, 1, MPI_INT, right, 3, left, 3, WORLD, MPI_STATUS_IGNORE);
    CHECK(got == left);
    MPI_Recv_c(&got, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && count_of(&status) == 0);

    MPI_Irecv(&got, 1, MPI_INT, left, 4, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(flag && request == MPI_REQUEST_NULL);
}

static int query(void *calls, MPI_Status *status) {
    status->MPI_TAG = 42;
    ++*(int *)calls;
    return MPI_SUCCESS;
}

static void requests(void) {
    MPI_Request all[4];
    MPI_Status statuses[4];
    int got = -1, sum, calls = 0, index, done, indices[4];
    MPI_Recv_init(&got, 1, MPI_INT, left, 5, WORLD, &all[0]);
    MPI_Ssend_init(&rank, 1, MPI_INT, right, 5, WORLD, &all[1]);
    MPI_Startall(2, all);
    MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD, &all[2]);
    MPI_Grequest_start(query, NULL, NULL, &calls, &all[3]); /* this one is always Python's */
    MPI_Grequest_complete(all[3]);
    MPI_Waitall(4, all, statuses);
    CHECK(got == left && sum == size * (size - 1) / 2 && calls == 1);
    CHECK(statuses[0].MPI_SOURCE == left && statuses[3].MPI_TAG == 42);
    CHECK(all[0] != MPI_REQUEST_NULL && all[2] == MPI_REQUEST_NULL && all[3] == MPI_REQUEST_NULL);

    MPI_Startall(2, all);
    MPI_Waitany(4, all, &index, statuses);
    MPI_Waitsome(4, all, &done, indices, statuses);
    CHECK(done == 1 && index + indices[0] == 1);
    MPI_Waitsome(4, all, &done, indices, statuses);
    CHECK(done == MPI_UNDEFINED);
    MPI_Request_free(&all[0]);
    MPI_Request_free(&all[1]);
}

static void append_digit(void *in, void *inout, int *count, MPI_Datatype *datatype) {
    int *front = in, *back = inout;
    CHECK(*datatype == MPI_INT);
    for (int i = 0; i < *count; i++) back[i] += front[i] * (back[i] < 10 ? 10 : 100);
}

static void collectives(void) {
    int mine[MOST_RANKS], all[MOST_RANKS], ones[MOST_RANKS], backwards[MOST_RANKS], value = rank;
    MPI_Count wide_ones[MOST_RANKS];
    MPI_Aint wide_backwards[MOST_RANKS];
    for (int i = 0; i < size; i++) {
        mine[i] = 10 * rank + i;
        wide_ones[i] = ones[i] = 1;
        wide_backwards[i] = backwards[i] = -i;
    }
    MPI_Bcast(&value, 1, MPI_INT, size - 1, WORLD);
    CHECK(value == size - 1);
    MPI_Gatherv(&rank, 1, MPI_INT, rank ? NULL : all + size - 1, rank ? NULL : ones,
                rank ? NULL : backwards, rank ? MPI_DATATYPE_NULL : MPI_INT, 0, WORLD);
    CHECK(rank || (all[0] == size - 1 && all[size - 1] == 0));
    MPI_Alltoallv_c(mine + size - 1, wide_ones, wide_backwards, MPI_INT, all + size - 1, wide_ones,
                    wide_backwards, MPI_INT, WORLD);
    CHECK(all[size - 1] == size - 1 - rank);
    all[rank] = rank;
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, 1, MPI_INT, WORLD);
    CHECK(all[right] == right);
    MPI_Reduce_scatter(MPI_IN_PLACE, mine, ones, MPI_INT, MPI_MAX, WORLD);
    CHECK(mine[0] == 10 * (size - 1) + rank);
    MPI_Exscan(&size, rank ? &value : NULL, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(!rank || value == rank * size);

    double pair[2] = {rank == 1, rank};
    MPI_Allreduce(MPI_IN_PLACE, pair, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, WORLD);
    CHECK(pair[0] == 1 && pair[1] == 1);
    MPI_Op op;
    MPI_Op_create(append_digit, 0, &op);
    MPI_Allreduce(&(int){rank + 1}, &value, 1, MPI_INT, op, WORLD);
    CHECK(value == (size == 2 ? 12 : 123));
    MPI_Op_free(&op);

    MPI_Comm ring;
    MPI_Cart_create(WORLD, 1, &size, &(int){1}, 0, &ring);
    for (int turn = 0; turn < 2; turn++) {
        all[0] = all[1] = -1;
        MPI_Neighbor_allgather(&rank, 1, MPI_INT, all, 1, MPI_INT, ring);
        CHECK(all[0] == left && all[1] == right);
    }
    MPI_Comm_free(&ring);
}

static void datatypes(void) {
    MPI_Datatype backwards, parts[1];
    MPI_Request request;
    int integers, addresses, types, combiner, numbers[2], position = 0;
    MPI_Aint stride;
    MPI_Type_create_hvector(LARGE / 2, 1, -8, MPI_INT, &backwards);
    MPI_Type_commit(&backwards);
    MPI_Type_get_envelope(backwards, &integers, &addresses, &types, &combiner);
    MPI_Type_get_contents(backwards, 2, 1, 1, numbers, &stride, parts);
    CHECK(integers == 2 && addresses == 1 && types == 1 && combiner == MPI_COMBINER_HVECTOR);
    CHECK(numbers[0] == LARGE / 2 && stride == -8 && parts[0] == MPI_INT);

    for (int i = 0; i < LARGE; i++) big[i] = i;
    MPI_Pack(big + LARGE - 1, 1, backwards, other, sizeof other, &position, WORLD);
    CHECK(position == 2 * LARGE && other[1] == LARGE - 3);
    MPI_Irecv(big + LARGE - 1, 1, backwards, left, 6, WORLD, &request);
    MPI_Type_free(&backwards); /* the receive goes on, whatever takes its memory */
    for (int i = 1; i < 100; i++) {
        MPI_Type_vector(i, 2, 3, MPI_CHAR, &backwards);
        MPI_Type_free(&backwards);
    }
    MPI_Barrier(WORLD);
    for (int i = 0; i < LARGE; i++) other[i] = -i;
    MPI_Send(other, LARGE / 2, MPI_INT, right, 6, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(big[LARGE - 3] == -1 && big[LARGE - 2] == LARGE - 2 && big[1] == 1 - LARGE / 2);

    MPI_Count huge;
    MPI_Type_contiguous_c((MPI_Count)1 << 32, MPI_INT, &backwards);
    MPI_Type_size(backwards, &integers);
    MPI_Type_size_c(backwards, &huge);
    CHECK(integers == MPI_UNDEFINED && huge == (MPI_Count)1 << 34);
    MPI_Type_free(&backwards);
}

static int count_deletion(int handle, int keyval, void *value, void *deletions) {
    (void)handle, (void)keyval, (void)value;
    ++*(int *)deletions;
    return MPI_SUCCESS;
}

static void attributes(void) {
    int keyval, flag, deletions = 0, *value;
    MPI_Comm first, second;
    MPI_Datatype type;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, count_deletion, &keyval, &deletions);
    MPI_Comm_dup(WORLD, &first);
    MPI_Comm_set_attr(first, keyval, &rank);
    MPI_Comm_dup(first, &second);
    MPI_Comm_get_attr(second, keyval, &value, &flag);
    CHECK(flag && value == &rank);
    MPI_Comm_free_keyval(&keyval);
    MPI_Comm_free(&first);
    MPI_Comm_free(&second);
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, count_deletion, &keyval, &deletions);
    MPI_Type_dup(MPI_INT, &type);
    MPI_Type_set_attr(type, keyval, NULL);
    MPI_Type_free(&type);
    CHECK(deletions == 3);
    MPI_Comm_get_attr(WORLD, MPI_IO, &value, &flag);
    CHECK(flag && *value == MPI_ANY_SOURCE);
}

static int handled;

static void note_error(MPI_Comm *comm, int *code, ...) {
    (void)comm;
    handled += class_of(*code);
}

static void errors(void) {
    MPI_Comm parent, comm;
    MPI_Errhandler handler;
    MPI_Request pair[2];
    MPI_Status statuses[2];
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_dup(WORLD, &parent);
    MPI_Comm_set_errhandler(parent, handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_dup(parent, &comm);

    handled = 0;
    int code = MPI_Send(big, 1, MPI_INT, size, 0, comm);
    MPI_Error_string(code, text, &length);
    CHECK(class_of(code) == MPI_ERR_RANK && handled == MPI_ERR_RANK && strstr(text, "dest is"));
    CHECK(class_of(MPI_Send(NULL, 1, MPI_INT, 0, 0, comm)) == MPI_ERR_BUFFER);
    CHECK(class_of(MPI_Bcast(big, 1, WORLD, 0, comm)) == MPI_ERR_TYPE);
    CHECK(class_of(MPI_Comm_rank(comm, NULL)) == MPI_ERR_ARG);
    CHECK(class_of(MPI_Cartdim_get(comm, &length)) == MPI_ERR_TOPOLOGY);
    code = MPI_Sendrecv(big, 2, MPI_INT, right, 0, other, 1, MPI_INT, left, 0, comm, statuses);
    CHECK(class_of(code) == MPI_ERR_TRUNCATE);

    MPI_Isend(big, 2, MPI_INT, right, 0, comm, &pair[0]);
    MPI_Irecv(other, 1, MPI_INT, left, 0, comm, &pair[1]);
    CHECK(MPI_Waitall(2, pair, statuses) == MPI_ERR_IN_STATUS && pair[1] == MPI_REQUEST_NULL);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_ERROR == MPI_ERR_TRUNCATE);
    MPI_Comm_free(&comm);
    MPI_Comm_free(&parent);
}

static void windows(void) {
    int *own, flag, old;
    MPI_Aint *bytes;
    MPI_Win window;
    MPI_Win_allocate(2 * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &own, &window);
    MPI_Win_get_attr(window, MPI_WIN_SIZE, &bytes, &flag);
    own[1] = 5;
    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, right, 0, 1, MPI_INT, window);
    MPI_Fetch_and_op(NULL, &old, MPI_INT, right, 1, MPI_NO_OP, window);
    MPI_Win_fence(0, window);
    CHECK(own[0] == left && old == 5 && *bytes == 2 * sizeof(int));
    MPI_Win_free(&window);
    CHECK(window == MPI_WIN_NULL);
}

static void files(void) {
    MPI_File file;
    MPI_Status status;
    int got, mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    int code = MPI_File_open(WORLD, "absent", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    CHECK(class_of(code) == MPI_ERR_NO_SUCH_FILE && file == MPI_FILE_NULL);
    MPI_File_open(WORLD, "numbers", mode, MPI_INFO_NULL, &file);
    file = MPI_File_f2c(MPI_File_c2f(file));
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_write_at_all(file, rank, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_File_read_at(file, right, &got, 1, MPI_INT, &status);
    CHECK(got == right && count_of(&status) == 1);
    MPI_File_close(&file);
    CHECK(file == MPI_FILE_NULL);
}

/* No rank may leave a constructor before the last has entered it. */
static void constructors(void) {
    MPI_Comm graph;
    double entered, latest, until = MPI_Wtime() + 0.05 * !rank;
    while ((entered = MPI_Wtime()) < until) continue;
    MPI_Dist_graph_create_adjacent(WORLD, 0, NULL, MPI_UNWEIGHTED, 0, NULL, MPI_UNWEIGHTED,
                                   MPI_INFO_NULL, 0, &graph);
    double returned = MPI_Wtime();
    MPI_Allreduce(&entered, &latest, 1, MPI_DOUBLE, MPI_MAX, graph);
    CHECK(returned >= latest);
    MPI_Comm_free(&graph);
}

#define CHAPTER(name) {#name, name}

static const struct {
    const char *name;
    void (*check)(void);
} chapters[] = {
    CHAPTER(messages), CHAPTER(requests), CHAPTER(collectives), CHAPTER(datatypes), CHAPTER(errors),
    CHAPTER(attributes), CHAPTER(windows), CHAPTER(files), CHAPTER(constructors),
};

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    left = (rank + size - 1) % size;
    right = (rank + 1) % size;
    for (int word = 1; word < argc; word++)
        for (size_t i = 0; i < sizeof chapters / sizeof *chapters; i++) {
            if (strcmp(argv[word], chapters[i].name)) continue;
            chapters[i].check();
            chapters[i].check();
            if (!rank) printf("%s on %d\n", argv[word], size);
        }
    return MPI_Finalize();
}
