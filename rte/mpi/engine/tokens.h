/* A peer knows a transfer by a token: an index into a table, which can be checked. */
#pragma once
#include "state.h"

uint32_t token_issue(struct transfer *transfer);
void token_release(struct transfer *transfer);
/* Let `heir` answer to the token that `transfer` has had. */
void token_pass_on(struct transfer *transfer, struct transfer *heir);
/* NULL unless the token is that of a send to this peer, or of a receive from it, as asked. */
struct transfer *token_find(const struct peer *peer, uint64_t token, bool sends);
/* `visit` may release the token. */
void tokens_visit(void (*visit)(struct transfer *transfer));
