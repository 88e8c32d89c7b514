#include "worker/worker.h"
#include "core/ipc_lane.h"
#include "events.h"
#include "msg/events.h"
#include "rma/rma.h"
#include "rndv/source.h"

void ibres_worker_init(struct ibres_worker *worker,
		       const struct ibres_worker_config *config,
		       const struct ibres_tuning *tuning,
		       const struct ibres_identity *self,
		       struct ibres_rail **rails, int rail_count,
		       struct ibres_shm *shm)
{
	*worker = (struct ibres_worker){
		.shm = shm,
		.config = *config,
		.tuning = *tuning,
	};
	ibres_channel_set_init(&worker->channels,
			       &ibres_worker_channel_listener, self, rails,
			       rail_count, tuning, config->timeout);
	ibres_bulk_init(&worker->bulk, tuning);
	ibres_rc_pool_init(&worker->rc_pool, &ibres_worker_rc_owner,
			   &worker->bulk, rails, rail_count, config->max_rc,
			   ibres_mix_key(self->addr.incarnation) >> 32);
	if (shm)
		shm->listener = ibres_worker_get_shm_listener(worker);
	ibres_rndv_init(worker);
	ibres_msg_init(worker);
}

void ibres_worker_bind(struct ibres_worker *worker,
		       struct ibres_completion_target tx,
		       struct ibres_completion_target rx)
{
	worker->tx = tx;
	worker->rx = rx;
	ibres_msg_update_fast_path(worker);
}

int ibres_worker_progress_slow_path(struct ibres_worker *worker, ibres_time now)
{
	struct ibres_channel_set *set = &worker->channels;
	int event_count;

	worker->rc_pool.now = now;
	for (int i = 0; i < set->rail_count; i++) {
		if (set->rails[i]->regcache)
			ibres_regcache_trim(set->rails[i]->regcache);
	}
	ibres_grants_revoke_invalid(worker);
	event_count = ibres_channel_set_poll_all_rails(set, now);
	if (worker->shm)
		event_count += ibres_shm_progress_slow_path(worker->shm, now);
	while (ibres_rc_poll_connecting(&worker->rc_pool))
		event_count++;
	if (worker->bulk.has_work)
		event_count += ibres_bulk_progress(&worker->bulk,
						   worker->read_clock(worker));
	if (worker->coll.queue)
		event_count +=
			ibres_collectives_progress_slow_path(worker, now);
	ibres_msg_run_timers(worker, now);
	ibres_ipc_lanes_expire(worker, now);
	ibres_channel_set_process_pending(set, now);
	ibres_worker_free_idle_peers(worker, now);
	return event_count;
}

void ibres_worker_update_keepalive(struct ibres_worker *worker, ibres_time now)
{
	ibres_msg_check_recv_sources(worker, now);
}

static uint64_t count_rail_packets(const struct ibres_rail *rail)
{
	return rail->stats.tx_packets + rail->stats.rx_packets;
}

uint64_t ibres_worker_count_packets(const struct ibres_worker *worker)
{
	uint64_t count =
		worker->shm ? count_rail_packets(&worker->shm->rail) : 0;

	for (int i = 0; i < worker->channels.rail_count; i++)
		count += count_rail_packets(worker->channels.rails[i]);
	return count;
}

ibres_time ibres_worker_arm(struct ibres_worker *worker, ibres_time now)
{
	ibres_time deadline = worker->coll.running_count ?
				      ibres_collectives_arm(worker, now) :
				      IBRES_NEVER;
	ibres_time shm_deadline;

	for (int i = 0; i < worker->channels.rail_count; i++) {
		struct ibres_rail *rail = worker->channels.rails[i];

		if (rail->ops->arm)
			rail->ops->arm(rail);
	}
	shm_deadline =
		worker->shm ? ibres_shm_arm(worker->shm, now) : IBRES_NEVER;
	return MIN(deadline, shm_deadline);
}

ibres_time ibres_worker_get_deadline(const struct ibres_worker *worker,
				     ibres_time now)
{
	ibres_time deadline =
		MIN(ibres_channel_set_get_deadline(&worker->channels, now),
		    ibres_bulk_get_deadline(&worker->bulk, now));

	deadline = MIN(deadline, ibres_rc_get_deadline(&worker->rc_pool, now));
	deadline = MIN(deadline, ibres_ipc_lanes_get_deadline(worker));
	return MIN(deadline, ibres_msg_get_deadline(worker));
}

void ibres_worker_stop(struct ibres_worker *worker)
{
	ibres_worker_resume(worker);
	worker->channels.is_draining = true;
	worker->tx_totals.has_progressed = false;
	ibres_msg_stop(worker);
}

bool ibres_worker_is_drained(const struct ibres_worker *worker)
{
	return !worker->tx_totals.unflushed_count &&
	       !worker->channels.unacked_count &&
	       !(worker->shm && worker->shm->unsent_count);
}

/*
 * An MPI uses a long inject in place of a send, which would wait for as long as
 * its receiver lives. So a close does too.
 */
bool ibres_worker_is_drain_progressing(struct ibres_worker *worker)
{
	bool has_progressed = worker->tx_totals.has_progressed;

	worker->tx_totals.has_progressed = false;
	return has_progressed || worker->msg.inject_buffered_bytes;
}

void ibres_worker_cleanup(struct ibres_worker *worker)
{
	ibres_hash_table_visit(&worker->channels.channels, ibres_peer_destroy);
	if (worker->coll.queue)
		ibres_collectives_close(worker);
	ibres_channel_set_cleanup(&worker->channels);
	ibres_msg_cleanup(worker);
	ibres_rndv_cleanup(worker);
	ibres_rma_cleanup(&worker->rma);
}
