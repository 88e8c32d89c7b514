/*
 * The progress thread's timer. Ticks are tuning.min_tick long while work is
 * waiting, and otherwise grow toward tuning.max_tick. An application that polls
 * continuously starts each tick itself, halfway through the previous one, so
 * the thread never preempts it.
 */
#include "internal.h"
#include <sys/timerfd.h>

/*
 * Each tick takes CPU time from the application. So up to tuning.default_tick,
 * a tick lasts at least the time since the last takeover divided by this.
 */
#define POLLING_TIME_DIVISOR 64

void ibres_progress_start_tick(struct ibres_progress *progress, bool is_in_call)
{
	const struct ibres_progress_tuning *tuning = &progress->tuning;
	struct ibres_progress_thread *thread = &progress->thread;
	ibres_time polling_start_time = thread->polling_start_time;
	ibres_time now = ibres_read_clock();
	ibres_time tick =
		thread->sleeper_count ? tuning->min_tick : thread->tick;
	ibres_time min_tick =
		MIN((now - polling_start_time) / POLLING_TIME_DIVISOR,
		    tuning->default_tick);
	ibres_time max_tick = ibres_progress_thread_must_tick(thread) ?
				      tuning->default_tick :
				      tuning->max_tick;
	struct itimerspec timer = {};

	thread->tick = MIN(tick + tick / 2, max_tick);
	thread->tick_start_time = is_in_call ? IBRES_NEVER : now;
	thread->no_recent_poll = true;
	/* Not in thread->tick, where it would make each shortening restart it.
	 */
	if (!thread->sleeper_count)
		tick = MAX(tick, min_tick);
	timer.it_value = (struct timespec){tick / IBRES_S, tick % IBRES_S};
	timerfd_settime(thread->timer_fd, 0, &timer, NULL);
	thread->renewal_time = now + tick / 2;
}

/* Returns false if the thread is not sleeping through a tick. */
static bool restart_tick(struct ibres_progress *progress)
{
	if (atomic_exchange(&progress->thread.renewal_time, IBRES_NEVER) ==
	    IBRES_NEVER)
		return false;
	ibres_progress_start_tick(progress, true);
	return true;
}

void ibres_progress_renew_tick(struct ibres_progress *progress)
{
	if (ibres_read_clock() >=
	    atomic_load_explicit(&progress->thread.renewal_time,
				 memory_order_relaxed))
		restart_tick(progress);
}

void ibres_progress_shorten_tick(struct ibres_progress *progress)
{
	struct ibres_progress_thread *thread = &progress->thread;
	ibres_time tick =
		atomic_load_explicit(&thread->tick, memory_order_relaxed);

	/* A redundant store would invalidate the line in every poller. */
	if (tick == progress->tuning.min_tick)
		return;
	atomic_store_explicit(&thread->tick, progress->tuning.min_tick,
			      memory_order_relaxed);
	if (tick > progress->tuning.default_tick && !restart_tick(progress))
		ibres_progress_thread_wake(thread);
}

void ibres_progress_set_remote_mr(struct ibres_progress *progress,
				  bool has_remote_mr)
{
	struct ibres_progress_thread *thread = &progress->thread;

	atomic_store_explicit(&thread->has_remote_mr, has_remote_mr,
			      memory_order_relaxed);
	if (has_remote_mr && !thread->should_widen_binding) {
		thread->should_widen_binding = true;
		ibres_progress_thread_wake(thread);
	}
	if (ibres_progress_thread_must_tick(thread))
		ibres_progress_shorten_tick(progress);
}
