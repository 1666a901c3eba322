/* Packing and reductions on the device. Each kernel is written as PTX when it is first wanted, and
 * the driver compiles that for whatever GPU there is. */
#include <stdio.h>
#include <string.h>

#include "device.h"

enum { THREADS = 256, MOST_BLOCKS = 1024, LONGEST_PTX = 2048 };

#define PROLOGUE ".version 6.0\n.target sm_50\n.address_size 64\n"

/* Sets i to the thread's number along x, and step to the count of those threads. */
#define NUMBER_THREADS                                                   \
    ".reg .b32 block, blocks, threads, thread;\n"                        \
    ".reg .b64 i, step;\n"                                               \
    ".reg .pred p;\n"                                                    \
    "mov.u32 block, %%ctaid.x;\n mov.u32 blocks, %%nctaid.x;\n"          \
    "mov.u32 threads, %%ntid.x;\n mov.u32 thread, %%tid.x;\n"            \
    "cvt.u64.u32 i, thread;\n mad.wide.u32 i, block, threads, i;\n"      \
    "mul.wide.u32 step, blocks, threads;\n"

struct compiled {
    uintptr_t key; /* the host's kernel for the same reduction, or the width that it moves */
    cu_function function; /* NULL if the device has none */
    int width; /* of an element */
    struct compiled *next;
};

static struct compiled *find(struct device *device, uintptr_t key) {
    struct compiled *compiled = device->compiled;
    while (compiled && compiled->key != key) compiled = compiled->next;
    return compiled;
}

static struct compiled *compile(struct device *device, uintptr_t key, int width, const char *ptx) {
    struct compiled *compiled = rte_allocate(sizeof *compiled);
    *compiled = (struct compiled){key, NULL, width, device->compiled};
    if (ptx) {
        cu_module module;
        MUST(cuModuleLoadData, &module, ptx);
        MUST(cuModuleGetFunction, &compiled->function, module, "rte_kernel");
    }
    return device->compiled = compiled;
}

static void launch(struct device *device, const struct compiled *compiled, int64_t bytes, int rows,
                   void **arguments) {
    int64_t blocks = MIN((bytes / compiled->width + THREADS - 1) / THREADS, MOST_BLOCKS);
    MUST(cuLaunchKernel, compiled->function, blocks, rows, 1, THREADS, 1, 1, 0, device->stream,
         arguments, NULL);
}

/* ---- Packing: each row of the grid takes one move from a table, the kernel's argument ---- */

struct move {
    char *source, *target;
    int64_t source_stride, target_stride, length, size;
};

enum { MOVES = 80 }; /* arguments may have 4 KiB */

struct batch {
    struct move moves[MOVES];
    int count;
    int64_t largest;
    uintptr_t bits; /* of every address and length, which tell the widest unit that fits them all */
    struct device *device;
    char *packed;
    bool packing;
};

static const struct compiled *mover(struct device *device, int width) {
    char ptx[LONGEST_PTX];
    struct compiled *known = find(device, width);
    if (known) return known;
    snprintf(ptx, sizeof ptx,
             PROLOGUE ".visible .entry rte_kernel(.param .align 8 .b8 moves[%zu]) {\n"
             NUMBER_THREADS
             ".reg .b32 row;\n"
             ".reg .b64 move, source, target, source_stride, target_stride, length, size;\n"
             ".reg .b64 piece, within, at, value;\n"
             "mov.u32 row, %%ctaid.y;\n mov.u64 move, moves;\n"
             "mad.wide.u32 move, row, %zu, move;\n"
             "ld.param.u64 source, [move];\n ld.param.u64 target, [move+8];\n"
             "ld.param.u64 source_stride, [move+16];\n ld.param.u64 target_stride, [move+24];\n"
             "ld.param.u64 length, [move+32];\n ld.param.u64 size, [move+40];\n"
             "mul.lo.u64 i, i, %d;\n mul.lo.u64 step, step, %d;\n"
             "again:\n"
             "setp.ge.u64 p, i, size;\n @p ret;\n"
             "div.u64 piece, i, length;\n rem.u64 within, i, length;\n"
             "mad.lo.u64 at, piece, source_stride, source;\n add.u64 at, at, within;\n"
             "ld.u%d value, [at];\n"
             "mad.lo.u64 at, piece, target_stride, target;\n add.u64 at, at, within;\n"
             "st.u%d [at], value;\n"
             "add.u64 i, i, step;\n bra again;\n}\n",
             MOVES * sizeof(struct move), sizeof(struct move), width, width, 8 * width, 8 * width);
    return compile(device, width, width, ptx);
}

