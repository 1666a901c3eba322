/* The memory that the ranks of a host share: one inbox each. See shm.c. */
#pragma once
#include <sys/socket.h>

#include "../engine.h"

struct record {
    uint64_t stamp;
    /* `transport_short` is the writer's index and `transport_long` the size of the payload, which
     * follows. A frame of the kind FRAME_TRANSPORT continues the payload of the one before. */
    struct frame frame;
};

enum {
    LINE = 64,
    APART = 128, /* keeps words that different cores write out of each other's prefetch */
    CAPACITY = 256 * 1024,
    LARGEST_RECORD = 16384, /* small, so that the reader overlaps the writer */
    CHUNK = LARGEST_RECORD - sizeof(struct record),
    FIRST_CHUNKS = 4096, /* of a message, so that the reader can begin soon */
    RECORDS_A_TURN = CAPACITY / LINE, /* bounds one poll under an endless stream */
    ASLEEP = 1, /* a bit of `tail`: the writer that clears it must wake the reader */
    AUTOBIND_LENGTH = 8, /* of a name that the kernel picked; see unix(7) */
};

struct claim { /* the latest room that a writer has tried to reserve */
    uint64_t reader; /* the index of the inbox */
    uint64_t position, end;
};

struct inbox {
    _Alignas(APART) uint64_t tail;
    _Alignas(APART) uint64_t head;
    _Alignas(APART) struct claim claim; /* of this inbox's owner */
    _Alignas(APART) uint64_t offered;
    _Alignas(APART) uint64_t pid;
    uint64_t cookie, cookie_address; /* prove that `pid` means the same process to a peer */
    uint64_t moved_sends;
    struct sockaddr wakeup;
    /* A record that starts near the end runs on into the spare bytes instead of wrapping. */
    _Alignas(APART) char records[CAPACITY + LARGEST_RECORD];
};
