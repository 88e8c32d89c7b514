/*
 * Whether a payload is transferred faster through the ring or by CMA.
 *
 * The ring's two copies overlap, so they beat the kernel's single copy between
 * cores that share a cache, and are far slower otherwise. The topology does not
 * tell which holds under a hypervisor or for unbound processes, so both costs
 * are measured: a write to each ring periodically, and CMA once for each link.
 */
#include "base/clock.h"
#include "base/log.h"
#include "link/shm.h"
#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

/* One payload in this many uses the ring regardless, so that it is timed. */
#define TIMING_INTERVAL 64

/* The time of a shorter write is dominated by reading the clock. */
#define MIN_TIMED_LENGTH 4096

/* CMA is timed at a length between those of the payloads in question. */
#define CALIBRATION_KIB 64
#define CALIBRATION_BYTES ((size_t) CALIBRATION_KIB << 10)

/* The fastest counts, as others include page faults or an interrupt. */
#define CALIBRATION_ROUNDS 8

/*
 * The shortest time of a read from buffer to buffer + CALIBRATION_BYTES, which
 * like a real one has an entry for the guard; IBRES_NEVER if the kernel
 * refuses.
 */
static ibres_time time_cma_read(char *buffer, size_t length)
{
	struct iovec remote[] = {{buffer, sizeof(uint64_t)}, {buffer, length}};
	struct iovec local[] = {{buffer + CALIBRATION_BYTES, sizeof(uint64_t)},
				{buffer + CALIBRATION_BYTES, length}};
	ibres_time shortest = IBRES_NEVER;
	pid_t pid = getpid();

	for (int round = 0; round < CALIBRATION_ROUNDS; round++) {
		ibres_time start = ibres_read_clock(), elapsed;

		if (process_vm_readv(pid, local, ARRAY_SIZE(local), remote,
				     ARRAY_SIZE(remote), 0) < 0)
			return IBRES_NEVER;
		elapsed = ibres_read_clock() - start;
		shortest = MIN(shortest, elapsed);
	}
	return shortest;
}

/* Without memory it leaves *cost zero, so that it is measured again later. */
static void measure_cma_cost(struct ibres_cma_cost *cost)
{
	char *buffer = mmap(NULL, 2 * CALIBRATION_BYTES, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	ibres_time short_time, long_time;

	if (buffer == MAP_FAILED)
		return;
	short_time = time_cma_read(buffer, 1);
	long_time = time_cma_read(buffer, CALIBRATION_BYTES);
	munmap(buffer, 2 * CALIBRATION_BYTES);
	if (short_time == IBRES_NEVER || long_time == IBRES_NEVER) {
		/* No ring is slower than this. */
		cost->ns_per_kib = UINT16_MAX;
		return;
	}
	cost->setup_ns = short_time;
	cost->ns_per_kib =
		1 + (long_time - MIN(short_time, long_time)) / CALIBRATION_KIB;
	ibres_log_info(FI_LOG_EP_DATA,
		       "shm: a CMA copy takes %" PRIu64 " ns plus %" PRIu64
		       " ns per KiB",
		       cost->setup_ns, cost->ns_per_kib);
}

bool ibres_shm_should_use_ring(struct ibres_shm_pair *pair, size_t length)
{
	struct ibres_copy_estimator *estimator = &pair->estimator;
	const struct ibres_cma_cost *cma = &pair->shm->cma_cost;

	if (length > pair->out.size / 2)
		return false;
	if (++estimator->untimed_count >= TIMING_INTERVAL)
		return true;
	/* The lesser sample counts, as the other may have been interrupted. */
	return length * MIN(estimator->ring_ns_per_kib[0],
			    estimator->ring_ns_per_kib[1]) <=
	       length * cma->ns_per_kib + cma->setup_ns * 1024;
}

/* A write in the first generation would include page faults. */
bool ibres_shm_should_time_copy(const struct ibres_shm_pair *pair,
				size_t length)
{
	return pair->estimator.untimed_count >= TIMING_INTERVAL &&
	       length >= MIN_TIMED_LENGTH && pair->out.generation_start;
}

void ibres_shm_record_copy_time(struct ibres_shm_pair *pair, size_t length,
				ibres_time elapsed)
{
	struct ibres_copy_estimator *estimator = &pair->estimator;

	estimator->untimed_count = 0;
	estimator->ring_ns_per_kib[1] = estimator->ring_ns_per_kib[0];
	estimator->ring_ns_per_kib[0] =
		MIN(elapsed * 1024 / length, UINT16_MAX);
	if (!pair->shm->cma_cost.ns_per_kib)
		measure_cma_cost(&pair->shm->cma_cost);
}
