/*
 * Finds a peer's host on a shared link whose IP address it had no room to list.
 *
 * As a last resort, a HOST_QUERY is broadcast to the peer's UDP port. The
 * source of the HOST_REPLY becomes a possible address of every peer on that
 * host. Other hosts receive the query too, so its key is a hash that discloses
 * no secret.
 */
#ifndef IBRES_CHANNEL_HOST_QUERY_H
#define IBRES_CHANNEL_HOST_QUERY_H

#include "channel/connection.h"

/* Broadcasts for an unresponsive peer, unless a rate limit or backoff applies.
 */
void ibres_host_query_send(struct ibres_channel *channel,
			   const struct ibres_rail_address *destinations,
			   int destination_count, ibres_time now);

/* Answers a query. For a valid reply, returns the channel that sent the query.
 */
struct ibres_channel *
ibres_host_query_handle_packet(struct ibres_channel_set *set,
			       const struct ibres_header *header,
			       size_t length);

/* Sets *destination and returns true if a query has found the peer's host. */
bool ibres_host_query_get_destination(const struct ibres_channel *channel,
				      struct ibres_rail_address *destination);

/* Whether queries have failed to find the peer's host, or do not apply to it.
 */
bool ibres_host_query_has_failed(const struct ibres_channel *channel);

void ibres_host_query_cleanup(struct ibres_channel_set *set);

#endif
