/* The monotonic clock. channel/ and bulk/ are given the time instead. */
#ifndef IBRES_BASE_CLOCK_H
#define IBRES_BASE_CLOCK_H

#include "base.h"
#include <time.h>

static inline ibres_time ibres_read_clock(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * IBRES_S + time.tv_nsec;
}

/* Sleeps for at least duration, even if signals arrive. */
static inline void ibres_sleep(ibres_time duration)
{
	struct timespec remaining = {duration / IBRES_S, duration % IBRES_S};

	while (nanosleep(&remaining, &remaining) && errno == EINTR)
		;
}

#endif
