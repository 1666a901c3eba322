/* The end of a rank, which must also work after the interpreter has shut down.
 *
 * A program need not call Finalize. But a rank that fails must not wait for the others, and only
 * an exit handler in C learns the exit status. Finalize is one barrier of the launcher's, during
 * which messages go on moving: once all ranks are in it, each has received all that it wanted.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "c_library.h"
#include "progress.h"
#include "transport/transport.h"

enum { MOST_EXIT_HANDLERS = 4, LONGEST_REASON = 2048, SECONDS_TO_BE_KILLED = 5 };

static int registry = -1;
static bool launcher_is_ours, failure_aborts_job, has_aborted, finalizes_last;
static pid_t rank_pid; /* 0 once Finalize has begun */
static double idle_since;

static void (*exit_handlers[MOST_EXIT_HANDLERS])(int);
static int exit_handler_count, expected_status;

static void say(const char *line) { send(registry, line, strlen(line), MSG_NOSIGNAL); }

static void ask_to_abort(int status, const char *reason) {
    if (has_aborted) return;
    has_aborted = true;
    char line[64 + 2 * LONGEST_REASON];
    char *end = line + sprintf(line, "cmd=abort exitcode=%d", status);
    if (reason && launcher_is_ours) {
        end = stpcpy(end, " rte_reason=");
        for (int i = 0; reason[i] && i < LONGEST_REASON; i++)
            end += sprintf(end, "%02x", (unsigned char)reason[i]);
    } else if (reason) {
        fprintf(stderr, "rte: %s\n", reason);
    }
    if (registry < 0) _exit(status);
    strcpy(end, "\n");
    say(line);
}

void launcher_abort(const char *reason) { ask_to_abort(1, reason); }

void rte_abort(int status, const char *reason) {
    fflush(stdout);
    ask_to_abort(status, reason);
    sleep(SECONDS_TO_BE_KILLED); /* exiting now could pass for the cause */
    _exit(status);
}

/* Move messages until a reply has come, or the registry has ended. False means a signal. */
static bool await_reply(void) {
    if (!idle_since) idle_since = clock_now();
    for (;;) {
        uint64_t events = load_acquire(&rte_events);
        struct pollfd reply = {registry, POLLIN, 0};
        bool moved = rte_may_have_work() && progress_move();
        double idle = clock_now() - idle_since;
        if (moved || (idle >= TICK && progress_relieve_senders())) {
            idle_since = clock_now();
            idle = 0;
        } else if (idle >= TICK) {
            engine_lock();
            page_show();
            engine_unlock();
        }
        /* After a signal the report stays, or a periodic one would hide a deadlock. */
        if (!progress_sleep(&rte_events, events, moved ? 0 : TICK, idle, &reply, 1)) return false;
        char text[256];
        ssize_t size = reply.revents ? recv(registry, text, sizeof text, 0) : 1;
        if (reply.revents && (size <= 0 || text[size - 1] == '\n')) {
            idle_since = 0;
            rte_page_hide();
            return true;
        }
    }
}

void rte_finalize_begin(void) {
    rank_pid = 0;
    say("cmd=barrier_in\n");
}

bool rte_finalize_continue(void) { return await_reply(); }

void rte_finalize_end(void) {
    engine_lock();
    for (int i = 0; i < engine.transport_count; i++)
        if (engine.transports[i]->close) engine.transports[i]->close();
    engine_unlock();
    say("cmd=finalize\n");
    while (!await_reply()) continue;
}

static void finalize_at_exit(int status) {
    if (getpid() != rank_pid) return;
    if (status == 0) {
        rte_finalize_begin();
        while (!rte_finalize_continue()) continue;
        rte_finalize_end();
    } else if (failure_aborts_job) {
        ask_to_abort(status, NULL);
    }
}

void rte_set_launcher(int registry_fd, bool is_ours, bool failure_aborts) {
    engine_lock();
    registry = registry_fd;
    launcher_is_ours = is_ours;
    failure_aborts_job = failure_aborts;
    rank_pid = getpid();
    engine_unlock();
    rte_on_exit(finalize_at_exit);
}

/* ---- Exit handlers that know the status ---- */

void rte_expect_exit_status(int status) { expected_status = status; }

static void run_next_handler(void) { exit_handlers[--exit_handler_count](expected_status); }

void rte_finalize_last(void) { finalizes_last = true; }

/* The loader runs a library's destructors after those of all that depend on it. */
__attribute__((destructor)) static void run_postponed_handlers(void) {
    while (finalizes_last && exit_handler_count) run_next_handler();
}

#if defined(__GLIBC__)
static void run_exit_handler(int status, void *unused) {
    (void)unused;
    expected_status = status;
    if (!finalizes_last) run_next_handler();
}
#define REGISTER_EXIT_HANDLER() on_exit(run_exit_handler, NULL)
#else
static void run_exit_handler(void) {
    if (!finalizes_last) run_next_handler();
}
#define REGISTER_EXIT_HANDLER() atexit(run_exit_handler)
#endif

void rte_on_exit(void (*handler)(int status)) {
    exit_handlers[exit_handler_count++] = handler;
    REGISTER_EXIT_HANDLER();
}
