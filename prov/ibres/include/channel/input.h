/* Where rails deliver datagrams. The data is valid only during each call. */
#ifndef IBRES_CHANNEL_INPUT_H
#define IBRES_CHANNEL_INPUT_H

#include "channel/connection.h"

/* Validates and handles any datagram. context is the channel set. */
void ibres_channel_set_receive(void *context, const void *datagram,
			       size_t length);

/*
 * The fast path of ibres_channel_set_receive(), for an in-order DATA packet
 * with no flags. Handles the header and returns the channel, or changes nothing
 * and returns NULL. On success, the caller does one of two things: it consumes
 * all the frames, sends nothing and calls ibres_channel_accept_packet(), or it
 * calls ibres_channel_deliver().
 */
struct ibres_channel *
ibres_channel_set_receive_fast(struct ibres_channel_set *set,
			       const struct ibres_header *header,
			       size_t length);
void ibres_channel_accept_packet(struct ibres_channel *channel,
				 const struct ibres_header *header);
void ibres_channel_deliver(struct ibres_channel *channel,
			   const struct ibres_header *header,
			   const void *frames, size_t length);

/*
 * Handles an ICMP port unreachable error for a datagram that was sent, which
 * may be truncated. context is the channel set.
 */
void ibres_channel_set_handle_unreachable(void *context, const void *datagram,
					  size_t length);

#endif
