# The engine's rma.h, as Cython sees it. The header says what each name means.

from libc.stdint cimport int64_t, uint8_t, uint64_t

from rte.mpi.binding.collective cimport Communicator
from rte.mpi.binding.engine cimport Kernel, Peer, Shape, Span


cdef extern from "rma.h" nogil:
    ctypedef bint bool

    enum:
        MOST_ATTACHED, NOBODY, ORDER_SOURCE
        TAG_ORDER, TAG_GRANTED, TAG_POSTED, TAG_COMPLETED, FIRST_FREE_TAG
    struct Extent "extent":
        int64_t start, end
    struct Guard "guard":
        void* state
    enum Effect "effect":
        NO_EFFECT, EFFECT_REPLACE, EFFECT_REDUCE, EFFECT_SWAP_IF_EQUAL
    struct Update "update":
        Effect effect
        Kernel kernel
        char* operand
        Span* before
    int64_t guard_size "rte_guard_size"(int ranks, bool dynamic)
    Guard guard_at "rte_guard_at"(char* memory, int ranks, bool dynamic)
    bool guard_lock_or_queue "rte_guard_lock_or_queue"(Guard* guard, int rank, bool exclusive)
    bool guard_attach "rte_guard_attach"(Guard* guard, Extent extent)
    void guard_detach "rte_guard_detach"(Guard* guard, int64_t start)
    bool guard_is_attached "rte_guard_is_attached"(Guard* guard, Extent wanted, bool has_gaps)
    bool guard_update "rte_guard_update"(Guard*, Peer* owner, const Span* target, const Update*)

    enum Verb "verb":
        ORDER_PUT, ORDER_GET, ORDER_UPDATE, ORDER_FLUSH, ORDER_COMPLETE
        ORDER_LOCK_SHARED, ORDER_LOCK_EXCLUSIVE, ORDER_UNLOCK
    struct Order "order":
        Verb verb
        int origin, tag
        Effect effect
        bool fetches, wants_receipt, enclosed
        int64_t offset, size, shapes_size, operand_size
        Extent touched
        char operation[8]
        char element[8]
    struct Server "rma_server":
        Guard guard
        char* base
        const Communicator* comm
        int rank
        uint64_t context
        uint8_t* refused
        bint has_device_memory
    Order new_order "rte_new_order"(Verb verb)
    bool rma_can_access "rte_rma_can_access"(Peer* owner)
    bool rma_copy "rte_rma_copy"(Peer* owner, const Span* target, const Span* own, bool writing)
    int64_t rma_write_shapes "rte_rma_write_shapes"(const Shape* shape, char* place)
    void rma_serve "rte_rma_serve"(Server* server)
    void rma_stop "rte_rma_stop"(Server* server)
    void rma_unlock "rte_rma_unlock"(Server* server, Guard* guard, int owner)
