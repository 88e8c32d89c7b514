/*
 * Receiver-side incast control.
 *
 * When the senders outnumber the packets that a switch port can buffer, even
 * IBRES_MIN_CWND is too large: the senders that get acks keep the buffer full,
 * and the others starve. Only the receiver can distinguish that from random
 * loss. Its ACKs ask every sender for the same delay between windows, which it
 * increases until few packets are lost.
 */
#ifndef IBRES_CHANNEL_INCAST_H
#define IBRES_CHANNEL_INCAST_H

#include "base/tuning.h"

/* The counts cover the current measurement period. Zero initializes it. */
struct ibres_incast_control {
	uint32_t pacing_delay_ns;
	uint32_t window_count, lossy_window_count;
	uint32_t sender_count, lossy_sender_count;
	uint8_t period;
	ibres_time period_end;
};

/*
 * Counts a packet with ACK_NOW, which ends a sender's window. The caller stores
 * one *sender_period for each sender, so that a period counts it once.
 */
void ibres_incast_count_window(struct ibres_incast_control *incast,
			       uint8_t *sender_period, bool has_loss);

/* Recomputes pacing_delay_ns. Call it once period_end has passed. */
void ibres_incast_end_period(struct ibres_incast_control *incast,
			     const struct ibres_channel_tuning *tuning,
			     ibres_time now);

#endif
