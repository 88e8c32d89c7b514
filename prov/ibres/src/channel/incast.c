#include "channel/incast.h"

/*
 * An incast is a period in which this many senders lose packets, in at least
 * one of every WINDOWS_PER_LOSS windows.
 */
#define MIN_LOSSY_SENDER_COUNT 12
#define WINDOWS_PER_LOSS 8

#define MIN_PERIOD IBRES_MS
#define MIN_PACING_DELAY (100 * IBRES_US)

/* Bounds the delay when the losses have a cause that pacing cannot remove. */
#define MAX_PACING_DELAY_PER_SENDER (100 * IBRES_US)

IBRES_OUTLINE void
ibres_incast_count_window(struct ibres_incast_control *incast,
			  uint8_t *sender_period, bool has_loss)
{
	incast->window_count++;
	incast->lossy_window_count += has_loss;
	if (*sender_period != incast->period) {
		*sender_period = incast->period;
		incast->sender_count++;
		incast->lossy_sender_count += has_loss;
	}
}

/* A period is longer than the delay, so that it counts every sender. */
IBRES_OUTLINE void
ibres_incast_end_period(struct ibres_incast_control *incast,
			const struct ibres_channel_tuning *tuning,
			ibres_time now)
{
	ibres_time delay = incast->pacing_delay_ns;

	if (now - incast->period_end > 2 * (delay + MIN_PERIOD))
		delay = 0;
	else if (incast->lossy_sender_count < MIN_LOSSY_SENDER_COUNT ||
		 incast->lossy_window_count * WINDOWS_PER_LOSS <
			 incast->window_count)
		delay -= delay / 32;
	else
		delay = MAX(delay + delay * incast->lossy_window_count /
					    incast->window_count / 2,
			    MIN_PACING_DELAY);
	delay = MIN(delay, incast->sender_count * MAX_PACING_DELAY_PER_SENDER);
	delay = delay < MIN_PACING_DELAY ? 0 : MIN(delay, tuning->max_pto);
	*incast = (struct ibres_incast_control){
		.pacing_delay_ns = delay,
		.period_end = now + delay + MIN_PERIOD,
		.period = incast->period + 1,
	};
}
