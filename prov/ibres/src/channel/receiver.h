/* Delivering packets to the listener in order, and acknowledging them. */
#ifndef IBRES_CHANNEL_RECEIVER_H
#define IBRES_CHANNEL_RECEIVER_H

#include "channel/connection.h"

void ibres_receiver_init(struct ibres_receiver *rx);
void ibres_receiver_cleanup(struct ibres_channel *channel);

void ibres_receiver_handle_data(struct ibres_channel *channel,
				const struct ibres_header *header,
				const char *frames, size_t length);

/* Validates a FRAGMENT's payload, and handles the packet if it is complete. */
void ibres_receiver_handle_fragment(struct ibres_channel *channel,
				    const struct ibres_header *header,
				    const char *payload, size_t length);

/* Delivers the packets in the reorder queue that no longer follow a gap. */
void ibres_receiver_drain_reorder_queue(struct ibres_channel *channel);

/* Sends an ACK if one is due. Returns the deadline of a delayed one, or 0. */
ibres_time ibres_receiver_process(struct ibres_channel *channel,
				  ibres_time now);

#endif
