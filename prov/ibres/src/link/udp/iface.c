/* Which IP addresses of this host the socket uses and advertises. */
#include "iface.h"
#include "base/exhaustion.h"
#include "link/udp.h"
#include "routes.h"
#include <fnmatch.h>
#include <ifaddrs.h>

#include <sys/ioctl.h>
#include <unistd.h>

/* Connecting a datagram socket sends nothing; it only consults the routes. */
static int query_source_address(const struct ibres_addr *destination,
				struct ibres_addr *local)
{
	union ibres_sockaddr sockaddr;
	socklen_t length = ibres_addr_to_sockaddr(destination, &sockaddr);
	int fd = socket(sockaddr.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int ret = -ENODEV;

	if (fd < 0)
		return ret;
	if (!connect(fd, &sockaddr.any, length) &&
	    !getsockname(fd, &sockaddr.any, &length))
		ret = ibres_addr_from_sockaddr(local, &sockaddr);
	close(fd);
	return ret;
}

static bool get_address(const struct ifaddrs *entry, struct ibres_addr *addr)
{
	return entry->ifa_addr &&
	       !ibres_addr_from_sockaddr(addr, entry->ifa_addr);
}

/* How likely other hosts are to reach an address. Higher is better. */
enum address_class {
	CLASS_DOWN,
	CLASS_NO_CARRIER,
	CLASS_LOOPBACK,
	CLASS_CONTAINER,
	CLASS_LINK_LOCAL,
	CLASS_TUNNEL,
	CLASS_SECONDARY,
	CLASS_ORDINARY,
	CLASS_DEFAULT_ROUTE,
};

/* This only ranks addresses, so an unknown name merely costs a retry. */
static bool is_container_interface(const char *name)
{
	static const char *const patterns[] = {
		"docker*", "br-????????????", "virbr*",	  "podman*",
		"cni*",	   "lx[cd]br*",	      "flannel*", "cali*",
		"kube-*",  "veth???????*",
	};

	for (size_t i = 0; i < ARRAY_SIZE(patterns); i++) {
		if (!fnmatch(patterns[i], name, 0))
			return true;
	}
	return false;
}

/*
 * Whether list has an earlier address of entry's interface and family, other
 * than a link-local one. An alias is named "INTERFACE:LABEL".
 */
static bool is_secondary_address(const struct ifaddrs *list,
				 const struct ifaddrs *entry)
{
	size_t length = strcspn(entry->ifa_name, ":");
	struct ibres_addr addr;

	for (; list != entry; list = list->ifa_next) {
		if (strcspn(list->ifa_name, ":") == length &&
		    !strncmp(list->ifa_name, entry->ifa_name, length) &&
		    get_address(list, &addr) &&
		    !ibres_ip_is_link_local(&addr.ip) &&
		    list->ifa_addr->sa_family == entry->ifa_addr->sa_family)
			return true;
	}
	return false;
}

static enum address_class classify_address(const struct ifaddrs *list,
					   const struct ifaddrs *entry,
					   const struct ibres_addr *addr,
					   const struct ibres_routes *routes)
{
	bool is_default_route =
		!strcmp(entry->ifa_name, routes->default_interface);

	if (!(entry->ifa_flags & IFF_UP))
		return CLASS_DOWN;
	if (ibres_ip_is_loopback(&addr->ip))
		return CLASS_LOOPBACK;
	if (!is_default_route && !(entry->ifa_flags & IFF_RUNNING))
		return CLASS_NO_CARRIER;
	if (!is_default_route && is_container_interface(entry->ifa_name))
		return CLASS_CONTAINER;
	/* The USB interface of a server's BMC is usually in 169.254.0.0/16. */
	if (ibres_ip_is_link_local(&addr->ip))
		return CLASS_LINK_LOCAL;
	/* A host that runs a routing protocol has its address on loopback. */
	if (!is_default_route &&
	    entry->ifa_flags & (IFF_POINTOPOINT | IFF_LOOPBACK))
		return CLASS_TUNNEL;
	/* Few addresses are advertised, so each interface gets one first. */
	if (is_secondary_address(list, entry))
		return CLASS_SECONDARY;
	return is_default_route ? CLASS_DEFAULT_ROUTE : CLASS_ORDINARY;
}

/* Higher is better, and 0 is unusable. */
static int score_address(const struct ifaddrs *list,
			 const struct ifaddrs *entry,
			 const struct ibres_addr *addr,
			 const struct ibres_routes *routes)
{
	int class = classify_address(list, entry, addr, routes);

	return class == CLASS_DOWN ? 0 : 2 * class + ibres_addr_is_ipv4(addr);
}

static int report_list_error(int error)
{
	ibres_report("cannot list the network interfaces: %s",
		     ibres_describe_error(error).text);
	return error;
}

int ibres_udp_choose_ip(const char *iface, int family,
			const struct ibres_addr *destination,
			struct ibres_addr *self)
{
	struct ibres_routes routes;
	struct ibres_addr addr;
	struct ifaddrs *list;
	int best_score = 0;