static void launch_moves(struct batch *batch) {
    uintptr_t bits = batch->bits | sizeof(uint64_t);
    if (!batch->count) return;
    launch(batch->device, mover(batch->device, bits & -bits), batch->largest, batch->count,
           (void *[]){batch->moves});
    batch->count = 0;
    batch->largest = 0;
    batch->bits = 0;
}

static void add_move(const struct stretches *stretches, void *argument) {
    struct batch *batch = argument;
    char *packed = batch->packed + stretches->offset;
    int64_t length = stretches->length, stride = stretches->stride;
    int64_t size = length * stretches->count;
    batch->moves[batch->count++] =
        batch->packing ? (struct move){stretches->base, packed, stride, length, length, size}
                       : (struct move){packed, stretches->base, length, stride, length, size};
    batch->bits |= (uintptr_t)stretches->base | (uintptr_t)packed | stride | length;
    batch->largest = MAX(batch->largest, size);
    if (batch->count == MOVES) launch_moves(batch);
}

void kernels_move(const struct span *span, int64_t offset, char *packed, int64_t size,
                  bool packing) {
    struct batch batch = {.device = device_of(span), .packed = packed, .packing = packing};
    memory_walk(span, offset, size, add_move, &batch);
    launch_moves(&batch);
}

/* ---- Reductions, which give the same bits as the host's but for the payload of a NaN ---- */

static const struct element {
    const char *name; /* as rte_find_kernel knows it */
    int width;
    const char *stored, *computed; /* PTX's types */
    const char *widen, *narrow; /* the first for a and b, the second for the result, in a */
} elements[] = {
    {"i1", 1, "s8", "s32", "", ""},   {"u1", 1, "u8", "u32", "", ""},
    {"i2", 2, "s16", "s32", "", ""},  {"u2", 2, "u16", "u32", "", ""},
    {"i4", 4, "s32", "s32", "", ""},  {"u4", 4, "u32", "u32", "", ""},
    {"i8", 8, "s64", "s64", "", ""},  {"u8", 8, "u64", "u64", "", ""},
    {"f4", 4, "f32", "f32", "", ""},  {"f8", 8, "f64", "f64", "", ""},
    {"c8", 4, "f32", "f32", "", ""},  {"c16", 8, "f64", "f64", "", ""}, /* only their sum */
    {"b1", 1, "u8", "u32", "", ""},
    {"f2", 2, "u16", "f32",
     "cvt.u16.u32 half, a;\n cvt.f32.f16 a, half;\n cvt.u16.u32 half, b;\n cvt.f32.f16 b, half;\n",
     "cvt.rn.f16.f32 half, a;\n cvt.u32.u16 a, half;\n"},
    {"E2", 2, "u16", "f32", "shl.b32 a, a, 16;\n shl.b32 b, b, 16;\n", /* ties go to even */
     "setp.nan.f32 p, a, a;\n shr.u32 b, a, 16;\n and.b32 b, b, 1;\n add.u32 b, b, 32767;\n"
     "add.u32 b, b, a;\n or.b32 a, a, 4194304;\n selp.b32 a, a, b, p;\n shr.u32 a, a, 16;\n"},
};

/* In these, T stands for the type that is computed in, and B for its bits. */
#define CHOOSE(comparison) "setp." comparison ".T p, a, b;\n selp.B a, a, b, p;\n"
#define LOGIC(gate) \
    "setp.ne.T p, a, 0;\n setp.ne.T q, b, 0;\n" gate ".pred p, p, q;\n selp.B a, 1, 0, p;\n"

