/* Within a host each rank has one inbox, a lock-free ring that all the others write to.
 *
 * One inbox a rank, rather than one a pair, keeps memory and polling independent of the job's size.
 * A writer reserves space by moving `tail`, fills it, and stamps it. The reader watches only the
 * stamp at `head`, so a message of up to 24 bytes costs one cache line.
 *
 * Before it moves `tail`, a writer notes its claim in its own inbox. So a record that has no stamp
 * can be traced to its writer, and its end found, even if that writer has died.
 */
#include "shm.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "shm_inbox.h"
#include "transport.h"

enum access { UNTRIED, ALLOWED, DENIED };

struct link {
    struct inbox *inbox;
    uint64_t head_seen; /* how far the peer had read when we last looked */
    enum access access; /* to its memory */
    int index;
    bool is_dead;
};

static struct inbox *own;
static struct peer **neighbours;
static struct link *links;
static int neighbour_count, own_index, wakeup_socket;
static bool may_have_gap; /* a dead writer's claim lies ahead of `head` */
static uint64_t head, salt, cookie;

static inline struct inbox *inbox_of(const struct peer *peer) {
    return ((struct link *)peer->link)->inbox;
}

static inline uint64_t record_size(int64_t payload) {
    return (sizeof(struct record) + payload + LINE - 1) / LINE * LINE;
}

static inline struct record *record_at(struct inbox *inbox, uint64_t position) {
    return (struct record *)&inbox->records[position % CAPACITY];
}

/* ---- Sleeping ---- */

static int new_socket(void) { return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0); }

static bool send_wakeup(int fd, const struct inbox *inbox) {
    return sendto(fd, "!", 1, MSG_DONTWAIT, &inbox->wakeup, AUTOBIND_LENGTH) == 1;
}

static void wake(const struct inbox *inbox) {
    if (send_wakeup(wakeup_socket, inbox) || errno != EAGAIN) return;
    int fresh = new_socket(); /* wakeups that others have not yet read fill our socket's buffer */
    send_wakeup(fresh, inbox);
    close(fresh);
}

static int before_sleep(void) {
    return swap_if_equal(&own->tail, head, head | ASLEEP) ? wakeup_socket : -1;
}

static void after_sleep(void) {
    char byte;
    swap_if_equal(&own->tail, head | ASLEEP, head);
    while (recv(wakeup_socket, &byte, 1, MSG_DONTWAIT) > 0) continue;
}

/* ---- Writing ---- */

/* Each store is a release, or on ARM the last claim could go before its stamp is seen. */
static inline void note_claim(uint64_t reader, uint64_t position, uint64_t end) {
    store_release(&own->claim.reader, reader);
    store_release(&own->claim.position, position);
    store_release(&own->claim.end, end);
}

static inline bool write_record(struct peer *peer, const struct frame *frame,
                                const struct span *data, int64_t offset, int64_t size) {
    struct link *link = peer->link;
    struct inbox *inbox = link->inbox;
    uint64_t tail, position, end;
    do {
        tail = load_relaxed(&inbox->tail);
        position = tail & ~(uint64_t)ASLEEP;
        end = position + record_size(size);
        if (end > link->head_seen + CAPACITY) {
            link->head_seen = load_acquire(&inbox->head);
            if (end > link->head_seen + CAPACITY) {
                /* The claim of a lost race would pass for a record in the making. */
                store_release(&own->claim.end, 0);
                return false;
            }
        }
        note_claim(link->index, position, end);
    } while (!swap_if_equal(&inbox->tail, tail, end));
    struct record *record = record_at(inbox, position);
    rte_pack(data, offset, (char *)(record + 1), size);
    record->frame = *frame;
    record->frame.transport_short = own_index;
    record->frame.transport_long = size;
    store_release(&record->stamp, position ^ salt);
    if (tail & ASLEEP) wake(inbox);
    return true;
}

/* Where the data is scattered, to start packing it again costs more than an early reader gains. */
static inline int64_t chunk_at(const struct span *data, int64_t offset) {
    return rte_is_plain(data) && offset < 2 * CHUNK ? FIRST_CHUNKS : CHUNK;
}

static bool write_at_once(struct peer *peer, const struct frame *frame, const struct span *data) {
    return data->size <= chunk_at(data, 0) && write_record(peer, frame, data, 0, data->size);
}

static enum write_outcome write_transfer(struct peer *peer, struct transfer *transfer) {
    struct frame frame = transfer->frame;
    while (transfer->moved < frame.length) {
        int64_t offset = MAX(transfer->moved, 0);
        int64_t size = MIN(frame.length - offset, chunk_at(&transfer->data, offset));
        if (transfer->moved >= 0) frame.kind = FRAME_TRANSPORT;
        if (!write_record(peer, &frame, &transfer->data, offset, size)) return WRITE_PARTIAL;
        transfer->moved = offset + size;
    }
    return WRITE_DONE;
}

