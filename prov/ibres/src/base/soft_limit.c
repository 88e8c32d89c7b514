#include "base/soft_limit.h"

/* It takes two updates to see a stall, so the cap rises by base in 12.8 s. */
#define UPDATE_INTERVAL (50 * IBRES_MS)
#define STEPS_PER_BASE 128

void ibres_soft_limit_init(struct ibres_soft_limit *limit, size_t base)
{
	*limit = (struct ibres_soft_limit){
		.base = base, .value = base, .last_backlog = SIZE_MAX};
}

bool ibres_soft_limit_update(struct ibres_soft_limit *limit, size_t backlog,
			     ibres_time now)
{
	size_t raised_value = backlog + limit->base / STEPS_PER_BASE + 1;
	bool is_stalled = limit->is_blocking && backlog >= limit->last_backlog;

	if ((!limit->is_blocking && limit->value == limit->base) ||
	    now < limit->update_at)
		return false;
	limit->update_at = now + UPDATE_INTERVAL;
	limit->is_exhausted =
		is_stalled && backlog / IBRES_HARD_LIMIT_FACTOR >= limit->base;
	if (is_stalled ? !limit->is_exhausted : raised_value < limit->value)
		limit->value = MAX(raised_value, limit->base);
	limit->is_blocking &= backlog >= limit->value;
	limit->last_backlog = limit->is_blocking ? backlog : SIZE_MAX;
	return true;
}