	if (!iface && destination &&
	    !query_source_address(destination, &addr)) {
		self->ip = addr.ip;
		return 0;
	}
	if (getifaddrs(&list))
		return report_list_error(-errno);
	ibres_routes_read(&routes);
	for (struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		/* A link-local address has no meaning without an interface. */
		if (!get_address(entry, &addr) ||
		    (!iface && IN6_IS_ADDR_LINKLOCAL(&addr.ip)) ||
		    (family && entry->ifa_addr->sa_family != family) ||
		    (iface && strcmp(entry->ifa_name, iface) != 0) ||
		    score_address(list, entry, &addr, &routes) <= best_score)
			continue;
		best_score = score_address(list, entry, &addr, &routes);
		self->ip = addr.ip;
	}
	freeifaddrs(list);
	if (!iface && !family && !destination)
		self->links |= IBRES_ANY_INTERFACE;
	return best_score ? 0 : -ENODEV;
}

static struct ibres_local_ip describe_address(int socket,
					      const struct ifaddrs *entry,
					      const struct ibres_addr *addr)
{

	struct ibres_local_ip local = {.ip = addr->ip};
	struct ibres_addr netmask;
	struct ifreq request = {};

	memset(&local.netmask, 0xff, sizeof(local.netmask));
	if (entry->ifa_netmask &&
	    !ibres_addr_from_sockaddr(&netmask, entry->ifa_netmask)) {
		if (ibres_addr_is_ipv4(addr))
			local.netmask.s6_addr32[3] = netmask.ip.s6_addr32[3];
		else
			local.netmask = netmask.ip;
	}

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s",
		 entry->ifa_name);
	local.link_mtu = ioctl(socket, SIOCGIFMTU, &request) ? IBRES_MAX_MTU :
							       request.ifr_mtu;
	if (!ioctl(socket, SIOCGIFINDEX, &request))
		local.interface_index = request.ifr_ifindex;
	return local;
}

/* A tunnel or a dummy interface has no ARP, and loopback has no broadcast. */
static bool is_routed_address(const struct ifaddrs *list,
			      const struct ifaddrs *entry,
			      const struct ibres_addr *addr,
			      const struct ibres_routes *routes)
{
	enum address_class class = classify_address(list, entry, addr, routes);

	return class > CLASS_LINK_LOCAL && class != CLASS_SECONDARY &&
	       ((entry->ifa_flags & (IFF_BROADCAST | IFF_NOARP)) !=
			IFF_BROADCAST ||
		ibres_routes_has_gateway(routes, entry->ifa_name,
					 entry->ifa_addr->sa_family));
}

/* Keeps the table sorted. If it is full, drops the lowest score. */
static void insert_address(struct ibres_ip_table *table,
			   struct ibres_local_ip local)
{
	int index = table->count;

	for (; index && table->entries[index - 1].score < local.score;
	     index--) {
		if (index < IBRES_MAX_LOCAL_IPS)
			table->entries[index] = table->entries[index - 1];
	}
	if (index < IBRES_MAX_LOCAL_IPS)
		table->entries[index] = local;
	table->count = MIN(table->count + 1, IBRES_MAX_LOCAL_IPS);
}

int ibres_ip_table_read(struct ibres_ip_table *table, int socket)
{
	struct ibres_routes routes;
	struct ibres_addr addr;
	struct ifaddrs *list;

	table->count = 0;
	if (getifaddrs(&list))
		return -errno;
	ibres_routes_read(&routes);
	for (struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		struct ibres_local_ip local;

		if (!get_address(entry, &addr) ||
		    ibres_ip_is_loopback(&addr.ip))
			continue;
		local = describe_address(socket, entry, &addr);
		local.score = score_address(list, entry, &addr, &routes);
		local.is_routed =
			is_routed_address(list, entry, &addr, &routes);
		if (local.score)
			insert_address(table, local);
	}
	freeifaddrs(list);
	return 0;
}

int ibres_iface_describe(int socket, const struct ibres_addr *addr,
			 const char *preferred_name, struct ifreq *iface)
{
	struct ibres_addr candidate;
	struct ifaddrs *list;

	/* Loopback answers for addresses that it does not list. */
	*iface = (struct ifreq){.ifr_name = "lo"};
	if (getifaddrs(&list))
		return -errno;
	for (struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		if (!get_address(entry, &candidate) ||
		    !IN6_ARE_ADDR_EQUAL(&candidate.ip, &addr->ip))
			continue;
		snprintf(iface->ifr_name, sizeof(iface->ifr_name), "%s",
			 entry->ifa_name);
		if (preferred_name && !strcmp(entry->ifa_name, preferred_name))
			break;
	}
	freeifaddrs(list);
	return ioctl(socket, SIOCGIFMTU, iface) ? -errno : 0;
}
