/* What the kernel's routing tables say about each interface. */
#ifndef IBRES_UDP_ROUTES_H
#define IBRES_UDP_ROUTES_H

#include "base.h"
#include <net/if.h>

#define IBRES_MAX_GATEWAY_INTERFACES 64

struct ibres_routes {
	char default_interface[IF_NAMESIZE]; /* for IPv4; empty if none */
	struct {
		char name[IF_NAMESIZE];
		int family;
	} gateway_interfaces[IBRES_MAX_GATEWAY_INTERFACES];
	int gateway_interface_count;
};

/* A table that cannot be read counts as empty. */
void ibres_routes_read(struct ibres_routes *routes);

/* Whether a route of that family leaves the interface through a gateway. */
bool ibres_routes_has_gateway(const struct ibres_routes *routes,
			      const char *interface_name, int family);

#endif
