/* Locking, assigning and merging progress groups. */
#include "internal.h"

static bool is_domain_group(const struct ibres_progress_group *group)
{
	return group->bit == IBRES_DOMAIN_GROUP_BIT;
}

void ibres_progress_init_groups(struct ibres_progress *progress, bool use_bias)
{
	for (int i = 0; i < IBRES_MAX_GROUPS; i++) {
		struct ibres_progress_group *group = &progress->groups[i];

		*group = (struct ibres_progress_group){.progress = progress,
						       .bit = UINT64_C(1) << i};
		ibres_lock_init(&group->lock,
				use_bias && is_domain_group(group));
	}
	progress->used_groups = progress->active_groups = 0;
	progress->entry_count = progress->active_count = 0;
	ibres_progress_handle_init(&progress->handle, progress);
}

static inline void lock_handle(struct ibres_progress_handle *handle,
			       void (*acquire)(struct ibres_lock *lock))
{
	struct ibres_progress_group *group = handle->group;
	struct ibres_progress_thread *thread = &group->progress->thread;

	/* Before, so that a busy progress thread releases the lock for good. */
	ibres_progress_thread_end_takeover(thread);
	acquire(&group->lock);
	while (unlikely(group != handle->group)) {
		ibres_lock_release(&group->lock);
		group = handle->group;
		acquire(&group->lock);
	}
	/* After, in case it took over meanwhile. */
	ibres_progress_thread_end_takeover(thread);
}

IBRES_OUTLINE void
ibres_progress_lock_slow(struct ibres_progress_handle *handle)
{
	lock_handle(handle, ibres_lock_acquire);
}

void ibres_progress_lock_control(struct ibres_progress_handle *handle)
{
	ibres_progress_relock(handle,
			      !handle->group->progress->is_control_serialized);
}

bool ibres_progress_unlock_temporarily(struct ibres_progress_handle *handle)
{
	bool was_held_by_mutex = handle->group->lock.is_held_by_mutex;

	ibres_progress_unlock(handle);
	return was_held_by_mutex;
}

void ibres_progress_relock(struct ibres_progress_handle *handle, bool use_mutex)
{
	if (use_mutex)
		lock_handle(handle, ibres_lock_acquire_mutex);
	else
		ibres_progress_lock(handle);
}

static void lock_nested(struct ibres_progress_group *group)
{
	if (is_domain_group(group))
		return;
	ibres_lock_acquire_mutex(&group->lock);
	ibres_progress_thread_end_takeover(&group->progress->thread);
}

static void unlock_nested(struct ibres_progress_group *group)
{
	if (!is_domain_group(group))
		ibres_lock_release(&group->lock);
}

void ibres_progress_lock_nested(struct ibres_progress_handle *handle)
{
	lock_nested(handle->group);
}

void ibres_progress_unlock_nested(struct ibres_progress_handle *handle)
{
	unlock_nested(handle->group);
}

void ibres_progress_visit_workers(struct ibres_progress *progress,
				  ibres_worker_visitor *visit, void *argument)
{
	uint64_t groups = progress->used_groups | IBRES_DOMAIN_GROUP_BIT;
	struct ibres_progress_group *group;
	struct ibres_progress_entry *entry;

	while ((group = ibres_pop_group(progress, &groups))) {
		lock_nested(group);
		LIST_FOREACH (entry, &group->entries, link)
			visit(&entry->worker, argument);
		unlock_nested(group);
	}
}

void ibres_progress_handle_init(struct ibres_progress_handle *handle,
				struct ibres_progress *progress)
{
	atomic_init(&handle->group, &progress->groups[0]);
}

static void remove_handle(struct ibres_progress_handle *handle)
{
	struct ibres_progress_group *group = handle->group;

	if (is_domain_group(group))
		return;
	LIST_REMOVE(handle, link);
	if (!--group->handle_count)
		group->progress->used_groups &= ~group->bit;
}

void ibres_progress_handle_cleanup(struct ibres_progress_handle *handle)
{
	struct ibres_progress *progress = handle->group->progress;

	if (is_domain_group(handle->group) || progress->is_inherited)
		return;
	ibres_progress_lock_control(&progress->handle);
	remove_handle(handle);
	ibres_progress_unlock(&progress->handle);
}

static void move_handle(struct ibres_progress_handle *handle,
			struct ibres_progress_group *group)
{
	remove_handle(handle);
	LIST_INSERT_HEAD(&group->handles, handle, link);
	if (!group->handle_count++)
		group->progress->used_groups |= group->bit;
	handle->group = group;
}

void ibres_progress_assign_group(struct ibres_progress_handle *handle)
{
	struct ibres_progress *progress = handle->group->progress;
	struct ibres_progress_group *smallest = &progress->groups[1];

	if (progress->is_serialized || !is_domain_group(handle->group))
		return;
	for (int i = 2; i < IBRES_MAX_GROUPS; i++) {
		if (progress->groups[i].handle_count < smallest->handle_count)
			smallest = &progress->groups[i];
	}
	move_handle(handle, smallest);
}

static void move_group(struct ibres_progress_group *to,
		       struct ibres_progress_group *from)
{
	lock_nested(MIN(to, from));
	lock_nested(MAX(to, from));
	ibres_progress_move_entries(to, from);
	while (!LIST_EMPTY(&from->handles))
		move_handle(LIST_FIRST(&from->handles), to);
	unlock_nested(from);
	unlock_nested(to);
}

void ibres_progress_merge_groups(struct ibres_progress_handle *first,
				 struct ibres_progress_handle *second)
{
	/* Group 0's handle_count is 0. Moving the smaller bounds the cost. */
	bool is_first_smaller =
		first->group->handle_count < second->group->handle_count;
	struct ibres_progress_handle *smaller =
		is_first_smaller ? first : second;
	struct ibres_progress_handle *larger =
		is_first_smaller ? second : first;

	ibres_progress_assign_group(larger);
	if (smaller->group == larger->group)
		return;
	if (is_domain_group(smaller->group))
		move_handle(smaller, larger->group);
	else
		move_group(larger->group, smaller->group);
}
