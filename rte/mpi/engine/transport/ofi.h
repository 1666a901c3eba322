/* The transport over RDMA networks, through libfabric. It serves only ranks of our own job. */
#pragma once
#include "../engine.h"

#pragma GCC visibility push(default)

enum { OFI_SECRET_SIZE = 32, OFI_LONGEST_ADDRESS = 256 };

struct ofi_offer { /* one way in which libfabric can open an endpoint */
    const char *provider, *domain;
    char ip[64]; /* empty if its addresses are of another kind */
    uint64_t speed; /* bits a second; 0 if unknown */
};

struct ofi_settings {
    uint8_t secret[OFI_SECRET_SIZE];
    double patience; /* seconds of outage that end the job; 0 is no limit */
    bool falls_back; /* TCP gets the peers that do not answer */
    bool warns; /* of the first such peer */
    bool logs;
};

/* In the order of their use. Those that return a text return NULL, or why they failed. */
struct ofi_interface {
    const char *(*load)(void);
    /* False means that there are no more. */
    bool (*describe)(int index, struct ofi_offer *offer);
    /* Peers must agree on `packet_size`. `most_pinned` limits the transfers in place, in bytes. */
    const char *(*open)(int index, int packet_size, int64_t most_pinned);
    const char *(*address)(size_t *size);
    /* Take the job's ranks from TCP, and begin to answer them. Returns 0 or an errno. */
    int (*start)(const struct ofi_settings *settings);
    /* One of these two answers `rte_next_unknown_peer`. Hosts have numbers below the job's size. */
    void (*set_address)(struct peer *peer, const char *address, size_t size, int host);
    void (*give_up)(struct peer *peer, const char *reason);
    /* Whether messages have gone both ways. */
    bool (*has_reached)(struct peer *peer);
};

/* NULL if libfabric's headers were missing when the engine was built. */
const struct ofi_interface *rte_ofi(void);

/* Print a line, unless another rank of this job and host has printed one in this way. */
void rte_tell_once_a_host(const char *line);

#pragma GCC visibility pop
