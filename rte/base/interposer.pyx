"""Stands between the libraries of this process and the calls that start a C MPI.

The loader looks in global libraries first, so after `expose` whatever is loaded binds to the
functions below. They pass each call on, unless `forbid` has been called and it would start another
MPI than rte's.
"""

from posix.dlfcn cimport RTLD_LAZY, RTLD_LOCAL, RTLD_NOW, dlerror, dlopen, dlsym

cdef extern from *:
    """
    #include <dlfcn.h>
    #include <link.h>
    #include <string.h>
    #include <unistd.h>

    static pid_t forbidden_in;
    static void (*on_start)(const char* library);
    static void (*on_question)(const char* library);
    static void (*on_early_exit)(void);

    static const char* file_of(void* address) {
        Dl_info info;
        return address && dladdr(address, &info) ? info.dli_fname : NULL;
    }

    /* What a name means to a library and those that it links, unless that is our own function. */
    static void* lookup(const char* library, const char* name) {
        void* handle = library && *library ? dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        if (!handle) return NULL;
        void* symbol = dlsym(handle, name);
        dlclose(handle);
        return file_of(symbol) == file_of(file_of) ? NULL : symbol;
    }

    /* A tail call or ctypes hides the caller. Then the function is the first of that name. */
    static void* lookup_anywhere(const char* name) {
        void* symbol = NULL;
        struct link_map* each = dlopen(NULL, RTLD_LAZY);
        for (; each && !symbol; each = each->l_next) symbol = lookup(each->l_name, name);
        return symbol;
    }

    /* The stubs of serial builds, such as MUMPS's, have no profiling interface. */
    static int has_other_mpi(const char* library) {
        return lookup(library, "PMPI_Init") && !lookup(library, "rte_libmpi");
    }

    static int pass_on(const char* name, void* caller, void* a, void* b, void* c, void* d) {
        void* function = lookup(file_of(caller), name);
        if (!function && !(function = lookup_anywhere(name))) return -1;
        if (forbidden_in == getpid() && has_other_mpi(file_of(function)))
            on_start(file_of(function));
        return ((int (*)(void*, void*, void*, void*))function)(a, b, c, d);
    }

    /* None has more than four arguments, and each is an integer or a pointer in a register. */
    #define INTERPOSE(name) \\
        __attribute__((visibility("default"))) int name(void* a, void* b, void* c, void* d) { \\
            return pass_on(#name, __builtin_return_address(0), a, b, c, d); \\
        }
    INTERPOSE(MPI_Init) INTERPOSE(MPI_Init_thread) INTERPOSE(MPI_Session_init)
    INTERPOSE(PMPI_Init) INTERPOSE(PMPI_Init_thread) INTERPOSE(PMPI_Session_init)

    static int under_python(void) {
        return forbidden_in == getpid() && Py_IsInitialized() && PyGILState_GetThisThreadState();
    }

    /* HDF5 and MPI's own bindings ask whenever they are loaded, also for serial work. */
    static int always_asks(void* caller) {
        Dl_info info;
        if (!dladdr(caller, &info)) return 0;
        const char* slash = strrchr(info.dli_fname, '/');
        const char* name = slash ? slash + 1 : info.dli_fname;
        return !strncmp(name, "libhdf5", 7) || !strncmp(name, "libmpi", 6)
            || (info.dli_sname && !strncmp(info.dli_sname, "_ZN3MPI", 7));
    }

    __attribute__((visibility("default"))) int MPI_Initialized(int* started) {
        void* caller = __builtin_return_address(0);
        void* function = lookup(file_of(caller), "MPI_Initialized");
        *started = 0;  /* for a library that links no MPI, and looks whether the process has one */
        if (!function && !(function = lookup_anywhere("MPI_Initialized"))) return 0;
        int status = ((int (*)(int*))function)(started);
        if (!*started && on_question && under_python() && !always_asks(caller)
            && has_other_mpi(file_of(function)))
            on_question(file_of(function));
        return status;
    }

    static void at_exit(void) {
        if (under_python()) on_early_exit();
    }

    /* Open MPI leaves through here, and runs no exit handler. */
    __attribute__((visibility("default"))) int ompi_mpi_abort(void* comm, int code) {
        at_exit();
        return ((int (*)(void*, int))lookup_anywhere("ompi_mpi_abort"))(comm, code);
    }

    static void make_global(void) {
        dlopen(file_of(file_of), RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
    }

    static void forbid_here(void (*start)(const char*), void (*early_exit)(void)) {
        on_start = start;
        on_early_exit = early_exit;
        forbidden_in = getpid();
        atexit(at_exit);
    }

    static void forbid_questions_here(void (*question)(const char*)) { on_question = question; }
    """
    enum: RTLD_NOLOAD
    void make_global()
    const char* file_of(void* address)
    void* lookup(const char* library, const char* name)
    bint has_other_mpi(const char* library)
    struct link_map:
        char* l_name
        link_map* l_next
    void forbid_here(void (*)(const char*) noexcept nogil, void (*)() noexcept nogil)
    void forbid_questions_here(void (*)(const char*) noexcept nogil)

cdef object start_handler, question_handler, exit_handler


def expose():
    make_global()


def load(bytes path):
    """Not as a global library, which would take the calls of serial stubs and of Open MPI's users."""
    if dlopen(path, RTLD_NOW | RTLD_LOCAL) == NULL:
        raise ImportError(dlerror().decode(errors="replace"))


def is_loaded(bytes path):
    return dlopen(path, RTLD_LAZY | RTLD_NOLOAD) != NULL


def program_links_rte():
    return dlsym(dlopen(NULL, RTLD_LAZY), "rte_libmpi") != NULL


def other_mpis():
    """Map the path of each that is loaded to whether it has been started."""
    cdef link_map* each = <link_map*>dlopen(NULL, RTLD_LAZY)
    cdef int started = 0
    found = {}
    while each != NULL:
        if b"libmpi" in <bytes>each.l_name and has_other_mpi(each.l_name):
            function = lookup(each.l_name, "PMPI_Initialized")
            if function != NULL:
                (<int (*)(int*) noexcept>function)(&started)
                found[file_of(function)] = started != 0
        each = each.l_next
    return found


def forbid(on_start, on_exit):
    """Call `on_start` with the path of an MPI that this process, and not a child, is about to
    start; and `on_exit` if C code calls exit() under a running Python."""
    global start_handler, exit_handler
    start_handler, exit_handler = on_start, on_exit
    make_global()
    forbid_here(started, exited)


def forbid_questions(on_question):
    """After `forbid`, call `on_question` with the path of an MPI that is asked whether it has
    started, and has not."""
    global question_handler
    question_handler = on_question
    forbid_questions_here(asked)


cdef void asked(const char* library) noexcept with gil:
    question_handler(<bytes>library)


cdef void started(const char* library) noexcept with gil:
    start_handler(<bytes>library)


cdef void exited() noexcept with gil:
    exit_handler()
