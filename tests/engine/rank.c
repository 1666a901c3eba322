#include "rank.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "transport/shm.h"

enum { SEGMENT = -2, PAGE_BYTES = 4096 };

struct world *world;
int rank;
struct peer *peers[MOST_RANKS];
const uint8_t secret[TCP_SECRET_SIZE] = "only the ranks know this";
uint64_t resets, yields;

static _Thread_local uint64_t state;
static int reset_period;

void seed_thread(uint64_t salt) { state = (world->seed * MOST_RANKS + rank) << 32 | salt << 16; }

uint64_t draw(uint64_t below) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 24) % below;
}

void meet(void) { pthread_barrier_wait(&world->barrier); }

void wait_for(const uint64_t *done) {
    double idle_since = 0;
    while (rte_wait(done, 0, &idle_since) != WAIT_DONE) CHECK(!rte_next_unknown_peer());
}

int open_listener(int *port) {
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    CHECK(!bind(fd, (struct sockaddr *)&address, sizeof address) && !listen(fd, 1024));
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    *port = ntohs(address.sin_port);
    return fd;
}

void ignore_aborts(void) {
    int ends[2];
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    close(ends[1]);
    rte_set_launcher(ends[0], true, false);
}

__attribute__((visibility("default"))) void join(struct world *joined, int number) {
    world = joined;
    rank = number;
    seed_thread(0);
    int page = memfd_create("page", 0);
    CHECK(!ftruncate(page, PAGE_BYTES) && !rte_start(page, PAGE_BYTES));
    rte_set_identity(JOB, rank, 1024); /* so large a job has little credit for each pair */
    for (int i = 0; i < world->size; i++) peers[i] = rte_peer(JOB, i);
    if (strcmp(world->transport, "tcp")) {
        bool single_copy = !strcmp(world->transport, "shm");
        CHECK(!rte_shm_attach(SEGMENT, peers, world->size, 12345, single_copy));
    } else {
        CHECK(!rte_tcp_start(open_listener(&world->ports[rank]), secret, 60, false));
        meet();
        for (int i = 0; i < world->size; i++)
            rte_tcp_set_address(peers[i], world->ports[i], "127.0.0.1,127.0.0.1", secret);
    }
    meet();
}

/* ---- The linker's --wrap sends the engine's calls here ---- */

void *__real_mmap(void *, size_t, int, int, int, off_t);
ssize_t __real_send(int, const void *, size_t, int);
ssize_t __real_sendmsg(int, const struct msghdr *, int);
ssize_t __real_recv(int, void *, size_t, int);
int __real_sched_yield(void);
typedef ssize_t copy_across(pid_t, struct iovec *, size_t, struct iovec *, size_t, size_t);
copy_across __real_process_vm_readv, __real_process_vm_writev;

/* All ranks must have the segment at one address, or TSan would not know it for the same. */
void *__wrap_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset) {
    return fd == SEGMENT ? world->segment : __real_mmap(at, size, protection, flags, fd, offset);
}

void disturb_sockets(int period) { store_relaxed(&reset_period, period); }

static size_t shorten(size_t size) {
    if (!load_relaxed(&reset_period) || !size || draw(4)) return size;
    size_t most = draw(2) ? MIN(size, 40) : size;
    return 1 + draw(most);
}

/* To connect to no address resets a connection, and drops what either kernel has queued to send. */
static ssize_t maybe_reset(int fd, ssize_t sent) {
    int period = load_relaxed(&reset_period), failure = errno;
    if (period && !draw(period) && !connect(fd, &(struct sockaddr){AF_UNSPEC}, 16))
        store_relaxed(&resets, resets + 1);
    errno = failure;
    return sent;
}

ssize_t __wrap_send(int fd, const void *bytes, size_t size, int flags) {
    bool is_frame = flags & MSG_DONTWAIT; /* a handshake counts on room in a new socket */
    return maybe_reset(fd, __real_send(fd, bytes, is_frame ? shorten(size) : size, flags));
}

ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags) {
    struct iovec *pieces = message->msg_iov;
    size_t size = shorten(pieces[0].iov_len + pieces[1].iov_len);
    pieces[0].iov_len = MIN(pieces[0].iov_len, size);
    pieces[1].iov_len = size - pieces[0].iov_len;
    return maybe_reset(fd, __real_sendmsg(fd, message, flags));
}

ssize_t __wrap_recv(int fd, void *bytes, size_t size, int flags) {
    return __real_recv(fd, bytes, shorten(size), flags);
}

int __wrap_sched_yield(void) {
    __atomic_fetch_add(&yields, 1, __ATOMIC_RELAXED);
    return __real_sched_yield();
}

/* QEMU lacks these two system calls. All ranks are in this process, so memcpy can do their work. */
static ssize_t or_memcpy(ssize_t copied, const struct iovec *to, const struct iovec *from) {
    if (copied >= 0 || errno != ENOSYS) return copied;
    memcpy(to->iov_base, from->iov_base, from->iov_len);
    return from->iov_len;
}

ssize_t __wrap_process_vm_readv(pid_t pid, struct iovec *here, size_t here_count,
                                struct iovec *there, size_t there_count, size_t flags) {
    ssize_t copied = __real_process_vm_readv(pid, here, here_count, there, there_count, flags);
    return or_memcpy(copied, here, there);
}

ssize_t __wrap_process_vm_writev(pid_t pid, struct iovec *here, size_t here_count,
                                 struct iovec *there, size_t there_count, size_t flags) {
    ssize_t copied = __real_process_vm_writev(pid, here, here_count, there, there_count, flags);
    return or_memcpy(copied, there, here);
}
