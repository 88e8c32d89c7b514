#include "base/timer_heap.h"

int ibres_timer_heap_reserve(struct ibres_timer_heap *timers, size_t count)
{
	struct ibres_timer **heap;

	if (count <= timers->capacity)
		return 0;
	heap = reallocarray(timers->heap, 2 * count, sizeof(void *));
	if (!heap)
		return -ENOMEM;
	timers->heap = heap;
	timers->capacity = 2 * count;
	return 0;
}

void ibres_timer_heap_cleanup(struct ibres_timer_heap *timers)
{
	free(timers->heap);
}

static void set_entry(struct ibres_timer_heap *timers,
		      struct ibres_timer *timer, uint32_t index)
{
	timers->heap[index] = timer;
	timer->index = index;
}

void ibres_timer_heap_set(struct ibres_timer_heap *timers,
			  struct ibres_timer *timer, ibres_time deadline)
{
	uint32_t index;

	if (deadline >= timer->deadline)
		return;
	index = timer->deadline == IBRES_NEVER ? timers->count++ : timer->index;
	timer->deadline = deadline;
	while (index && timers->heap[(index - 1) / 2]->deadline > deadline) {
		set_entry(timers, timers->heap[(index - 1) / 2], index);
		index = (index - 1) / 2;
	}
	set_entry(timers, timer, index);
}

struct ibres_timer *ibres_timer_heap_pop(struct ibres_timer_heap *timers)
{
	struct ibres_timer **heap = timers->heap;
	struct ibres_timer *first = heap[0], *last = heap[--timers->count];
	uint32_t index = 0, child;

	while ((child = 2 * index + 1) < timers->count) {
		if (child + 1 < timers->count &&
		    heap[child + 1]->deadline < heap[child]->deadline)
			child++;
		if (heap[child]->deadline >= last->deadline)
			break;
		set_entry(timers, heap[child], index);
		index = child;
	}
	set_entry(timers, last, index);
	first->deadline = IBRES_NEVER;
	return first;
}
