/*
 * Completes a partial address, which has only an IP address and a UDP port.
 * Only an endpoint opened on a named service answers, and only to a requester
 * with the same job key.
 */
#ifndef IBRES_CHANNEL_RESOLVE_H
#define IBRES_CHANNEL_RESOLVE_H

#include "channel/channel_set.h"

/*
 * Returns 0 once *addr is complete, -EAGAIN until then, -ETIMEDOUT after
 * set->timeout, or -ENOMEM. Requests are retransmitted only from this call.
 */
int ibres_resolve_address(struct ibres_channel_set *set,
			  struct ibres_addr *addr, ibres_time now);

/*
 * The same for a process that may have been restarted. Returns -ECONNRESET if
 * the port is unreachable, or after at most a second with no reply.
 */
int ibres_resolve_address_with_timeout(struct ibres_channel_set *set,
				       struct ibres_addr *addr, ibres_time now);

/* Returns true once for each request to addr that caused an ICMP error. */
bool ibres_resolve_take_refusal(struct ibres_channel_set *set,
				const struct ibres_addr *addr);

/* The remaining functions are private to channel/. */

/* Handles a RESOLVE_REQUEST or a RESOLVE_REPLY. */
void ibres_resolve_handle_packet(struct ibres_channel_set *set,
				 const struct ibres_header *header,
				 const struct ibres_addr *source);

/* The sent packet with this header caused an ICMP port unreachable error. */
void ibres_resolve_handle_unreachable(struct ibres_channel_set *set,
				      const struct ibres_header *header);

void ibres_resolve_cleanup(struct ibres_channel_set *set);

#endif
