from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from .core cimport Peer, Transfer
from .guard cimport Effect, Extent, Guard
from .layout cimport Shape


cdef enum Tag:              # on a window's own channel
    ORDER, GRANTED, POSTED, COMPLETED, STILL_HERE, FIRST_FREE_TAG

cdef enum:
    ANYONE = 0              # the source of every ORDER, as the runtime's lanes have no wildcards

cdef enum Verb:
    PUT, GET, UPDATE, LOCK_SHARED, LOCK_EXCLUSIVE, UNLOCK, FLUSH

cdef struct Order:          # then the target's shapes, then the operand if it is enclosed
    Verb verb
    int origin
    Effect effect
    bint fetches
    bint enclosed
    int tag                 # of an operand that is not enclosed; the answer has the next
    int64_t offset          # of the target span's base from the window's
    int64_t size            # of the target span
    int64_t shapes_size
    int64_t operand_size
    Extent touched
    char operation[8]       # these two name a kernel
    char element[8]

cdef struct Server:         # carries out the orders for this rank's part of one window
    Guard guard
    char* base
    Peer** peers
    int rank
    uint64_t context
    bint* refused           # by rank: it has reached outside the window since its last FLUSH
    Transfer* listening


cdef int64_t write_shapes(const Shape* shape, char* place) noexcept nogil
cdef void listen(Server* server) noexcept nogil
cdef void release(Server* server, Guard* guard, int owner) noexcept nogil


cdef inline Order new_order(Verb verb) noexcept nogil:
    cdef Order order
    memset(&order, 0, sizeof(Order))
    order.verb = verb
    return order
