/*
 * Which thread polls a domain's workers, and when.
 *
 * An application that polls does all the work. A poll visits the workers of one
 * group (group.h), and those of any group that no thread has polled recently.
 *
 * The progress thread wakes when a tick ends, which continuous polling
 * prevents, or when a peer wakes it. If polling has stopped, it takes over, and
 * sleeps on the links' descriptors until the application calls again. If polls
 * are infrequent, it also runs between them.
 *
 * Locking: a function that takes a handle needs the handle's lock, and may
 * release and reacquire it. The others need no lock, unless they say so.
 */
#ifndef IBRES_PROGRESS_PROGRESS_H
#define IBRES_PROGRESS_PROGRESS_H

#include "base/clock.h"
#include "base/optional_mutex.h"
#include "base/tuning.h"
#include "progress/group.h"
#include "worker/worker.h"
#include <semaphore.h>

/* A worker, and its state in the progress loop. */
struct ibres_progress_entry {
	LIST_ENTRY(ibres_progress_entry) link;
	LIST_ENTRY(ibres_progress_entry) active_link; /* unless suspended */
	struct ibres_progress_handle *handle;
	struct ibres_timer resume_timer;
	uint64_t packet_count; /* as of last_active_time */
	ibres_time last_active_time;
	unsigned wakeup_generation; /* for which its links were last armed */
	struct ibres_worker worker;
};

struct ibres_progress_thread {
	pthread_t id;
	int wakeup_fd;		    /* an eventfd that ends any sleep */
	int debug_fd;		    /* see debug_socket.h; or negative */
	int timer_fd;		    /* expires at the end of a tick */
	atomic_bool no_recent_poll; /* none since the last tick */
	atomic_bool has_taken_over; /* so an application call must wake it */
	atomic_bool is_requested;   /* the application waits on a descriptor */
	atomic_bool has_remote_mr;  /* peers may access memory at any time */
	atomic_bool lacks_wakeup;   /* some worker's peers cannot wake it */
	atomic_bool should_widen_binding;
	atomic_bool should_stop;
	atomic_bool should_flush; /* at exit; it then posts flush_done */
	sem_t flush_done;
	atomic_uint sleeper_count; /* threads blocked in the provider */
	_Atomic ibres_time tick;   /* the length of the next one */
	/* When a tick set no_recent_poll; IBRES_NEVER if something else did. */
	_Atomic ibres_time tick_start_time;
	/* From then on a poll may start the next tick; or IBRES_NEVER. */
	_Atomic ibres_time renewal_time;
	_Atomic ibres_time
		polling_start_time; /* the end of the last takeover */
	/* It changes when the links' wakeups may have been consumed. */
	atomic_uint wakeup_generation;
	atomic_bool needs_slow_poll; /* to arm them again */
	atomic_uint recheck_count; /* RECHECK_TICKs due before the next tick */

	/* Private to the thread. */
	unsigned
		long_sleep_count; /* consecutive sleeps of at least MAX_SLEEP */
	uint64_t work_count;	  /* since takeover_time */
	ibres_time takeover_time; /* 0 unless it has taken over */
};

/* Its padding keeps the fields that polls write on their own cache lines. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding) */
struct ibres_progress {
	struct ibres_progress_thread thread;
	struct ibres_progress_tuning tuning;
	struct ibres_progress_handle handle; /* always in group 0 */
	bool is_serialized;		     /* FI_THREAD_DOMAIN */
	/* FI_PROGRESS_CONTROL_UNIFIED. The owner sets it after opening. */
	bool is_control_serialized;
	/* This process is a child of the one that opened the domain. */
	bool is_inherited;
	LIST_ENTRY(ibres_progress) link;

	/* Groups with a handle (never group 0), and with an active entry. */
	_Atomic uint64_t used_groups, active_groups;
	atomic_bool found_backlog; /* since the first poll after a tick began */

	/* See ibres_progress_get_time(). The mutex serializes the writers. */
	pthread_mutex_t clock_mutex;
	_Atomic ibres_time last_clock_reading, stopped_time;

