#include "base/clock.h"
#include "progress/oversubscription.h"
#include <criterion/criterion.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

static struct ibres_cpu_monitor monitor;

/* Adds a sample that comes 10 ms after the last, and returns the verdict. */
static bool add_interval(unsigned cpu_percent, long preemption_count)
{
	struct ibres_cpu_sample sample = monitor.last_sample;

	sample.time += 10 * IBRES_MS;
	sample.cpu_time += 10 * IBRES_MS * cpu_percent / 100;
	sample.preemption_count += preemption_count;
	ibres_cpu_monitor_add_sample(&monitor, sample);
	return sample.time < monitor.oversubscribed_until;
}

Test(oversubscription, needs_both_preemption_and_lost_cpu_time)
{
	cr_assert(add_interval(10, 5),
		  "assumed until there is a second sample");
	cr_assert_not(add_interval(100, 0));
	cr_assert_not(add_interval(98, 3), "the progress thread's ticks");
	cr_assert_not(add_interval(10, 0), "a voluntary sleep");
	cr_assert(add_interval(50, 1));
}

Test(oversubscription, ends_some_time_after_the_last_preemption)
{
	add_interval(100, 0);
	cr_assert(add_interval(50, 1));
	cr_assert(add_interval(100, 0));
	for (int i = 0; i < 100; i++)
		add_interval(100, 0);
	cr_assert_not(add_interval(100, 0));
}

static atomic_bool should_stop;

static void *spin(void *argument)
{
	while (!should_stop)
		;
	return NULL;
}

Test(oversubscription, is_detected_with_two_threads_on_one_cpu, .timeout = 60)
{
	ibres_time start_time = ibres_read_clock();
	cpu_set_t cpus = {};
	pthread_t thread;

	CPU_SET(sched_getcpu(), &cpus);
	cr_assert_eq(sched_setaffinity(0, sizeof(cpus), &cpus), 0);
	cr_assert_eq(pthread_create(&thread, NULL, spin, NULL), 0);
	/* The initial assumption has expired by then. */
	while (!ibres_is_oversubscribed(ibres_read_clock()) ||
	       ibres_read_clock() - start_time < 50 * IBRES_MS)
		;
	should_stop = true;
	cr_assert_eq(pthread_join(thread, NULL), 0);
}
