#include "routes.h"
#include <net/route.h>

bool ibres_routes_has_gateway(const struct ibres_routes *routes,
			      const char *interface_name, int family)
{
	for (int i = 0; i < routes->gateway_interface_count; i++) {
		if (routes->gateway_interfaces[i].family == family &&
		    !strcmp(routes->gateway_interfaces[i].name, interface_name))
			return true;
	}
	return false;
}

static void add_route(struct ibres_routes *routes, int family, const char *line)
{
	char name[IF_NAMESIZE], flags[9], netmask[9] = "";
	int index = routes->gateway_interface_count;

	if (family == AF_INET ?
		    sscanf(line, "%15s %*s %*s %8s %*s %*s %*s %8s", name,
			   flags, netmask) != 3 :
		    sscanf(line, "%*s %*s %*s %*s %*s %*s %*s %*s %8s %15s",
			   flags, name) != 2)
		return;
	if (!routes->default_interface[0] && !strcmp(netmask, "00000000"))
		memcpy(routes->default_interface, name, sizeof(name));
	if (!(strtoul(flags, NULL, 16) & RTF_GATEWAY) ||
	    index == IBRES_MAX_GATEWAY_INTERFACES ||
	    ibres_routes_has_gateway(routes, name, family))
		return;
	memcpy(routes->gateway_interfaces[index].name, name, sizeof(name));
	routes->gateway_interfaces[index].family = family;
	routes->gateway_interface_count++;
}

static void read_table(struct ibres_routes *routes, int family,
		       const char *path)
{
	FILE *file = fopen(path, "re");
	char line[256];

	if (!file)
		return;
	while (fgets(line, sizeof(line), file))
		add_route(routes, family, line);
	fclose(file);
}

void ibres_routes_read(struct ibres_routes *routes)
{
	*routes = (struct ibres_routes){};
	read_table(routes, AF_INET, "/proc/net/route");
	read_table(routes, AF_INET6, "/proc/net/ipv6_route");
}
