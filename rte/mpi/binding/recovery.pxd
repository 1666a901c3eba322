# engine/recovery.h, as Cython sees it. The header says what each name means.

from libc.stdint cimport int32_t, uint64_t

from rte.mpi.binding.collective cimport Communicator
from rte.mpi.binding.engine cimport Fault, Frame, Peer, Transfer, bool


cdef extern from "recovery.h" nogil:
    struct Notice "notice":
        int32_t flags[2]
        int32_t failures, is_unacknowledged
    bool tolerates_failures "rte_tolerates_failures"
    int tolerate_failures "rte_tolerate_failures"(int socket)
    bool take_agreement "rte_take_agreement"(uint64_t context, int number, Notice* outcome)

    Peer* failed_peer "rte_failed_peer"(int index)
    Fault fault_ahead "rte_fault_ahead"(const Frame* envelope, const Peer* peer)
    bool is_held_up "rte_is_held_up"(const Transfer* receive)
    void give_up_receive "rte_give_up_receive"(Transfer* receive)
    void revoke "rte_revoke"(uint64_t context)

    void watch_communicator "rte_watch_communicator"(const Communicator* comm)
    void revoke_along "rte_revoke_along"(uint64_t context, uint64_t parent)
    int acknowledge "rte_acknowledge"(uint64_t context, int count)
