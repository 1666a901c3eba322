/* Loads libfabric, lists what it offers, and opens this rank's endpoint. */
#include "internal.h"

#ifdef HAS_LIBFABRIC
#include <dlfcn.h>
#include <netdb.h>
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

/* From this version on, efa uses the card's RDMA unasked. Later ones enlarge structures that we
 * allocate, which the headers of the build may not know. */
#define NEWEST_API FI_VERSION(1, 18)

struct fabric fabric;

/* All else in libfabric's interface is inline, and calls through the objects that these return. */
static __typeof__(fi_version) *version;
static __typeof__(fi_dupinfo) *copy_info;
static __typeof__(fi_getinfo) *get_info;
static __typeof__(fi_fabric) *open_fabric;

static struct fi_info *offers;
static char own_address[OFI_LONGEST_ADDRESS], failure_text[512];
static size_t own_address_size;

static const char *failed(const char *step, int code) {
    snprintf(failure_text, sizeof failure_text, "%s: %s", step, fabric.strerror(-code));
    return failure_text;
}

/* ---- Signals stay the program's own: the PSM libraries install handlers as they load, and
 * providers start threads ---- */

struct signals {
    sigset_t mask;
    struct sigaction actions[SIGSYS + 1];
};

static void save_signals(struct signals *saved) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved->mask);
    for (int number = 1; number <= SIGSYS; number++)
        sigaction(number, NULL, &saved->actions[number]);
}

static void restore_signals(const struct signals *saved) {
    for (int number = 1; number <= SIGSYS; number++) {
        struct sigaction now;
        sigaction(number, NULL, &now);
        if (now.sa_handler != saved->actions[number].sa_handler)
            sigaction(number, &saved->actions[number], NULL);
    }
    pthread_sigmask(SIG_SETMASK, &saved->mask, NULL);
}

/* ---- Offers ---- */

static const char *load(void) {
    void *library = dlopen("libfabric.so.1", RTLD_NOW);
    if (!library || !(version = dlsym(library, "fi_version")) ||
        !(copy_info = dlsym(library, "fi_dupinfo")) || !(get_info = dlsym(library, "fi_getinfo")) ||
        !(open_fabric = dlsym(library, "fi_fabric")) ||
        !(fabric.strerror = dlsym(library, "fi_strerror")))
        return dlerror();
    struct fi_info *hints = copy_info(NULL);
    if (!hints) return failed("fi_allocinfo", -FI_ENOMEM);
    hints->caps = FI_MSG | FI_SEND | FI_RECV | FI_RMA | FI_WRITE | FI_REMOTE_WRITE;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN; /* the engine's lock is enough */
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    int code = get_info(MIN(version(), NEWEST_API), NULL, NULL, 0, hints, &offers);
    return code && code != -FI_ENODATA ? failed("fi_getinfo", code) : NULL;
}

const char *endpoint_load(void) {
    struct signals signals;
    save_signals(&signals);
    const char *failure = load();
    restore_signals(&signals);
    return failure;
}

static struct fi_info *offer_at(int index) {
    struct fi_info *info = offers;
    for (; info && index; index--) info = info->next;
    return info;
}

bool endpoint_describe(int index, struct ofi_offer *offer) {
    const struct fi_info *info = offer_at(index);
    if (!info) return false;
    const char *domain = info->domain_attr->name;
    *offer = (struct ofi_offer){info->fabric_attr->prov_name, domain ? domain : "", "", 0};
    if (info->nic && info->nic->link_attr) offer->speed = info->nic->link_attr->speed;
    uint32_t format = info->addr_format;
    if (info->src_addr &&
        (format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6))
        getnameinfo(info->src_addr, info->src_addrlen, offer->ip, sizeof offer->ip, NULL, 0,
                    NI_NUMERICHOST);
    return true;
}

/* ---- The endpoint ---- */

