/* Applies a received ack to the send queue and to the path's recovery state. */
#ifndef IBRES_CHANNEL_ACK_H
#define IBRES_CHANNEL_ACK_H

#include "channel/connection.h"

/* Returns false, with no change, if the header acks a seq that was not sent. */
bool ibres_ack_process(struct ibres_channel *channel,
		       const struct ibres_header *header, const uint8_t *sack,
		       size_t sack_length);

/*
 * The same for a DATA header with no flags that acks the whole send queue, if
 * that has at most one packet. Otherwise returns false, with no change.
 */
bool ibres_ack_process_fast(struct ibres_channel *channel,
			    const struct ibres_header *header);

#endif
