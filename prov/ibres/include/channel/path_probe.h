/*
 * Sending PATH_CHALLENGE and PATH_RESPONSE. Each names the pair of rails that
 * it tests, and lists the sender's adapters. Probes belong to no epoch, and may
 * use udp even if data may not.
 */
#ifndef IBRES_CHANNEL_PATH_PROBE_H
#define IBRES_CHANNEL_PATH_PROBE_H

#include "channel/connection.h"

/*
 * Fills in probe's from, to and alternate_ips, and sends it unless the path is
 * not ready. pad_to_mtu also tests the MTU of a path that may carry data.
 */
void ibres_path_probe_send(struct ibres_channel *channel,
			   struct ibres_rail *rail, unsigned remote_rail_index,
			   struct ibres_path_probe probe,
			   enum ibres_packet_type type, bool pad_to_mtu);

/* The same on a given path, padded to length if that is longer. */
void ibres_path_probe_send_on_path(struct ibres_channel *channel,
				   struct ibres_path path,
				   struct ibres_path_probe probe,
				   enum ibres_packet_type type,
				   struct ibres_probe_id id, size_t length);

/* Returns the udp path to the sender of the packet that is being delivered. */
struct ibres_path
ibres_path_get_udp_reply_path(const struct ibres_channel_set *set,
			      const struct ibres_addr *source);

/* Answers a whole PATH_CHALLENGE whose key is unknown, if it came by udp. */
void ibres_path_probe_send_stateless_reset(struct ibres_channel_set *set,
					   const struct ibres_header *challenge,
					   const struct ibres_addr *source);

/* Whether a packet may go by udp now, although the peer may be merely busy. */
bool ibres_path_probe_acquire_udp_token(struct ibres_channel *channel,
					const struct ibres_rail *udp,
					ibres_time now);

bool ibres_probe_limiter_acquire_class_token(
	struct ibres_probe_limiter *limiter, enum ibres_probe_class class,
	ibres_time now);

/* One token allows one round of probes to one peer. */
static inline bool
ibres_probe_limiter_acquire_token(struct ibres_probe_limiter *limiter,
				  ibres_time now)
{
	return ibres_probe_limiter_acquire_class_token(limiter,
						       IBRES_LIMIT_ROUNDS, now);
}

/* Returns when to try again for a token: a different time for each caller. */
ibres_time
ibres_probe_limiter_reserve_retry(struct ibres_probe_limiter *limiter,
				  ibres_time now);

#endif
