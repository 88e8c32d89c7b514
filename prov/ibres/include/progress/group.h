/*
 * Progress groups: which lock covers which of a domain's objects.
 *
 * Objects that are bound together, directly or not, form a group: endpoints and
 * their CQs, counters and shared receive contexts. A group has one lock, so
 * threads in different groups do not contend. Binding merges groups, and
 * nothing splits them. Beyond IBRES_MAX_GROUPS - 1, unrelated objects share a
 * group.
 *
 * The lock of group 0 is the domain's lock. It covers the objects that are not
 * yet bound, the membership of all groups, and the state that only control
 * calls use. Under FI_THREAD_DOMAIN group 0 is the only group, and its lock is
 * biased.
 *
 * Lock order:
 *	1. an EQ's list of domains
 *	2. the domain's lock
 *	3. the locks of the other groups, by ascending index
 *	4. the region table
 *	5. any one of: an AV table, an EQ's events, the poll sets, the suspended
 *	   entries, the clock
 * Only the holder of the domain's lock may block on a second group's lock.
 */
#ifndef IBRES_PROGRESS_GROUP_H
#define IBRES_PROGRESS_GROUP_H

#include "progress/lock.h"

/* A set of groups is a uint64_t, with one bit for each index. */
#define IBRES_MAX_GROUPS 64
#define IBRES_CACHE_LINE_SIZE 64

/*
 * An object's membership of a group. The group can change at any time unless
 * its lock is held, so callers keep the handle and never the group.
 */
struct ibres_progress_handle {
	struct ibres_progress_group *_Atomic group;
	LIST_ENTRY(ibres_progress_handle) link; /* unless it is in group 0 */
};

/* It lasts as long as its domain, so a stale pointer is safe to lock. */
struct ibres_progress_group {
	alignas(IBRES_CACHE_LINE_SIZE) struct ibres_lock lock;
	LIST_HEAD(, ibres_progress_entry) active_entries, entries;
	unsigned idle_poll_count; /* since the last work or slow-path poll */
	unsigned busy_poll_count, busy_tick_count;
	unsigned deferral_count;   /* operations deferred since the last poll */
	ibres_time next_slow_poll; /* by ibres_read_clock() */
	/* Its polls also visit these groups, until adoption_deadline. */
	uint64_t adopted_groups;
	ibres_time adoption_deadline;

	/* The domain's lock covers these. */
	LIST_HEAD(, ibres_progress_handle) handles;
	size_t handle_count;

	struct ibres_progress *progress;
	uint64_t bit; /* in a set of groups */
};

static inline struct ibres_progress_group *
ibres_progress_get_group(const struct ibres_progress_handle *handle)
{
	return atomic_load_explicit(&handle->group, memory_order_relaxed);
}

/* These need no lock. A handle starts in group 0. */
void ibres_progress_handle_init(struct ibres_progress_handle *handle,
				struct ibres_progress *progress);
void ibres_progress_handle_cleanup(struct ibres_progress_handle *handle);

/*
 * These need the domain's lock, and no other. The first moves a handle out of
 * group 0, if the domain has others. The second puts two in the same group.
 */
void ibres_progress_assign_group(struct ibres_progress_handle *handle);
void ibres_progress_merge_groups(struct ibres_progress_handle *first,
				 struct ibres_progress_handle *second);

void ibres_progress_lock_slow(struct ibres_progress_handle *handle);

/* For data calls, which FI_THREAD_DOMAIN has the application serialize. */
static inline void ibres_progress_lock(struct ibres_progress_handle *handle)
{
	if (!ibres_lock_try_bias(&ibres_progress_get_group(handle)->lock))
		ibres_progress_lock_slow(handle);
}

/* For control calls, which any thread may make under any threading model. */
void ibres_progress_lock_control(struct ibres_progress_handle *handle);

static inline void ibres_progress_unlock(struct ibres_progress_handle *handle)
{
	ibres_lock_release(&ibres_progress_get_group(handle)->lock);
}

/*
 * For the holder of the domain's lock, which may be the handle's lock too. Do
 * not poll or wait between these.
 */
void ibres_progress_lock_nested(struct ibres_progress_handle *handle);
void ibres_progress_unlock_nested(struct ibres_progress_handle *handle);

#endif
