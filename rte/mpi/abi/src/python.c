/* The way into Python. If the process has no interpreter, the first call that needs one starts it.
 *
 * The library does not link libpython, since a Python program may be a static executable.
 */
#include <Python.h>
#include <dlfcn.h>
#include <fenv.h>
#include <pthread.h>
#include <signal.h>

#include "entry.h"

#define PY(name) ((__typeof__(&name))dlsym(RTLD_DEFAULT, #name))
#ifdef Py_GIL_DISABLED
#define BUILD "t"
#else
#define BUILD ""
#endif
#define VERSION Py_STRINGIFY(PY_MAJOR_VERSION) "." Py_STRINGIFY(PY_MINOR_VERSION) BUILD
#define LIBPYTHON "libpython" VERSION ".so.1.0"

enum { SECONDS_FOR_THE_GIL = 10 };

struct library library;

static struct {
    __typeof__(&PyGILState_Ensure) take_gil;
    __typeof__(&PyGILState_Release) release_gil;
    __typeof__(&PyGILState_GetThisThreadState) own_thread_state;
    void (*take_exception)(PyObject **type, PyObject **value, PyObject **traceback);
    void (*restore_exception)(PyObject *type, PyObject *value, PyObject *traceback);
} python;

static pid_t embedder; /* the process that has started Python, if one has */
static bool is_forked;

/* ---- Starting an interpreter ---- */

static void cut_to_parent(char *path, int levels) {
    for (char *slash; levels-- && (slash = strrchr(path, '/'));) *slash = 0;
}

static bool join(char path[PATH_MAX], const char *directory, const char *name) {
    return snprintf(path, PATH_MAX, "%s/%s", directory, name) < PATH_MAX && !access(path, F_OK);
}

/* The directory that holds rte/mpi/abi/lib/libmpi.so.12. */
static void find_packages(char packages[PATH_MAX]) {
    Dl_info own;
    if (!dladdr(&library, &own) || !realpath(own.dli_fname, packages))
        end_job("libmpi cannot find its own file, and so the package that it belongs to");
    cut_to_parent(packages, 5);
}

static void find_interpreter(char executable[PATH_MAX], const char *packages) {
    char prefix[PATH_MAX];
    const char *named = getenv("RTE_PYTHON");
    cut_to_parent(strcpy(prefix, packages), 3); /* lib/pythonX.Y/site-packages */
    if (named && *named)
        snprintf(executable, PATH_MAX, "%s", named);
    else if (!join(executable, prefix, "bin/python" VERSION))
        strcpy(executable, "python" VERSION); /* which Python looks for on PATH */
}

/* The prefix of the installation that the interpreter, or its virtual environment, comes from. */
static void find_base(char base[PATH_MAX], const char *executable) {
    char line[PATH_MAX];
    cut_to_parent(strcpy(base, executable), 2);
    FILE *settings = join(line, base, "pyvenv.cfg") ? fopen(line, "re") : NULL;
    if (!realpath(executable, base)) strcpy(base, executable);
    cut_to_parent(base, 1);
    while (settings && fgets(line, sizeof line, settings)) sscanf(line, "home = %[^\n]", base);
    if (settings) fclose(settings);
    cut_to_parent(base, 1);
}

static void load_libpython(const char *executable) {
    char base[PATH_MAX], path[PATH_MAX];
    find_base(base, executable);
    if (!join(path, base, "lib/" LIBPYTHON) && !join(path, base, "lib64/" LIBPYTHON))
        strcpy(path, LIBPYTHON);
    if (!dlopen(path, RTLD_NOW | RTLD_GLOBAL))
        end_job("a compiled program needs the shared library of %s: %s.\n  Install it (Debian's "
                "package is libpython" VERSION "), or set RTE_PYTHON to a Python that has one.",
                executable, dlerror());
}

