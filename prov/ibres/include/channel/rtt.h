/* The round-trip time estimator of one path, as in RFC 6298. */
#ifndef IBRES_CHANNEL_RTT_H
#define IBRES_CHANNEL_RTT_H

#include "base/tuning.h"

/* Nanoseconds. Both are 0 before the first sample. */
struct ibres_rtt {
	uint32_t smoothed_rtt, rttvar;
};

static inline void ibres_rtt_init(struct ibres_rtt *rtt, uint32_t first_sample)
{
	*rtt = (struct ibres_rtt) {first_sample, first_sample / 2};
}

static inline void
ibres_rtt_add_sample(struct ibres_rtt *rtt,
		     const struct ibres_channel_tuning *tuning,
		     ibres_time elapsed)
{
	uint32_t sample = MIN(elapsed, tuning->max_pto) | 1;
	uint32_t error =
		MAX(sample, rtt->smoothed_rtt) - MIN(sample, rtt->smoothed_rtt);

	if (unlikely(!rtt->smoothed_rtt)) {
		ibres_rtt_init(rtt, sample);
		return;
	}
	rtt->rttvar += error / 4 - rtt->rttvar / 4;
	rtt->smoothed_rtt += sample / 8 - rtt->smoothed_rtt / 8;
}

static inline ibres_time
ibres_rtt_get_estimate(const struct ibres_rtt *rtt,
		       const struct ibres_channel_tuning *tuning)
{
	return rtt->smoothed_rtt ? rtt->smoothed_rtt : tuning->initial_rtt;
}

#endif
