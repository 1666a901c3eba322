/* Lists where a span's bytes lie, for memory that the CPU cannot pack by itself. */
#include "../state.h"
#include "memory.h"

struct walk {
    void (*visit)(const struct stretches *stretches, void *argument);
    void *argument;
    int64_t offset;
};

static void report(struct walk *walk, char *base, int64_t stride, int64_t length, int64_t count) {
    walk->visit(&(struct stretches){base, stride, length, count, walk->offset}, walk->argument);
    walk->offset += length * count;
}

/* A negative `skip` reaches the pieces before the first. */
static void walk_pieces(struct walk *walk, struct run run, char *base, int64_t skip, int64_t size) {
    for (int64_t step; size; skip += step, size -= step) {
        int64_t number = skip / run.length - (skip % run.length < 0);
        int64_t within = skip - number * run.length;
        char *piece = rte_displaced(base, run.offset + number * run.stride);
        step = MIN(size, run.length - within);
        if (run.piece) {
            const struct run *inner = rte_run_holding(run.piece, within);
            step = MIN(step, inner->before + inner->count * inner->length - within);
            walk_pieces(walk, *inner, piece, within - inner->before, step);
        } else if (step == run.length) {
            step = size / run.length * run.length;
            report(walk, piece, run.stride, run.length, step / run.length);
        } else {
            report(walk, rte_displaced(piece, within), 0, step, 1);
        }
    }
}

void memory_walk(const struct span *span, int64_t offset, int64_t size,
                 void (*visit)(const struct stretches *stretches, void *argument), void *argument) {
    struct walk walk = {visit, argument, 0};
    struct shape *shape = span->shape;
    if (size <= 0) return;
    if (!shape) {
        report(&walk, rte_displaced(span->base, offset), 0, size, 1);
        return;
    }
    struct run elements = {.stride = shape->extent, .length = shape->size, .piece = shape};
    if (shape->count == 1 && shape->runs->count == 1 && !shape->runs->piece) {
        elements.offset = shape->runs->offset;
        elements.piece = NULL;
    }
    walk_pieces(&walk, elements, span->base, span->skip + offset, size);
}