/* ---- Records that a dead writer has left unfinished ---- */

static bool is_stamped(uint64_t position) {
    return load_acquire(&record_at(own, position)->stamp) == (position ^ salt);
}

/* The end of the room that the writer claims from there on in our inbox, or 0. */
__attribute__((no_sanitize("thread"))) static uint64_t claimed_end(const struct link *writer,
                                                                   uint64_t position) {
    const volatile struct claim *claim = &writer->inbox->claim;
    return claim->reader == (uint64_t)own_index && claim->position == position ? claim->end : 0;
}

/* A claim is given up only after its stamp, so look in that order. */
static bool starts_record(uint64_t position) {
    bool is_known = (load_acquire(&own->tail) & ~(uint64_t)ASLEEP) == position;
    for (int i = 0; i < neighbour_count; i++) is_known |= claimed_end(&links[i], position) != 0;
    full_fence();
    return is_known || is_stamped(position);
}

/* Those who lost the race for a place may have died with a claim to it too. Their ends lie within
 * the winner's record, where no other starts, or beyond it. */
static bool skip_gap(void) {
    if ((load_acquire(&own->tail) & ~(uint64_t)ASLEEP) == head) return false;
    uint64_t nearest = UINT64_MAX;
    for (int i = 0; i < neighbour_count; i++) {
        uint64_t end = claimed_end(&links[i], head);
        if (end && !links[i].is_dead) return false;
        if (end > head && end < nearest && starts_record(end)) nearest = end;
    }
    full_fence();
    if (nearest == UINT64_MAX || is_stamped(head)) return false;
    store_relaxed(&head, nearest);
    store_release(&own->head, head);
    return true;
}

static bool has_claim_ahead(const struct link *dead) {
    const struct claim *claim = &dead->inbox->claim;
    return claim->reader == (uint64_t)own_index && claim->position >= head &&
           claim->position < (load_acquire(&own->tail) & ~(uint64_t)ASLEEP);
}

__attribute__((noinline)) static bool look_for_gaps(void) {
    bool has_skipped = skip_gap(), is_suspect = false;
    for (int i = 0; i < neighbour_count; i++)
        is_suspect |= links[i].is_dead && has_claim_ahead(&links[i]);
    store_relaxed(&may_have_gap, is_suspect);
    return has_skipped;
}

/* ---- Reading ---- */

/* Without the lock `head` may be old, and the "stamp" some payload that is being written. That
 * race is harmless, since the answer is only a hint. */
__attribute__((no_sanitize("thread"))) static bool may_have_input(void) {
    uint64_t position = *(volatile uint64_t *)&head;
    return *(volatile uint64_t *)&own->records[position % CAPACITY] == (position ^ salt) ||
           load_relaxed(&may_have_gap);
}

static bool read_records(const uint64_t *word, uint64_t seen) {
    int count = may_have_gap && look_for_gaps();
    for (; count < RECORDS_A_TURN; count++) {
        const struct record *record = record_at(own, head);
        bool has_enough = load_relaxed(word) != seen;
        if (has_enough && !engine.outstanding) break;
        if (load_acquire(&record->stamp) != (head ^ salt)) break;
        if (has_enough && !protocol_is_expected(&record->frame)) break;
        struct peer *peer = neighbours[record->frame.transport_short];
        int64_t size = record->frame.transport_long;
        bool continues = record->frame.kind == FRAME_TRANSPORT;
        if (!continues) peer->frame = record->frame;
        if (!peer->has_failed && !((continues || protocol_begin_frame(peer)) &&
                                   protocol_take_payload(peer, (const char *)(record + 1), size)))
            transport_reject(peer);
        store_relaxed(&head, head + record_size(size));
        store_release(&own->head, head);
    }
    return count;
}

/* ---- Copying straight between two processes ---- */

static bool copy_across(struct peer *peer, char *here, uint64_t there, int64_t size, bool writing) {
    for (int64_t done = 0, step; done < size; done += step) { /* a call moves at most 2 GiB */
        struct iovec local = {here + done, size - done};
        struct iovec remote = {(void *)(uintptr_t)(there + done), size - done};
        step = (writing ? process_vm_writev : process_vm_readv)(inbox_of(peer)->pid, &local, 1,
                                                                &remote, 1, 0);
        if (step <= 0) return false;
    }
    return true;
}

static bool get(struct peer *peer, char *here, uint64_t there, int64_t size) {
    return copy_across(peer, here, there, size, false);
}

