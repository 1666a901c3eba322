/* From a buffer, a count and a datatype to the engine's span. Python makes the datatypes. */
#include <stdio.h>

#include "entry.h"
#include "memory/cuda.h"

enum { LOWEST_ADDRESS = 4096, FIRST_PAIR = 0x70, PLACES = 0x80 };

static const char *const operations[] = {
    [MPI_MAX & 15] = "MAX",   [MPI_MIN & 15] = "MIN",       [MPI_SUM & 15] = "SUM",
    [MPI_PROD & 15] = "PROD", [MPI_LAND & 15] = "LAND",     [MPI_BAND & 15] = "BAND",
    [MPI_LOR & 15] = "LOR",   [MPI_BOR & 15] = "BOR",       [MPI_LXOR & 15] = "LXOR",
    [MPI_BXOR & 15] = "BXOR", [MPI_MINLOC & 15] = "MINLOC", [MPI_MAXLOC & 15] = "MAXLOC",
};

static struct predefined {
    MPI_Datatype handle;
    struct layout layout;
    char element[8];
    rte_kernel kernels[sizeof operations / sizeof *operations]; /* found on first use */
} predefined[PLACES];

/* The low byte numbers the basic types, and from 0 again the pairs, whose handles are negative. */
static inline struct predefined *place_of(MPI_Datatype datatype) {
    return &predefined[(uint32_t)(datatype + FIRST_PAIR * (datatype < 0)) % PLACES];
}

void rte_libmpi_predefine_type(int handle, const char *element) {
    struct predefined *it = place_of(handle);
    snprintf(it->element, sizeof it->element, "%s", element);
    if (library.bridge->layout(handle, &it->layout)) it->handle = handle;
}

const struct layout *layout_of(MPI_Datatype datatype, struct layout *room) {
    if (kind_of(datatype) != KIND_TYPE) return NULL;
    if (place_of(datatype)->handle == datatype) return &place_of(datatype)->layout;
    if (library.bridge && library.bridge->layout(datatype, room)) return room;
    return library.python_has_ended ? late_layout(datatype, room) : NULL;
}

/* The program's work on the default stream comes first. False means that the driver failed. */
static bool find_device(struct span *span) {
    return !rte_cuda_memory_of(span, &span->memory) &&
           !(span->memory && rte_cuda_wait(span->memory, RTE_CUDA_DEFAULT_STREAM));
}

bool span_of_items(const struct layout *layout, const void *buffer, int64_t offset, MPI_Count count,
                   struct span *span) {
    int64_t size;
    if (!layout || !layout->is_committed || count < 0 || buffer == MPI_IN_PLACE ||
        __builtin_mul_overflow(count, layout->size, &size))
        return false;
    char *base = rte_displaced(buffer, offset), *first = rte_displaced(base, layout->true_lb);
    *span = layout->shape ? (struct span){.base = base, .shape = layout->shape, .size = size}
                          : rte_plain(first, size);
    if (!size) return true;
    return (uintptr_t)first >= LOWEST_ADDRESS && (!rte_cuda_is_loaded() || find_device(span));
}

bool span_of(const void *buffer, MPI_Count count, MPI_Datatype datatype, struct span *span) {
    struct layout room;
    return span_of_items(layout_of(datatype, &room), buffer, 0, count, span);
}

int refuse_items(CALL, MPI_Comm comm, MPI_Count count, MPI_Datatype datatype) {
    struct layout room;
    const struct layout *layout = layout_of(datatype, &room);
    if (!layout || !layout->is_committed)
        return fail(call, comm, MPI_ERR_TYPE, "it is not a committed datatype");
    if (count < 0) return fail(call, comm, MPI_ERR_COUNT, "count is %lld", count);
    return fail(call, comm, MPI_ERR_BUFFER, "it is NULL or MPI_IN_PLACE");
}

