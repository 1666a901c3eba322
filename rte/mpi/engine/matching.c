/* Pairs receives with messages, in the standard's order and in constant time.
 *
 * Four patterns match a message: with or without each wildcard. A posted receive stands in the
 * queue of its own pattern, and a message looks at the heads of its four. An unexpected message
 * stands in all four, and a receive looks at the head of one. The queues with one wildcard are kept
 * up only once the program has used that pattern.
 */
#include "matching.h"

#include <stdlib.h>
#include <string.h>

enum way { EXACT, WILD_SOURCE, WILD_TAG, WILD_BOTH, PATTERNS, BY_TOKEN = PATTERNS };

enum { NEARBY = 64 }; /* so many tags in a row get buckets in a row, which the cache rewards */

struct key {
    uint64_t context;
    int32_t source, tag;
};

struct queue { /* never empty */
    struct key key;
    struct queue *next, **link; /* in its bucket; `link` is what points to it */
    struct transfer *first, *last;
};

struct table {
    struct queue **buckets;
    uint64_t size; /* 0 or a power of two */
    uint64_t queues;
};

static struct table posted[PATTERNS], unexpected[MATCHING_PLACES];
static bool is_kept_up[PATTERNS] = {[EXACT] = true, [WILD_BOTH] = true};
static struct queue *spare_queues;
static uint64_t posts;

static inline enum way way_of(const struct frame *pattern) {
    return WILD_SOURCE * (pattern->source == RTE_ANY_SOURCE) |
           WILD_TAG * (pattern->tag == RTE_ANY_TAG);
}

static inline struct key key_of(const struct frame *frame, enum way way) {
    return (struct key){frame->context, way & WILD_SOURCE ? RTE_ANY_SOURCE : frame->source,
                        way & WILD_TAG ? RTE_ANY_TAG : frame->tag};
}

static inline struct key token_key(const struct peer *sender, uint32_t token) {
    return (struct key){(uintptr_t)sender, 0, (int32_t)token};
}

/* The link that leads to the key's queue, or the NULL one where it would hang. */
static inline struct queue **locate(const struct table *table, struct key key) {
    uint64_t tag = (uint32_t)key.tag;
    uint64_t mixed = key.context + (uint64_t)key.source * UINT64_C(0x100000001B3) + tag / NEARBY;
    uint64_t hash = (mixed * UINT64_C(0x9E3779B97F4A7C15) >> 32) + tag;
    struct queue **link = &table->buckets[hash & (table->size - 1)];
    while (*link && !((*link)->key.context == key.context && (*link)->key.source == key.source &&
                      (*link)->key.tag == key.tag))
        link = &(*link)->next;
    return link;
}

static inline struct transfer *head_of(const struct table *table, struct key key) {
    struct queue *queue = table->queues ? *locate(table, key) : NULL;
    return queue ? queue->first : NULL;
}

static void grow(struct table *table) {
    struct table old = *table;
    table->size = MAX(4 * old.size, NEARBY);
    size_t bytes = table->size * sizeof *table->buckets;
    table->buckets = memset(rte_allocate(bytes), 0, bytes);
    for (uint64_t i = 0; i < old.size; i++)
        for (struct queue *queue = old.buckets[i], *next; queue; queue = next) {
            next = queue->next;
            queue->next = NULL;
            queue->link = locate(table, queue->key);
            *queue->link = queue;
        }
    free(old.buckets);
}

static void append(struct table *table, struct key key, struct transfer *transfer, enum way way) {
    if (table->queues >= table->size) grow(table);
    struct queue **link = locate(table, key), *queue = *link;
    if (queue) {
        queue->last->places[way].after = transfer;
    } else {
        if ((queue = spare_queues))
            spare_queues = queue->next;
        else
            queue = rte_allocate(sizeof *queue);
        *queue = (struct queue){.key = key, .link = link, .first = transfer};
        *link = queue;
        table->queues++;
    }
    transfer->places[way] = (struct place){queue, queue->last, NULL};
    queue->last = transfer;
}

static void detach(struct table *table, struct transfer *transfer, enum way way) {
    struct place place = transfer->places[way];
    struct queue *queue = place.queue;
    transfer->places[way].queue = NULL;
    *(place.before ? &place.before->places[way].after : &queue->first) = place.after;
    *(place.after ? &place.after->places[way].before : &queue->last) = place.before;
    if (!queue->first) {
        if ((*queue->link = queue->next)) queue->next->link = queue->link;
        table->queues--;
        queue->next = spare_queues;
        spare_queues = queue;
    }
}

/* ---- Posted receives ---- */

void matching_post(struct transfer *receive) {
    enum way way = way_of(&receive->frame);
    receive->order = ++posts;
    append(&posted[way], key_of(&receive->frame, way), receive, way);
}

bool matching_is_posted(const struct transfer *receive) {
    return receive->places[way_of(&receive->frame)].queue;
}