static bool put(struct peer *peer, char *here, uint64_t there, int64_t size) {
    return copy_across(peer, here, there, size, true);
}

static bool can_access(struct peer *peer) {
    struct link *link = peer->link;
    if (load_relaxed(&link->access) == UNTRIED) {
        uint64_t found = 0;
        get(peer, (char *)&found, link->inbox->cookie_address, sizeof found);
        store_relaxed(&link->access, found && found == link->inbox->cookie ? ALLOWED : DENIED);
    }
    return load_relaxed(&link->access) == ALLOWED;
}

static void give_up(struct peer *peer) {
    store_relaxed(&((struct link *)peer->link)->access, DENIED);
}

static void count_moved_sends(int change) {
    store_release(&own->moved_sends, own->moved_sends + change);
    full_fence();
}

static bool has_moved_sends(struct peer *peer) {
    full_fence();
    return load_acquire(&inbox_of(peer)->moved_sends);
}

static void offer(uint32_t number) { store_release(&own->offered, number); }

static bool take_offer(struct peer *maker, uint32_t number) {
    return swap_if_equal(&inbox_of(maker)->offered, number, 0);
}

/* ---- Setting up ---- */

static void forget(struct peer *peer) {
    static const uint64_t never;
    give_up(peer); /* a stranger may get its pid */
    ((struct link *)peer->link)->is_dead = true;
    store_relaxed(&may_have_gap, true);
    while (read_records(&never, 0) && may_have_gap) continue;
}

static const struct direct_copy cross_memory_attach = {
    .eager_limit = 32 * 1024,
    .can_access = can_access,
    .give_up = give_up,
    .get = get,
    .put = put,
    .count_moved_sends = count_moved_sends,
    .has_moved_sends = has_moved_sends,
    .offer = offer,
    .take_offer = take_offer,
};

static const struct transport shm_transport = {
    .name = "shm",
    .eager_limit = EAGER_LIMIT,
    .poll_cost = 1,
    .write = write_transfer,
    .write_at_once = write_at_once,
    .may_have_input = may_have_input,
    .poll = read_records,
    .before_sleep = before_sleep,
    .after_sleep = after_sleep,
    .forget = forget,
    .direct_copy = &cross_memory_attach,
};

size_t rte_shm_inbox_size(void) { return sizeof(struct inbox); }

static int open_wakeup_socket(void) {
    socklen_t length = sizeof own->wakeup;
    own->wakeup.sa_family = AF_UNIX; /* with no name, the kernel picks one */
    bool failed = (wakeup_socket = new_socket()) < 0 ||
                  bind(wakeup_socket, &own->wakeup, sizeof own->wakeup.sa_family) ||
                  getsockname(wakeup_socket, &own->wakeup, &length);
    return failed ? errno : 0;
}

/* A rank that is alone has a private mapping, which its forked child may go on using. */
static void adopt_after_fork(void) {
    own->pid = getpid();
    own->tail &= ~(uint64_t)ASLEEP;
    close(wakeup_socket);
    open_wakeup_socket();
}

int rte_shm_attach(int segment, struct peer **peers, int count, uint64_t stamp_salt,
                   bool single_copy) {
    struct inbox *inboxes = mmap(NULL, count * sizeof *inboxes, PROT_READ | PROT_WRITE,
                                 count > 1 ? MAP_SHARED : MAP_PRIVATE, segment, 0);
    if (inboxes == MAP_FAILED || getrandom(&cookie, sizeof cookie, 0) < 0) return errno;
    links = rte_allocate(count * sizeof *links);
    neighbour_count = count;
    neighbours = rte_allocate(count * sizeof *neighbours);
    engine_lock();
    for (int i = 0; i < count; i++) {
        links[i] = (struct link){&inboxes[i], 0, single_copy ? UNTRIED : DENIED, i, false};
        neighbours[i] = peers[i];
        peers[i]->link = &links[i];
        peers[i]->transport = &shm_transport;
        if (peers[i] == engine.self) own_index = i;
    }
    own = &inboxes[own_index];
    own->pid = getpid();
    own->cookie = cookie;
    own->cookie_address = (uintptr_t)&cookie;
    salt = stamp_salt | 1; /* so that neither zeros nor an old payload can pass for a stamp */
    engine.is_oversubscribed = count > sysconf(_SC_NPROCESSORS_ONLN);
    transport_register(&shm_transport);
    engine_unlock();
    if (count == 1) pthread_atfork(NULL, NULL, adopt_after_fork);
    if (count > 1 && single_copy) /* under Yama, admit the other children of our launcher */
        prctl(PR_SET_PTRACER, (unsigned long)getppid(), 0, 0, 0);
    return open_wakeup_socket();
}