static const struct operation {
    const char *name, *on_integers, *on_reals;
} operations[] = {
    {"SUM", "add.T a, a, b;\n", "add.rn.T a, a, b;\n"},
    {"PROD", "mul.lo.T a, a, b;\n", "mul.rn.T a, a, b;\n"},
    {"MAX", CHOOSE("gt"), CHOOSE("gt")},
    {"MIN", CHOOSE("lt"), CHOOSE("lt")},
    {"LAND", LOGIC("and"), NULL},
    {"LOR", LOGIC("or"), NULL},
    {"LXOR", LOGIC("xor"), NULL},
    {"BAND", "and.B a, a, b;\n", NULL},
    {"BOR", "or.B a, a, b;\n", NULL},
    {"BXOR", "xor.B a, a, b;\n", NULL},
};

static void write_reduction(char *ptx, const struct operation *operation,
                            const struct element *element) {
    const char *type = element->computed, *bits = type + 1;
    char combine[LONGEST_PTX / 8], *end = combine;
    for (const char *at = *type == 'f' ? operation->on_reals : operation->on_integers; *at; at++)
        end += *at == 'T'   ? sprintf(end, "%s", type)
               : *at == 'B' ? sprintf(end, "b%s", bits)
                            : sprintf(end, "%c", *at);
    snprintf(ptx, LONGEST_PTX,
             PROLOGUE ".visible .entry rte_kernel(.param .u64 the_target, .param .u64 the_left,\n"
             " .param .u64 the_right, .param .u64 the_size) {\n" NUMBER_THREADS
             ".reg .b64 target, left, right, size, at;\n"
             ".reg .b%s a, b;\n .reg .b16 half;\n .reg .pred q;\n"
             "ld.param.u64 target, [the_target];\n ld.param.u64 left, [the_left];\n"
             "ld.param.u64 right, [the_right];\n ld.param.u64 size, [the_size];\n"
             "mul.lo.u64 i, i, %d;\n mul.lo.u64 step, step, %d;\n"
             "again:\n"
             "setp.ge.u64 p, i, size;\n @p ret;\n"
             "add.u64 at, left, i;\n ld.%s a, [at];\n"
             "add.u64 at, right, i;\n ld.%s b, [at];\n"
             "%s%s%s"
             "add.u64 at, target, i;\n st.%s [at], a;\n"
             "add.u64 i, i, step;\n bra again;\n}\n",
             bits, element->width, element->width, element->stored, element->stored, element->widen,
             combine, element->narrow, element->stored);
}

static const struct compiled *reducer(struct device *device, rte_kernel kernel) {
    char ptx[LONGEST_PTX];
    struct compiled *known = find(device, (uintptr_t)kernel);
    if (known) return known;
    for (size_t i = 0; i < sizeof elements / sizeof *elements; i++) {
        size_t count = elements[i].name[0] == 'c' ? 1 : sizeof operations / sizeof *operations;
        for (size_t j = 0; j < count; j++)
            if (rte_find_kernel(operations[j].name, elements[i].name) == kernel) {
                write_reduction(ptx, &operations[j], &elements[i]);
                return compile(device, (uintptr_t)kernel, elements[i].width, ptx);
            }
    }
    return compile(device, (uintptr_t)kernel, 0, NULL);
}

bool kernels_reduce(rte_kernel kernel, const struct span *target, const struct span *left,
                    const struct span *right) {
    const struct compiled *compiled = reducer(device_of(target), kernel);
    char *bases[] = {target->base, left->base, right->base};
    uintptr_t bits = (uintptr_t)bases[0] | (uintptr_t)bases[1] | (uintptr_t)bases[2];
    int64_t size = target->size;
    if (!compiled->function || bits % compiled->width) return false;
    launch(device_of(target), compiled, size, 1, (void *[]){bases, bases + 1, bases + 2, &size});
    return true;
}
