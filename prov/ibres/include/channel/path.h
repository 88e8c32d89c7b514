/* Paths between two endpoints, their ranking, and their transport state. */
#ifndef IBRES_CHANNEL_PATH_H
#define IBRES_CHANNEL_PATH_H

#include "channel/recovery.h"

struct ibres_channel;

/* A local rail and the address of a remote one. It may be copied. */
struct ibres_path {
	struct ibres_rail *rail; /* NULL if there is no such path */
	void *route;		 /* the rail's cache for this destination */
	struct ibres_rail_address
		to; /* its mtu is the lower of the two ends' */
	uint8_t flow;
};

/* The state of reroute.c. */
struct ibres_reroute {
	uint8_t trial_distance; /* from path.flow to the trial flow */
	uint16_t trial_packet_number;
	/* rx.expected, and the low bits of the time, at the last duplicate. */
	uint32_t duplicate_seq, duplicate_time;
};

/*
 * All that multipath QUIC keeps for each path: the packet number space in both
 * directions, the RTT and the congestion window. A channel has one, and carries
 * it over when it changes paths.
 */
struct ibres_path_state {
	struct ibres_recovery recovery;
	struct ibres_reroute reroute;
	uint16_t last_rx_packet_number;
};

/* What udp_discovery.c has learned of a peer's socket, and its progress. */
struct ibres_udp_discovery {
	struct ibres_rail_address destination; /* mtu is 0 for the default */
	struct ibres_ip_list alternate_ips;    /* from a probe */

	bool is_searching; /* no probe of the last search has been answered */
	bool is_silence_reported;
	uint8_t errors[IBRES_MAX_DESTINATIONS]; /* errno of each, or 0 */

	/* mtu_limit is 0 unless the path has dropped packets of max_mtu. */
	uint16_t mtu_limit, max_mtu;
	uint8_t raise_backoff;
	ibres_time raise_time; /* of the next probes above mtu_limit, or 0 */

	/* Path MTU discovery, while tx.acked stays at stalled_seq. */
	uint32_t stalled_seq;
	uint16_t largest_answered_length;
	uint8_t mtu_failure_count; /* rounds that only shorter probes passed */
	bool is_short_probe_answered; /* in this round */
	ibres_time stall_time;	      /* or 0 */
};

/* Higher is better. */
enum {
	IBRES_PATH_SCORE_NONE, /* the path may not carry data */
	IBRES_PATH_SCORE_UDP,
	IBRES_PATH_SCORE_VERBS, /* or more, the closer the two rails are */
};

/* How many of the peer's verbs rails are known, including any that are down. */
unsigned ibres_path_count_remote_adapters(const struct ibres_channel *channel);

/* The result's mtu is 0 if that rail of the peer is unknown or down. */
struct ibres_rail_address
ibres_path_get_remote_adapter(const struct ibres_channel *channel,
			      unsigned index);

/* Lists the possible addresses of the peer's socket, and returns how many. */
int ibres_path_list_udp_destinations(
	const struct ibres_channel *channel, const struct ibres_rail *rail,
	struct ibres_rail_address destinations[static IBRES_MAX_DESTINATIONS]);

/* Returns the udp path to one of those, with the path's MTU. */
struct ibres_path ibres_path_make_udp(const struct ibres_channel *channel,
				      struct ibres_rail *rail,
				      const struct ibres_rail_address *to);

/* The result's rail is NULL if the two rails are incompatible. */
struct ibres_path ibres_path_make(const struct ibres_channel *channel,
				  struct ibres_rail *rail,
				  unsigned remote_rail_index);

int ibres_path_compute_score(const struct ibres_channel *channel,
			     const struct ibres_path *path);

/* Returns the index of the remote rail that rail is most likely to reach. */
unsigned ibres_path_select_remote_rail(const struct ibres_channel *channel,
				       struct ibres_rail *rail);

/* Returns the best path that can be chosen without probing. */
struct ibres_path
ibres_path_select_default(const struct ibres_channel *channel);

/* Changes channel->path. A failover retransmits the packets in flight. */
void ibres_path_switch(struct ibres_channel *channel, struct ibres_path path,
		       bool is_failover);

static inline bool ibres_path_is_equal(const struct ibres_path *a,
				       const struct ibres_path *b)
{
	return a->rail == b->rail && !memcmp(&a->to, &b->to, sizeof(a->to));
}

/* Whether the destination is resolved. If it is not, this starts that. */
static inline bool ibres_path_is_ready(const struct ibres_path *path)
{
	return path->rail && (!path->rail->ops->resolve ||
			      path->rail->ops->resolve(path->rail, &path->to));
}

static inline bool ibres_path_has_flows(const struct ibres_path *path)
{
	return path->rail && path->rail->has_flows;
}

/* Returns less than count if the rail is full. */
static inline int
ibres_path_send_on_flow(struct ibres_path *path, uint8_t flow,
			const struct ibres_datagram *datagrams, int count)
{
	if (unlikely(flow))
		return path->rail->ops->send_on_flow(path->rail, &path->to,
						     flow, datagrams, count);
	return path->rail->ops->send(path->rail, &path->to, &path->route,
				     datagrams, count);
}

static inline int ibres_path_send(struct ibres_path *path,
				  const struct ibres_datagram *datagrams,
				  int count)
{
	return ibres_path_send_on_flow(path, path->flow, datagrams, count);
}

#endif
