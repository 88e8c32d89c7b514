/*
 * The workers of a domain, and which of them a poll visits.
 *
 * In a domain with many workers, an idle one is suspended: its links are armed,
 * and it is not polled until a descriptor is ready, a deadline expires, or the
 * application posts an operation. So the cost of a poll does not depend on the
 * number of open endpoints.
 */
#include "internal.h"
#include "rma/wakeup.h"
#include <sys/epoll.h>

/* Up to this many are never suspended, as resuming adds latency. */
#define MIN_ACTIVE_COUNT 8
#define IDLE_TIME (10 * IBRES_MS)

/* For events that make no descriptor ready, such as a peer's exit. */
#define MAX_SUSPENSION (500 * IBRES_MS)

/* The most that one call resumes by descriptor, and the most by timer. */
#define RESUME_BATCH 64

static struct ibres_progress_entry *entry_of(struct ibres_worker *worker)
{
	return container_of(worker, struct ibres_progress_entry, worker);
}

static struct ibres_progress *
get_progress(const struct ibres_progress_entry *entry)
{
	return entry->handle->group->progress;
}

static bool has_suspended_entries(const struct ibres_progress *progress)
{
	return progress->active_count < progress->entry_count;
}

static void insert_active(struct ibres_progress_group *group,
			  struct ibres_progress_entry *entry)
{
	if (LIST_EMPTY(&group->active_entries))
		group->progress->active_groups |= group->bit;
	LIST_INSERT_HEAD(&group->active_entries, entry, active_link);
}

static void remove_active(struct ibres_progress_group *group,
			  struct ibres_progress_entry *entry)
{
	LIST_REMOVE(entry, active_link);
	if (LIST_EMPTY(&group->active_entries))
		group->progress->active_groups &= ~group->bit;
}

/* Returns false if the entry was not suspended. */
static bool resume_entry(struct ibres_progress_entry *entry)
{
	if (!entry->worker.is_suspended)
		return false;
	entry->worker.is_suspended = false;
	get_progress(entry)->active_count++;
	insert_active(entry->handle->group, entry);
	return true;
}

static void resume_worker(struct ibres_worker *worker)
{
	resume_entry(entry_of(worker));
}

static ibres_time read_worker_clock(struct ibres_worker *worker)
{
	return ibres_progress_get_time(get_progress(entry_of(worker)));
}

/* wakeup_fd is negative if the link has none. */
static int control_link(struct ibres_progress_entry *entry, int operation,
			int fd, int wakeup_fd)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = entry};
	struct epoll_event wakeup = {.events = EPOLLIN | EPOLLET};
	const struct ibres_progress *progress = get_progress(entry);

	if (epoll_ctl(progress->epoll_fd, operation, fd, &event) ||
	    (wakeup_fd >= 0 && epoll_ctl(progress->wakeup_epoll_fd, operation,
					 wakeup_fd, &wakeup)))
		return -errno;
	return 0;
}

static int control_link_fds(struct ibres_progress_entry *entry, int operation)
{
	struct ibres_worker *worker = &entry->worker;
	int ret = 0;

	/* The shm socket carries no data, so each of its datagrams is a wakeup.
	 */
	if (worker->shm)
		ret = control_link(entry, operation, worker->shm->rail.fd,
				   worker->shm->rail.fd);
	for (int i = 0; i < worker->channels.rail_count && !ret; i++) {
		const struct ibres_rail *rail = worker->channels.rails[i];

		ret = control_link(entry, operation, rail->fd,
				   rail->ops->arm_wakeup ? rail->wakeup_fd :
							   -1);
	}
	return ret;
}

static void arm_wakeups_if_needed(struct ibres_progress_entry *entry)
{
	unsigned generation = get_progress(entry)->thread.wakeup_generation;

	if (entry->wakeup_generation != generation)
		ibres_worker_arm_wakeups(&entry->worker);
	entry->wakeup_generation = generation;
}

/* Makes the entry visible to ibres_progress_resume_ready(). */
static int register_entry(struct ibres_progress *progress,
			  struct ibres_progress_entry *entry)
{
	int ret;

