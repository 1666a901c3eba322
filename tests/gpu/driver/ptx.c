/* Runs a PTX kernel, one thread after another. It knows straight-line code, branches and scalar
 * registers, and refuses the rest. With STAND_IN_PTX set, it saves each module there. */
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "stand_in.h"

enum { MOST = 128, ARGUMENT_BYTES = 4096 };

enum opcode {
    MOV, CVT, LD, ST, ADD, MUL, MAD, DIV, REM, SHL, SHR, AND, OR, XOR, SETP, SELP, BRA, RET
};
static const char *const opcodes[] = {"mov", "cvt",  "ld",   "st",  "add", "mul", "mad",
                                      "div", "rem",  "shl",  "shr", "and", "or",  "xor",
                                      "setp", "selp", "bra", "ret", NULL};
enum modifier { GT, LT, GE, NE, IS_NAN, WIDE, PARAM, LO, RN, NONE };
static const char *const modifiers[] = {"gt",   "lt",    "ge", "ne", "nan",
                                        "wide", "param", "lo", "rn", NULL};
enum { TID, NTID, CTAID, NCTAID, CTAID_Y, SPECIALS };
static const char *const specials[] = {"%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x", "%ctaid.y"};

struct type {
    char kind; /* b, u, s, f or p */
    int bits;
};

struct instruction {
    enum opcode opcode;
    enum modifier modifier;
    struct type type, source_type;
    int guard, operands[4]; /* slots; a guard of 0 is none */
    int offset; /* of an address */
};

/* Registers, constants, labels and parameters all have a slot. The last two hold their places. */
struct CUfunc_st {
    char entry[32], names[MOST][32];
    uint64_t values[MOST];
    bool is_known[MOST];
    int slots, length, parameters;
    size_t starts[MOST]; /* of each parameter, and then their end */
    struct instruction code[MOST];
};

/* ---- Reading ---- */

static int index_in(const char *const *words, const char *word) {
    for (int i = 0; words[i]; i++)
        if (!strcmp(words[i], word)) return i;
    return -1;
}

static int slot(CUfunction kernel, const char *name) {
    for (int i = 0; i < kernel->slots; i++)
        if (!strcmp(kernel->names[i], name)) return i;
    snprintf(kernel->names[kernel->slots], sizeof *kernel->names, "%s", name);
    kernel->is_known[kernel->slots] = '0' <= *name && *name <= '9';
    kernel->values[kernel->slots] = strtoull(name, NULL, 0);
    return kernel->slots++;
}

static void define(CUfunction kernel, const char *name, uint64_t value) {
    int index = slot(kernel, name);
    kernel->is_known[index] = true;
    kernel->values[index] = value;
}

static bool read_type(const char *word, struct type *type) {
    *type = (struct type){*word, strcmp(word, "pred") ? atoi(word + 1) : 1};
    return strchr("busfp", type->kind) && type->bits;
}

static bool read_parameter(CUfunction kernel, char *text) {
    char name[32];
    size_t size = 8, start = kernel->starts[kernel->parameters];
    if (sscanf(text, " .param .align 8 .b8 %31[^[][%zu]", name, &size) != 2 &&
        sscanf(text, " .param .u64 %31s", name) != 1)
        return false;
    define(kernel, name, start);
    return (kernel->starts[++kernel->parameters] = start + size) <= ARGUMENT_BYTES;
}

