/* The close handshake: DISCONNECT is repeated until DISCONNECT_ACK arrives. */
#ifndef IBRES_CHANNEL_DISCONNECT_H
#define IBRES_CHANNEL_DISCONNECT_H

#include "channel/connection.h"

/* Has the channel send DISCONNECT, unless it is closed or was never used. */
void ibres_disconnect_start(struct ibres_channel *channel);

/* For DISCONNECT, DISCONNECT_ACK, and any packet if set->is_disconnecting. */
void ibres_disconnect_handle_packet(struct ibres_channel *channel,
				    enum ibres_packet_type type);

/* Call it while disconnect_retries is set. Returns the next deadline, or 0. */
ibres_time ibres_disconnect_process(struct ibres_channel *channel,
				    ibres_time now);

#endif
