/*
 * Detects peers that have closed, died or stopped, and suspends the polling of
 * idle rings. A peer with unread records or a keepalive is monitored: it is
 * checked at each tuning.keepalive_interval. The others are scanned a few at a
 * time, so that the rings of dead ones are freed.
 */
#include "cma.h"
#include "pair.h"

/* Bounds the system calls that one slow-path poll makes with the lock held. */
#define CHECK_BATCH 64

/* An unresponsive peer's socket is probed once in this many checks. */
#define CHECKS_PER_PROBE 4

/* The scan visits this many pairs in each interval, and for each dead one. */
#define SCAN_CREDIT_PER_INTERVAL 4
#define SCAN_CREDIT_PER_DEATH 4

/* This many incoming rings are polled however long they have been idle. */
#define ALWAYS_POLLED_RINGS 128

/* The reason that the peer gave for closing, or 0. */
static int get_close_reason(const struct ibres_shm_pair *pair)
{
	int reason = pair->in.shared ? pair->in.shared->closed : 0;

	if (!reason && pair->out.shared)
		reason = pair->out.shared->closed;
	return !reason || reason == ESHUTDOWN ? reason : ECONNABORTED;
}

void ibres_shm_mark_lost(struct ibres_shm_pair *pair, int error)
{
	if (!pair->error)
		pair->error = error;
	ibres_shm_list_add(pair, IBRES_SHM_LOST);
}

/* Acts on the flags and counters that the peer has set in both rings. */
static void read_peer_state(struct ibres_shm_pair *pair)
{
	int reason = get_close_reason(pair);

	if (pair->out.shared && pair->out.shared->accepted)
		ibres_shm_end_handshake(pair);
	if (pair->in.shared && pair->in_suspended &&
	    (!pair->in.shared->reader_asleep || ibres_ring_peek(&pair->in)))
		ibres_shm_add_reader(pair);
	if (pair->out.shared && pair->wait_suspended &&
	    (!pair->out.shared->writer_asleep ||
	     ibres_ring_get_released(&pair->out) != pair->released_seen))
		ibres_shm_request_release_event(pair);
	if (reason || pair->error)
		ibres_shm_mark_lost(pair, reason);
}

void ibres_shm_service_pair(struct ibres_shm_pair *pair)
{
	if (pair->in.shared)
		atomic_fetch_add(&pair->in.shared->reader_heartbeats, 1);
	if (pair->out.shared)
		atomic_fetch_add(&pair->out.shared->writer_heartbeats, 1);
	read_peer_state(pair);
}

IBRES_OUTLINE void ibres_shm_monitor(struct ibres_shm_pair *pair)
{
	if (pair->is_listed[IBRES_SHM_MONITORED])
		return;
	pair->check_time =
		pair->shm->now + pair->shm->tuning.keepalive_interval;
	ibres_shm_list_add(pair, IBRES_SHM_MONITORED);
}

/*
 * Stops monitoring if nothing is awaited from the peer, and returns true if so.
 */
static bool try_stop_monitoring(struct ibres_shm_pair *pair)
{
	const struct ibres_ring *out = &pair->out;

	if (pair->needs_keepalive || pair->error || pair->doorbell_pending ||
	    (out->shared &&
	     (!out->shared->accepted ||
	      ibres_ring_get_released(out) < ibres_ring_get_position(out))))
		return false;
	ibres_shm_end_handshake(pair);
	ibres_shm_list_remove(pair, IBRES_SHM_MONITORED);
	pair->unresponsive_since = 0;
	return true;
}

/* Heartbeats do not count until the peer has accepted pair->out. */
static uint32_t get_peer_heartbeats(const struct ibres_shm_pair *pair)
{
	if (pair->out.shared && !pair->out.shared->accepted)
		return 0;
	return (pair->in.shared ? pair->in.shared->writer_heartbeats : 0) +
	       (pair->out.shared ? pair->out.shared->reader_heartbeats : 0);
}

/* Returns why the peer is lost, or 0. */
static int check_liveness(struct ibres_shm_pair *pair)
{
	uint64_t released =
		pair->out.shared ? ibres_ring_get_released(&pair->out) : 0;
	uint32_t heartbeats = get_peer_heartbeats(pair);
	ibres_time now = pair->shm->now;

	if (!pair->unresponsive_since || heartbeats != pair->heartbeats_seen ||
	    released != pair->released_at_check) {
		pair->heartbeats_seen = heartbeats;
		pair->released_at_check = released;
		pair->unresponsive_since = now;
		pair->unresponsive_check_count = 0;
		/* One at a time, so that a stopped peer queues no more. */
		ibres_shm_ring_doorbell(pair);
	}
	if ((pair->unresponsive_check_count < CHECKS_PER_PROBE ||
	     !(pair->unresponsive_check_count % CHECKS_PER_PROBE)) &&
	    ibres_socket_is_gone(pair->addr))
		return ECONNRESET;
	pair->unresponsive_check_count++;
	return now - pair->unresponsive_since >= pair->shm->timeout ?
		       ETIMEDOUT :
		       0;
}

/*
 * The other side reads an asleep flag without a fence. So a poll is suspended
 * only if the flag has stayed set for a whole interval, which *armed records.
 */
