/* Messages of every size between all ranks, each checked byte by byte. */
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "collective.h"
#include "rank.h"
#include "transport/shm_inbox.h"

enum { BATCH = 8, LARGEST = 1200000, ROUNDS = 8 };

struct message {
    struct transfer transfer;
    char *bytes;
    int64_t size;
    int source, number;
};

static int64_t size_of(int source, int target, int number) {
    static const int64_t sizes[] = {0,    1,     8,     24,    25,    100,    1000,   1025,
                                    5000, 16344, 16345, 32769, 65536, 140000, 270000, LARGEST};
    uint64_t mixed = (world->seed + number * 64 + source * 8 + target) * 0x9E3779B97F4A7C15u;
    return sizes[mixed >> 60];
}

/* Every message is some stretch of this. */
static char noise[LARGEST + 256];

static void make_noise(void) {
    for (size_t i = 0; i < sizeof noise; i++) noise[i] = (uint32_t)(i * i * 2654435761u) >> 24;
}

static const char *content(const struct message *message) {
    return noise + (message->source * 37 + message->number) % 256;
}

static void start_send(struct message *send, int target, int number, uint64_t context) {
    *send = (struct message){.source = rank, .number = number};
    send->size = size_of(rank, target, number);
    send->bytes = memcpy(malloc(send->size + !send->size), content(send), send->size);
    struct transfer *transfer = &send->transfer;
    *transfer = (struct transfer){.frame = rte_envelope(rank, number, context),
                                  .data = rte_plain(send->bytes, send->size),
                                  .peer = peers[target]};
    uint32_t serial;
    if (draw(2) && rte_send_at_once(transfer->peer, &transfer->frame, &transfer->data, &serial))
        transfer->done = 1;
    else
        rte_send(transfer, !draw(8));
    if (!draw(8)) { /* as when a call is interrupted */
        rte_copy_send(transfer);
        memset(send->bytes, 0, send->size);
    }
}

/* With any tag, so that a message that is lost, repeated or overtaken shows. */
static void start_receive(struct message *receive, int source, int number, uint64_t context) {
    *receive = (struct message){.source = source, .number = number};
    receive->size = size_of(source, rank, number);
    for (int tries = 1 + !draw(4); tries--;) {
        receive->bytes = malloc(receive->size + !receive->size);
        receive->transfer = (struct transfer){.frame = rte_envelope(source, RTE_ANY_TAG, context),
                                              .data = rte_plain(receive->bytes, receive->size)};
        rte_receive(&receive->transfer);
        if (!tries) break;
        rte_poll();
        rte_withdraw_receive(&receive->transfer);
        free(receive->bytes);
    }
}

static void finish(struct message *message, int manner) {
    const uint64_t *done = &message->transfer.done;
    if (manner == 0) wait_for(done);
    while (!load_acquire(done)) {
        if (manner == 1) rte_poll();
        usleep(100); /* otherwise, the progress thread must do it all */
    }
    const struct transfer *transfer = &message->transfer;
    CHECK(!transfer->fault && !transfer->cancelled);
    if (message->source == rank) return;
    CHECK(transfer->frame.tag == message->number && transfer->data.size == message->size);
    CHECK(!memcmp(message->bytes, content(message), message->size));
}

static void *exchange_with_all(void *thread) {
    uint64_t context = LANES * (uintptr_t)thread;
    struct message *messages = malloc(2 * BATCH * MOST_RANKS * sizeof *messages);
    seed_thread(context);
    for (int round = 0; round < ROUNDS; round++) {
        int count = 0, manner = draw(3), first = draw(2);
        for (int half = 0; half < 2; half++)
            for (int number = round * BATCH; number < (round + 1) * BATCH; number++)
                for (int other = 0; other < world->size; other++) {
                    if (other == rank) continue;
                    struct message *message = &messages[count++];
                    (half == first ? start_send : start_receive)(message, other, number, context);
                    rte_progress_in_background(message->size);
                }
        for (int i = 0; i < count; i++) {
            finish(&messages[i], manner);
            free(messages[i].bytes);
        }
    }
    free(messages);
    return NULL;
}

/* As Finalize: a rank goes on moving messages until all have what they want. */
static void end_together(void) {
    static struct transfer never = {.frame = {.context = 100 * LANES}};
    struct frame found;
    rte_receive(&never);
    rte_progress_in_background(0);
    meet();
    for (uint64_t context = 0; context <= LANES; context += LANES) {
        struct frame anything = rte_envelope(RTE_ANY_SOURCE, RTE_ANY_TAG, context);
        CHECK(!rte_probe(&anything, false, &found));
    }
}

CASE(traffic) {
    make_noise();
    exchange_with_all(NULL);
    end_together();
}

CASE(traffic_of_two_threads) {
    pthread_t second;
    make_noise();
    pthread_create(&second, NULL, exchange_with_all, (void *)1);
    exchange_with_all(NULL);
    pthread_join(second, NULL);
    end_together();
}

