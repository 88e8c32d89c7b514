/*
 * A page guard watches ranges of memory that peers access by RDMA, and keeps a
 * sequence word from which a peer learns, with no CPU here, whether any of them
 * has lost its pages.
 *
 * The word differs from its earlier values by the time that a call which
 * unmaps, moves or discards a guarded page returns. Odd values are transient.
 *
 * A value with IBRES_GRACE_BIT promises more: no such call returns within
 * IBRES_GRACE_PERIOD of a read that saw it. An access that starts in that
 * period is thus concurrent with any loss, and needs no read of its own.
 * Keeping the promise delays the next call that changes any monitored mapping,
 * and clears the bit.
 *
 * Locking: one thread at a time uses a guard, under its owner's lock.
 */
#ifndef IBRES_MEMORY_PAGE_GUARD_H
#define IBRES_MEMORY_PAGE_GUARD_H

#include "base.h"
#include <sys/uio.h>

#define IBRES_GRACE_BIT (UINT64_C(1) << 63)
#define IBRES_GRACE_PERIOD (2 * IBRES_MS)

struct ibres_page_guard;
struct ibres_guarded_range;

/*
 * Maps a zeroed word on a page of its own, or returns NULL. Pinning a heap page
 * for long would keep it from a forked child under IBV_FORK_SAFE.
 */
_Atomic uint64_t *ibres_map_word(void);
void ibres_unmap_word(_Atomic uint64_t *word);

/*
 * Returns NULL without memory. Close it with no ranges and no registrations
 * left.
 */
struct ibres_page_guard *ibres_page_guard_open(void);
void ibres_page_guard_close(struct ibres_page_guard *guard);

/* The word, for pinning. */
struct iovec ibres_page_guard_get_word(const struct ibres_page_guard *guard);

/* Changes the word, as a loss of pages would, but does not wait. */
void ibres_page_guard_invalidate(struct ibres_page_guard *guard);

/* Sets IBRES_GRACE_BIT. Returns false if it was set, or cannot be set now. */
bool ibres_page_guard_promise_grace(struct ibres_page_guard *guard);

/* Returns once the promises of the word's earlier values have expired. */
void ibres_page_guard_wait_for_grace(const struct ibres_page_guard *guard);

/*
 * Call it before pinning the memory. Returns NULL unless the memory is private
 * and anonymous, userfaultfd is available, and no discard of it may be running.
 */
struct ibres_guarded_range *ibres_page_guard_add(struct ibres_page_guard *guard,
						 struct iovec memory,
						 void *owner);
void ibres_page_guard_remove(struct ibres_guarded_range *range);

/*
 * Returns false if the range has lost pages. Otherwise it is intact for as long
 * as the word, without IBRES_GRACE_BIT, equals *sequence.
 */
bool ibres_page_guard_verify(struct ibres_guarded_range *range,
			     uint64_t *sequence);

/* The owner of a range that has lost pages, until that is removed; or NULL. */
void *ibres_page_guard_find_lost(struct ibres_page_guard *guard);

#endif
