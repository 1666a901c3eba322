"""Setting up the libfabric transport."""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from rte.mpi.binding.core.endpoint cimport Endpoint, check_errno
from rte.mpi.binding.engine cimport Peer

cdef extern from "transport/ofi.h":
    enum:
        OFI_SECRET_SIZE
    struct ofi_offer:
        const char* provider
        const char* domain
        char ip[64]
        uint64_t speed
    struct ofi_settings:
        uint8_t secret[OFI_SECRET_SIZE]
        double patience
        bint falls_back
        bint warns
        bint logs
    struct ofi_interface:
        const char* (*load)()
        bint (*describe)(int index, ofi_offer* offer)
        const char* (*open)(int index, int packet_size, int64_t most_pinned)
        const char* (*address)(size_t* size)
        int (*start)(const ofi_settings* settings)
        void (*set_address)(Peer* peer, const char* address, size_t size, int host)
        void (*give_up)(Peer* peer, const char* reason)
        bint (*has_reached)(Peer* peer)
    const ofi_interface* rte_ofi()
    void rte_tell_once_a_host(const char* line)

cdef const ofi_interface* ofi = rte_ofi()

IS_BUILT = ofi != NULL


def load():
    """Return ``(provider, domain, ip, speed)`` for each way to open an endpoint."""
    cdef ofi_offer offer
    check(ofi.load())
    offers = []
    while ofi.describe(len(offers), &offer):
        offers.append((text(offer.provider), text(offer.domain), text(offer.ip), offer.speed))
    return offers


def open_endpoint(int index, int packet_size, int64_t most_pinned):
    """Open one of the offers, and return its address."""
    cdef size_t size
    check(ofi.open(index, packet_size, most_pinned))
    cdef const char* address = ofi.address(&size)
    return address[:size]


def start(bytes secret, double patience, bint falls_back, bint warns, bint logs):
    cdef ofi_settings settings
    cdef bytes key = secret.ljust(OFI_SECRET_SIZE, b"\0")
    memcpy(settings.secret, <char*>key, OFI_SECRET_SIZE)
    settings.patience, settings.falls_back = patience, falls_back
    settings.warns, settings.logs = warns, logs
    check_errno(ofi.start(&settings))


def set_address(Endpoint endpoint not None, bytes address, int host):
    ofi.set_address(endpoint.peer, address, len(address), host)


def give_up(Endpoint endpoint not None, str reason):
    """Leave the peer to TCP, or end the job if that is not allowed."""
    ofi.give_up(endpoint.peer, reason.encode(errors="replace"))


def has_reached(Endpoint endpoint not None):
    return ofi.has_reached(endpoint.peer)


def tell_once_a_host(str line):
    rte_tell_once_a_host(line.encode(errors="replace"))


cdef str text(const char* characters):
    return characters.decode(errors="replace")


cdef int check(const char* failure) except -1:
    if failure != NULL:
        raise OSError(text(failure))
    return 0