rte_kernel kernel_of(MPI_Op op, MPI_Datatype datatype) {
    struct predefined *it = place_of(datatype);
    if (op < MPI_MAX || op > MPI_MAXLOC || it->handle != datatype) return NULL;
    rte_kernel kernel = load_relaxed(&it->kernels[op & 15]);
    if (!kernel) {
        kernel = rte_find_kernel(operations[op & 15], it->element);
        store_relaxed(&it->kernels[op & 15], kernel);
    }
    return kernel;
}

/* ---- Questions ---- */

bool is_named(MPI_Datatype datatype, int *combiner) {
    if (!datatype || place_of(datatype)->handle != datatype) return false;
    *combiner = MPI_COMBINER_NAMED;
    return true;
}

int size_of_type(CALL, MPI_Datatype datatype, MPI_Count *size) {
    struct layout room;
    const struct layout *layout = layout_of(datatype, &room);
    return layout ? DONE(*size = layout->size) : DECLINED;
}

int extent_of_type(CALL, MPI_Datatype datatype, MPI_Count *lb, MPI_Count *extent) {
    struct layout room;
    const struct layout *layout = layout_of(datatype, &room);
    return layout ? DONE((*lb = layout->lb, *extent = layout->extent)) : DECLINED;
}

int count_items(CALL, const MPI_Status *status, MPI_Datatype datatype, MPI_Count *count) {
    MPI_Count item;
    if (status == MPI_STATUS_IGNORE || size_of_type(call, datatype, &item) || !item)
        return DECLINED;
    int64_t high = (uint32_t)status->count_hi_and_cancelled >> 1;
    int64_t size = high << 32 | (uint32_t)status->count_lo;
    return DONE(*count = size % item ? MPI_UNDEFINED : size / item);
}

/* ---- Packing, which some solvers do for each number ---- */

int packed_size(CALL, MPI_Count count, MPI_Datatype datatype, MPI_Comm comm, MPI_Count *size) {
    if (count < 0 || !communicator_of(comm) || size_of_type(call, datatype, size)) return DECLINED;
    return DONE(*size *= count);
}

static int move_packed(CALL, const void *items, MPI_Count count, MPI_Datatype datatype,
                       const void *packed, MPI_Count room, MPI_Count *position, MPI_Comm comm,
                       bool packs) {
    struct span data, bytes;
    current_phase(call);
    if (!communicator_of(comm)) return fail(call, comm, MPI_ERR_COMM, "it cannot be used");
    if (*position < 0) return fail(call, comm, MPI_ERR_ARG, "position is %lld", *position);
    if (!span_of(items, count, datatype, &data) ||
        !span_of_items(layout_of(MPI_BYTE, NULL), packed, *position, data.size, &bytes))
        return refuse_items(call, comm, count, datatype);
    if (data.size > room - *position)
        return fail(call, comm, MPI_ERR_TRUNCATE,
                    "%lld bytes from position %lld on do not fit in %lld", (MPI_Count)data.size,
                    *position, room);
    rte_copy(packs ? &data : &bytes, packs ? &bytes : &data);
    return DONE(*position += data.size);
}

int pack_items(CALL, const void *items, MPI_Count count, MPI_Datatype datatype, void *packed,
               MPI_Count room, MPI_Count *position, MPI_Comm comm) {
    return move_packed(call, items, count, datatype, packed, room, position, comm, true);
}

int unpack_items(CALL, const void *packed, MPI_Count room, MPI_Count *position, void *items,
                 MPI_Count count, MPI_Datatype datatype, MPI_Comm comm) {
    return move_packed(call, items, count, datatype, packed, room, position, comm, false);
}

int reduce_locally(CALL, const void *in, void *inout, MPI_Count count, MPI_Datatype datatype,
                   MPI_Op op) {
    struct span left, right;
    rte_kernel kernel = kernel_of(op, datatype);
    if (!kernel || !span_of(in, count, datatype, &left) ||
        !span_of(inout, count, datatype, &right) || !rte_is_plain(&left) || !rte_is_plain(&right))
        return DECLINED;
    kernel(right.base, left.base, right.base, right.size);
    return MPI_SUCCESS;
}