static bool try_suspend(atomic_bool *asleep, bool *armed)
{
	bool was_armed = *armed;

	*armed = true;
	return atomic_exchange(asleep, true) && was_armed;
}

static void suspend_stalled_wait(struct ibres_shm_pair *pair)
{
	if (pair->is_listed[IBRES_SHM_WAITING] &&
	    pair->unresponsive_check_count > 1 &&
	    try_suspend(&pair->out.shared->writer_asleep, &pair->wait_armed) &&
	    ibres_ring_get_released(&pair->out) == pair->released_seen) {
		ibres_shm_list_remove(pair, IBRES_SHM_WAITING);
		pair->wait_suspended = true;
	}
}

static void suspend_idle_readers(struct ibres_shm *shm)
{
	for (uint32_t i = shm->reader_count; i-- > ALWAYS_POLLED_RINGS;) {
		struct ibres_shm_pair *pair = shm->readers[i];
		uint64_t position = ibres_ring_get_position(&pair->in);

		if (position != pair->position_seen) {
			pair->position_seen = position;
			pair->in_armed = false;
		} else if (try_suspend(&pair->in.shared->reader_asleep,
				       &pair->in_armed) &&
			   !ibres_ring_peek(&pair->in)) {
			ibres_shm_remove_reader(pair);
		}
	}
}

static void check_pair(struct ibres_shm_pair *pair)
{
	int error;

	read_peer_state(pair);
	if (try_stop_monitoring(pair))
		return;
	ibres_shm_list_remove(pair, IBRES_SHM_MONITORED);
	ibres_shm_monitor(pair);
	if (!pair->is_listed[IBRES_SHM_RETRYING])
		ibres_shm_retry(pair);
	error = check_liveness(pair);
	if (error)
		ibres_shm_mark_lost(pair, error);
	suspend_stalled_wait(pair);
}

static void scan_pairs(struct ibres_shm *shm)
{
	size_t count = MIN(shm->pairs.count, CHECK_BATCH);

	for (; count && shm->scan_credit; count--) {
		struct ibres_shm_pair *pair =
			TAILQ_FIRST(&shm->lists[IBRES_SHM_ALL]);

		shm->scan_credit--;
		ibres_shm_list_remove(pair, IBRES_SHM_ALL);
		ibres_shm_list_add(pair, IBRES_SHM_ALL);
		read_peer_state(pair);
		if (!pair->error && ibres_socket_is_gone(pair->addr)) {
			ibres_shm_mark_lost(pair, ECONNRESET);
			shm->scan_credit += SCAN_CREDIT_PER_DEATH;
		}
	}
	/* One pass over the pairs is enough. */
	if (shm->pairs.count <= CHECK_BATCH)
		shm->scan_credit = 0;
}

void ibres_shm_check_peers(struct ibres_shm *shm)
{
	for (int i = 0; i < CHECK_BATCH; i++) {
		struct ibres_shm_pair *pair =
			TAILQ_FIRST(&shm->lists[IBRES_SHM_MONITORED]);

		if (!pair || shm->now < pair->check_time)
			break;
		check_pair(pair);
	}
	if (shm->now >= shm->next_scan) {
		shm->next_scan = shm->now + shm->tuning.keepalive_interval;
		shm->scan_credit += SCAN_CREDIT_PER_INTERVAL;
		suspend_idle_readers(shm);
	}
	if (shm->scan_credit)
		scan_pairs(shm);
}

/* next_scan needs no wake-up of its own, unless rings may be suspended. */
static ibres_time get_scan_deadline(const struct ibres_shm *shm)
{
	if (shm->scan_credit)
		return shm->now;
	return shm->reader_count > ALWAYS_POLLED_RINGS ? shm->next_scan :
							 IBRES_NEVER;
}

ibres_time ibres_shm_get_check_deadline(struct ibres_shm *shm)
{
	struct ibres_shm_pair *pair;

	while ((pair = TAILQ_FIRST(&shm->lists[IBRES_SHM_MONITORED])) &&
	       try_stop_monitoring(pair))
		;
	return MIN(pair ? pair->check_time : IBRES_NEVER,
		   get_scan_deadline(shm));
}

static bool is_ready_to_close(struct ibres_shm_pair *pair)
{
	return (pair->in.shared || pair->shm->is_drained ||
		pair->error == ETIMEDOUT) &&
	       !ibres_cma_is_copying(pair) && ibres_shm_read_remaining(pair);
}

int ibres_shm_report_lost(struct ibres_shm *shm)
{
	struct ibres_shm_pair *pair;
	int count = 0;

	while ((pair = TAILQ_FIRST(&shm->lists[IBRES_SHM_LOST]))) {
		/*
		 * Read last, so that an orderly close is never reported as a
		 * death.
		 */
		int reason = get_close_reason(pair);

		ibres_shm_list_remove(pair, IBRES_SHM_LOST);
		if (is_ready_to_close(pair)) {
			shm->listener.lost(pair->owner,
					   reason ? reason : pair->error);
			count++;
		} else {
			ibres_shm_monitor(pair);
		}
	}
	return count;
}
