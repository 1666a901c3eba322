#include "tokens.h"

#include <stdlib.h>
#include <string.h>

struct slot {
    struct transfer *transfer;
    uint32_t next_free;
};

static struct slot *slots; /* a token is one more than its index */
static uint32_t capacity, used, first_free;

uint32_t token_issue(struct transfer *transfer) {
    if (first_free) {
        transfer->token = first_free;
        first_free = slots[first_free - 1].next_free;
    } else {
        if (used == capacity) {
            capacity = MAX(2 * capacity, 64);
            struct slot *larger = rte_allocate(capacity * sizeof *slots);
            if (slots) memcpy(larger, slots, used * sizeof *slots);
            free(slots);
            slots = larger;
        }
        transfer->token = ++used;
    }
    slots[transfer->token - 1].transfer = transfer;
    engine.announced_sends += transfer->sends;
    return transfer->token;
}

void token_release(struct transfer *transfer) {
    slots[transfer->token - 1] = (struct slot){NULL, first_free};
    first_free = transfer->token;
    engine.announced_sends -= transfer->sends;
    transfer->token = 0;
}

void token_pass_on(struct transfer *transfer, struct transfer *heir) {
    heir->token = transfer->token;
    slots[heir->token - 1].transfer = heir;
    transfer->token = 0;
}

struct transfer *token_find(const struct peer *peer, uint64_t token, bool sends) {
    struct transfer *transfer = token - 1 < used ? slots[token - 1].transfer : NULL;
    return transfer && transfer->peer == peer && transfer->sends == sends ? transfer : NULL;
}

void tokens_visit(void (*visit)(struct transfer *transfer)) {
    for (uint32_t i = 0; i < used; i++)
        if (slots[i].transfer) visit(slots[i].transfer);
}
