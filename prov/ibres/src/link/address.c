#include "link/address.h"
#include <arpa/inet.h>

int ibres_addr_from_sockaddr(struct ibres_addr *addr, const void *sockaddr)
{
	union ibres_sockaddr from;

	*addr = (struct ibres_addr){.version = IBRES_WIRE_VERSION};
	memcpy(&from, sockaddr, sizeof(from.any.sa_family));
	switch (from.any.sa_family) {
	case AF_INET:
		memcpy(&from, sockaddr, sizeof(from.in));
		addr->ip.s6_addr32[2] = htonl(0xffff);
		addr->ip.s6_addr32[3] = from.in.sin_addr.s_addr;
		addr->port = ntohs(from.in.sin_port);
		return 0;
	case AF_INET6:
		memcpy(&from, sockaddr, sizeof(from.in6));
		addr->ip = from.in6.sin6_addr;
		addr->port = ntohs(from.in6.sin6_port);
		return 0;
	default:
		return -EINVAL;
	}
}

socklen_t ibres_rail_address_to_sockaddr(const struct ibres_rail_address *udp,
					 union ibres_sockaddr *sockaddr)
{
	if (IN6_IS_ADDR_V4MAPPED(&udp->ip)) {
		sockaddr->in = (struct sockaddr_in){
			.sin_family = AF_INET,
			.sin_port = htons(udp->port),
			.sin_addr.s_addr = udp->ip.s6_addr32[3],
		};
		return sizeof(sockaddr->in);
	}
	sockaddr->in6 = (struct sockaddr_in6){
		.sin6_family = AF_INET6,
		.sin6_port = htons(udp->port),
		.sin6_addr = udp->ip,
	};
	if (IN6_IS_ADDR_LINKLOCAL(&udp->ip)) {
		sockaddr->in6.sin6_scope_id = udp->ip.s6_addr32[1];
		sockaddr->in6.sin6_addr.s6_addr32[1] = 0;
	}
	return sizeof(sockaddr->in6);
}

struct ibres_rail_address
ibres_rail_address_from_sockaddr(const union ibres_sockaddr *sockaddr)
{
	struct ibres_addr addr;

	ibres_addr_from_sockaddr(&addr, sockaddr);
	if (IN6_IS_ADDR_LINKLOCAL(&addr.ip))
		addr.ip.s6_addr32[1] = sockaddr->in6.sin6_scope_id;
	return ibres_addr_get_udp_address(&addr);
}

bool ibres_addr_is_any(const struct ibres_addr *addr)
{
	return ibres_addr_is_ipv4(addr) ? !addr->ip.s6_addr32[3] :
					  IN6_IS_ADDR_UNSPECIFIED(&addr->ip);
}

uint64_t ibres_addr_hash_ip_port(const struct ibres_addr *addr)
{
	return ibres_hash(ibres_mix_key(addr->port), &addr->ip,
			  sizeof(addr->ip));
}

struct ibres_addr_text ibres_addr_format(const struct ibres_addr *addr)
{
	struct ibres_addr_text result;
	char ip[INET6_ADDRSTRLEN];

	if (ibres_addr_is_ipv4(addr))
		snprintf(result.text, sizeof(result.text), "%s:%u",
			 inet_ntop(AF_INET, &addr->ip.s6_addr32[3], ip,
				   sizeof(ip)),
			 addr->port);
	else
		snprintf(result.text, sizeof(result.text), "[%s]:%u",
			 inet_ntop(AF_INET6, &addr->ip, ip, sizeof(ip)),
			 addr->port);
	return result;
}

struct ibres_addr_text ibres_ip_format(const struct in6_addr *ip)
{
	struct ibres_rail_address udp = {.ip = *ip};
	union ibres_sockaddr sockaddr;
	struct ibres_addr_text result;
	size_t length;

	ibres_rail_address_to_sockaddr(&udp, &sockaddr);
	if (sockaddr.any.sa_family == AF_INET) {
		inet_ntop(AF_INET, &sockaddr.in.sin_addr, result.text,
			  sizeof(result.text));
		return result;
	}
	inet_ntop(AF_INET6, &sockaddr.in6.sin6_addr, result.text,
		  sizeof(result.text));
	length = strlen(result.text);
	if (sockaddr.in6.sin6_scope_id)
		snprintf(result.text + length, sizeof(result.text) - length,
			 "%%%u", sockaddr.in6.sin6_scope_id);
	return result;
}

void ibres_report_version_mismatch(unsigned version)
{
	ibres_report_once(
		"refusing a peer that speaks wire version %u, as this library speaks %u; run one release of ibres on every host",
		version, IBRES_WIRE_VERSION);
}
