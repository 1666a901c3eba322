/* What C itself keeps about an object. Most have no record. */
#pragma once
#include "entry.h"

struct record {
    int handle;
    struct record *next;
    struct attribute *attributes; /* the latest first */
    int64_t pins; /* a datatype's: the requests that use its shape */
    struct late_object *late; /* see late.c */
};

/* The lock covers the records and the keyvals. No function of the program's runs under it. */
void lock_records(void);
void unlock_records(void);

/* These three need the lock. */
struct record *find_record(int handle);
struct record *record_for(int handle);
void drop_record_if_empty(struct record *record);

/* Keep a datatype's shape, even if the datatype is freed. */
void pin_datatype(MPI_Datatype datatype);
void unpin_datatype(MPI_Datatype datatype);

/* That of a window, or of a duplicate that was made after Python had ended (late.c). */
struct communicator *late_communicator(int handle);
