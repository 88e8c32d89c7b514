/*
 * Path MTU discovery for udp, as in RFC 8899. If only short probes are
 * answered, the path drops long packets without an ICMP error, and the channel
 * lowers its MTU. While it has traffic, it then probes periodically for a
 * higher one.
 */
#ifndef IBRES_CHANNEL_UDP_MTU_H
#define IBRES_CHANNEL_UDP_MTU_H

#include "channel/connection.h"

/* Sends one round of probes, if the oldest unacked packet may be too long. */
void ibres_udp_mtu_handle_ack_timeout(struct ibres_channel *channel,
				      ibres_time now);

/* The following require channel->udp_discovery. */

/* Call it while IBRES_PENDING_MTU_PROBE is set. */
void ibres_udp_mtu_probe_higher(struct ibres_channel *channel, ibres_time now);

/* Handles the response to a probe of that length. */
void ibres_udp_mtu_handle_response(struct ibres_channel *channel,
				   uint16_t length);

/* Discards what was learned of the path's MTU. */
void ibres_udp_mtu_reset(struct ibres_channel *channel);

#endif
