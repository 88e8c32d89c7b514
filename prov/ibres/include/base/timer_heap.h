/*
 * Deadlines in a binary min-heap. A deadline only moves earlier: the owner
 * checks its state when the timer fires, which is cheaper than cancelling it at
 * each ack.
 */
#ifndef IBRES_BASE_TIMER_HEAP_H
#define IBRES_BASE_TIMER_HEAP_H

#include "base.h"

struct ibres_timer {
	ibres_time deadline; /* IBRES_NEVER while it is not in the heap */
	uint32_t index;
};

struct ibres_timer_heap {
	struct ibres_timer **heap;
	uint32_t count, capacity;
};

/* Reserves capacity for count timers, so that setting one cannot fail. */
int ibres_timer_heap_reserve(struct ibres_timer_heap *timers, size_t count);
void ibres_timer_heap_cleanup(struct ibres_timer_heap *timers);

/* Makes the timer fire no later than deadline. */
void ibres_timer_heap_set(struct ibres_timer_heap *timers,
			  struct ibres_timer *timer, ibres_time deadline);

/* Removes the earliest timer, of which there is at least one. */
struct ibres_timer *ibres_timer_heap_pop(struct ibres_timer_heap *timers);

static inline ibres_time
ibres_timer_heap_get_deadline(const struct ibres_timer_heap *timers)
{
	return timers->count ? timers->heap[0]->deadline : IBRES_NEVER;
}

#endif
