/* The work of one channel that needs the time: PTO, keepalive and timeout. */
#ifndef IBRES_CHANNEL_TIMERS_H
#define IBRES_CHANNEL_TIMERS_H

#include "channel/connection.h"

/*
 * The caller has taken the channel off set->pending_channels, and has left
 * is_pending set. This clears it or queues the channel again, and sets its
 * timer.
 */
void ibres_channel_process_timers(struct ibres_channel *channel,
				  ibres_time now);

#endif
