#include "records.h"

#include <pthread.h>
#include <stdlib.h>

enum { BUCKETS = 4096 }; /* handles are serial numbers, so their low bits spread well */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct record *buckets[BUCKETS];

void lock_records(void) { pthread_mutex_lock(&lock); }
void unlock_records(void) { pthread_mutex_unlock(&lock); }

static struct record **link_to(int handle) {
    struct record **link = &buckets[(uint32_t)handle % BUCKETS];
    while (*link && (*link)->handle != handle) link = &(*link)->next;
    return link;
}

struct record *find_record(int handle) { return *link_to(handle); }

struct record *record_for(int handle) {
    struct record **link = link_to(handle);
    if (!*link) *(*link = rte_allocate(sizeof **link)) = (struct record){.handle = handle};
    return *link;
}

void drop_record_if_empty(struct record *record) {
    if (record->attributes || record->pins || record->late) return;
    *link_to(record->handle) = record->next;
    free(record);
}

static int64_t add_pins(MPI_Datatype datatype, int change) {
    lock_records();
    struct record *record = record_for(datatype);
    int64_t pins = record->pins += change;
    drop_record_if_empty(record);
    unlock_records();
    return pins;
}

void pin_datatype(MPI_Datatype datatype) { add_pins(datatype, 1); }
void unpin_datatype(MPI_Datatype datatype) { add_pins(datatype, -1); }
bool rte_libmpi_is_pinned(int datatype) { return add_pins(datatype, 0); }
