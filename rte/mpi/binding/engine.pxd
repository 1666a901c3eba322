# The engine's headers, as Cython sees them. The headers say what each name means.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t


cdef extern from "atomics.h" nogil:
    uint64_t load_acquire(const uint64_t* word)
    void full_fence()

cdef extern from "engine.h" nogil:
    ctypedef bint bool

    struct Shape "shape":
        int64_t size, extent, count, true_lb, true_extent
        Run* runs
    struct Run "run":
        int64_t offset, count, stride, length, before
        Shape* piece
    struct Memory "memory"
    struct Span "span":
        char* base
        Shape* shape
        int64_t skip, size
        Memory* memory
    Span plain "rte_plain"(void* base, int64_t size)
    bool is_plain "rte_is_plain"(const Span* span)
    Span part "rte_part"(const Span* whole, int64_t offset, int64_t size)
    Run* run_holding "rte_run_holding"(const Shape* shape, int64_t skip)
    void pack "rte_pack"(const Span* source, int64_t offset, char* packed, int64_t size)
    void unpack "rte_unpack"(const Span* target, int64_t offset, const char* packed, int64_t size)
    void copy "rte_copy"(const Span* source, const Span* target)
    bool may_overlap "rte_may_overlap"(const Span* one, const Span* other)

    ctypedef void (*Kernel "rte_kernel")(void*, const void*, const void*, size_t) noexcept nogil
    Kernel find_kernel "rte_find_kernel"(const char* operation, const char* element)

    void* allocate "rte_allocate"(size_t size)
    void* take_block "rte_take_block"(int64_t size)
    void give_back_block "rte_give_back_block"(void* block, int64_t size)

    int64_t clock "rte_clock"()
    void simulate_clock "rte_simulate_clock"(int64_t (*source)() noexcept nogil)
    bool clock_is_simulated "rte_clock_is_simulated"()

    enum:
        ANY_SOURCE "RTE_ANY_SOURCE"
        ANY_TAG "RTE_ANY_TAG"
        PROC_NULL "RTE_PROC_NULL"
        MOST_ON_LOAN "RTE_MOST_ON_LOAN"
        USER_LANE, SCHEDULE_LANE, OBJECT_LANE, PARTITION_LANE, LANES
        EAGER_LIMIT, ALIGNMENT_BITS, FRAME_RTS
    enum Fault "fault":
        NO_FAULT, FAULT_TRUNCATED, FAULT_NO_MEMORY, FAULT_PROC_FAILED, FAULT_REVOKED
    bool is_broken_off "rte_is_broken_off"(Fault fault)
    struct Frame "frame":
        uint8_t kind, flags
        int32_t source, tag
        uint64_t context
        int64_t length
    Frame envelope "rte_envelope"(int source, int tag, uint64_t context)
    struct Completion "completion":
        Fault fault
        bool exact
    struct Transfer "transfer":
        uint64_t done
        Frame frame
        Span data
        Peer* peer
        Completion* completion
        void* block
        uint32_t serial
        Fault fault
        bool allocates, cancelled, sends

    struct Peer "peer":
        int number
        bool gone, has_failed
    void set_identity "rte_set_identity"(uint64_t job, int rank, int job_size)
    Peer* peer "rte_peer"(uint64_t job, int rank)
    const char* transport_name "rte_transport_name"(const Peer* peer)
    void connect "rte_connect"(Peer* peer)

    bool send_at_once "rte_send_at_once"(Peer*, Frame*, const Span* data, uint32_t* serial)
    void send "rte_send"(Transfer* send, bool synchronous)
    void receive "rte_receive"(Transfer* receive)
    void cancel "rte_cancel"(Transfer* transfer)
    bool has_matched "rte_has_matched"(const Transfer* receive)
    Transfer* probe "rte_probe"(const Frame* pattern, bool take, Frame* found)
    Transfer* take_again "rte_take_again"(const Frame* frame, uint32_t serial)
    void receive_taken "rte_receive_taken"(Transfer* receive, Transfer* message)
    void put_back "rte_put_back"(Transfer* message)
    int list_unexpected "rte_list_unexpected"(Frame* frames, Peer** senders, int limit)
    void withdraw_receive "rte_withdraw_receive"(Transfer* receive)
    void copy_send "rte_copy_send"(Transfer* send)
    bool is_out_of_credit "rte_is_out_of_credit"()

    uint64_t needs_caller "rte_needs_caller"
    Peer* next_unknown_peer "rte_next_unknown_peer"()
    void* next_reduction "rte_next_reduction"()

    uint64_t events "rte_events"
    enum WaitOutcome "wait_outcome":
        WAIT_DONE, WAIT_BUSY, WAIT_IDLE
    int start "rte_start"(int page, size_t page_size)
    bool may_have_work "rte_may_have_work"()
    void poll "rte_poll"()
    void drain "rte_drain"()
    bool polled_in_vain "rte_polled_in_vain"()
    void yield_core "rte_yield"()
    void wake "rte_wake"()
    bool spin "rte_spin"(const uint64_t* word, uint64_t seen)
    WaitOutcome wait "rte_wait"(const uint64_t* word, uint64_t seen, double* idle_since)
    void progress_in_background "rte_progress_in_background"(int64_t size)

    enum PageActivity "page_activity":
        PAGE_WAITING, PAGE_IN_HANDLERS, PAGE_IN_REPORT
    void page_write_report "rte_page_write_report"(const char* report, size_t length)
    void page_show "rte_page_show"(const uint64_t* word, uint64_t seen)
    void page_hide "rte_page_hide"()
    bool page_is_shown "rte_page_is_shown"()
    void page_set_activity "rte_page_set_activity"(PageActivity activity)

    void set_launcher "rte_set_launcher"(int registry, bool is_ours, bool failure_aborts)
    void finalize_begin "rte_finalize_begin"()
    bool finalize_continue "rte_finalize_continue"()
    void finalize_end "rte_finalize_end"()
    void on_exit "rte_on_exit"(void (*handler)(int status) noexcept nogil)
    void expect_exit_status "rte_expect_exit_status"(int status)

    struct Simulator "simulator":
        bool (*send)(Transfer* send, bool synchronous) noexcept nogil
        void (*receive)(Transfer* receive, Transfer* message) noexcept nogil
        void (*cancel)(Transfer* transfer) noexcept nogil
    void simulate "rte_simulate"(const Simulator* simulator)
    void accept "rte_accept"(Transfer* receive, Peer* sender, const Frame* message)
    void add_unexpected "rte_add_unexpected"(Transfer* message)
    void complete "rte_complete"(Transfer* transfer)

