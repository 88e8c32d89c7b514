#include "memory/page_guard.h"
#include "base/clock.h"

#include "monitor.h"

#include <sys/mman.h>

#define SEQUENCE_STEP 2

struct ibres_page_guard {
	struct ibres_watcher watcher;
	_Atomic uint64_t *word;
};

struct ibres_guarded_range {
	struct ibres_watch watch;
	struct ibres_page_guard *guard;
	void *owner;
};

_Atomic uint64_t *ibres_map_word(void)
{
	void *page = mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	return page == MAP_FAILED ? NULL : page;
}

void ibres_unmap_word(_Atomic uint64_t *word)
{
	munmap((void *) word, sizeof(*word));
}

struct ibres_page_guard *ibres_page_guard_open(void)
{
	struct ibres_page_guard *guard = calloc(1, sizeof(*guard));

	if (!guard)
		return NULL;
	guard->word = ibres_map_word();
	if (!guard->word) {
		free(guard);
		return NULL;
	}
	ibres_watcher_open(&guard->watcher);
	ibres_watcher_publish(&guard->watcher, guard->word);
	return guard;
}

void ibres_page_guard_close(struct ibres_page_guard *guard)
{
	ibres_watcher_close(&guard->watcher);
	ibres_unmap_word(guard->word);
	free(guard);
}

struct iovec ibres_page_guard_get_word(const struct ibres_page_guard *guard)
{
	return (struct iovec){(void *) guard->word, sizeof(*guard->word)};
}

void ibres_page_guard_invalidate(struct ibres_page_guard *guard)
{
	*guard->word += SEQUENCE_STEP;
}

bool ibres_page_guard_promise_grace(struct ibres_page_guard *guard)
{
	uint64_t word = *guard->word & ~(IBRES_EVENT_PENDING | IBRES_GRACE_BIT);

	return atomic_compare_exchange_strong(guard->word, &word,
					      word | IBRES_GRACE_BIT);
}

/* While an event is pending, the monitor may be waiting for a promise too. */
void ibres_page_guard_wait_for_grace(const struct ibres_page_guard *guard)
{
	if (*guard->word & (IBRES_EVENT_PENDING | IBRES_GRACE_BIT))
		ibres_sleep(IBRES_GRACE_PERIOD);
}

struct ibres_guarded_range *ibres_page_guard_add(struct ibres_page_guard *guard,
						 struct iovec memory,
						 void *owner)
{
	uintptr_t start = (uintptr_t) memory.iov_base, mask = getpagesize() - 1;
	struct ibres_range span = {start & ~mask,
				   (start + memory.iov_len + mask) & ~mask};
	struct ibres_guarded_range *range = malloc(sizeof(*range));

	if (!range || !ibres_watch_add(&guard->watcher, &range->watch, span)) {
		free(range);
		return NULL;
	}
	range->guard = guard;
	range->owner = owner;
	return range;
}

void ibres_page_guard_remove(struct ibres_guarded_range *range)
{
	ibres_watch_remove(&range->watch);
	free(range);
}

bool ibres_page_guard_verify(struct ibres_guarded_range *range,
			     uint64_t *sequence)
{
	/* Read first: a loss that the check misses then changes the word. */
	*sequence =
		*range->guard->word & ~(IBRES_EVENT_PENDING | IBRES_GRACE_BIT);
	return ibres_watch_is_valid(&range->watch);
}

void *ibres_page_guard_find_lost(struct ibres_page_guard *guard)
{
	struct ibres_watch *watch = ibres_watcher_find_lost(&guard->watcher);

	if (!watch)
		return NULL;
	return container_of(watch, struct ibres_guarded_range, watch)->owner;
}
