/*
 * A thread that is preempted and gets much less CPU time than elapses has more
 * runnable threads beside it than CPUs that it may use. Unlike the host's load,
 * this reflects bindings and cpusets. A sched_yield() that runs another thread
 * counts as a preemption, so the result holds for as long as yielding helps.
 */
#include "progress/oversubscription.h"
#include <sys/resource.h>
#include <time.h>

#define SAMPLE_INTERVAL IBRES_MS

/* Two threads on a CPU get 50% each. The progress thread's ticks take 1%. */
#define MIN_CPU_PERCENT 75

/* Detection costs a time slice, so its result must last for many of them. */
#define HOLD_TIME (200 * IBRES_MS)

/* A thread's first samples are taken while yielding, to save that time slice.
 */
#define INITIAL_HOLD_TIME (2 * SAMPLE_INTERVAL)

void ibres_cpu_monitor_add_sample(struct ibres_cpu_monitor *monitor,
				  struct ibres_cpu_sample sample)
{
	const struct ibres_cpu_sample *last = &monitor->last_sample;

	if (!last->time)
		monitor->oversubscribed_until = sample.time + INITIAL_HOLD_TIME;
	else if (sample.preemption_count > last->preemption_count &&
		 sample.cpu_time < last->cpu_time + (sample.time - last->time) /
							    100 *
							    MIN_CPU_PERCENT)
		monitor->oversubscribed_until = sample.time + HOLD_TIME;
	monitor->last_sample = sample;
}

static struct ibres_cpu_sample sample_thread(ibres_time now)
{
	struct timespec cpu_time = {};
	struct rusage usage = {};

	/* ru_utime and ru_stime lag by up to one timer interrupt. */
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu_time);
	getrusage(RUSAGE_THREAD, &usage);
	return (struct ibres_cpu_sample){
		now, cpu_time.tv_sec * IBRES_S + cpu_time.tv_nsec,
		usage.ru_nivcsw};
}

bool ibres_is_oversubscribed(ibres_time now)
{
	static thread_local struct ibres_cpu_monitor monitor;

	if (now - monitor.last_sample.time >= SAMPLE_INTERVAL)
		ibres_cpu_monitor_add_sample(&monitor, sample_thread(now));
	return now < monitor.oversubscribed_until;
}