static bool read_statement(CUfunction kernel, char *text) {
    static const char gaps[] = " \n,[]";
    char *rest, *word = strtok_r(text, gaps, &rest), *parts;
    struct instruction made = {.modifier = NONE};
    if (word && strchr(word, ':')) {
        define(kernel, strsep(&word, ":"), kernel->length);
        word = strtok_r(NULL, gaps, &rest);
    }
    if (!word || !strcmp(word, "}")) return true;
    if (!strcmp(word, ".reg")) {
        strtok_r(NULL, gaps, &rest);
        while ((word = strtok_r(NULL, gaps, &rest))) define(kernel, word, 0xDEADBEEFDEADBEEF);
        return true;
    }
    if (*word == '@') {
        made.guard = slot(kernel, word + 1);
        word = strtok_r(NULL, gaps, &rest);
    }
    if ((int)(made.opcode = index_in(opcodes, strtok_r(word, ".", &parts))) < 0) return false;
    while ((word = strtok_r(NULL, ".", &parts)))
        if (index_in(modifiers, word) >= 0)
            made.modifier = index_in(modifiers, word);
        else if (!read_type(word, made.type.kind ? &made.source_type : &made.type))
            return false;
    for (int i = 0; i < 4 && (word = strtok_r(NULL, gaps, &rest)); i++) {
        made.operands[i] = slot(kernel, strsep(&word, "+"));
        if (word) made.offset = atoi(word);
    }
    kernel->code[kernel->length++] = made;
    return kernel->length < MOST && kernel->slots < MOST - 4;
}

static bool read_module(CUfunction kernel, char *text) {
    char *header = strstr(text, ".entry"), *body = header ? strchr(header, '{') : NULL;
    if (!body || sscanf(header, ".entry %31[^(]", kernel->entry) != 1) return false;
    for (int i = 0; i < SPECIALS; i++) define(kernel, specials[i], 0);
    strsep(&header, "(");
    for (char *list = strsep(&header, ")"), *each; (each = strsep(&list, ","));)
        if (!read_parameter(kernel, each)) return false;
    body++;
    for (char *each; (each = strsep(&body, ";"));)
        if (!read_statement(kernel, each)) return false;
    return !memchr(kernel->is_known, false, kernel->slots);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    CALL_IN_CONTEXT;
    static int saved;
    char *text = strdup(image), path[4096];
    if (getenv("STAND_IN_PTX")) {
        snprintf(path, sizeof path, "%s/%d-%d.ptx", getenv("STAND_IN_PTX"), getpid(), saved++);
        FILE *file = fopen(path, "w");
        fputs(text, file);
        fclose(file);
    }
    *module = calloc(1, sizeof(struct CUfunc_st));
    bool is_valid = read_module((CUfunction)*module, text);
    free(text);
    return is_valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_PTX;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    CALL_IN_CONTEXT;
    *function = (CUfunction)module;
    return strcmp((*function)->entry, name) ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}

/* ---- Running ---- */

struct launch {
    CUfunction kernel;
    unsigned blocks, rows, threads;
    char arguments[ARGUMENT_BYTES];
};

union real {
    uint64_t bits;
    _Float16 f16;
    float f32;
    double f64;
};

static inline uint64_t extend(uint64_t value, struct type type) {
    int unused = 64 - type.bits;
    return type.kind == 's' ? (uint64_t)((int64_t)(value << unused) >> unused)
                            : value << unused >> unused;
}

static inline double to_real(uint64_t bits, struct type type) {
    union real real = {bits};
    return type.bits == 16 ? real.f16 : type.bits == 32 ? real.f32 : real.f64;
}

/* A double has room for the exact result's digits that matter. A GPU keeps no NaN's payload. */
static inline uint64_t from_real(double value, struct type type) {
    union real real = {0};
    if (isnan(value)) return UINT64_MAX >> (65 - type.bits);
    if (type.bits == 16) real.f16 = value;
    if (type.bits == 32) real.f32 = value;
    if (type.bits == 64) real.f64 = value;
    return real.bits;
}

static bool compare(uint64_t a, uint64_t b, struct type type, enum modifier how) {
#define HOLDS(x, y) (how == GT ? x > y : how == LT ? x < y : how == GE ? x >= y : x < y || x > y)
    if (type.kind == 's') return HOLDS((int64_t)a, (int64_t)b);
    if (type.kind != 'f') return HOLDS(a, b);
    double x = to_real(a, type), y = to_real(b, type);
    return how == IS_NAN ? isunordered(x, y) : HOLDS(x, y);
}

