/* The congestion window of one path: slow start, then AIMD, in packets. */
#ifndef IBRES_CHANNEL_CONGESTION_H
#define IBRES_CHANNEL_CONGESTION_H

#include "channel/packet.h"

#define IBRES_MIN_CWND 2

/* A path is lossy if it randomly loses more than one packet in this many. */
#define IBRES_RANDOM_LOSS_INTERVAL 1000

/* A loss of more packets at once is attributed to a buffer overflow. */
#define IBRES_MAX_RANDOM_LOSS_BURST 2

/* How much a loss reduces cwnd, on one flow and on many. */
#define IBRES_DECREASE_PERCENT 30
#define IBRES_MULTIPATH_DECREASE_PERCENT 12

struct ibres_congestion {
	uint16_t cwnd, ssthresh;
	uint16_t acked_count;	    /* toward the next additive increase */
	uint16_t random_loss_score; /* each acked packet subtracts 1 */
};

static inline void ibres_congestion_init(struct ibres_congestion *cc,
					 uint16_t initial_cwnd)
{
	*cc = (struct ibres_congestion) {
		.cwnd = initial_cwnd,
		.ssthresh = IBRES_WINDOW,
	};
}

static inline void ibres_congestion_handle_ack(struct ibres_congestion *cc,
					       unsigned packet_count,
					       unsigned prior_in_flight)
{
	unsigned increase = packet_count;

	if (unlikely(cc->random_loss_score))
		cc->random_loss_score -=
			MIN(cc->random_loss_score, packet_count);
	/* An application-limited sender has not tested cwnd. */
	if (2 * prior_in_flight < cc->cwnd)
		return;
	if (cc->cwnd >= cc->ssthresh) {
		cc->acked_count += packet_count;
		increase = cc->acked_count / cc->cwnd;
		cc->acked_count %= cc->cwnd;
	}
	cc->cwnd = MIN(cc->cwnd + increase, IBRES_WINDOW);
}

/* Reduces cwnd by decrease_percent, or by packet_count if that is more. */
static inline void ibres_congestion_handle_loss(struct ibres_congestion *cc,
						unsigned packet_count,
						int decrease_percent)
{
	int cwnd = MIN(cc->cwnd * (100 - decrease_percent) / 100,
		       cc->cwnd - (int) packet_count);

	cc->cwnd = cc->ssthresh = MAX(cwnd, IBRES_MIN_CWND);
	cc->acked_count = 0;
	if (packet_count <= IBRES_MAX_RANDOM_LOSS_BURST)
		cc->random_loss_score =
			MIN(cc->random_loss_score + IBRES_RANDOM_LOSS_INTERVAL,
			    4 * IBRES_RANDOM_LOSS_INTERVAL);
}

static inline bool ibres_congestion_is_lossy(const struct ibres_congestion *cc)
{
	return cc->random_loss_score > IBRES_RANDOM_LOSS_INTERVAL;
}

static inline void
ibres_congestion_clear_loss_score(struct ibres_congestion *cc)
{
	cc->random_loss_score = 0;
}

#endif
