/* Moves messages along, and waits: first spinning, then yielding the core, then asleep.
 *
 * Any thread may do either. Of those that sleep, one watches the transports' descriptors and the
 * rest wait on a condition.
 */
#include "progress.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "credit.h"
#include "outbox.h"
#include "protocol.h"
#include "transport/transport.h"

#define SPIN 20e-6
#define YIELD 1e-3
#define CONTEXT_SWITCH 2.5e-6 /* a yield that took longer let another process run */
#define SHORTEST_NAP 100e-6
#define LONGEST_NAP 20e-3

enum {
    SPINS_A_LOOK = 32, /* at the clock */
    POLLS_A_YIELD = 64,
    LONG_WAIT = 10, /* ticks */
    MOST_REFUSALS = 1000, /* of a transport to sleep, in a row and with no traffic */
};

struct engine engine;
uint64_t rte_events, rte_needs_caller;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t woken;
static int wakeup_fd = -1; /* for the watcher */
static int sleepers; /* on the condition */
static bool watched; /* a thread sleeps on the descriptors */
static bool watcher_is_woken;
static uint64_t announced; /* the events that the sleepers know of */
static bool crowded; /* other processes want our core, so spinning would delay them */
static uint64_t visits;
static bool waiting;
static unsigned ticks; /* since a wait last ended */
static const uint64_t never;

/* ---- The lock ---- */

void engine_lock(void) { pthread_mutex_lock(&lock); }

static void wake_watcher(void) {
    if (!watcher_is_woken) eventfd_write(wakeup_fd, 1);
    watcher_is_woken = true;
}

/* Kept apart, so that the usual way out saves no registers. */
__attribute__((noinline)) static void settle_before_unlock(void) {
    for (struct completion *completion; (completion = engine.runnable);) {
        engine.runnable = completion->next;
        completion->then(completion);
    }
    if (engine.page_may_show) page_refresh();
    if ((sleepers || watched) && announced != rte_events) {
        announced = rte_events;
        pthread_cond_broadcast(&woken);
        if (watched) wake_watcher();
    }
}

void engine_unlock(void) {
    if (engine.runnable || engine.page_may_show || sleepers || watched) settle_before_unlock();
    pthread_mutex_unlock(&lock);
}

static bool make_wakeups(void) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&woken, &attributes);
    pthread_condattr_destroy(&attributes);
    return (wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) >= 0;
}

static void after_fork_in_parent(void) { pthread_mutex_unlock(&lock); }

static void after_fork_in_child(void) {
    sleepers = 0;
    watched = watcher_is_woken = waiting = false;
    close(wakeup_fd);
    make_wakeups();
    progress_thread_forget();
    pthread_mutex_unlock(&lock);
}

int rte_start(int page, size_t page_size) {
    if (wakeup_fd < 0) {
        if (!make_wakeups()) return errno;
        pthread_atfork(engine_lock, after_fork_in_parent, after_fork_in_child);
    }
    return page_map(page, page_size);
}

/* ---- Moving ---- */

static inline int transport_count(void) { return load_acquire(&engine.transport_count); }

/* Return what a poll would cost, or 0 if there is surely nothing to move. */
static inline int cost_of_work(void) {
    int cost = load_relaxed(&engine.stalled) || load_relaxed(&engine.deferred);
    for (int i = 0, count = transport_count(); i < count; i++)
        if (engine.transports[i]->may_have_input()) cost += engine.transports[i]->poll_cost;
    return cost;
}

static inline bool move(const uint64_t *word, uint64_t seen) {
    engine_lock();
    bool moved = engine.deferred && protocol_fetch_deferred();
    for (int i = 0; i < engine.transport_count && load_relaxed(word) == seen; i++)
        moved |= engine.transports[i]->poll(word, seen);
    if (engine.stalled) moved |= outbox_flush_stalled();
    engine_unlock();
    return moved;
}

static inline void count_visit(void) { store_relaxed(&visits, load_relaxed(&visits) + 1); }

static inline uint64_t traffic(void) {
    return load_relaxed(&engine.sent) + load_relaxed(&engine.received);
}

