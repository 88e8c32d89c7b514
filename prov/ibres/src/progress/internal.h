/* What the files of progress/ need from each other. */
#ifndef IBRES_PROGRESS_INTERNAL_H
#define IBRES_PROGRESS_INTERNAL_H

#include "progress/progress.h"

/* The longest that exit() is delayed. */
#define IBRES_EXIT_FLUSH_TIME (100 * IBRES_MS)

#define IBRES_DOMAIN_GROUP_BIT UINT64_C(1)

/* Removes the lowest group from *set, and returns it; NULL if *set is empty. */
static inline struct ibres_progress_group *
ibres_pop_group(struct ibres_progress *progress, uint64_t *set)
{
	struct ibres_progress_group *group;

	if (!*set)
		return NULL;
	group = &progress->groups[__builtin_ctzll(*set)];
	*set &= ~group->bit;
	return group;
}

/* group.c */

void ibres_progress_init_groups(struct ibres_progress *progress, bool use_bias);

/* Releases the lock, and returns the argument for ibres_progress_relock(). */
bool ibres_progress_unlock_temporarily(struct ibres_progress_handle *handle);
void ibres_progress_relock(struct ibres_progress_handle *handle,
			   bool use_mutex);

/* entries.c. These need the lock of each group that they are given. */

/* The entry is not suspended. */
void ibres_progress_remove_entry(struct ibres_progress_entry *entry);
void ibres_progress_move_entries(struct ibres_progress_group *to,
				 struct ibres_progress_group *from);

/*
 * Resumes the entries, of any group, whose descriptor is ready or whose timer
 * has expired. Returns how many of those are in other groups than held_group.
 */
int ibres_progress_resume_ready(struct ibres_progress_group *held_group,
				ibres_time now);

/* Returns the amount of work done. */
int ibres_progress_slow_poll_group(struct ibres_progress_group *group);

/* Arms the active entries' links, and returns their earliest deadline. */
ibres_time ibres_progress_arm_group(struct ibres_progress_group *group,
				    ibres_time now);
ibres_time ibres_progress_get_deadline(struct ibres_progress_group *group,
				       ibres_time now);

/* Whether a link's descriptor stays ready although polling does no work. */
bool ibres_progress_has_blocked_link(const struct ibres_progress_group *group);

/* poll.c */

/* A slow-path poll of held_group and of every unlocked group. */
int ibres_progress_slow_poll_all(struct ibres_progress_group *held_group);

/* wait.c */

/* For ibres_progress_unload(), with the domain's lock. */
void ibres_progress_flush(struct ibres_progress *progress);

/* tick.c. These need no lock. */

void ibres_progress_start_tick(struct ibres_progress *progress,
			       bool is_in_call);

/* For a poll: starts the next tick, if half of this one has passed. */
void ibres_progress_renew_tick(struct ibres_progress *progress);

/* Whether RMA may arrive that only a short tick would notice. */
static inline bool
ibres_progress_thread_must_tick(const struct ibres_progress_thread *thread)
{
	return thread->has_remote_mr && thread->lacks_wakeup;
}

/* thread.c. These need no lock. */

int ibres_progress_thread_start(struct ibres_progress *progress);
void ibres_progress_thread_stop(struct ibres_progress_thread *thread);
void ibres_progress_thread_wake(struct ibres_progress_thread *thread);

/* The thread's deadlines are stale once a caller has changed a worker. */
static inline void
ibres_progress_thread_end_takeover(struct ibres_progress_thread *thread)
{
	if (atomic_load_explicit(&thread->has_taken_over,
				 memory_order_relaxed) &&
	    atomic_exchange(&thread->has_taken_over, false))
		ibres_progress_thread_wake(thread);
}

/* For the first poll after a tick, which began at poll_time. */
void ibres_progress_thread_record_poll(struct ibres_progress_thread *thread,
				       ibres_time poll_time,
				       bool found_backlog);

#endif
