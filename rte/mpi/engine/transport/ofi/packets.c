/* Registered buffers for packets, and the completions of all operations.
 *
 * Receives are posted for any sender. Buffers to send from are made as they are needed, and one
 * peer may hold only a few, so that a peer that has stopped does not stop the others.
 */
#include "internal.h"

#ifdef HAS_LIBFABRIC
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum {
    SENDS_A_PEER = 16,
    MOST_SEND_BUFFERS = 256,
    LARGEST_INJECTED = 1024,
    /* An injected packet has no completion. Every so often one must have, or we could not tell a
     * full queue from a broken connection. */
    COMPLETION_EVERY = 32,
    /* Yet each takes a place in the card's completion queue, which must not overrun. */
    MOST_INJECTED = 2048,
    COMPLETIONS_A_POLL = 16,
    LINE = 64,
};

struct buffer {
    struct operation operation; /* first, so that each is the address of the other */
    struct packet *packet;
    void *descriptor;
    struct link *link; /* of a send */
    struct buffer *next;
};

static struct buffer *unused, *unposted;
static int send_buffers, in_flight;
static int injected; /* since the completion queue was last empty */

static int add_buffers(struct buffer **list, int count, uint64_t access,
                       void (*finish)(struct operation *, size_t, const char *)) {
    size_t stride = fabric.packet_size + LINE; /* or all headers would share one set of the cache */
    size_t size = count * stride;
    struct fid_mr *region;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return -FI_ENOMEM;
    madvise(memory, size, MADV_DONTFORK);
    int code = endpoint_register(memory, size, access, &region);
    if (code) {
        munmap(memory, size);
        return code;
    }
    struct buffer *buffers = rte_allocate(count * sizeof *buffers);
    for (int i = 0; i < count; i++) {
        buffers[i] = (struct buffer){
            .operation.finish = finish,
            .packet = (struct packet *)(memory + i * stride),
            .descriptor = fi_mr_desc(region),
            .next = *list,
        };
        *list = &buffers[i];
    }
    return 0;
}

/* ---- Operations ---- */

int operations_in_flight(void) { return in_flight; }

bool operation_posted(struct link *link, ssize_t result, bool completes) {
    if (result == 0) {
        link->refused_since = 0;
        link->in_flight += completes;
        in_flight += completes;
    } else if (result == -FI_EAGAIN || result == -FI_ENOMEM) {
        link_refused(link);
    } else {
        link_failed(link, fabric.strerror(-result));
    }
    return result == 0;
}

void operation_finished(struct link *link, const char *failure) {
    link->silent_since = 0;
    link->in_flight--;
    in_flight--;
    if (failure) link_failed(link, failure);
}

/* ---- Sending ---- */

static void finish_send(struct operation *operation, size_t size, const char *failure) {
    struct buffer *buffer = (struct buffer *)operation;
    (void)size;
    buffer->next = unused;
    unused = buffer;
    operation_finished(buffer->link, failure);
}

static int add_send_buffers(void) {
    int code = add_buffers(&unused, SENDS_A_PEER, FI_SEND, finish_send);
    send_buffers = code ? MOST_SEND_BUFFERS : send_buffers + SENDS_A_PEER;
    return code;
}

static bool has_buffer_for(const struct link *link) {
    return link->in_flight < SENDS_A_PEER && in_flight < MOST_IN_FLIGHT &&
           (unused || (send_buffers < MOST_SEND_BUFFERS && !add_send_buffers()));
}

static ssize_t post_send(struct link *link, struct buffer *buffer, size_t size) {
    if (buffer->packet->frame.transport_short != PACKET_PING)
        return fi_send(fabric.endpoint, buffer->packet, size, buffer->descriptor, link->address,
                       buffer);
    struct iovec piece = {buffer->packet, size};
    struct fi_msg message = {&piece, &buffer->descriptor, 1, link->address, buffer, 0};
    return fi_sendmsg(fabric.endpoint, &message, FI_COMPLETION | FI_TRANSMIT_COMPLETE);
}