/* The locale, the signals and the standard streams stay the program's. */
static void initialize(const char *executable) {
    PyPreConfig early;
    PY(PyPreConfig_InitIsolatedConfig)(&early);
    early.utf8_mode = early.use_environment = 1;
    early.isolated = 0;
    PyStatus status = PY(Py_PreInitialize)(&early);

    PyConfig config;
    PY(PyConfig_InitPythonConfig)(&config);
    config.install_signal_handlers = config.configure_c_stdio = config.parse_argv = 0;
    config.buffered_stdio = 0;
    if (!status.err_msg)
        status = PY(PyConfig_SetBytesString)(&config, &config.program_name, executable);
    if (!status.err_msg) status = PY(Py_InitializeFromConfig)(&config);
    PY(PyConfig_Clear)(&config);
    if (status.err_msg) end_job("%s cannot start in this program: %s", executable, status.err_msg);
}

static void import_bridge(void) {
    if (PY(PyImport_ImportModule)("rte.mpi.abi.bridge")) return;
    PY(PyErr_Print)();
    end_job("libmpi cannot load rte's runtime. Set RTE_PYTHON to the Python that has this rte.");
}

static void embed(void) {
    char packages[PATH_MAX], executable[PATH_MAX];
    find_packages(packages);
    find_interpreter(executable, packages);
    if (!PY(Py_IsInitialized)) load_libpython(executable);

    fenv_t arithmetic; /* Fortran programs trap, or report, the exceptions that starting raises */
    struct sigaction interrupt; /* importing `signal` takes it over */
    feholdexcept(&arithmetic);
    sigaction(SIGINT, NULL, &interrupt);
    embedder = getpid();
    initialize(executable);
    PY(PyList_Append)(PY(PySys_GetObject)("path"), PY(PyUnicode_DecodeFSDefault)(packages));
    import_bridge();
    PY(PyEval_SaveThread)();
    sigaction(SIGINT, &interrupt, NULL);
    fesetenv(&arithmetic);
}

static bool python_is_running(void) { return PY(Py_IsInitialized) && PY(Py_IsInitialized)(); }

static void find_python(void) {
    int (*has_ended)(void) = dlsym(RTLD_DEFAULT, "Py_IsFinalizing") ?: /* since Python 3.13 */
                             dlsym(RTLD_DEFAULT, "_Py_IsFinalizing");
    if (!library.bridge && has_ended && has_ended()) {
        library.python_has_ended = true;
        return;
    }
    if (!library.bridge && !python_is_running()) embed();
    python.take_gil = PY(PyGILState_Ensure);
    python.release_gil = PY(PyGILState_Release);
    python.own_thread_state = PY(PyGILState_GetThisThreadState);
    python.take_exception = PY(PyErr_Fetch);
    python.restore_exception = PY(PyErr_Restore);
}

/* ---- Entering and leaving ---- */

static void warn_of_wait(union sigval name) {
    fprintf(stderr,
            "rte: a C thread has waited %d s for Python's GIL, which it needs for %s. If an "
            "extension waits for that thread, it must release the GIL meanwhile.\n",
            SECONDS_FOR_THE_GIL, (const char *)name.sival_ptr);
}

static PyGILState_STATE take_gil(CALL) {
    if (embedder || python.own_thread_state()) return python.take_gil();
    timer_t timer;
    struct sigevent warning = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = warn_of_wait};
    warning.sigev_value.sival_ptr = (void *)call->name;
    bool has_timer = !timer_create(CLOCK_MONOTONIC, &warning, &timer);
    struct itimerspec patience = {.it_value.tv_sec = SECONDS_FOR_THE_GIL};
    if (has_timer) timer_settime(timer, 0, &patience, NULL);
    PyGILState_STATE gil = python.take_gil();
    if (has_timer) timer_delete(timer);
    return gil;
}

struct visit {
    PyGILState_STATE gil;
    struct c_call outer; /* a callback may call MPI */
    PyObject *type, *value, *traceback; /* an extension may clean up while it raises */
};

static void prepare_python(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_python);
}

