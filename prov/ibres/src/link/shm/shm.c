/* Polling the rings and the socket. */
#include "base/exhaustion.h"
#include "pair.h"
#include "ptracer.h"
#include <sys/resource.h>
#include <unistd.h>

/* A poll reads this many recently active rings, and as many of the others. */
#define ACTIVE_RING_COUNT 8

#define RECORD_BATCH 32
#define SOCKET_BATCH 1024
#define RECHECK_DELAY IBRES_MS

/*
 * A user's descriptors in flight are limited by the sender's RLIMIT_NOFILE,
 * which is 1024 for many programs. An endpoint takes a quarter at most.
 */
static uint32_t get_max_in_flight(void)
{
	struct rlimit limit = {};

	getrlimit(RLIMIT_NOFILE, &limit);
	return MIN(limit.rlim_cur, 1024) / 4;
}

/*
 * Memcheck cannot see another process's writes, so it would report received
 * data as uninitialised. Valgrind leaves its library in the program's
 * LD_PRELOAD.
 */
static bool is_under_memcheck(void)
{
	const char *preload = getenv("LD_PRELOAD");

	return preload && strstr(preload, "vgpreload_memcheck");
}

int ibres_shm_open(const struct ibres_identity *self,
		   const struct ibres_tuning *tuning, ibres_time timeout,
		   struct ibres_shm **shm)
{
	uint32_t queue_capacity = ibres_socket_get_capacity();
	int fd = ibres_socket_open(&self->addr);

	if (fd < 0)
		return fd;
	*shm = malloc(sizeof(**shm));
	if (!*shm) {
		close(fd);
		return -ENOMEM;
	}
	**shm = (struct ibres_shm){
		.rail = {.link = IBRES_SHM, .fd = fd, .name = "shm"},
		.self = self,
		.tuning = tuning->shm,
		.timeout = timeout,
		.send_fd = fd,
		.queue_capacity = queue_capacity,
		.is_drained = true,
		.refuses_cma = is_under_memcheck(),
		.max_in_flight = get_max_in_flight(),
	};
	ibres_hash_table_init(&(*shm)->pairs);
	for (int list = 0; list < IBRES_SHM_LIST_COUNT; list++)
		TAILQ_INIT(&(*shm)->lists[list]);
	ibres_allow_cma_within_job();
	return 0;
}

void ibres_shm_close(struct ibres_shm *shm)
{
	if (shm->send_fd != shm->rail.fd)
		close(shm->send_fd);
	close(shm->rail.fd);
	ibres_hash_table_cleanup(&shm->pairs);
	free(shm->readers);
	free(shm);
}

static IBRES_OUTLINE int read_records(struct ibres_shm_pair *pair,
				      size_t length)
{
	struct ibres_shm *shm = pair->shm;
	struct ibres_ring *ring = &pair->in;
	int count = 0;

	while (shm->listener.received(pair->owner, ibres_ring_get_record(ring),
				      length) == length) {
		shm->rail.stats.rx_bytes += length;
		ibres_ring_consume(ring, length);
		/* Large records fill the ring, so release each one at once. */
		if (length > 1024)
			ibres_ring_release(ring);
		if (++count == RECORD_BATCH)
			break;
		length = ibres_ring_peek(ring);
		if (!length)
			break;
	}
	shm->rail.stats.rx_packets += count;
	ibres_ring_release(ring);
	if (unlikely(atomic_load_explicit(&ring->shared->writer_asleep,
					  memory_order_relaxed)))
		ibres_shm_wake(pair, &ring->shared->writer_asleep);
	return count;
}

static inline int read_ring(struct ibres_shm_pair *pair)
{
	size_t length = ibres_ring_peek(&pair->in);

	return length ? read_records(pair, length) : 0;
}

bool ibres_shm_read_remaining(struct ibres_shm_pair *pair)
{
	while (pair->in.shared && read_ring(pair))
		;
	return !pair->in.shared || !ibres_ring_peek(&pair->in);
}

static IBRES_OUTLINE int read_inactive_rings(struct ibres_shm *shm,
					     uint32_t count)
{
	struct ibres_shm_pair *pair;
	int work = 0;

	for (count = MIN(count, shm->reader_count - ACTIVE_RING_COUNT); count;
	     count--) {
		shm->next_inactive++;
		if (shm->next_inactive < ACTIVE_RING_COUNT ||
		    shm->next_inactive >= shm->reader_count)
			shm->next_inactive = ACTIVE_RING_COUNT;
		pair = shm->readers[shm->next_inactive];
		if (!read_ring(pair))
			continue;
		work++;
		shm->next_evicted = (shm->next_evicted + 1) % ACTIVE_RING_COUNT;
		shm->readers[shm->next_inactive] =
			shm->readers[shm->next_evicted];
		shm->readers[shm->next_inactive]->reader_index =
			shm->next_inactive;
		shm->readers[shm->next_evicted] = pair;
		pair->reader_index = shm->next_evicted;
	}
	return work;
}

