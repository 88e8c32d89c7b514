/* Ranks a peer's IP addresses by comparing them with this host's. No I/O. */
#ifndef IBRES_UDP_DESTINATIONS_H
#define IBRES_UDP_DESTINATIONS_H

#include "iface.h"
#include "link/rail.h"

/* What a socket knows of its host, as of the time that it was opened. */
struct ibres_udp_host {
	struct ibres_ip_table ips;
	uint32_t id;  /* as in struct ibres_addr */
	int link_mtu; /* of the interface of the socket's main address */
	/* The interface of the socket's one address, or 0 if it has them all.
	 */
	uint32_t bound_interface_index;
	bool can_send_ipv4, can_send_ipv6;
};

bool ibres_udp_has_ipv6(const struct ibres_udp_host *host);

/*
 * Appends as many of the host's addresses as fit, other than main_ip, best
 * first. Those that are not routed are omitted first, as a broadcast can find
 * them.
 */
void ibres_udp_append_alternate_ips(const struct ibres_udp_host *host,
				    const struct in6_addr *main_ip,
				    struct ibres_ip_list *list);

/* Returns the longest UDP payload that the local link to ip carries. */
uint16_t ibres_udp_get_mtu(const struct ibres_udp_host *host,
			   const struct in6_addr *ip);

/* Whether the socket may use local, and no destination is on its interface. */
bool ibres_udp_needs_broadcast(const struct ibres_udp_host *host,
			       const struct ibres_local_ip *local,
			       const struct ibres_rail_address *destinations,
			       int destination_count);

/* Implements list_destinations() of struct ibres_rail_ops. */
int ibres_udp_rank_destinations(
	const struct ibres_udp_host *host, const struct ibres_addr *peer,
	const struct ibres_ip_list *alternate_ips,
	struct ibres_rail_address destinations[static IBRES_MAX_DESTINATIONS]);

#endif