	ibres_optional_mutex_lock(&progress->resume_mutex);
	entry->resume_timer.deadline = IBRES_NEVER;
	ret = ibres_timer_heap_reserve(&progress->resume_timers,
				       progress->entry_count + 1);
	if (!ret)
		ret = control_link_fds(entry, EPOLL_CTL_ADD);
	if (ret)
		control_link_fds(entry, EPOLL_CTL_DEL);
	else
		progress->entry_count++;
	ibres_optional_mutex_unlock(&progress->resume_mutex);
	return ret;
}

static void unregister_entry(struct ibres_progress *progress,
			     struct ibres_progress_entry *entry)
{
	ibres_optional_mutex_lock(&progress->resume_mutex);
	/* The clock never reads 0, so this timer becomes the earliest. */
	ibres_timer_heap_set(&progress->resume_timers, &entry->resume_timer, 0);
	ibres_timer_heap_pop(&progress->resume_timers);
	control_link_fds(entry, EPOLL_CTL_DEL);
	progress->entry_count--;
	ibres_optional_mutex_unlock(&progress->resume_mutex);
}

int ibres_progress_add_entry(struct ibres_progress_handle *handle,
			     struct ibres_progress_entry *entry)
{
	struct ibres_progress_group *group = handle->group;
	struct ibres_worker *worker = &entry->worker;
	int ret;

	entry->handle = handle;
	ret = register_entry(group->progress, entry);
	if (ret)
		return ret;
	if (!ibres_worker_can_be_woken(worker))
		group->progress->thread.lacks_wakeup = true;
	worker->read_clock = read_worker_clock;
	worker->resume = resume_worker;
	worker->rc_pool.now = ibres_progress_get_time(group->progress);
	worker->is_suspended = true;
	resume_entry(entry);
	LIST_INSERT_HEAD(&group->entries, entry, link);
	return 0;
}

void ibres_progress_remove_entry(struct ibres_progress_entry *entry)
{
	struct ibres_progress_group *group = entry->handle->group;

	unregister_entry(group->progress, entry);
	remove_active(group, entry);
	LIST_REMOVE(entry, link);
	/* ibres_progress_poll_biased() needs an active entry to count polls. */
	if (!--group->progress->active_count && !LIST_EMPTY(&group->entries))
		resume_entry(LIST_FIRST(&group->entries));
}

void ibres_progress_move_entries(struct ibres_progress_group *to,
				 struct ibres_progress_group *from)
{
	struct ibres_progress_entry *entry;

	while ((entry = LIST_FIRST(&from->entries))) {
		LIST_REMOVE(entry, link);
		LIST_INSERT_HEAD(&to->entries, entry, link);
		if (entry->worker.is_suspended)
			continue;
		remove_active(from, entry);
		insert_active(to, entry);
	}
}

/*
 * Returns false if another thread holds the entry's lock. Increments
 * *other_count if it resumes an entry that is not in held_group.
 */
static bool try_resume_entry(struct ibres_progress_entry *entry,
			     struct ibres_progress_group *held_group,
			     int *other_count)
{
	struct ibres_progress_group *group = entry->handle->group;
	bool is_locked;

	if (group == held_group) {
		resume_entry(entry);
		return true;
	}
	if (!ibres_lock_try_acquire(&group->lock))
		return false;
	is_locked = group == entry->handle->group;
	if (is_locked)
		*other_count += resume_entry(entry);
	ibres_lock_release(&group->lock);
	return is_locked;
}

int ibres_progress_resume_ready(struct ibres_progress_group *held_group,
				ibres_time now)
{
	struct ibres_progress *progress = held_group->progress;
	struct ibres_timer_heap *timers = &progress->resume_timers;
	struct epoll_event events[RESUME_BATCH];
	int event_count, other_count = 0;

	/* A descriptor that is skipped stays ready for the next call. */
	if (!has_suspended_entries(progress) ||
	    !ibres_optional_mutex_try_lock(&progress->resume_mutex))
		return 0;
	event_count = epoll_wait(progress->epoll_fd, events, RESUME_BATCH, 0);
	for (int i = 0; i < event_count; i++)
		try_resume_entry(events[i].data.ptr, held_group, &other_count);
	for (int i = 0;
	     i < RESUME_BATCH && ibres_timer_heap_get_deadline(timers) <= now;
	     i++) {
		struct ibres_timer *timer = ibres_timer_heap_pop(timers);

		if (!try_resume_entry(container_of(timer,
						   struct ibres_progress_entry,
						   resume_timer),
				      held_group, &other_count))
			ibres_timer_heap_set(timers, timer, now + 1);
	}
	ibres_optional_mutex_unlock(&progress->resume_mutex);
	return other_count;
}

