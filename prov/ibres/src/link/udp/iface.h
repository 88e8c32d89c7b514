#ifndef IBRES_UDP_IFACE_H
#define IBRES_UDP_IFACE_H

#include "link/address.h"
#include <net/if.h>

#define IBRES_MAX_LOCAL_IPS 128

struct ibres_local_ip {
	struct in6_addr ip, netmask; /* IPv4 is mapped */
	uint32_t interface_index;
	int link_mtu;
	int score; /* how likely other hosts are to reach it */
	/* Peers may reach it through a router or a tunnel, unlike a broadcast.
	 */
	bool is_routed;
};

/* This host's addresses other than loopback, by descending score. */
struct ibres_ip_table {
	struct ibres_local_ip entries[IBRES_MAX_LOCAL_IPS];
	int count;
};

static inline bool ibres_ip_is_loopback(const struct in6_addr *ip)
{
	return IN6_IS_ADDR_V4MAPPED(ip) ? ip->s6_addr[12] == IN_LOOPBACKNET :
					  IN6_IS_ADDR_LOOPBACK(ip);
}

static inline bool ibres_ip_is_link_local(const struct in6_addr *ip)
{
	return IN6_IS_ADDR_V4MAPPED(ip) ?
		       ip->s6_addr[12] == 169 && ip->s6_addr[13] == 254 :
		       IN6_IS_ADDR_LINKLOCAL(ip);
}

/* Any socket will do. Returns 0 or a negative errno. */
int ibres_ip_table_read(struct ibres_ip_table *table, int socket);

/*
 * Sets the name and MTU of the interface that has addr's IP address. If several
 * have it, preferred_name (which may be NULL) decides.
 */
int ibres_iface_describe(int socket, const struct ibres_addr *addr,
			 const char *preferred_name, struct ifreq *iface);

#endif
