/*
 * Loss detection and congestion control for one path, after RFC 9002.
 *
 * Every transmission has a new packet number, and each ack reports the last one
 * received. So RTT samples are unambiguous, and the sender knows which packets
 * were sent before one that arrived. Those are lost if they are still unacked
 * RTT / 4 later. At the end of a burst there is no later packet, so the probe
 * timeout (PTO) sends one. A PTO never reduces cwnd, because the peer's
 * application may only be computing.
 *
 * These functions send nothing, and neither allocate nor free packets.
 */
#ifndef IBRES_CHANNEL_RECOVERY_H
#define IBRES_CHANNEL_RECOVERY_H

#include "channel/congestion.h"
#include "channel/rtt.h"
#include "channel/send_queue.h"

/* Each time is 0 when it is not set. */
struct ibres_recovery {
	struct ibres_congestion congestion;
	struct ibres_rtt rtt;

	/* Adjacent, so that the fast ack path clears them with one store. */
	uint16_t in_flight;    /* packets */
	bool is_ack_requested; /* an ACK_NOW is unanswered */
	uint8_t pto_count;     /* since the last new ack */

	bool has_new_ack;  /* since the channel was last processed */
	bool is_multipath; /* multipath.c detects the losses instead */

	/* Packet numbers. */
	uint16_t last_sent;
	uint16_t largest_acked;
	uint16_t loss_threshold; /* earlier ones are lost at loss_time */
	uint16_t recovery_start; /* losses up to it have already reduced cwnd */
	uint16_t rtt_sample_number; /* sent at rtt_sample_time */

	uint32_t pacing_delay_ns; /* if set, send nothing until pto_deadline */
	ibres_time rtt_sample_time;
	ibres_time pto_deadline;
	ibres_time loss_time;
	ibres_time last_congestion_time;
};

/* The next packet number is last_sent + 1. */
void ibres_recovery_init(struct ibres_recovery *recovery,
			 const struct ibres_channel_tuning *tuning,
			 uint16_t last_sent);

/* After a path failure: marks all packets in flight lost, and resets cwnd. */
void ibres_recovery_restart(struct ibres_recovery *recovery,
			    const struct ibres_channel_tuning *tuning,
			    struct ibres_send_queue *queue);

/* Set may_delay_ack unless the peer was asked to acknowledge immediately. */
ibres_time ibres_recovery_compute_pto(const struct ibres_recovery *recovery,
				      const struct ibres_channel_tuning *tuning,
				      bool may_delay_ack);

/*
 * Samples the RTT and marks lost packets; call it before sending. Returns true
 * if the PTO expired, and the caller must then send a tail loss probe.
 */
bool ibres_recovery_expire_timers(struct ibres_recovery *recovery,
				  const struct ibres_channel_tuning *tuning,
				  struct ibres_send_queue *queue,
				  ibres_time now);

/*
 * Call it after sending. Returns the earliest deadline, or 0 if there is none.
 * Endpoints must differ in jitter_seed.
 */
ibres_time ibres_recovery_set_timers(struct ibres_recovery *recovery,
				     const struct ibres_channel_tuning *tuning,
				     const struct ibres_send_queue *queue,
				     uint64_t jitter_seed, ibres_time now);

/* Reduces cwnd for packet_count lost packets sent after recovery_start. */
void ibres_recovery_handle_losses(struct ibres_recovery *recovery,
				  unsigned packet_count, int decrease_percent,
				  ibres_time now);

/* Obeys the pacing_delay_ns of an ACK. */
void ibres_recovery_start_pacing(struct ibres_recovery *recovery,
				 const struct ibres_channel_tuning *tuning,
				 ibres_time delay);

static inline bool
ibres_recovery_is_window_open(const struct ibres_recovery *recovery)
{
	return recovery->in_flight < recovery->congestion.cwnd &&
	       !recovery->pacing_delay_ns;
}

/* Compares two packet numbers by their age, as they wrap. */
static inline bool
ibres_recovery_was_sent_before(const struct ibres_recovery *recovery,
			       uint16_t a, uint16_t b)
{
	return (uint16_t) (recovery->last_sent - a) >
	       (uint16_t) (recovery->last_sent - b);
}

/* Gives the packet the next packet number. */
static inline void ibres_recovery_mark_sent(struct ibres_recovery *recovery,
					    struct ibres_packet *packet)
{
	packet->state = IBRES_IN_FLIGHT;
	recovery->in_flight++;
	packet->packet_number = ++recovery->last_sent;
}

/* Call it for a lost packet, before ibres_recovery_mark_sent(). */
static inline void
ibres_recovery_mark_retransmitted(struct ibres_recovery *recovery,
				  struct ibres_send_queue *queue,
				  struct ibres_packet *packet)
{
	queue->lost_count--;
	recovery->rtt_sample_time = 0;
	packet->is_retransmitted = true;
}

/* The packet must be in flight. */
static inline void ibres_recovery_mark_lost(struct ibres_recovery *recovery,
					    struct ibres_send_queue *queue,
					    struct ibres_packet *packet)
{
	packet->state = IBRES_LOST;
	recovery->in_flight--;
	queue->lost_count++;
}

/* Returns false if an earlier SACK has already reported the packet. */
static inline bool ibres_recovery_count_acked(struct ibres_recovery *recovery,
					      struct ibres_send_queue *queue,
					      const struct ibres_packet *packet)
{
	if (likely(packet->state == IBRES_IN_FLIGHT))
		recovery->in_flight--;
	else if (packet->state == IBRES_LOST)
		queue->lost_count--;
	else
		return false;
	return true;
}

/* An ack has advanced the stream, or reported packet_count packets as new. */
static inline void
ibres_recovery_handle_new_ack(struct ibres_recovery *recovery,
			      unsigned packet_count, unsigned prior_in_flight)
{
	recovery->is_ack_requested = false;
	recovery->pto_count = 0;
	recovery->has_new_ack = true;
	ibres_congestion_handle_ack(&recovery->congestion, packet_count,
				    prior_in_flight);
}

/* Ignores a packet_number from a reordered ack. */
static inline void
ibres_recovery_update_largest_acked(struct ibres_recovery *recovery,
				    uint16_t packet_number)
{
	if (likely(packet_number == recovery->last_sent) ||
	    ibres_recovery_was_sent_before(recovery, recovery->largest_acked,
					   packet_number))
		recovery->largest_acked = packet_number;
}

#endif
