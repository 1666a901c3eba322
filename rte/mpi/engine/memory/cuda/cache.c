/* Device memory that is slow to get and is kept for the next call: mappings of peers' allocations,
 * and scratch of our own.
 *
 * A mapping keeps the allocation alive after its owner has freed it, and nobody is told of a free.
 * So a thread lets go of whatever has been idle for a moment, even while the program computes. A
 * loop that is slower than that does not notice the cost of getting it again.
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "device.h"

#define LONGEST_IDLE 0.25 /* seconds */

enum { ENTRIES = 64, LEAST_SCRATCH = 2 * 1024 * 1024 };

struct entry {
    struct device *device; /* NULL: the entry is free */
    char *address; /* NULL: it could not be mapped */
    double used_at;
    struct peer *owner; /* NULL for scratch */
    uint64_t allocation, start; /* as the owner knows it */
    int64_t size;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entry entries[ENTRIES];
static bool is_sweeping, is_exiting;
static pid_t process;

/* The context may have been reset, and then the memory has gone with it. */
static void release(struct entry *entry) {
    struct device *device = entry->device;
    unsigned long long id;
    entry->device = NULL;
    if (!device || !entry->address || driver.cuCtxGetId(device->context, &id) || id != device->id)
        return;
    device_enter(device);
    (entry->owner ? driver.cuIpcCloseMemHandle : driver.cuMemFree)(entry->address);
    device_leave(device);
}

/* ---- The thread, which runs while there are entries ---- */

static void *sweep(void *unused) {
    for (bool has_entries = true; has_entries;) {
        usleep(LONGEST_IDLE * 1e6);
        pthread_mutex_lock(&lock);
        has_entries = false;
        for (struct entry *entry = entries; entry < entries + ENTRIES && !is_exiting; entry++) {
            if (clock_now() - entry->used_at >= LONGEST_IDLE) release(entry);
            has_entries |= entry->device != NULL;
        }
        is_sweeping = has_entries;
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

/* It must not call the driver while that shuts down. */
static void stop_sweeping(void) {
    if (getpid() != process) return;
    pthread_mutex_lock(&lock);
    is_exiting = true;
    pthread_mutex_unlock(&lock);
}

static void start_sweeping(void) {
    pthread_t thread;
    sigset_t all, before;
    if (!process) {
        process = getpid();
        atexit(stop_sweeping);
    }
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    is_sweeping = !pthread_create(&thread, NULL, sweep, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (is_sweeping) pthread_detach(thread);
}

/* Return a free entry, if need be in place of the one that was used longest ago. */
static struct entry *make_room(void) {
    struct entry *chosen = entries;
    for (struct entry *entry = entries; entry < entries + ENTRIES && chosen->device; entry++)
        if (!entry->device || entry->used_at < chosen->used_at) chosen = entry;
    release(chosen);
    if (!is_sweeping) start_sweeping();
    return chosen;
}

/* ---- Mappings ---- */

char *cache_lock_mapping(struct device *device, struct peer *owner, const struct export *export) {
    pthread_mutex_lock(&lock);
    for (struct entry *entry = entries; entry < entries + ENTRIES; entry++) {
        if (!entry->device || entry->owner != owner) continue;
        if (entry->allocation != export->allocation) { /* in the same place, it has been freed */
            if (entry->start < export->start + export->size &&
                export->start < entry->start + entry->size)
                release(entry);
        } else if (entry->device == device) {
            entry->used_at = clock_now();
            return entry->address;
        }
    }
    struct entry *entry = make_room();
    char *address;
    cu_ipc_handle handle;
    memcpy(&handle, export->handle, sizeof handle);
    device_enter(device);
    if (driver.cuIpcOpenMemHandle(&address, handle, IPC_LAZY_PEER_ACCESS)) address = NULL;
    device_leave(device);
    *entry = (struct entry){device,        address,     clock_now(), owner, export->allocation,
                            export->start, export->size};
    return address;
}

void cache_unlock(void) { pthread_mutex_unlock(&lock); }

/* ---- Scratch, in powers of two, so that a block suits many sizes ---- */

static int64_t block_size(int64_t size) {
    int64_t block = LEAST_SCRATCH;
    while (block < size) block *= 2;
    return block;
}

bool cache_take_scratch(struct memory *near, int64_t size, struct span *scratch) {
    struct device *device = ((struct kind *)near)->device;
    char *address = NULL;
    if (size < WORTH_A_KERNEL) return false;
    pthread_mutex_lock(&lock);
    for (struct entry *entry = entries; entry < entries + ENTRIES && !address; entry++)
        if (entry->device == device && !entry->owner && entry->size == block_size(size)) {
            address = entry->address;
            entry->device = NULL;
        }
    pthread_mutex_unlock(&lock);
    if (!address) {
        device_enter(device);
        if (driver.cuMemAlloc(&address, block_size(size))) address = NULL;
        device_leave(device);
    }
    if (address) *scratch = (struct span){address, NULL, 0, size, &device->kind.memory};
    return address;
}

void cache_give_back_scratch(const struct span *scratch) {
    pthread_mutex_lock(&lock);
    *make_room() = (struct entry){.device = device_of(scratch),
                                  .address = scratch->base,
                                  .used_at = clock_now(),
                                  .size = block_size(scratch->size)};
    pthread_mutex_unlock(&lock);
}