CASE(traffic_under_resets) {
    disturb_sockets(30);
    traffic();
    disturb_sockets(0);
    CHECK(load_relaxed(&resets) > 0);
}

/* ---- A collective ---- */

CASE(sum_round_a_ring) {
    enum { COUNT = 100000, SIZE = COUNT * sizeof(int64_t), SEGMENT = 320000 };
    int size = world->size;
    int64_t *own = malloc(SIZE), *total = malloc(SIZE);
    for (int i = 0; i < COUNT; i++) own[i] = total[i] = i + rank;
    struct piece given = {SLOT_IN, 0, 1}, sum = {SLOT_OUT, 0, 1};
    struct piece in = {SLOT_SCRATCH, 0, 1}, out = {SLOT_SCRATCH, 1, 1};
    struct step steps[5 * MOST_RANKS], *end = steps;
    for (int turn = 1; turn < size; turn++) {
        *end++ = (struct step){STEP_COPY, .target = out, .left = turn == 1 ? given : in};
        *end++ = (struct step){STEP_RECEIVE, (rank + size - 1) % size, .target = in};
        *end++ = (struct step){STEP_SEND, (rank + 1) % size, .left = out};
        *end++ = (struct step){.action = STEP_WAIT};
        *end++ = (struct step){STEP_REDUCE, 0, sum, sum, in};
    }
    struct members *members = rte_members_new(size);
    for (int i = 0; i < size; i++) members->numbers[i] = peers[i]->number;
    struct communicator *comm = rte_communicator_new(members);
    rte_members_release(members);
    comm->rank = rank;
    comm->size = comm->remote_size = size;
    struct collective_call call = {
        .collective = ALLREDUCE, .in = {1, rte_plain(own, SIZE)},
        .out = {1, rte_plain(total, SIZE)},
        .unit = sizeof *own, .kernel = rte_find_kernel("SUM", "i8"),
    };
    struct plan plan = {
        .most = SIZE, .segment = SEGMENT, .step_count = end - steps, .steps = steps,
        .scratch_count = 2, .scratch = (struct piece[]){given, given},
    };
    struct schedule *schedule;
    CHECK(rte_schedule_new(comm, &call, &schedule) == ENOENT);
    rte_classify_call(comm, &call, &plan.key);
    rte_add_plan(&plan);
    CHECK(rte_schedule_new(comm, &call, &schedule) == 0);
    rte_communicator_release(comm);
    rte_schedule_start(schedule);
    rte_schedule_continue_in_background(schedule);
    while (!load_acquire(&schedule->done)) usleep(100);
    for (int i = 0; i < COUNT; i++) CHECK(total[i] == i * size + size * (size - 1) / 2);
    rte_schedule_free(schedule);
    free(own);
    free(total);
    end_together();
}

/* ---- A full inbox, and one that is blocked ---- */

CASE(a_reply_that_finds_no_room_goes_with_no_further_call) {
    static char bytes[100000];
    static struct transfer transfer;
    transfer = (struct transfer){.data = rte_plain(bytes, sizeof bytes), .peer = peers[1 - rank]};
    if (rank == 0) rte_send(&transfer, false);
    meet();
    if (rank == 1) {
        struct frame filler = rte_envelope(1, 1, 0);
        struct span nothing = rte_plain(NULL, 0);
        uint32_t serial;
        peers[0]->credit = INT32_MAX;
        while (rte_send_at_once(peers[0], &filler, &nothing, &serial)) continue;
        rte_drain();
        rte_receive(&transfer);
        CHECK(load_acquire(&transfer.done));
    }
    meet();
    if (rank == 0) wait_for(&transfer.done);
    meet();
}

CASE(a_dead_writer_is_named_and_waited_for_asleep) {
    const struct inbox *inboxes = world->segment;
    if (rank == 1) {
        struct frame frame = rte_envelope(rank, 0, 0);
        struct span data = rte_plain(mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0), 100);
        uint32_t serial;
        pid_t writer = fork();
        if (!writer) {
            signal(SIGSEGV, _exit);
            rte_send_at_once(peers[2], &frame, &data, &serial);
            _exit(0);
        }
        int status;
        CHECK(waitpid(writer, &status, 0) == writer && WEXITSTATUS(status) == SIGSEGV);
    }
    meet();
    if (rank != 2) return;
    const struct claim *claim = &inboxes[1].claim;
    CHECK(claim->reader == 2 && claim->position == inboxes[2].head);
    CHECK(claim->end == inboxes[2].tail && claim->end > claim->position && !inboxes[0].claim.end);
    uint64_t never = 0;
    double idle_since = 0;
    for (int tick = 0; tick < 5; tick++) rte_wait(&never, 0, &idle_since);
    CHECK(yields < 10000);
}
