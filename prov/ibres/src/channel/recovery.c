#include "channel/recovery.h"
#include "deadline.h"

/* A path that has lost nothing for this long is no longer lossy. */
#define LOSS_SCORE_LIFETIME (5 * IBRES_S)

void ibres_recovery_init(struct ibres_recovery *recovery,
			 const struct ibres_channel_tuning *tuning,
			 uint16_t last_sent)
{
	*recovery = (struct ibres_recovery){
		.last_sent = last_sent,
		.largest_acked = last_sent,
		.recovery_start = last_sent,
		.rtt_sample_number = last_sent,
	};
	ibres_congestion_init(&recovery->congestion, tuning->initial_cwnd);
}

void ibres_recovery_restart(struct ibres_recovery *recovery,
			    const struct ibres_channel_tuning *tuning,
			    struct ibres_send_queue *queue)
{
	struct ibres_packet *packet;

	TAILQ_FOREACH (packet, &queue->packets, link) {
		if (packet->state == IBRES_IN_FLIGHT)
			ibres_recovery_mark_lost(recovery, queue, packet);
	}
	recovery->recovery_start = recovery->last_sent;
	recovery->rtt_sample_time = 0;
	recovery->pto_deadline = recovery->loss_time = 0;
	recovery->pacing_delay_ns = 0;
	recovery->pto_count = 0;
	recovery->rtt = (struct ibres_rtt){};
	ibres_congestion_init(&recovery->congestion, tuning->initial_cwnd);
}

/*
 * Doubles at every second PTO. An incast can drop several consecutive probes of
 * one sender, and doubling each time would stall it for too long.
 */
static ibres_time apply_backoff(const struct ibres_recovery *recovery,
				ibres_time timeout)
{
	return timeout << recovery->pto_count / 2;
}

ibres_time ibres_recovery_compute_pto(const struct ibres_recovery *recovery,
				      const struct ibres_channel_tuning *tuning,
				      bool may_delay_ack)
{
	ibres_time rtt = ibres_rtt_get_estimate(&recovery->rtt, tuning);
	ibres_time pto = rtt + MAX(4 * (ibres_time) recovery->rtt.rttvar, rtt);

	pto = MAX(pto, tuning->min_pto) +
	      (may_delay_ack ? tuning->ack_delay : 0);
	return MIN(apply_backoff(recovery, pto), tuning->max_pto);
}

IBRES_OUTLINE void
ibres_recovery_start_pacing(struct ibres_recovery *recovery,
			    const struct ibres_channel_tuning *tuning,
			    ibres_time delay)
{
	recovery->pacing_delay_ns = MIN(delay, tuning->max_pto);
	recovery->congestion.cwnd = IBRES_MIN_CWND;
}

/* Searches from packet on for one in flight that was sent before threshold. */
static struct ibres_packet *
find_loss_candidate(const struct ibres_recovery *recovery,
		    const struct ibres_send_queue *queue,
		    struct ibres_packet *packet, uint16_t threshold)
{
	for (; packet != queue->unsent; packet = TAILQ_NEXT(packet, link)) {
		if (packet->state != IBRES_IN_FLIGHT)
			continue;
		if (ibres_recovery_was_sent_before(
			    recovery, packet->packet_number, threshold))
			return packet;
		/* Every higher seq was sent after this first transmission. */
		if (!packet->is_retransmitted)
			break;
	}
	return NULL;
}

void ibres_recovery_handle_losses(struct ibres_recovery *recovery,
				  unsigned packet_count, int decrease_percent,
				  ibres_time now)
{
	ibres_congestion_handle_loss(&recovery->congestion, packet_count,
				     decrease_percent);
	recovery->recovery_start = recovery->last_sent;
	recovery->last_congestion_time = now;
}

