# src/libmpi.h, as Cython sees it. The header says what each name means.

from libc.stdint cimport int64_t, uint32_t, uint64_t

from rte.mpi.binding.collective cimport Communicator
from rte.mpi.binding.engine cimport Peer, Shape, bool


cdef extern from "libmpi.h" nogil:
    struct CCall "c_call":
        const char* name
    CCall* rte_c_call()
    uint32_t rte_next_handle(uint32_t* cursor)
    void* rte_handle_object(uint32_t handle)

    struct Glue "glue":
        const char* source
        void* compiled
    struct CLayout "layout":
        Shape* shape
        int64_t size, lb, extent, true_lb
        bool is_committed
    struct CRequest "request"
    struct Bridge "bridge":
        int (*call)(Glue* glue, int count, const int64_t* arguments) noexcept
        int (*fail)(int handle, int code, const char* detail) noexcept
        void (*serve)() noexcept
        void (*wait)(const uint64_t* word, uint64_t seen, CRequest** requests, int count) noexcept
        double (*wall_time)() noexcept
        Communicator* (*communicator)(int handle) noexcept
        bool (*layout)(int handle, CLayout* layout) noexcept
        void** tools
    struct Phase "phase":
        bool is_initialized, is_finalized, is_running, is_watched
        int thread_level
    struct Outcome "outcome":
        int source, tag, error
        int64_t size
        bool is_cancelled
    struct Awaited "awaited":
        bool sends, has_tag
        Peer* peer
        int tag
        int64_t size
    enum:
        LONGEST_DETAIL

    void rte_libmpi_attach(const Bridge* bridge)
    void rte_libmpi_set_phase(const Phase* phase)
    bool rte_libmpi_embeds_python()
    void rte_libmpi_end_python()
    void rte_libmpi_predefine_type(int handle, const char* element)

    bool rte_libmpi_is_pinned(int datatype)
    bool rte_libmpi_owns_keyval(int keyval)
    int rte_libmpi_copy_attributes(int original, int duplicate)
    int rte_libmpi_delete_attributes(int handle)
    bool rte_libmpi_find_attribute(int handle, int keyval, void** value)
    void rte_libmpi_keep_window(int window, Communicator* comm)
    void rte_libmpi_keep_operation(int op, void* function, bool takes_state, void* state)

    CRequest* rte_libmpi_request(int handle)
    int rte_libmpi_request_comm(const CRequest* request)
    bool rte_libmpi_request_is_active(const CRequest* request)
    bool rte_libmpi_request_is_persistent(const CRequest* request)
    bool rte_libmpi_request_is_done(const CRequest* request)
    int rte_libmpi_request_awaits(const CRequest* request, Awaited* list, int room)
    void rte_libmpi_request_outcome(const CRequest* request, Outcome* outcome)
    void rte_libmpi_request_explain(const CRequest* request, char* detail)
    void rte_libmpi_request_mirror(CRequest* request, bint* is_active)
    void rte_libmpi_request_start(CRequest* request)
    void rte_libmpi_request_cancel(CRequest* request)
    void rte_libmpi_request_conclude(CRequest* request)
    void rte_libmpi_request_abandon(CRequest* request)


cdef object operation_for(CRequest* request)
