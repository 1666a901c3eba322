#include "engine.h"

#include <stdint.h>
#include <string.h>

/* The loader picks the widest form that the processor has, so one build runs on any x86-64. */
#if defined(__x86_64__) && defined(__GLIBC__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif
#define PLAIN

#if defined(__clang__) /* its pragma would also demand vectors, for types that have none */
#define INDEPENDENT_TURNS
#else
#define INDEPENDENT_TURNS _Pragma("GCC ivdep")
#endif

#define ELEMENT(name, type) typedef type name __attribute__((aligned(1), may_alias));
#define PAIR(name, type, index_type) \
    typedef struct __attribute__((packed, may_alias)) { type value; index_type index; } name;

ELEMENT(i1, int8_t) ELEMENT(i2, int16_t) ELEMENT(i4, int32_t) ELEMENT(i8, int64_t)
ELEMENT(u1, uint8_t) ELEMENT(u2, uint16_t) ELEMENT(u4, uint32_t) ELEMENT(u8, uint64_t)
ELEMENT(f4, float) ELEMENT(f8, double) ELEMENT(f16, long double)
ELEMENT(c8, float _Complex) ELEMENT(c16, double _Complex) ELEMENT(c32, long double _Complex)
ELEMENT(b1, uint8_t)
PAIR(i2_i4, short, int) PAIR(i4_i4, int, int) PAIR(i8_i4, long, int)
PAIR(f4_i4, float, int) PAIR(f8_i4, double, int) PAIR(f16_i4, long double, int)
PAIR(f4_f4, float, float) PAIR(f8_f8, double, double) /* Fortran's */

#define SUM(a, b) a + b
#define PROD(a, b) a * b
#define MAX(a, b) a > b ? a : b
#define MIN(a, b) a < b ? a : b
#define LAND(a, b) (a != 0) & (b != 0)
#define LOR(a, b) (a != 0) | (b != 0)
#define LXOR(a, b) (a != 0) ^ (b != 0)
#define BAND(a, b) a & b
#define BOR(a, b) a | b
#define BXOR(a, b) a ^ b
#define MAXLOC(a, b) a.value > b.value || (a.value == b.value && a.index < b.index) ? a : b
#define MINLOC(a, b) a.value < b.value || (a.value == b.value && a.index < b.index) ? a : b

/* Each family applies X to its operations. */
#define ARITHMETIC(X, T, form) X(SUM, T, form) X(PROD, T, form)
#define ORDER(X, T, form) X(MAX, T, form) X(MIN, T, form)
#define LOGIC(X, T) X(LAND, T, PLAIN) X(LOR, T, PLAIN) X(LXOR, T, PLAIN)
#define BITS(X, T) X(BAND, T, PLAIN) X(BOR, T, PLAIN) X(BXOR, T, PLAIN)
#define REAL(X, T, form) ARITHMETIC(X, T, form) ORDER(X, T, form)
#define INTEGER(X, T) REAL(X, T, VECTORISED) LOGIC(X, T) BITS(X, T)
#define LOCATION(X, T) X(MAXLOC, T, PLAIN) X(MINLOC, T, PLAIN)

#ifdef __FLT16_MAX__
ELEMENT(f2, _Float16)
#define HALF(X) REAL(X, f2, PLAIN)
#else
#define HALF(X)
#endif

/* bfloat16 is the upper half of a float. Results round to the nearest, and ties to even. */
ELEMENT(E2, uint16_t)
typedef union { uint32_t bits; float value; } Single;
static inline float widen(uint16_t half) { return (Single){.bits = (uint32_t)half << 16}.value; }
static inline uint16_t narrow(float value) {
    uint32_t bits = (Single){.value = value}.bits;
    return (value != value ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
#define BFLOAT(X) REAL(X, E2, VECTORISED)

#define EVERY_KERNEL(X)                                                              \
    INTEGER(X, i1) INTEGER(X, i2) INTEGER(X, i4) INTEGER(X, i8)                      \
    INTEGER(X, u1) INTEGER(X, u2) INTEGER(X, u4) INTEGER(X, u8)                      \
    HALF(X) REAL(X, f4, VECTORISED) REAL(X, f8, VECTORISED) REAL(X, f16, PLAIN)     \
    ARITHMETIC(X, c8, PLAIN) ARITHMETIC(X, c16, PLAIN) ARITHMETIC(X, c32, PLAIN)  \
    LOGIC(X, b1)                                                                     \
    LOCATION(X, i2_i4) LOCATION(X, i4_i4) LOCATION(X, i8_i4)                         \
    LOCATION(X, f4_i4) LOCATION(X, f8_i4) LOCATION(X, f16_i4)                        \
    LOCATION(X, f4_f4) LOCATION(X, f8_f8)

#define KERNEL(name, T, form, result)                                                         \
    form static void name(void *target, const void *left, const void *right, size_t bytes) { \
        T *t = target;                                                                        \
        const T *l = left, *r = right;                                                        \
        INDEPENDENT_TURNS                                                                     \
        for (size_t i = 0; i < bytes / sizeof(T); i++) t[i] = result;                         \
    }
#define DEFINE(OP, T, form) KERNEL(OP##_##T, T, form, OP(l[i], r[i]))
#define DEFINE_WIDENED(OP, T, form) \
    KERNEL(OP##_##T, T, form, narrow(OP(widen(l[i]), widen(r[i]))))
EVERY_KERNEL(DEFINE)
BFLOAT(DEFINE_WIDENED)

#define ROW(OP, T, form) {#OP, #T, OP##_##T},
static const struct { const char *operation, *element; rte_kernel kernel; } table[] = {
    EVERY_KERNEL(ROW) BFLOAT(ROW)
};

rte_kernel rte_find_kernel(const char *operation, const char *element) {
    for (size_t i = 0; i < sizeof table / sizeof *table; i++)
        if (!strcmp(table[i].operation, operation) && !strcmp(table[i].element, element))
            return table[i].kernel;
    return NULL;
}