cdef extern from "transport/shm.h" nogil:
    size_t shm_inbox_size "rte_shm_inbox_size"()
    int shm_attach "rte_shm_attach"(int segment, Peer**, int count, uint64_t salt, bool single_copy)

cdef extern from "transport/tcp.h" nogil:
    enum:
        TCP_SECRET_SIZE, TCP_MOST_ADDRESSES, TCP_LONGEST_FAILURE, TCP_CALLING, TCP_CALL_FAILED
    struct Dialler "dialler":
        pass
    int tcp_start "rte_tcp_start"(int listener, const uint8_t* secret, double patience, bool logs)
    void tcp_set_address "rte_tcp_set_address"(Peer*, int port, const char*, const uint8_t* secret)
    bool tcp_say_goodbye "rte_tcp_say_goodbye"()
    void tcp_open_port "rte_tcp_open_port"(uint64_t name, const uint8_t* secret)
    void tcp_close_port "rte_tcp_close_port"(uint64_t name)
    int tcp_next_caller "rte_tcp_next_caller"(uint64_t name)
    Dialler* tcp_call_port "rte_tcp_call_port"(uint64_t, int port, const char*, const uint8_t*)
    int tcp_call_outcome "rte_tcp_call_outcome"(Dialler* dialler, char* failure)
    void tcp_end_call "rte_tcp_end_call"(Dialler* dialler)