/* A handshake stays in the shm socket, for lack of memory or descriptors. */
static bool has_blocked_link(const struct ibres_progress_entry *entry)
{
	return entry->worker.shm && !entry->worker.shm->is_drained;
}

bool ibres_progress_has_blocked_link(const struct ibres_progress_group *group)
{
	const struct ibres_progress_entry *entry;

	LIST_FOREACH (entry, &group->active_entries, active_link) {
		if (has_blocked_link(entry))
			return true;
	}
	return false;
}

static ibres_time get_worker_deadline(const struct ibres_worker *worker,
				      ibres_time now)
{
	ibres_time deadline = ibres_worker_get_deadline(worker, now);

	return MIN(deadline, MAX(now, ibres_wakeup_get_deadline(worker)));
}

static bool is_idle(struct ibres_progress_entry *entry, ibres_time now)
{
	uint64_t packet_count = ibres_worker_count_packets(&entry->worker);

	if (packet_count != entry->packet_count) {
		entry->packet_count = packet_count;
		entry->last_active_time = now;
	}
	return now - entry->last_active_time >= IDLE_TIME &&
	       !entry->worker.channels.is_draining &&
	       !entry->worker.bulk.has_work && !has_blocked_link(entry);
}

/* Returns the work done by a last poll. If there was any, it stays active. */
static int suspend_entry(struct ibres_progress_entry *entry, ibres_time now)
{
	struct ibres_progress *progress = get_progress(entry);
	struct ibres_worker *worker = &entry->worker;
	ibres_time deadline = ibres_worker_arm(worker, now);
	int work_count = ibres_worker_progress_slow_path(worker, now);

	if (work_count)
		return work_count;
	/* Rounded, so that idle endpoints share one wakeup. */
	deadline = MIN(deadline, roundup(now + 1, MAX_SUSPENSION));
	deadline = MIN(deadline, get_worker_deadline(worker, now));
	ibres_optional_mutex_lock(&progress->resume_mutex);
	ibres_timer_heap_set(&progress->resume_timers, &entry->resume_timer,
			     deadline);
	ibres_optional_mutex_unlock(&progress->resume_mutex);
	ibres_channel_set_shrink_free_list(&worker->channels);
	worker->is_suspended = true;
	progress->active_count--;
	remove_active(entry->handle->group, entry);
	return 0;
}

int ibres_progress_slow_poll_group(struct ibres_progress_group *group)
{
	ibres_time now = ibres_progress_get_time(group->progress);
	int work_count = ibres_progress_resume_ready(group, now);
	struct ibres_progress_entry *entry, *next;

	LIST_FOREACH_SAFE (entry, &group->active_entries, active_link, next) {
		arm_wakeups_if_needed(entry);
		ibres_worker_update_keepalive(&entry->worker, now);
		work_count +=
			ibres_worker_progress_slow_path(&entry->worker, now);
		ibres_wakeup_run_timers(&entry->worker, now);
		if (group->progress->active_count > MIN_ACTIVE_COUNT &&
		    is_idle(entry, now))
			work_count += suspend_entry(entry, now);
	}
	return work_count;
}

ibres_time ibres_progress_arm_group(struct ibres_progress_group *group,
				    ibres_time now)
{
	struct ibres_progress_entry *entry;
	ibres_time deadline = IBRES_NEVER;

	LIST_FOREACH (entry, &group->active_entries, active_link) {
		ibres_time entry_deadline =
			ibres_worker_arm(&entry->worker, now);

		deadline = MIN(deadline, entry_deadline);
	}
	return deadline;
}

ibres_time ibres_progress_get_deadline(struct ibres_progress_group *group,
				       ibres_time now)
{
	struct ibres_progress *progress = group->progress;
	const struct ibres_progress_entry *entry;
	ibres_time deadline = IBRES_NEVER;

	if (has_suspended_entries(progress)) {
		ibres_optional_mutex_lock(&progress->resume_mutex);
		deadline =
			ibres_timer_heap_get_deadline(&progress->resume_timers);
		ibres_optional_mutex_unlock(&progress->resume_mutex);
	}
	LIST_FOREACH (entry, &group->active_entries, active_link)
		deadline =
			MIN(deadline, get_worker_deadline(&entry->worker, now));
	return deadline;
}