static IBRES_OUTLINE void declare_losses(struct ibres_recovery *recovery,
					 struct ibres_send_queue *queue,
					 ibres_time now)
{
	struct ibres_packet *packet = TAILQ_FIRST(&queue->packets);
	unsigned new_loss_count = 0;

	while ((packet = find_loss_candidate(recovery, queue, packet,
					     recovery->loss_threshold))) {
		new_loss_count += ibres_recovery_was_sent_before(
			recovery, recovery->recovery_start,
			packet->packet_number);
		ibres_recovery_mark_lost(recovery, queue, packet);
	}
	if (new_loss_count)
		ibres_recovery_handle_losses(recovery, new_loss_count,
					     IBRES_DECREASE_PERCENT, now);
	recovery->loss_time = 0;
}

bool ibres_recovery_expire_timers(struct ibres_recovery *recovery,
				  const struct ibres_channel_tuning *tuning,
				  struct ibres_send_queue *queue,
				  ibres_time now)
{
	if (recovery->rtt_sample_time &&
	    !ibres_recovery_was_sent_before(recovery, recovery->largest_acked,
					    recovery->rtt_sample_number)) {
		ibres_rtt_add_sample(&recovery->rtt, tuning,
				     now - recovery->rtt_sample_time);
		recovery->rtt_sample_time = 0;
	}
	if (recovery->has_new_ack)
		recovery->pto_deadline = 0;
	if (unlikely(ibres_deadline_is_expired(recovery->loss_time, now)))
		declare_losses(recovery, queue, now);
	if (unlikely(recovery->congestion.random_loss_score) &&
	    now - recovery->last_congestion_time > LOSS_SCORE_LIFETIME)
		ibres_congestion_clear_loss_score(&recovery->congestion);
	if (likely(!ibres_deadline_is_expired(recovery->pto_deadline, now)))
		return false;

	recovery->pto_deadline = 0;
	if (recovery->pacing_delay_ns) {
		recovery->pacing_delay_ns = 0;
		return false;
	}
	if (apply_backoff(recovery, tuning->min_pto) < tuning->max_pto)
		recovery->pto_count++;
	return true;
}

/*
 * Returns a pseudorandom time below range, so that senders that lost packets
 * at the same time do not retransmit at the same time.
 */
static ibres_time compute_jitter(const struct ibres_recovery *recovery,
				 uint64_t seed, ibres_time range)
{
	return (range >> 10) *
	       (ibres_mix_key(seed + recovery->last_sent) >> 54);
}

ibres_time ibres_recovery_set_timers(struct ibres_recovery *recovery,
				     const struct ibres_channel_tuning *tuning,
				     const struct ibres_send_queue *queue,
				     uint64_t jitter_seed, ibres_time now)
{
	ibres_time delay = recovery->pacing_delay_ns;

	if (unlikely(delay)) {
		recovery->rtt_sample_time = 0;
		if (!recovery->pto_deadline)
			recovery->pto_deadline =
				now + delay / 2 +
				compute_jitter(recovery, jitter_seed, delay);
		return recovery->pto_deadline;
	}
	if (queue->acked == ibres_send_queue_get_snd_nxt(queue))
		return 0;
	if (!recovery->rtt_sample_time &&
	    recovery->rtt_sample_number != recovery->last_sent &&
	    recovery->largest_acked != recovery->last_sent) {
		recovery->rtt_sample_number = recovery->last_sent;
		recovery->rtt_sample_time = now;
	}
	if (!recovery->pto_deadline) {
		ibres_time pto = ibres_recovery_compute_pto(
			recovery, tuning, !recovery->is_ack_requested);
		ibres_time range = recovery->pto_count ? pto : pto / 4;

		recovery->pto_deadline =
			now + pto +
			compute_jitter(recovery, jitter_seed, range);
	}
	if (!recovery->loss_time && !recovery->is_multipath &&
	    find_loss_candidate(recovery, queue, TAILQ_FIRST(&queue->packets),
				recovery->largest_acked)) {
		recovery->loss_threshold = recovery->largest_acked;
		recovery->loss_time =
			now +
			ibres_rtt_get_estimate(&recovery->rtt, tuning) / 4;
	}
	return ibres_deadline_min(recovery->pto_deadline, recovery->loss_time);
}