bool progress_move(void) { return move(&never, 0); }

void progress_serve_transports(void) {
    engine_lock();
    for (int i = 0; i < engine.transport_count; i++)
        if (engine.transports[i]->serve) engine.transports[i]->serve();
    engine_unlock();
}

bool progress_relieve_senders(void) {
    engine_lock();
    bool has_helped = credit_lend_to_starved();
    engine_unlock();
    return has_helped;
}

uint64_t progress_visits(void) { return load_relaxed(&visits); }

bool progress_is_waiting(void) { return load_relaxed(&waiting); }

bool progress_has_sleepers(void) { return sleepers || watched; }

bool rte_may_have_work(void) {
    count_visit();
    return cost_of_work();
}

void rte_poll(void) {
    progress_move();
    progress_thread_program_leaves();
}

void rte_drain(void) {
    progress_serve_transports();
    while (progress_move()) continue;
    progress_thread_program_leaves();
}

void rte_wake(void) {
    engine_lock();
    announce();
    engine_unlock();
}

/* ---- Polling loops, which must not starve the ranks that they wait for ---- */

bool rte_polled_in_vain(void) {
    static unsigned polls;
    static uint64_t last_traffic;
    static double quiet_since;
    unsigned count = load_relaxed(&polls) + 1;
    store_relaxed(&polls, count);
    if (count % POLLS_A_YIELD) return load_relaxed(&crowded);
    double now = clock_now();
    engine_lock();
    if (traffic() != last_traffic || now - quiet_since >= TICK) {
        if (traffic() == last_traffic) credit_lend_to_starved();
        last_traffic = traffic();
        quiet_since = now;
    }
    engine_unlock();
    return true;
}

void rte_yield(void) {
    double before = clock_now();
    sched_yield();
    store_relaxed(&crowded, clock_now() - before > CONTEXT_SWITCH);
}

/* ---- Sleeping ---- */

/* How long to sleep for something that no descriptor tells of, such as room in a ring. */
static double nap(double idle) { return MIN(MAX(idle / 8, SHORTEST_NAP), LONGEST_NAP); }

static void sleep_on_condition(double limit) {
    struct timespec until = to_timespec(clock_now() + limit);
    sleepers++;
    pthread_cond_timedwait(&woken, &lock, &until);
    sleepers--;
}

static bool sleep_on_descriptors(double limit, double idle, struct pollfd *extra, int extra_count) {
    static uint64_t refusals, traffic_at_refusal;
    struct pollfd fds[2 * MOST_TRANSPORTS + 2];
    int count = 0, prepared = 0, ready = 0;
    for (; count < extra_count; count++) fds[count] = extra[count];
    fds[count++] = (struct pollfd){wakeup_fd, POLLIN, 0};
    bool may_sleep = true;
    for (; prepared < engine.transport_count; prepared++) {
        fds[count] = (struct pollfd){engine.transports[prepared]->before_sleep(), POLLIN, 0};
        may_sleep &= fds[count++].fd >= 0;
    }
    /* Input that is announced and never comes, as from a stopped writer, must not keep us busy. */
    refusals = may_sleep || traffic() != traffic_at_refusal ? 0 : refusals + 1;
    traffic_at_refusal = traffic();
    if (!may_sleep) limit = refusals < MOST_REFUSALS ? 0 : MIN(limit, nap(idle));
    struct timespec timeout = to_timespec(limit);
    watched = true;
    pthread_mutex_unlock(&lock);
    if (!may_sleep) sched_yield(); /* a writer that is part-way may be waiting for our core */
    ready = ppoll(fds, count, &timeout, NULL);
    engine_lock();
    watched = false;
    eventfd_t wakeups;
    if (watcher_is_woken) eventfd_read(wakeup_fd, &wakeups);
    watcher_is_woken = false;
    for (int i = 0; i < prepared; i++)
        if (engine.transports[i]->after_sleep) engine.transports[i]->after_sleep();
    for (int i = 0; i < extra_count; i++) extra[i].revents = fds[i].revents;
    if (sleepers) pthread_cond_broadcast(&woken); /* another may have to take over the watch */
    return ready >= 0;
}