bool matching_withdraw(struct transfer *receive) {
    enum way way = way_of(&receive->frame);
    if (!receive->places[way].queue) return false;
    detach(&posted[way], receive, way);
    return true;
}

bool matching_has_receive_for(const struct frame *message) {
#pragma GCC unroll 4
    for (enum way way = EXACT; way < PATTERNS; way++)
        if (head_of(&posted[way], key_of(message, way))) return true;
    return false;
}

struct transfer *matching_take_posted(const struct frame *message) {
    struct transfer *oldest = NULL;
    enum way its_way = EXACT;
#pragma GCC unroll 4
    for (enum way way = EXACT; way < PATTERNS; way++) {
        struct transfer *head = head_of(&posted[way], key_of(message, way));
        if (head && (!oldest || head->order < oldest->order)) {
            oldest = head;
            its_way = way;
        }
    }
    if (oldest) detach(&posted[its_way], oldest, its_way);
    return oldest;
}

/* ---- Unexpected messages ---- */

void matching_add_unexpected(struct transfer *message) {
    enum way ways = message->frame.context % LANES == USER_LANE ? PATTERNS : EXACT + 1;
    for (enum way way = EXACT; way < ways; way++)
        if (is_kept_up[way]) append(&unexpected[way], key_of(&message->frame, way), message, way);
    if (message->frame.kind == FRAME_RTS && message->remote.token) {
        struct key key = token_key(message->peer, message->remote.token);
        append(&unexpected[BY_TOKEN], key, message, BY_TOKEN);
    }
}

static bool was_sent_after(const struct transfer *one, const struct transfer *other) {
    return one->peer == other->peer && (int32_t)(one->serial - other->serial) > 0;
}

void matching_restore_unexpected(struct transfer *message) {
    matching_add_unexpected(message);
    for (enum way way = EXACT; way < PATTERNS; way++) {
        struct queue *queue = message->places[way].queue;
        struct transfer *later = queue ? queue->first : message;
        while (later != message && !was_sent_after(later, message))
            later = later->places[way].after;
        if (later == message) continue;
        detach(&unexpected[way], message, way);
        struct transfer *before = later->places[way].before;
        message->places[way] = (struct place){queue, before, later};
        *(before ? &before->places[way].after : &queue->first) = message;
        later->places[way].before = message;
    }
}

void matching_remove_unexpected(struct transfer *message) {
    for (int way = 0; way < MATCHING_PLACES; way++)
        if (message->places[way].queue) detach(&unexpected[way], message, way);
}

static void begin_keeping_up(enum way way) {
    const struct table *in_order = &unexpected[WILD_BOTH];
    is_kept_up[way] = true;
    for (uint64_t i = 0; i < in_order->size; i++)
        for (struct queue *queue = in_order->buckets[i]; queue; queue = queue->next)
            for (struct transfer *each = queue->first; each; each = each->places[WILD_BOTH].after)
                append(&unexpected[way], key_of(&each->frame, way), each, way);
}

struct transfer *matching_find_unexpected(const struct frame *pattern) {
    if (!unexpected[EXACT].queues) return NULL;
    enum way way = way_of(pattern);
    if (!is_kept_up[way]) begin_keeping_up(way);
    return head_of(&unexpected[way], key_of(pattern, way));
}

struct transfer *matching_next_unexpected(const struct transfer *message) {
    return message->places[EXACT].after;
}

int matching_list_unexpected(struct frame *frames, struct peer **senders, int limit) {
    const struct table *table = &unexpected[EXACT];
    int count = 0;
    for (uint64_t i = 0; i < table->size; i++)
        for (struct queue *queue = table->buckets[i]; queue && count < limit; queue = queue->next)
            if (queue->key.context % LANES == USER_LANE) {
                frames[count] = queue->first->frame;
                senders[count++] = queue->first->peer;
            }
    return count;
}

struct transfer *matching_find_rts(const struct peer *sender, uint32_t token) {
    return head_of(&unexpected[BY_TOKEN], token_key(sender, token));
}

void matching_forget_rts(struct transfer *message) {
    detach(&unexpected[BY_TOKEN], message, BY_TOKEN);
}

/* ---- All at once ---- */

static void visit_all(const struct table *table, enum way way, void (*visit)(struct transfer *)) {
    for (uint64_t i = 0; i < table->size && table->queues; i++)
        for (struct queue *queue = table->buckets[i], *next; queue; queue = next) {
            next = queue->next;
            for (struct transfer *each = queue->first, *after; each; each = after) {
                after = each->places[way].after;
                visit(each);
            }
        }
}

void matching_visit_posted(void (*visit)(struct transfer *receive)) {
    for (enum way way = EXACT; way < PATTERNS; way++) visit_all(&posted[way], way, visit);
}

void matching_visit_unexpected(void (*visit)(struct transfer *message)) {
    visit_all(&unexpected[EXACT], EXACT, visit);
}

void matching_visit_rts(void (*visit)(struct transfer *message)) {
    visit_all(&unexpected[BY_TOKEN], BY_TOKEN, visit);
}