static CUresult access_memory(const struct instruction *at, uint64_t *slots, char *arguments) {
    bool stores = at->opcode == ST;
    uint64_t address = slots[at->operands[!stores]] + at->offset, value = 0;
    size_t size = at->type.bits / 8;
    char *bytes = at->modifier != PARAM      ? device_bytes(address, size)
                  : address < ARGUMENT_BYTES ? arguments + address
                                             : NULL;
    if (!bytes) return CUDA_ERROR_ILLEGAL_ADDRESS;
    if (address % size) return CUDA_ERROR_MISALIGNED_ADDRESS;
    memcpy(stores ? bytes : (char *)&value, stores ? (char *)&slots[at->operands[1]] : bytes, size);
    if (!stores) slots[at->operands[0]] = extend(value, at->type);
    return CUDA_SUCCESS;
}

static CUresult run_thread(struct launch *launch, uint64_t *slots) {
    CUfunction kernel = launch->kernel;
    for (int next = 0; next < kernel->length;) {
        const struct instruction *at = &kernel->code[next++];
        if (at->guard && !slots[at->guard]) continue;
        if (at->opcode == RET) break;
        if (at->opcode == BRA) {
            next = slots[at->operands[0]];
            continue;
        }
        struct type type = at->type;
        uint64_t *result = &slots[at->operands[0]], whole = slots[at->operands[1]];
        uint64_t a = extend(whole, type), b = extend(slots[at->operands[2]], type);
        uint64_t c = slots[at->operands[3]];
        bool is_real = type.kind == 'f';
        CUresult fault;
        switch (at->opcode) {
        case LD:
        case ST:
            if ((fault = access_memory(at, slots, launch->arguments))) return fault;
            continue;
        case SETP: *result = compare(a, b, type, at->modifier); continue;
        case MOV: *result = a; break;
        case CVT:
            *result = is_real ? from_real(to_real(whole, at->source_type), type)
                              : extend(whole, at->source_type);
            break;
        case ADD:
            *result = is_real ? from_real(to_real(a, type) + to_real(b, type), type) : a + b;
            break;
        case MUL:
            *result = is_real ? from_real(to_real(a, type) * to_real(b, type), type) : a * b;
            break;
        case MAD: *result = a * b + c; break;
        case DIV: *result = a / b; break;
        case REM: *result = a % b; break;
        case SHL: *result = a << b; break;
        case SHR: *result = a >> b; break;
        case AND: *result = a & b; break;
        case OR: *result = a | b; break;
        case XOR: *result = a ^ b; break;
        case SELP: *result = c ? a : b; break;
        default: return CUDA_ERROR_ILLEGAL_INSTRUCTION;
        }
        if (at->modifier != WIDE) *result = extend(*result, type);
    }
    return CUDA_SUCCESS;
}

/* Threads go from the last to the first, since no order is promised. */
static CUresult run_grid(void *argument) {
    struct launch *launch = argument;
    uint64_t slots[MOST];
    CUresult fault = CUDA_SUCCESS;
    memcpy(slots, launch->kernel->values, sizeof slots);
    slots[NTID] = launch->threads;
    slots[NCTAID] = launch->blocks;
    for (slots[CTAID_Y] = launch->rows; slots[CTAID_Y]--;)
        for (slots[CTAID] = launch->blocks; slots[CTAID]--;)
            for (slots[TID] = launch->threads; slots[TID]-- && !fault;)
                fault = run_thread(launch, slots);
    return fault;
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned rows, unsigned layers,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                        CUstream stream, void **arguments, void **extra) {
    CALL_IN_CONTEXT;
    NEED(blocks && rows && rows < 65536 && threads && threads <= 1024);
    NEED(layers == 1 && threads_y == 1 && threads_z == 1 && !shared && !extra);
    struct launch *launch = malloc(sizeof *launch);
    *launch = (struct launch){kernel, blocks, rows, threads, {0}};
    for (int i = 0; i < kernel->parameters; i++)
        memcpy(launch->arguments + kernel->starts[i], arguments[i],
               kernel->starts[i + 1] - kernel->starts[i]);
    return enqueue(stream, run_grid, launch);
}
