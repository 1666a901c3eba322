#include "transport.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "ofi.h"

extern const struct transport tcp_transport;

void transport_register(const struct transport *transport) {
    engine.transports[engine.transport_count] = transport;
    store_release(&engine.transport_count, engine.transport_count + 1);
}

const struct transport *transport_default(void) { return &tcp_transport; }

void transport_reject(const struct peer *peer) {
    char reason[160];
    snprintf(reason, sizeof reason,
             "what came from rank %d by %s is no message of rte's. Memory or the network is faulty",
             peer->rank, peer->transport->name);
    launcher_abort(reason);
}

/* Only one process can hold a socket's name, and an abstract one leaves nothing behind. */
void rte_tell_once_a_host(const char *line) {
    static bool has_tried;
    if (has_tried) return;
    has_tried = true;
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "rte-told-%" PRIx64, engine.self->job);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&name, sizeof name) && errno == EADDRINUSE)
        close(fd);
    else
        fprintf(stderr, "rte: %s\n", line);
}
