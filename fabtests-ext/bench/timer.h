/*
 * The clock and CPU affinity for timing.c, which is also built with each MPI's
 * compiler and then cannot link the library in ../support.
 */
#ifndef BENCH_TIMER_H
#define BENCH_TIMER_H

#include <err.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>

static inline double get_seconds(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double) time.tv_sec + (double) time.tv_nsec * 1e-9;
}

/*
 * Pins the calling thread to the allowed CPU with index rank. Threads that the
 * provider has already started keep their affinity.
 */
static inline void pin_to_cpu(int rank)
{
	cpu_set_t set;
	int cpu = -1;

	if (sched_getaffinity(0, sizeof(set), &set) || CPU_COUNT(&set) < 2)
		errx(EXIT_FAILURE, "the affinity mask has fewer than 2 CPUs");
	for (int found = 0; found <= rank; found += !!CPU_ISSET(cpu, &set))
		cpu++;
	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		err(EXIT_FAILURE, "sched_setaffinity");
}

#endif
