/*
 * Measures whether the cores of two processes share a cache ("near") or not
 * ("far"). A cache line transfer between far cores takes about three times as
 * long, and a hypervisor can migrate a virtual CPU at any time, so results are
 * comparable only at equal distance.
 */
#ifndef BENCH_CORE_DISTANCE_H
#define BENCH_CORE_DISTANCE_H

#include "timer.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#define FAR_ONE_WAY_SECONDS 150e-9
#define DISTANCE_SAMPLE_COUNT 8
#define DISTANCE_ROUND_TRIPS 64

struct core_distance {
	struct {
		alignas(128) atomic_long count;
	} ranks[2];
	atomic_bool far;
};

/*
 * Maps the file named by TIMING_DISTANCE_FILE, which must initially be empty.
 * Returns NULL if the variable is unset.
 */
static inline struct core_distance *core_distance_open(void)
{
	const char *path = getenv("TIMING_DISTANCE_FILE");
	struct core_distance *distance;
	int fd;

	if (!path)
		return NULL;
	fd = open(path, O_RDWR);
	if (fd < 0 || ftruncate(fd, sizeof(*distance)))
		err(EXIT_FAILURE, "%s", path);
	distance = mmap(NULL, sizeof(*distance), PROT_READ | PROT_WRITE,
			MAP_SHARED, fd, 0);
	if (distance == MAP_FAILED)
		err(EXIT_FAILURE, "%s", path);
	close(fd);
	return distance;
}

static inline void core_distance_ping_pong(struct core_distance *distance,
					   int rank, int round_trips)
{
	long count = distance->ranks[rank].count;

	for (long end = count + round_trips; count < end;) {
		while (distance->ranks[!rank].count < count + rank)
			;
		atomic_store_explicit(&distance->ranks[rank].count, ++count,
				      memory_order_release);
	}
}

/*
 * Collective: both ranks get the same result. The cores are far if every sample
 * exceeds FAR_ONE_WAY_SECONDS, so one preemption does not change the result.
 */
static inline bool core_distance_is_far(struct core_distance *distance,
					int rank)
{
	bool far = true;

	if (!distance)
		return false;
	for (int i = 0; i < DISTANCE_SAMPLE_COUNT; i++) {
		double start = get_seconds();

		core_distance_ping_pong(distance, rank, DISTANCE_ROUND_TRIPS);
		far &= get_seconds() - start >
		       2 * DISTANCE_ROUND_TRIPS * FAR_ONE_WAY_SECONDS;
	}
	if (rank == 0)
		distance->far = far;
	core_distance_ping_pong(distance, rank, 1);
	return distance->far;
}

#endif
