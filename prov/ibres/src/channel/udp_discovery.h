/*
 * Finds an IP address at which a peer's UDP socket is reachable.
 *
 * A peer advertises several addresses, and a channel starts with the most
 * probable. If acks stop, it probes all of them and adopts the first that
 * responds. If none does, host_query.c looks for another. In the other
 * direction, a channel replies to the address from which its peer's packets
 * come.
 */
#ifndef IBRES_CHANNEL_UDP_DISCOVERY_H
#define IBRES_CHANNEL_UDP_DISCOVERY_H

#include "channel/connection.h"

/* Returns channel->udp_discovery, or NULL if that cannot be allocated. */
struct ibres_udp_discovery *ibres_udp_open_state(struct ibres_channel *channel);

/* Applies a new address or MTU, if udp is or can now become the path. */
void ibres_udp_update_path(struct ibres_channel *channel, bool has_failed);

/* Sends a PATH_CHALLENGE on a udp path, padded to length. */
void ibres_udp_send_challenge(struct ibres_channel *channel,
			      struct ibres_path path, struct ibres_probe_id id,
			      size_t length);

/* Call it for each packet with HAS_SRC_ADDR, while it is being delivered. */
void ibres_udp_learn_source(struct ibres_channel *channel,
			    const struct ibres_header *header);

/* Keeps the list from a probe, if the peer's address may prove insufficient. */
void ibres_udp_store_alternate_ips(struct ibres_channel *channel,
				   const struct ibres_ip_list *alternate_ips);

/* Probes every possible address. Call it while the current one is silent. */
void ibres_udp_search_destinations(struct ibres_channel *channel,
				   ibres_time now);

/*
 * For a channel whose path is udp. Probes addresses and MTUs, and schedules an
 * abort with EHOSTUNREACH if every address fails before the first contact.
 */
void ibres_udp_handle_ack_timeout(struct ibres_channel *channel,
				  ibres_time now);

/* Validates and handles a HOST_QUERY or a HOST_REPLY. */
void ibres_udp_handle_host_packet(struct ibres_channel_set *set,
				  const struct ibres_header *header,
				  size_t length);

/* Handles a PATH_RESPONSE that came by udp. */
void ibres_udp_handle_response(struct ibres_channel *channel,
			       struct ibres_probe_id id);

/*
 * Handles a STATELESS_RESET, or the header of a sent packet that caused an ICMP
 * port unreachable error. Returns true if the peer must be considered dead.
 */
bool ibres_udp_handle_refusal(struct ibres_channel *channel,
			      const struct ibres_header *header);

/* Frees channel->udp_discovery unless it holds an address or an MTU. */
void ibres_udp_free_unused_state(struct ibres_channel *channel);

#endif