bool progress_sleep(const uint64_t *word, uint64_t seen, double limit, double idle,
                    struct pollfd *extra, int extra_count) {
    bool undisturbed = true;
    engine_lock();
    if (!progress_has_sleepers()) announced = rte_events;
    if (engine.stalled) limit = MIN(limit, nap(idle));
    if (load_relaxed(word) == seen && !engine.deferred) {
        if (!watched) {
            undisturbed = sleep_on_descriptors(limit, idle, extra, extra_count);
        } else {
            if (extra_count) wake_watcher(); /* we need the watch ourselves */
            sleep_on_condition(extra_count ? YIELD : limit);
            if (extra_count) undisturbed = poll(extra, extra_count, 0) >= 0;
        }
    }
    engine_unlock();
    return undisturbed;
}

/* ---- Waiting ---- */

/* False means that a signal has cut it short. */
static bool wait_a_tick(const uint64_t *word, uint64_t seen, double *idle_since) {
    double deadline = 0;
    unsigned spins = 0;
    bool moved = false;
    while (load_acquire(word) == seen && !load_relaxed(&rte_needs_caller)) {
        int cost = cost_of_work();
        bool has_moved = cost && move(word, seen);
        moved |= has_moved;
        spins += has_moved ? 1 : MAX(cost, 1);
        if (spins < SPINS_A_LOOK && (has_moved || !load_relaxed(&crowded))) {
            if (!has_moved) cpu_relax();
            continue;
        }
        double now = clock_now();
        if (!deadline) deadline = now + TICK;
        if (moved || !*idle_since) *idle_since = now;
        if (now >= deadline) break;
        double idle = now - *idle_since;
        if (moved || (idle < SPIN && !load_relaxed(&crowded))) {
            spins = 0;
            moved = false;
        } else if (idle < YIELD) {
            rte_yield();
        } else {
            uint64_t events = load_acquire(&rte_events); /* both reasons to return are events */
            if (load_acquire(word) != seen || load_acquire(&rte_needs_caller)) break;
            if (!progress_sleep(&rte_events, events, deadline - now, idle, NULL, 0)) return false;
        }
    }
    return true;
}

static inline void begin_wait(void) {
    count_visit();
    store_relaxed(&waiting, true);
    progress_thread_wait_begins();
}

/* Tell whether what was awaited has come. */
static inline bool end_wait(const uint64_t *word, uint64_t seen) {
    store_relaxed(&waiting, false);
    if (load_acquire(word) == seen) return false;
    store_relaxed(&ticks, 0);
    progress_thread_program_leaves();
    return true;
}

bool rte_spin(const uint64_t *word, uint64_t seen) {
    if (load_relaxed(&crowded)) return false;
    begin_wait();
    for (int spins = 0; spins < 2 * SPINS_A_LOOK && load_acquire(word) == seen;) {
        int cost = cost_of_work();
        if (!(cost && move(word, seen))) cpu_relax();
        spins += MAX(cost, 1);
    }
    return end_wait(word, seen);
}

enum wait_outcome rte_wait(const uint64_t *word, uint64_t seen, double *idle_since) {
    uint64_t traffic_before = traffic();
    begin_wait();
    bool undisturbed = wait_a_tick(word, seen, idle_since);
    if (end_wait(word, seen)) return WAIT_DONE;
    if (!undisturbed || load_relaxed(&rte_needs_caller)) progress_thread_program_leaves();
    store_relaxed(&ticks, load_relaxed(&ticks) + 1);
    bool is_idle = traffic() == traffic_before && *idle_since && clock_now() - *idle_since >= TICK;
    /* Others' traffic may go on for ever, while what we wait for is behind a lack of credit. */
    bool is_in_vain = is_idle || load_relaxed(&ticks) % LONG_WAIT == 0;
    bool has_helped = is_in_vain && progress_relieve_senders();
    return is_idle && !has_helped ? WAIT_IDLE : WAIT_BUSY;
}
