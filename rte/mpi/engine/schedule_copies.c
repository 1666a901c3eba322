/* Takes the caller's buffers away from a collective, when its call ends by an exception. */
#include "plans.h"
#include "withdrawal.h"

static bool awaits_help(const struct schedule *schedule) {
    for (int64_t i = 0; i < schedule->used; i++)
        if (schedule->transfers[i].transfer.awaits_help) return true;
    return false;
}

/* Pack the blocks in a row, and have them lie there from now on. Returns the end of that row. */
static char *move_to(struct blocks *blocks, char *place) {
    struct span *listed = (struct span *)blocks->listed; /* the schedule's own list */
    char *start = place;
    for (int64_t i = 0; i < blocks->count; i++) {
        struct span block = rte_block(blocks, i);
        rte_pack(&block, 0, place, block.size);
        if (listed) listed[i] = rte_plain(place, block.size);
        place += block.size;
    }
    blocks->first = rte_plain(start, blocks->first.size);
    return place;
}

static void switch_to_copies(struct schedule *schedule) {
    struct collective_call *call = &schedule->call;
    for (int64_t i = 0; i < schedule->used; i++) { /* end the pipelines to a device */
        struct transfer *transfer = &schedule->transfers[i].transfer;
        if (transfer->finish && !transfer->sends) transfer->finish(transfer);
    }
    schedule->copies = rte_allocate(blocks_size(&call->in) + blocks_size(&call->out));
    move_to(&call->out, move_to(&call->in, schedule->copies));
    for (int64_t i = 0; i < schedule->used; i++) {
        struct transfer *transfer = &schedule->transfers[i].transfer;
        if (transfer->sends) {
            withdrawal_copy_send(transfer);
        } else {
            struct span target = rte_schedule_piece(schedule, &schedule->transfers[i].step->target);
            transfer->data = rte_part(&target, 0, transfer->data.size);
        }
    }
}

void rte_schedule_use_copies(struct schedule *schedule) {
    engine_lock();
    while (awaits_help(schedule)) withdrawal_let_helper_finish();
    if (!schedule->done) switch_to_copies(schedule);
    engine_unlock();
}