static int open_completion_queue(void) {
    struct fi_cq_attr wanted = {
        .size = 2 * MOST_IN_FLIGHT + POSTED_RECEIVES,
        .format = FI_CQ_FORMAT_MSG,
        .wait_obj = FI_WAIT_FD,
    };
    fabric.wait_fd = -1;
    if (fi_cq_open(fabric.domain, &wanted, &fabric.completions, NULL) == 0) {
        if (fi_control(&fabric.completions->fid, FI_GETWAIT, &fabric.wait_fd)) fabric.wait_fd = -1;
        return 0;
    }
    wanted.wait_obj = FI_WAIT_NONE;
    return fi_cq_open(fabric.domain, &wanted, &fabric.completions, NULL);
}

static const char *open_objects(void) {
    struct fi_av_attr table = {.type = fabric.info->domain_attr->av_type};
    int code;
    own_address_size = sizeof own_address;
    if ((code = open_fabric(fabric.info->fabric_attr, &fabric.fabric, NULL)))
        return failed("fi_fabric", code);
    if ((code = fi_domain(fabric.fabric, fabric.info, &fabric.domain, NULL)))
        return failed("fi_domain", code);
    if ((code = fi_av_open(fabric.domain, &table, &fabric.addresses, NULL)))
        return failed("fi_av_open", code);
    if ((code = open_completion_queue())) return failed("fi_cq_open", code);
    if ((code = fi_endpoint(fabric.domain, fabric.info, &fabric.endpoint, NULL)))
        return failed("fi_endpoint", code);
    if ((code = fi_ep_bind(fabric.endpoint, &fabric.addresses->fid, 0)) ||
        (code = fi_ep_bind(fabric.endpoint, &fabric.completions->fid, FI_TRANSMIT | FI_RECV)))
        return failed("fi_ep_bind", code);
    if ((code = fi_enable(fabric.endpoint))) return failed("fi_enable", code);
    if ((code = fi_getname(&fabric.endpoint->fid, own_address, &own_address_size)))
        return failed("fi_getname", code);
    return (code = packets_start()) ? failed("registering buffers", code) : NULL;
}

/* The progress thread must be out of libfabric before the library's destructors run. But a C
 * program's own exit handlers may still communicate, so `atexit` would be too soon. */
static void stop_at_exit(int status) {
    (void)status;
    engine_lock();
    store_relaxed(&fabric.endpoint, NULL);
    engine_unlock();
}

const char *endpoint_open(int index, int packet_size, int64_t most_pinned) {
    struct signals signals;
    fabric = (struct fabric){.info = offer_at(index), .packet_size = packet_size,
                             .pinnable = most_pinned, .strerror = fabric.strerror};
    if (fabric.info->ep_attr->max_msg_size < (size_t)packet_size)
        return failed("max_msg_size", -FI_EMSGSIZE);
    save_signals(&signals);
    const char *failure = open_objects();
    restore_signals(&signals);
    if (failure)
        endpoint_close();
    else
        rte_on_exit(stop_at_exit);
    return failure;
}

const char *endpoint_address(size_t *size) {
    *size = own_address_size;
    return own_address;
}

/* The rest lasts as long as the process, since regions may still be registered. */
void endpoint_close(void) {
    if (fabric.endpoint) fi_close(&fabric.endpoint->fid);
    store_relaxed(&fabric.endpoint, NULL);
}

int endpoint_register(void *memory, size_t size, uint64_t access, struct fid_mr **region) {
    const struct fi_domain_attr *domain = fabric.info->domain_attr;
    uint64_t key = 0;
    if (!(domain->mr_mode & FI_MR_PROV_KEY)) {
        if (getrandom(&key, MIN(domain->mr_key_size, sizeof key), 0) < 0) return -FI_ENOKEY;
    }
    int code = fi_mr_reg(fabric.domain, memory, size, access, 0, key, 0, region, NULL);
    if (code || !(domain->mr_mode & FI_MR_ENDPOINT)) return code;
    if ((code = fi_mr_bind(*region, &fabric.endpoint->fid, 0)) || (code = fi_mr_enable(*region)))
        fi_close(&(*region)->fid);
    return code;
}
#endif