bool packet_send(struct link *link, enum packet_kind kind, const struct frame *frame,
                 const struct span *data, int64_t offset, int64_t size) {
    static _Alignas(LINE) char small[LARGEST_INJECTED];
    size_t whole = sizeof(struct packet) + size;
    bool injects = kind > PACKET_PING && link->number_out % COMPLETION_EVERY &&
                   injected < MOST_INJECTED &&
                   whole <= MIN(fabric.info->tx_attr->inject_size, sizeof small);
    if (!injects && !has_buffer_for(link)) return false;
    struct packet *packet = injects ? (struct packet *)small : unused->packet;
    *packet = (struct packet){link->password_out, engine.self->rank, link->number_out, *frame};
    packet->frame.transport_short = kind;
    if (size) rte_pack(data, offset, packet->payload, size);
    ssize_t result = injects ? fi_inject(fabric.endpoint, packet, whole, link->address)
                             : post_send(link, unused, whole);
    if (!operation_posted(link, result, !injects)) return false;
    if (injects) {
        injected++;
    } else {
        unused->link = link;
        unused = unused->next;
    }
    link->number_out += kind >= PACKET_PING;
    return true;
}

/* ---- Receiving ---- */

/* A failure names no sender, and may be a stranger's. A lost packet is noticed by its number. */
static void finish_receive(struct operation *operation, size_t size, const char *failure) {
    struct buffer *buffer = (struct buffer *)operation;
    if (!failure) link_take_packet(buffer->packet, size);
    buffer->next = unposted;
    unposted = buffer;
}

static int post_receives(void) {
    for (; unposted; unposted = unposted->next) {
        ssize_t code = fi_recv(fabric.endpoint, unposted->packet, fabric.packet_size,
                               unposted->descriptor, FI_ADDR_UNSPEC, unposted);
        if (code) return code == -FI_EAGAIN ? 0 : code;
    }
    return 0;
}

int packets_start(void) {
    unused = unposted = NULL;
    send_buffers = 0;
    /* Sockets buffer by themselves, and two packets stay in the cache. */
    int receives = uses_sockets() ? 2 : POSTED_RECEIVES;
    int code = add_buffers(&unposted, receives, FI_RECV, finish_receive);
    if (!code) code = add_send_buffers();
    return code ? code : post_receives();
}

/* ---- Completions ---- */

static void end_job_for(const char *step, int code) {
    char reason[256];
    snprintf(reason, sizeof reason, "libfabric's provider %s has failed in rank %d. %s: %s",
             fabric.info->fabric_attr->prov_name, engine.self->rank, step, fabric.strerror(-code));
    launcher_abort(reason);
}

static bool take_error(void) {
    struct fi_cq_err_entry error = {0};
    if (fi_cq_readerr(fabric.completions, &error, 0) != 1) return false;
    struct operation *operation = error.op_context; /* NULL for an injected packet */
    if (operation) operation->finish(operation, 0, fabric.strerror(error.err));
    return true;
}

bool packets_poll(void) {
    struct fi_cq_msg_entry entries[COMPLETIONS_A_POLL];
    int code = post_receives(); /* only now, so that the last poll's messages did not wait for it */
    if (code) end_job_for("fi_recv", code);
    ssize_t count = fi_cq_read(fabric.completions, entries, COMPLETIONS_A_POLL);
    bool has_moved = count > 0;
    for (ssize_t i = 0; i < count; i++) {
        struct operation *operation = entries[i].op_context;
        operation->finish(operation, entries[i].len, NULL);
    }
    if (count == -FI_EAGAIN)
        injected = 0;
    else if (count == -FI_EAVAIL)
        has_moved = take_error();
    else if (count < 0 && count != -FI_EINTR)
        end_job_for("fi_cq_read", count);
    return has_moved;
}
#endif
