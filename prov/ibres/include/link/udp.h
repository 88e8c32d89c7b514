/* The udp link: one socket, on any machine. */
#ifndef IBRES_LINK_UDP_H
#define IBRES_LINK_UDP_H

#include "link/rail.h"

struct ibres_udp_options {
	const char *iface;		/* NULL to select one */
	uint16_t first_port, last_port; /* 0 for any */
	bool needs_wakeup;		/* the socket may carry data */
	int traffic_class;		/* negative for the default */
};

/*
 * Sets the IP address in *self: iface's, else the one that reaches destination
 * (which may be NULL), else that of the default route, of any live interface,
 * or of loopback. The family is AF_INET, AF_INET6 or AF_UNSPEC. If nothing
 * constrained the choice, it also sets IBRES_ANY_INTERFACE. Returns -ENODEV if
 * there is no address, or reports and returns any other error.
 */
int ibres_udp_choose_ip(const char *iface, int family,
			const struct ibres_addr *destination,
			struct ibres_addr *self);

/*
 * Binds to the IP address and port in *self, either of which may be a
 * wildcard, and writes back what peers should use. With IBRES_ANY_INTERFACE,
 * which it clears, it listens on every interface and advertises their addresses
 * too. Reports any failure.
 */
int ibres_udp_open(const struct ibres_udp_options *options,
		   struct ibres_addr *self, struct ibres_rail **rail);

#endif
