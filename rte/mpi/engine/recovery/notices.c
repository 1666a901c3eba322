/* Hears the launcher. It takes the place of a transport, so that every sleep watches its socket,
 * and so does the progress thread while the program computes. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../peers.h"
#include "../progress.h"
#include "../transport/transport.h"
#include "internal.h"

struct agreement { /* whose outcome the program has yet to take */
    struct notice outcome;
    struct agreement *next;
};

bool rte_tolerates_failures;

static int launcher = -1;
static int service = -1; /* an epoll set of that socket, for the progress thread */
static struct agreement *agreements;

static void keep(const struct notice *outcome) {
    struct agreement *agreement = rte_allocate(sizeof *agreement);
    *agreement = (struct agreement){*outcome, agreements};
    agreements = agreement;
    rte_page_hide();
    announce();
}

bool rte_take_agreement(uint64_t context, int number, struct notice *outcome) {
    engine_lock();
    struct agreement **link = &agreements, *found;
    while ((found = *link) &&
           (found->outcome.subject != context || found->outcome.number != number))
        link = &found->next;
    if (found) {
        *outcome = found->outcome;
        *link = found->next;
    }
    engine_unlock();
    bool has_come = found;
    free(found);
    return has_come;
}

/* The descriptor may be in use for a sleep, so it becomes one that is never readable. */
static void stop_listening(void) {
    int silent = eventfd(0, EFD_CLOEXEC);
    dup3(silent, launcher, O_CLOEXEC);
    close(silent);
}

static void obey_notices(void) {
    static struct notice notice;
    static size_t filled;
    ssize_t size;
    while ((size = recv(launcher, (char *)&notice + filled, sizeof notice - filled,
                        MSG_DONTWAIT)) > 0) {
        if ((filled += size) < sizeof notice) continue;
        filled = 0;
        if (notice.kind == NOTICE_FAILED)
            fail_peer(peers_find(notice.subject, notice.number));
        else if (notice.kind == NOTICE_REVOKED)
            revoke_context(notice.subject);
        else
            keep(&notice);
    }
    if (size == 0) stop_listening();
}

static int watch_in_service(int operation, uint32_t events) {
    return epoll_ctl(service, operation, launcher, &(struct epoll_event){.events = events});
}

/* A sleeper reads the notices itself, so they need not wake the progress thread too. */
static int before_sleep(void) {
    watch_in_service(EPOLL_CTL_MOD, 0);
    return launcher;
}

static void after_sleep(void) {
    obey_notices();
    watch_in_service(EPOLL_CTL_MOD, EPOLLIN);
}

static int service_fd(void) { return service; }

static bool has_no_frames(void) { return false; }

static bool read_no_frames(const uint64_t *word, uint64_t seen) {
    (void)word, (void)seen;
    return false;
}

static const struct transport notices = {
    .name = "notices",
    .may_have_input = has_no_frames,
    .poll = read_no_frames,
    .before_sleep = before_sleep,
    .after_sleep = after_sleep,
    .service_fd = service_fd,
    .serve = obey_notices,
    .close = stop_listening,
};

int rte_tolerate_failures(int socket) {
    launcher = socket;
    service = epoll_create1(EPOLL_CLOEXEC);
    if (service < 0 || watch_in_service(EPOLL_CTL_ADD, EPOLLIN)) return errno;
    engine_lock();
    rte_tolerates_failures = true;
    transport_register(&notices);
    int failure = progress_thread_start();
    engine_unlock();
    return failure ? failure : pthread_atfork(NULL, NULL, stop_listening);
}
