/* A libfabric.so.1 that passes all to the real one, REAL, but takes the liberties that the manual
 * allows and that providers for real cards take. It also checks what they would punish. */
#undef NDEBUG
#include <assert.h>
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CALL(name, ...) ((__typeof__(name) *)dlsym(dlopen(REAL, RTLD_NOW), #name))(__VA_ARGS__)
/* Give an object a table of its own, in which functions can be replaced. */
#define OVERRIDE(table, real, ours) (real = *(table), ours = real, (table) = &ours)

enum { LARGEST_MESSAGE = 100000, LARGEST_REGION = 600000 };

static struct fi_ops_fabric real_fabric, our_fabric;
static struct fi_ops_domain real_domain, our_domain;
static struct fi_ops_mr real_mr, our_mr;
static struct fi_ops real_region, our_region;
static struct fi_ops_cq real_cq, our_cq;
static struct fi_ops_msg real_msg, our_msg;
static struct fi_ops_rma real_rma, our_rma;
static int posts, open_keys;
static size_t written;

static int is_busy(void) { return ++posts % 5 == 0 && !getenv("NEVER_BUSY"); }

static ssize_t send_sometimes(struct fid_ep *ep, const void *buffer, size_t size, void *descriptor,
                              fi_addr_t peer, void *context) {
    return is_busy() ? -FI_EAGAIN : real_msg.send(ep, buffer, size, descriptor, peer, context);
}

static ssize_t ping_unless_told(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags) {
    return unlink("refuse-a-ping") == 0 ? -FI_EAGAIN : real_msg.sendmsg(ep, message, flags);
}

static ssize_t inject_sometimes(struct fid_ep *ep, const void *bytes, size_t size, fi_addr_t peer) {
    return is_busy() ? -FI_EAGAIN : real_msg.inject(ep, bytes, size, peer);
}

static ssize_t receive_sometimes(struct fid_ep *ep, void *buffer, size_t size, void *descriptor,
                                 fi_addr_t peer, void *context) {
    return is_busy() ? -FI_EAGAIN : real_msg.recv(ep, buffer, size, descriptor, peer, context);
}

static ssize_t write_sometimes(struct fid_ep *ep, const struct fi_msg_rma *message,
                               uint64_t flags) {
    assert(flags & FI_DELIVERY_COMPLETE && message->msg_iov->iov_len <= LARGEST_MESSAGE);
    ssize_t result = is_busy() ? -FI_EAGAIN : real_rma.writemsg(ep, message, flags);
    if (!result) written += message->msg_iov->iov_len;
    return result;
}

static ssize_t read_backwards(struct fid_cq *cq, void *buffer, size_t room) {
    struct fi_cq_msg_entry *entries = buffer;
    ssize_t count = real_cq.read(cq, entries, room);
    for (ssize_t more; count > 0 && (size_t)count < room; count += more)
        if ((more = real_cq.read(cq, entries + count, room - count)) <= 0) break;
    for (ssize_t i = 0; i < count / 2; i++) {
        struct fi_cq_msg_entry first = entries[i];
        entries[i] = entries[count - 1 - i];
        entries[count - 1 - i] = first;
    }
    return count;
}

static int close_key(struct fid *region) {
    open_keys--;
    return real_region.close(region);
}

static int register_if_small(struct fid *domain, const void *memory, size_t size, uint64_t access,
                             uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **region,
                             void *context) {
    if (access & FI_REMOTE_WRITE && size > LARGEST_REGION) return -FI_ENOMEM;
    int result = real_mr.reg(domain, memory, size, access, offset, key, flags, region, context);
    if (result || !(access & (FI_REMOTE_READ | FI_REMOTE_WRITE))) return result;
    assert(access == FI_REMOTE_WRITE);
    OVERRIDE((*region)->fid.ops, real_region, our_region);
    our_region.close = close_key;
    open_keys++;
    return 0;
}

static int open_cq(struct fid_domain *domain, struct fi_cq_attr *wanted, struct fid_cq **cq,
                   void *context) {
    if (wanted->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
    assert(!real_domain.cq_open(domain, wanted, cq, context));
    OVERRIDE((*cq)->ops, real_cq, our_cq);
    our_cq.read = read_backwards;
    return 0;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context) {
    assert(!real_domain.endpoint(domain, info, ep, context));
    OVERRIDE((*ep)->msg, real_msg, our_msg);
    OVERRIDE((*ep)->rma, real_rma, our_rma);
    our_msg.send = send_sometimes;
    our_msg.sendmsg = ping_unless_told;
    our_msg.inject = inject_sometimes;
    our_msg.recv = receive_sometimes;
    our_rma.writemsg = write_sometimes;
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context) {
    assert(!real_fabric.domain(fabric, info, domain, context));
    OVERRIDE((*domain)->ops, real_domain, our_domain);
    OVERRIDE((*domain)->mr, real_mr, our_mr);
    our_domain.cq_open = open_cq;
    our_domain.endpoint = open_endpoint;
    our_mr.reg = register_if_small;
    return 0;
}

int fi_fabric(struct fi_fabric_attr *wanted, struct fid_fabric **fabric, void *context) {
    assert(!CALL(fi_fabric, wanted, fabric, context));
    OVERRIDE((*fabric)->ops, real_fabric, our_fabric);
    our_fabric.domain = open_domain;
    return 0;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **offers) {
    int result = CALL(fi_getinfo, version, node, service, flags, hints, offers);
    for (struct fi_info *info = result ? NULL : *offers; info; info = info->next) {
        info->tx_attr->msg_order = FI_ORDER_SAS;
        info->ep_attr->max_msg_size = LARGEST_MESSAGE;
    }
    return result;
}

uint32_t fi_version(void) { return CALL(fi_version); }
struct fi_info *fi_dupinfo(const struct fi_info *info) { return CALL(fi_dupinfo, info); }
const char *fi_strerror(int code) { return CALL(fi_strerror, code); }

__attribute__((destructor)) static void report(void) {
    fprintf(stderr, "%zu bytes written in place, %d keys open\n", written, open_keys);
}
