/*
 * A cap on a backlog that slows its producer, but never deadlocks it.
 *
 * While the backlog drains, the cap holds. A backlog that does not drain may be
 * waiting for what the producer sends next, so then the cap rises, at a fixed
 * slow rate, up to IBRES_HARD_LIMIT_FACTOR times its base. It falls back as the
 * backlog does. The owner's lock covers every call.
 */
#ifndef IBRES_BASE_SOFT_LIMIT_H
#define IBRES_BASE_SOFT_LIMIT_H

#include "base.h"

#define IBRES_HARD_LIMIT_FACTOR 16

struct ibres_soft_limit {
	size_t base, value;
	bool is_blocking;  /* the owner sets it on reaching value */
	bool is_exhausted; /* it blocks at the hard limit, and nothing drains */
	size_t last_backlog;
	ibres_time update_at;
};

void ibres_soft_limit_init(struct ibres_soft_limit *limit, size_t base);

/*
 * Adjusts value, and clears is_blocking if the backlog is below it. Returns
 * false, having done nothing, if no update is due.
 */
bool ibres_soft_limit_update(struct ibres_soft_limit *limit, size_t backlog,
			     ibres_time now);

/* When the next update is needed. */
static inline ibres_time
ibres_soft_limit_get_deadline(const struct ibres_soft_limit *limit)
{
	return limit->is_blocking && !limit->is_exhausted ? limit->update_at :
							    IBRES_NEVER;
}

#endif
