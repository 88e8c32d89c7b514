/* Deadlines for which 0 means not set. Subtracting 1 makes that the latest. */
#ifndef IBRES_CHANNEL_DEADLINE_H
#define IBRES_CHANNEL_DEADLINE_H

#include "base.h"

static inline ibres_time ibres_deadline_min(ibres_time a, ibres_time b)
{
	return a - 1 < b - 1 ? a : b;
}

static inline bool ibres_deadline_is_expired(ibres_time deadline,
					     ibres_time now)
{
	return deadline - 1 < now;
}

#endif
