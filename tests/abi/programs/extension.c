/* What compiled libraries do under Python, which loads this with ctypes. */
#include <pthread.h>
#include <unistd.h>

#include "check.h"

int Py_AtExit(void (*function)(void));
void PyErr_SetNone(void *type);
extern void *PyExc_KeyError;

int sum(MPI_Comm comm, int value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm);
    return value;
}

void free_while_raising(MPI_Comm comm) {
    PyErr_SetNone(PyExc_KeyError);
    MPI_Comm_free(&comm);
}

/* ---- A thread that works while its caller holds the GIL ---- */

static MPI_Comm threads_comm;

static void *pass_round(void *value) {
    int rank, size;
    MPI_Comm_rank(threads_comm, &rank);
    MPI_Comm_size(threads_comm, &size);
    if (!rank) usleep(300000); /* the others' wait becomes a long one */
    MPI_Sendrecv_replace(value, 1, MPI_INT, (rank + 1) % size, 0, MPI_ANY_SOURCE, 0, threads_comm,
                         MPI_STATUS_IGNORE);
    *(int *)value += 100 * sum(threads_comm, 1);
    return NULL;
}

int in_thread(MPI_Comm comm, int value) {
    pthread_t thread;
    threads_comm = comm;
    pthread_create(&thread, NULL, pass_round, &value);
    pthread_join(thread, NULL);
    return value;
}

/* ---- Clean-up after Python, as PETSc's ---- */

static MPI_Comm kept;
static MPI_Datatype type;
static MPI_Win window;
static MPI_Op op;
static int keyval, exposed, many[100000];

static int announce(int comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)state;
    return printf("deleted %s\n", (char *)value) < 0;
}

static void add_all(void *in, void *inout, int *count, MPI_Datatype *datatype) {
    int size;
    MPI_Type_size(*datatype, &size);
    for (size_t i = 0; i < *count * size / sizeof(int); i++) ((int *)inout)[i] += ((int *)in)[i];
}

static void reduce_with_own_operation(MPI_Comm comm, int count) {
    MPI_Datatype all;
    many[count - 1] = 21;
    MPI_Type_contiguous(count, MPI_INT, &all);
    MPI_Type_commit(&all);
    MPI_Allreduce(MPI_IN_PLACE, many, 1, all, op, comm);
    MPI_Type_free(&all);
    CHECK(many[count - 1] == 42);
}

static void clean_up(void) {
    int rank, size, flag, total;
    char *value;
    MPI_Comm twin;
    MPI_Comm_get_attr(kept, keyval, &value, &flag);
    CHECK(flag && !strcmp(value, "inner"));
    MPI_Comm_dup(kept, &twin);
    MPI_Comm_rank(twin, &rank);
    MPI_Comm_size(twin, &size);
    MPI_Barrier(twin);
    reduce_with_own_operation(twin, 3);
    reduce_with_own_operation(twin, sizeof many / sizeof *many);
    MPI_Reduce(&rank, &total, 1, MPI_INT, MPI_MAX, 0, twin);
    MPI_Bcast(&total, 1, MPI_INT, 0, twin);
    MPI_Sendrecv_replace(&total, 1, type, (rank + 1) % size, 0, MPI_ANY_SOURCE, 0, kept,
                         MPI_STATUS_IGNORE);
    printf("late sum %d, greatest %d\n", sum(twin, 1), total);
    MPI_Comm_free(&twin);
    MPI_Comm_free(&kept);
    MPI_Type_free(&type);
    MPI_Win_free(&window);
    MPI_Comm_free_keyval(&keyval);
}

void clean_up_after_python(MPI_Comm comm) {
    MPI_Comm_dup(comm, &kept);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, announce, &keyval, NULL);
    MPI_Comm_set_attr(kept, keyval, "inner");
    MPI_Op_create(add_all, 1, &op);
    MPI_Type_contiguous(1, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, comm, &window);
    Py_AtExit(clean_up);
}

static void split(void) { MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &kept); }

void split_after_python(void) { Py_AtExit(split); }

int label(MPI_Comm comm) {
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, announce, &keyval, NULL);
    MPI_Comm_set_attr(comm, keyval, "label");
    return keyval;
}

/* ---- A file that is written as it is closed, as HDF5's ---- */

static MPI_File file;

void close_file(void) {
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_File_write_at_all(file, rank, &(char){'a' + rank}, 1, MPI_CHAR, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

static int close_if_open(int comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)value, (void)state;
    if (file != MPI_FILE_NULL) close_file();
    return MPI_SUCCESS;
}

void open_file(int closes_with_comm_self) {
    int mode = MPI_MODE_CREATE | MPI_MODE_WRONLY;
    MPI_File_open(MPI_COMM_WORLD, "letters", mode, MPI_INFO_NULL, &file);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, close_if_open, &keyval, NULL);
    if (closes_with_comm_self) MPI_Comm_set_attr(MPI_COMM_SELF, keyval, NULL);
}
