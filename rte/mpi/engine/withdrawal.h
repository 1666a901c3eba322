/* What withdrawal.c shares with schedule_copies.c. */
#pragma once
#include "state.h"

/* A sender or a network card that uses our buffer in place cannot be stopped. This unlocks. */
void withdrawal_let_helper_finish(void);
/* Have a send go on from a copy of its data. */
void withdrawal_copy_send(struct transfer *send);
