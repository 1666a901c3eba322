#pragma once
#include "state.h"

void matching_post(struct transfer *receive);
/* Take back a receive. False means that it has matched. */
bool matching_withdraw(struct transfer *receive);
bool matching_is_posted(const struct transfer *receive);
bool matching_has_receive_for(const struct frame *message);
struct transfer *matching_take_posted(const struct frame *message);

void matching_add_unexpected(struct transfer *message);
/* Put a message back, ahead of those that its sender sent later. */
void matching_restore_unexpected(struct transfer *message);
void matching_remove_unexpected(struct transfer *message);
struct transfer *matching_find_unexpected(const struct frame *pattern);
/* The next with the same envelope. */
struct transfer *matching_next_unexpected(const struct transfer *message);
int matching_list_unexpected(struct frame *frames, struct peer **senders, int limit);

/* Unexpected messages whose data is still with their senders can also be found by token. */
struct transfer *matching_find_rts(const struct peer *sender, uint32_t token);
void matching_forget_rts(struct transfer *message);
void matching_visit_rts(void (*visit)(struct transfer *message));

/* These may take out the transfer that they are given. */
void matching_visit_posted(void (*visit)(struct transfer *receive));
void matching_visit_unexpected(void (*visit)(struct transfer *message));
