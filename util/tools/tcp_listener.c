#include "tcp_listener.h"

#include <ifaddrs.h>
#include <inttypes.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

union socket_address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

static int listen_at(int family, uint16_t port)
{
	/* The wildcard is zero, and the port has one offset, in both families.
	 */
	union socket_address address = {
		.ipv6 = {.sin6_family = family, .sin6_port = htons(port)}};
	int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), error;

	if (fd < 0)
		return -1;
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
	setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
	if (!bind(fd, &address.any, sizeof(address)) && !listen(fd, INT_MAX))
		return fd;
	error = errno;
	close(fd);
	errno = error;
	return -1;
}

int listen_in_range(unsigned first_port, unsigned last_port)
{
	int fd = -1;

	for (unsigned port = first_port; fd < 0 && port <= last_port; port++) {
		fd = listen_at(AF_INET6, port);
		if (fd < 0 && errno == EAFNOSUPPORT)
			fd = listen_at(AF_INET, port);
	}
	return fd;
}

/* The provider reports an invalid range, so here it counts as none. */
static int listen_in_configured_range(void)
{
	char *end;
	unsigned long first =
		strtoul(getenv("FI_IBRES_PORT_RANGE") ?: "", &end, 0);
	unsigned long last = *end ? strtoul(end + 1, NULL, 0) : first;

	return first <= last && last <= UINT16_MAX ?
		       listen_in_range(first, last) :
		       listen_in_range(0, 0);
}

static bool is_reachable(const struct ifaddrs *entry, int family)
{
	const union socket_address *address = (const void *) entry->ifa_addr;

	return address && address->any.sa_family == family &&
	       entry->ifa_flags & IFF_RUNNING &&
	       !(entry->ifa_flags & IFF_LOOPBACK) &&
	       (family == AF_INET ||
		!IN6_IS_ADDR_LINKLOCAL(&address->ipv6.sin6_addr));
}

/* Returns how many addresses it printed, at most max_count. */
static int print_addresses(FILE *stream, const struct ifaddrs *list, int family,
			   int max_count)
{
	char text[INET6_ADDRSTRLEN];
	int count = 0;

	for (; list && count < max_count; list = list->ifa_next) {
		if (is_reachable(list, family) &&
		    !getnameinfo(list->ifa_addr, sizeof(union socket_address),
				 text, sizeof(text), NULL, 0, NI_NUMERICHOST))
			count += fprintf(stream, ",%s", text) > 0;
	}
	return count;
}

static bool format_contact(int fd, char contact[IBRES_CONTACT_SIZE])
{
	union socket_address address = {};
	socklen_t length = sizeof(address);
	struct ifaddrs *list;
	uint64_t token;
	FILE *stream;
	int count;

	if (getsockname(fd, &address.any, &length) ||
	    getentropy(&token, sizeof(token)) || getifaddrs(&list))
		return false;
	stream = fmemopen(contact, IBRES_CONTACT_SIZE, "w");
	if (stream) {
		fprintf(stream, "%016" PRIx64 ",%u", token,
			ntohs(address.ipv6.sin6_port));
		count = print_addresses(stream, list, AF_INET,
					IBRES_MAX_CONTACT_HOSTS);
		count += print_addresses(stream, list, AF_INET6,
					 IBRES_MAX_CONTACT_HOSTS - count);
		if (!count)
			fputs(",127.0.0.1", stream);
	}
	freeifaddrs(list);
	return stream && !fclose(stream);
}

int listen_with_contact(char contact[IBRES_CONTACT_SIZE])
{
	int fd = listen_in_configured_range();

	if (fd < 0 || format_contact(fd, contact))
		return fd;
	close(fd);
	return -1;
}
