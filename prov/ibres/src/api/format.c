#include "format.h"
#include <netdb.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

bool ibres_format_is_known(uint32_t format)
{
	return format <= FI_SOCKADDR_IN6 || format == IBRES_FI_SOCKADDR_IP ||
	       format == FI_ADDR_STR;
}

int ibres_format_family(uint32_t format)
{
	if (format == FI_SOCKADDR_IN)
		return AF_INET;
	return format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

static int get_sockaddr_family(const void *name)
{
	sa_family_t family;

	memcpy(&family, name, sizeof(family));
	return family;
}

size_t ibres_format_length(uint32_t format, const void *name)
{
	int family = ibres_format_family(format);

	if (format == FI_FORMAT_UNSPEC)
		return sizeof(struct ibres_addr);
	if (format == FI_ADDR_STR)
		return strlen(name) + 1;
	if ((family ? family : get_sockaddr_family(name)) == AF_INET6)
		return sizeof(struct sockaddr_in6);
	return sizeof(struct sockaddr_in);
}

int ibres_format_read(uint32_t format, const void *name, size_t length,
		      struct ibres_addr *addr)
{
	int family = ibres_format_family(format);

	if (format == FI_ADDR_STR)
		return length &&
				       strnlen(name, MIN(length, NI_MAXHOST)) <
					       length &&
				       ibres_format_is_uri(name) &&
				       !ibres_format_resolve(format, name, NULL,
							     0, addr) ?
			       0 :
			       -FI_EINVAL;
	if (length < sizeof(sa_family_t) ||
	    length < ibres_format_length(format, name) ||
	    (family && get_sockaddr_family(name) != family))
		return -FI_EINVAL;
	if (format != FI_FORMAT_UNSPEC)
		return ibres_addr_from_sockaddr(addr, name);
	memcpy(addr, name, sizeof(*addr));
	if (addr->version == IBRES_WIRE_VERSION)
		return 0;
	if (addr->version)
		ibres_report_version_mismatch(addr->version);
	return -FI_EINVAL;
}

size_t ibres_format_write(uint32_t format, const struct ibres_addr *addr,
			  void *name, size_t length)
{
	union ibres_sockaddr sockaddr;
	const void *formatted = addr;
	size_t full_length = sizeof(*addr);

	if (format == FI_ADDR_STR)
		return snprintf(name, name ? length : 0, "ibres://%s",
				ibres_addr_format(addr).text) +
		       1;
	if (format != FI_FORMAT_UNSPEC) {
		full_length = ibres_addr_to_sockaddr(addr, &sockaddr);
		formatted = &sockaddr;
	}
	if (name)
		memcpy(name, formatted, MIN(length, full_length));
	return full_length;
}

static int resolve_name(int family, const char *node, const char *service,
			uint64_t flags, struct ibres_addr *addr)
{
	struct addrinfo *list, *entry,
		hints = {
			.ai_flags =
				AI_PASSIVE |
				(flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0),
			.ai_family = family,
			.ai_socktype = SOCK_DGRAM,
		};
	int ret;

	/* getaddrinfo() would silently reduce a port modulo 65536. */
	if ((service && strtoul(service, NULL, 10) > UINT16_MAX) ||
	    getaddrinfo(node, service ? service : "0", &hints, &list) || !list)
		return -FI_ENODATA;
	/* Both sides prefer IPv4, so that they choose the same family. */
	for (entry = list; entry && entry->ai_family != AF_INET;)
		entry = entry->ai_next;
	ret = ibres_addr_from_sockaddr(addr, (entry ? entry : list)->ai_addr);
	freeaddrinfo(list);
	return ret;
}

/* Returns the address family that a URI's scheme requires, or -1. */
static int parse_scheme(const char *scheme)
{
	static const struct {
		const char *name;
		int family;
	} schemes[] = {
		{"fi_sockaddr", AF_UNSPEC},  {"fi_sockaddr_ip", AF_UNSPEC},
		{"fi_sockaddr_in", AF_INET}, {"fi_sockaddr_in6", AF_INET6},
		{"ibres", AF_UNSPEC}, /* from fi_av_straddr() */
	};

	for (size_t i = 0; i < ARRAY_SIZE(schemes); i++) {
		if (!strcmp(scheme, schemes[i].name))
			return schemes[i].family;
	}
	return -1;
}

/* Overwrites uri, which is SCHEME://[NODE][:[SERVICE]] and has no query. */
static int resolve_uri(int family, char *uri, uint64_t flags,
		       struct ibres_addr *addr)
{
	char *node = strstr(uri, "://"), *service;
	int scheme_family;

	*node = '\0';
	service = node += strlen("://");
	scheme_family = parse_scheme(uri);
	if (scheme_family < 0 || strpbrk(node, "/?") ||
	    (family && scheme_family && family != scheme_family))
		return -FI_ENODATA;
	if (*node == '[') {
		service++;
		node = strsep(&service, "]");
		if (!service || *strsep(&service, ":"))
			return -FI_ENODATA;
	} else {
		strsep(&service, ":");
	}
	return resolve_name(family ? family : scheme_family,
			    *node ? node : NULL,
			    service && *service ? service : NULL, flags, addr);
}

int ibres_format_resolve(uint32_t format, const char *node, const char *service,
			 uint64_t flags, struct ibres_addr *addr)
{
	int family = ibres_format_family(format);
	char uri[NI_MAXHOST + NI_MAXSERV];

	if (!ibres_format_is_uri(node))
		return resolve_name(family, node, service, flags, addr);
	if (service || strlen(node) >= sizeof(uri))
		return -FI_ENODATA;
	memcpy(uri, node, strlen(node) + 1);
	return resolve_uri(family, uri, flags, addr);
}
