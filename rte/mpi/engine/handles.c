/* The table of handles. As in MPICH, a handle has 2 bits that tell a predefined one from others,
 * 4 for the kind of object, and 26 for a serial number, whose low bits index the table.
 *
 * Those who change the table take turns. libmpi's threads read it meanwhile, with no lock. */
#include "handles.h"

#include <stdlib.h>

#include "atomics.h"
#include "c_library.h"

#define MADE_AT_RUN_TIME 0xC0000000u
#define SERIAL_BITS 0x03FFFFFFu

enum { PREDEFINED_BITS = 8, MOST_PREDEFINED = 192, FIRST_CAPACITY = 64 };

struct entry {
    uint32_t handle; /* 0 in a free entry */
    void *object;
};

struct table {
    uint32_t capacity;
    struct table *former; /* a reader may still be in it */
    struct entry entries[];
};

static struct entry predefined[1 << PREDEFINED_BITS];
static struct table *table;
static uint32_t predefined_count, used, serial;

static struct entry *entry_for(struct table *within, uint32_t handle) {
    return &within->entries[handle & (within->capacity - 1)];
}

/* Its own entry, or the free one that it would get. */
static struct entry *predefined_entry_for(uint32_t handle) {
    for (uint32_t at = handle * 0x9E3779B1u >> (32 - PREDEFINED_BITS);; at++) {
        struct entry *entry = &predefined[at % (1 << PREDEFINED_BITS)];
        uint32_t found = load_acquire(&entry->handle);
        if (!found || found == handle) return entry;
    }
}

static void fill(struct entry *entry, uint32_t handle, void *object) {
    entry->object = object;
    store_release(&entry->handle, handle);
}

/* Handles that differ in their low bits still do with one bit more, so none collide. */
static bool grow(void) {
    uint32_t capacity = table ? 2 * table->capacity : FIRST_CAPACITY;
    if (capacity - 1 > SERIAL_BITS) return false;
    struct table *larger = calloc(1, sizeof *larger + capacity * sizeof(struct entry));
    if (!larger) return false;
    larger->capacity = capacity;
    larger->former = table;
    for (uint32_t i = 0; table && i < table->capacity; i++)
        if (table->entries[i].handle)
            *entry_for(larger, table->entries[i].handle) = table->entries[i];
    store_release(&table, larger);
    return true;
}

bool rte_handle_predefine(uint32_t handle, void *object) {
    if (predefined_count == MOST_PREDEFINED) return false;
    predefined_count++;
    fill(predefined_entry_for(handle), handle, object);
    return true;
}

uint32_t rte_handle_add(uint32_t null, void *object) {
    if ((!table || 2 * used >= table->capacity) && !grow()) return 0;
    do serial = (serial + 1) & SERIAL_BITS;
    while (entry_for(table, serial)->handle);
    uint32_t handle = MADE_AT_RUN_TIME | null | serial;
    fill(entry_for(table, handle), handle, object);
    used++;
    return handle;
}

static struct entry *find(uint32_t handle) {
    struct table *current = load_acquire(&table);
    bool is_predefined = (handle & MADE_AT_RUN_TIME) != MADE_AT_RUN_TIME;
    if (!handle || !(is_predefined || current)) return NULL;
    struct entry *entry = is_predefined ? predefined_entry_for(handle) : entry_for(current, handle);
    return load_acquire(&entry->handle) == handle ? entry : NULL;
}

void *rte_handle_object(uint32_t handle) {
    struct entry *entry = find(handle);
    return entry ? entry->object : NULL;
}

void rte_handle_remove(uint32_t handle) {
    struct entry *entry = handle >= MADE_AT_RUN_TIME ? find(handle) : NULL;
    if (!entry) return;
    store_release(&entry->handle, 0);
    used--;
}

uint32_t rte_next_handle(uint32_t *cursor) {
    while (table && *cursor < table->capacity)
        if (table->entries[(*cursor)++].handle) return table->entries[*cursor - 1].handle;
    return 0;
}

struct c_call *rte_c_call(void) {
    static _Thread_local struct c_call current;
    return &current;
}