static IBRES_OUTLINE int poll_waiting_writers(struct ibres_shm *shm)
{
	struct ibres_shm_pair *pair, *next;
	int work = 0;

	TAILQ_FOREACH_SAFE (pair, &shm->lists[IBRES_SHM_WAITING],
			    links[IBRES_SHM_WAITING], next) {
		uint64_t released = ibres_ring_get_released(&pair->out);

		if (released == pair->released_seen)
			continue;
		pair->released_seen = released;
		ibres_shm_list_remove(pair, IBRES_SHM_WAITING);
		shm->listener.released(pair->owner);
		work++;
	}
	return work;
}

static inline int poll_rings(struct ibres_shm *shm, uint32_t inactive_count)
{
	uint32_t active_count = MIN(shm->reader_count, ACTIVE_RING_COUNT);
	int work = 0;

	for (uint32_t i = 0; i < active_count; i++)
		work += read_ring(shm->readers[i]);
	if (unlikely(shm->reader_count > ACTIVE_RING_COUNT))
		work += read_inactive_rings(shm, inactive_count);
	if (!TAILQ_EMPTY(&shm->lists[IBRES_SHM_WAITING]))
		work += poll_waiting_writers(shm);
	return work;
}

IBRES_OUTLINE int ibres_shm_poll(struct ibres_shm *shm)
{
	return poll_rings(shm, ACTIVE_RING_COUNT);
}

/* A hello stays queued until there are resources for its ring. */
static int receive_message(struct ibres_shm *shm)
{
	struct ibres_socket_message message;
	int ret = ibres_socket_peek(shm->rail.fd, &message);

	if (ret == -EMFILE)
		ibres_report_once(
			"a peer on this host must wait for a free file descriptor; raise ulimit -n");
	shm->is_drained = ret == -EAGAIN;
	if (ret)
		return ret;
	ret = ibres_shm_handle_message(shm, &message);
	if (message.fd >= 0)
		close(message.fd);
	if (ret)
		ibres_report_once(
			"a peer on this host must wait, because its ring cannot be mapped: %s%s",
			ibres_describe_error(ret).text,
			ret == -ENOMEM ?
				"; check ulimit -v and vm.max_map_count" :
				"");
	else
		ibres_socket_discard(shm->rail.fd);
	return ret;
}

static int read_socket(struct ibres_shm *shm)
{
	int count = 0;

	while (count < SOCKET_BATCH && !receive_message(shm))
		count++;
	/* Peers do not repeat a doorbell that finds our queue full. */
	shm->backlog += count;
	shm->missed_doorbells |=
		shm->backlog >= shm->queue_capacity || !shm->is_drained;
	if (shm->is_drained)
		shm->backlog = 0;
	return count;
}

int ibres_shm_progress_slow_path(struct ibres_shm *shm, ibres_time now)
{
	struct ibres_shm_pair *pair;
	int work;

	shm->now = now;
	work = read_socket(shm);
	if (shm->missed_doorbells) {
		shm->missed_doorbells = false;
		TAILQ_FOREACH (pair, &shm->lists[IBRES_SHM_ALL],
			       links[IBRES_SHM_ALL])
			ibres_shm_service_pair(pair);
	}
	ibres_shm_run_retries(shm);
	ibres_shm_check_peers(shm);
	if (!TAILQ_EMPTY(&shm->lists[IBRES_SHM_LOST])) {
		/* A lost peer's ring may still be queued in the socket. */
		work += read_socket(shm);
		work += ibres_shm_report_lost(shm);
	}
	return work + poll_rings(shm, UINT32_MAX);
}

/* Returns whether the flag was clear. */
static bool set_asleep(atomic_bool *asleep)
{
	return !atomic_load(asleep) && !atomic_exchange(asleep, true);
}

ibres_time ibres_shm_arm(struct ibres_shm *shm, ibres_time now)
{
	bool needs_recheck = shm->missed_doorbells || !shm->is_drained ||
			     !TAILQ_EMPTY(&shm->lists[IBRES_SHM_LOST]);
	ibres_time deadline = ibres_shm_get_check_deadline(shm);
	struct ibres_shm_pair *pair;

	for (uint32_t i = 0; i < shm->reader_count; i++)
		needs_recheck |=
			set_asleep(&shm->readers[i]->in.shared->reader_asleep);
	TAILQ_FOREACH (pair, &shm->lists[IBRES_SHM_WAITING],
		       links[IBRES_SHM_WAITING])
		needs_recheck |= set_asleep(&pair->out.shared->writer_asleep);
	if (!TAILQ_EMPTY(&shm->lists[IBRES_SHM_RETRYING]))
		deadline = MIN(deadline, shm->next_retry);
	return MAX(now, needs_recheck ? MIN(deadline, now + RECHECK_DELAY) :
					deadline);
}