static struct visit enter(CALL) {
    prepare_python();
    if (library.python_has_ended)
        end_job("%s was called after Python had ended, and it needs Python.\n  Close or finalize "
                "the library that calls it before the program ends.", call->name);
    if (embedder && is_forked) {
        fprintf(stderr, "rte: %s was called in a process that a rank has forked\n", call->name);
        _exit(1);
    }
    struct visit visit = {.gil = take_gil(call), .outer = *rte_c_call()};
    python.take_exception(&visit.type, &visit.value, &visit.traceback);
    if (!library.bridge) import_bridge();
    *rte_c_call() = *call;
    return visit;
}

static void leave(struct visit visit) {
    *rte_c_call() = visit.outer;
    python.restore_exception(visit.type, visit.value, visit.traceback);
    python.release_gil(visit.gil);
}

int call_python(CALL, struct glue *glue, int count, const int64_t *arguments) {
    struct visit visit = enter(call);
    int code = library.bridge->call(glue, count, arguments);
    leave(visit);
    return code;
}

int fail(CALL, int handle, int code, const char *format, ...) {
    char detail[LONGEST_DETAIL];
    va_list values;
    va_start(values, format);
    vsnprintf(detail, sizeof detail, format, values);
    va_end(values);
    if (library.python_has_ended)
        end_job("%s failed after Python had ended: %s", call->name, detail);
    struct visit visit = enter(call);
    code = library.bridge->fail(handle, code, detail);
    leave(visit);
    return code;
}

void serve_in_python(CALL) {
    struct visit visit = enter(call);
    library.bridge->serve();
    leave(visit);
}

/* Of a thread that Python does not know: an extension may hold the GIL while it waits for that
 * thread, and under MPI_THREAD_MULTIPLE it may just listen while the others work. */
static bool speaks_for_rank(void) {
    return python.own_thread_state() ||
           (embedder && library.phase.thread_level == MPI_THREAD_SERIALIZED);
}

bool wait_in_python(CALL, const uint64_t *word, uint64_t seen, struct request **requests,
                    int count) {
    prepare_python();
    if (library.python_has_ended || !speaks_for_rank()) return false;
    struct visit visit = enter(call);
    library.bridge->wait(word, seen, requests, count);
    leave(visit);
    return true;
}

const struct phase *current_phase(CALL) {
    if (!library.bridge && python_is_running()) leave(enter(call)); /* rte.MPI may have started */
    return &library.phase;
}

double wall_time(CALL) {
    if (!rte_clock_is_simulated() || library.python_has_ended) return rte_clock() / 1e9;
    struct visit visit = enter(call);
    double now = library.bridge->wall_time();
    leave(visit);
    return now;
}

/* ---- What the bridge tells us ---- */

static void note_fork(void) {
    is_forked = true;
    library.phase.is_watched = true; /* Python refuses what a child may not do */
}

void rte_libmpi_attach(const struct bridge *bridge) {
    store_release(&library.bridge, bridge);
    pthread_atfork(NULL, NULL, note_fork);
    rte_finalize_last();
}

void rte_libmpi_set_phase(const struct phase *phase) { library.phase = *phase; }

bool rte_libmpi_embeds_python(void) { return embedder; }

void rte_libmpi_end_python(void) {
    library.python_has_ended = true;
    if (is_forked) library.phase.is_running = false;
    if (rte_clock_is_simulated()) rte_simulate(NULL); /* the simulator is Python */
    imply_finalize_at_exit();
}

/* An embedded interpreter is never finalized, so calls work to the last. Only its exit handlers
 * run: after those of the program and its libraries, and before the engine's. */
__attribute__((destructor)) static void run_exit_handlers(void) {
    if (embedder != getpid() || !python.take_gil) return;
    PyGILState_STATE gil = python.take_gil();
    PY(PyRun_SimpleStringFlags)("import atexit; atexit._run_exitfuncs()", NULL);
    python.release_gil(gil);
}