	/* What resumes a suspended entry, of any group. */
	struct ibres_optional_mutex resume_mutex;
	int epoll_fd;	     /* the links of all entries */
	int wakeup_epoll_fd; /* their wakeup descriptors, edge-triggered */
	struct ibres_timer_heap resume_timers;
	atomic_uint entry_count, active_count;

	/* For api/poll.c; here so that a forked child reinitializes it. */
	struct ibres_optional_mutex poll_set_mutex;

	/* Every polling thread writes these, once in each SCAN_INTERVAL. */
	alignas(IBRES_CACHE_LINE_SIZE) _Atomic uint64_t polled_groups;
	_Atomic ibres_time next_scan_time;

	struct ibres_progress_group groups[IBRES_MAX_GROUPS];
};

int ibres_progress_open(struct ibres_progress *progress,
			const struct ibres_tuning *tuning, bool is_serialized);
void ibres_progress_close(struct ibres_progress *progress);

/*
 * At exit, flushes the delayed acks and queued messages of the open domains. It
 * waits a bounded time and frees nothing, as other threads may be in calls.
 */
void ibres_progress_unload(void);

/* The monotonic clock, less the time for which this process was stopped. */
ibres_time ibres_progress_get_time(struct ibres_progress *progress);

/* Converts a libfabric timeout, in milliseconds and negative for none. */
static inline ibres_time ibres_convert_timeout(int timeout_ms)
{
	return timeout_ms < 0 ? IBRES_NEVER : timeout_ms * IBRES_MS;
}

/* Starts polling the entry's worker, which the handle's lock covers. */
int ibres_progress_add_entry(struct ibres_progress_handle *handle,
			     struct ibres_progress_entry *entry);

/* Flushes and disconnects a stopped worker, and then removes its entry. */
void ibres_progress_drain_entry(struct ibres_progress_handle *handle,
				struct ibres_progress_entry *entry);

typedef void ibres_worker_visitor(struct ibres_worker *worker, void *argument);

/* Needs the domain's lock. Each worker is visited with its own lock held. */
void ibres_progress_visit_workers(struct ibres_progress *progress,
				  ibres_worker_visitor *visit, void *argument);

void ibres_progress_poll(struct ibres_progress_handle *handle);

/* The domain of a lock that was acquired by its bias. This loads nothing. */
static inline struct ibres_progress *
ibres_progress_of_biased(struct ibres_progress_group *group)
{
	return container_of(group, struct ibres_progress, groups);
}

/* ibres_progress_poll() for such a domain, which has one group. */
void ibres_progress_poll_biased(struct ibres_progress *progress);

/* Whether a poll is due even if the CQ is not empty. */
static inline bool ibres_progress_is_poll_due(struct ibres_progress *progress)
{
	return atomic_load_explicit(&progress->thread.no_recent_poll,
				    memory_order_relaxed);
}

/*
 * An operation returned IBRES_DEFERRED, and must start soon even if there is no
 * further call. Unless must_poll is set, consecutive ones share a poll.
 */
void ibres_progress_start_deferred(struct ibres_progress_handle *handle,
				   bool must_poll);

/* Makes the progress thread take over soon if the application stops polling. */
void ibres_progress_shorten_tick(struct ibres_progress *progress);

/* Records whether the domain has a region with remote access. */
void ibres_progress_set_remote_mr(struct ibres_progress *progress,
				  bool has_remote_mr);

/* Makes the progress thread take over now, before the application sleeps. */
void ibres_progress_request_takeover(struct ibres_progress *progress);

typedef bool ibres_condition(void *argument);

/*
 * Polls, and then sleeps on wait_object, until is_ready(). Returns 0,
 * -ETIMEDOUT or -EINTR.
 */
int ibres_progress_wait(struct ibres_progress_handle *handle,
			struct ibres_wait_object *wait_object,
			ibres_condition *is_ready, void *argument,
			int timeout_ms);

/* Runs slow-path polls of all groups until is_done(); returns its result. */
bool ibres_progress_run_until(struct ibres_progress_handle *handle,
			      ibres_condition *is_done, void *argument,
			      ibres_time timeout);

#endif
