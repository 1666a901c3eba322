# engine/collective.h, as Cython sees it. The header says what each name means.

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t

from rte.mpi.binding.engine cimport Completion, Kernel, Peer, Span, Transfer, bool


cdef extern from "collective.h" nogil:
    struct Members "members":
        int32_t count
        int32_t* numbers
    Members* members_new "rte_members_new"(int count)
    void members_release "rte_members_release"(Members* members)
    struct Communicator "communicator":
        uint64_t context
        int rank, size, remote_size
        bool is_inter
        uint32_t collectives
        uint64_t placement, topology
        int indegree, outdegree
        bool has_sources, has_destinations
    Communicator* communicator_new "rte_communicator_new"(Members* members)
    void communicator_release "rte_communicator_release"(Communicator* comm)
    Peer* member "rte_member"(const Communicator* comm, int index)
    enum:
        PERSISTENT_TAG
    int next_tag "rte_next_tag"(Communicator* comm, int kind)

    enum Which "collective":
        BARRIER, BCAST, GATHER, GATHERV, SCATTER, SCATTERV, ALLGATHER, ALLGATHERV
        ALLTOALL, ALLTOALLV, ALLTOALLW
        REDUCE, ALLREDUCE, REDUCE_SCATTER_BLOCK, REDUCE_SCATTER, SCAN, EXSCAN
        NEIGHBOR_ALLGATHER, NEIGHBOR_ALLGATHERV
        NEIGHBOR_ALLTOALL, NEIGHBOR_ALLTOALLV, NEIGHBOR_ALLTOALLW
    const char* collective_name "rte_collective_name"(Which collective)
    struct Blocks "blocks":
        int64_t count
        Span first
        const Span* listed
    Span block "rte_block"(const Blocks* blocks, int64_t index)
    struct Call "collective_call":
        Which collective
        int kind, root
        Blocks source "in"
        Blocks target "out"
        int64_t unit
        Kernel kernel
        bool commutes
    enum:
        TRAIT_IN_PLACE, TRAIT_COMMUTES, TRAIT_STRIDED, TRAIT_IN_A_ROW
    struct PlanKey "plan_key":
        uint64_t placement
        int32_t root
        uint16_t collective, traits
    int64_t classify_call "rte_classify_call"(const Communicator* comm, Call* call, PlanKey* key)

    enum:
        SLOT_NONE, SLOT_IN, SLOT_OUT, SLOT_SCRATCH
        STEP_SEND, STEP_RECEIVE, STEP_SEND_IF_ANY, STEP_RECEIVE_IF_ANY
        STEP_COPY, STEP_REDUCE, STEP_WAIT
    struct Piece "piece":
        int32_t slot, first, count, share, shares, parts
    struct Step "step":
        int32_t action, peer
        Piece target, left, right
    struct Plan "plan":
        PlanKey key
        int64_t least, most, segment, step_count, scratch_count
        Step* steps
        Piece* scratch
    void add_plan "rte_add_plan"(const Plan* plan)
    int64_t plan_cache_bytes "rte_plan_cache_bytes"()

    struct LoggedMessage "logged_message":
        int64_t time, size
        Peer* peer
        Transfer* receive
        uint32_t serial
    struct StepTransfer "step_transfer":
        Transfer transfer
    struct Schedule "schedule":
        Completion completion
        uint64_t done
        Communicator* comm
        Call call
        int tag
        int64_t volume, passes
        const Plan* plan
        const Step* step
        StepTransfer* transfers
        int64_t used
        void* owner
        LoggedMessage* log
        int64_t logged
    int schedule_new "rte_schedule_new"(Communicator* comm, Call* call, Schedule** made)
    void schedule_start "rte_schedule_start"(Schedule* schedule)
    void schedule_continue_in_background "rte_schedule_continue_in_background"(Schedule* schedule)
    void schedule_free "rte_schedule_free"(Schedule* schedule)
    Span schedule_piece "rte_schedule_piece"(const Schedule* schedule, const Piece* piece)
    void schedule_reduced "rte_schedule_reduced"(Schedule* schedule)
    void schedule_use_copies "rte_schedule_use_copies"(Schedule* schedule)
