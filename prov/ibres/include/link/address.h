/* An endpoint's address, and the key that binds a packet to two endpoints. */
#ifndef IBRES_LINK_ADDRESS_H
#define IBRES_LINK_ADDRESS_H

#include "base.h"
#include <netinet/in.h>

/* Covers addresses, packets, frames and shared rings alike. */
#define IBRES_WIRE_VERSION 2

enum ibres_link {
	IBRES_SHM = 1 << 0,
	IBRES_VERBS = 1 << 1,
	IBRES_UDP = 1 << 2,
};

#define IBRES_ALL_LINKS (IBRES_SHM | IBRES_VERBS | IBRES_UDP)

/* In the links of a source address whose IP address the user did not choose. */
#define IBRES_ANY_INTERFACE (1 << 7)

/* In the links of an address whose host id covers its network namespace. */
#define IBRES_HOST_HAS_NAMESPACE (1 << 6)

static inline const char *ibres_link_get_name(enum ibres_link link)
{
	return link == IBRES_SHM   ? "shm" :
	       link == IBRES_VERBS ? "verbs" :
				     "udp";
}

/* The most adapter ports that one endpoint uses. */
#define IBRES_MAX_ADAPTERS 16

/* The most that one transfer uses. */
#define IBRES_MAX_STRIPE_RAILS 4

/* The network address of one rail. */
struct ibres_rail_address {
	union {
		uint8_t gid[16];
		/* IPv4 is mapped. Word 1 of a link-local one is its scope. */
		struct in6_addr ip;
	};
	union {
		uint32_t qpn;
		uint32_t port;
	};
	uint16_t lid; /* 0 on RoCE */
	uint16_t mtu; /* 0 while the rail is down */
};

/*
 * IP addresses, compressed as docs/wire.md specifies. All zeros is empty. In a
 * struct ibres_addr, the address of an adapter may precede them.
 */
struct ibres_ip_list {
	uint8_t bytes[22];
};

#define IBRES_MAX_LISTED_IPS 12

/* Appends a unicast address. Returns false if it does not fit. */
bool ibres_ip_list_append(struct ibres_ip_list *list,
			  const struct in6_addr *ip);

/* Returns the number of addresses. Ignores a truncated entry. */
int ibres_ip_list_decode(const struct ibres_ip_list *list,
			 struct in6_addr ips[static IBRES_MAX_LISTED_IPS]);

static inline int ibres_ip_list_count(const struct ibres_ip_list *list)
{
	return ibres_ip_list_decode(list,
				    (struct in6_addr[IBRES_MAX_LISTED_IPS]) {});
}

static inline bool ibres_ip_list_is_empty(const struct ibres_ip_list *list)
{
	return !list->bytes[0];
}

/*
 * Never changes once the endpoint is open. An address made from an IP address
 * and a port is partial: its incarnation is 0 until address resolution
 * completes it.
 */
struct ibres_addr {
	uint8_t version;
	uint8_t links; /* those that may carry data */
	uint16_t port;
	uint32_t host;
	uint64_t incarnation; /* a secret: keep it out of logs and names */
	struct in6_addr ip;   /* IPv4 is mapped */
	uint16_t udp_mtu;
	struct ibres_ip_list alternate_ips; /* of the UDP socket */
};

static_assert(sizeof(struct ibres_addr) == 56, "the limit of NCCL's plugin");

/*
 * Replaces addr->alternate_ips by a list that holds only the adapter, or that
 * is empty if adapter->mtu is 0. Any other mtu is a power of two.
 */
void ibres_addr_set_adapter(struct ibres_addr *addr,
			    const struct ibres_rail_address *adapter);

/* Returns verbs rail 0 as it was when opened, or an mtu of 0 if none. */
struct ibres_rail_address ibres_addr_get_adapter(const struct ibres_addr *addr);

/* Ends addr->alternate_ips with the port. Returns false if it does not fit. */
bool ibres_addr_set_wakeup_port(struct ibres_addr *addr, uint16_t port);

/* The UDP port at which the endpoint receives wakeups, or 0. */
uint16_t ibres_addr_get_wakeup_port(const struct ibres_addr *addr);

static inline bool ibres_addr_has_adapter(const struct ibres_addr *addr)
{
	return ibres_addr_get_adapter(addr).mtu;
}

struct ibres_identity {
	struct ibres_addr addr;
	uint64_t job_secret;
};

/*
 * Computing the key takes both incarnations and the job's secret. The receiver
 * recovers the sender's incarnation from it.
 */
static inline uint64_t ibres_compute_key(uint64_t from, uint64_t to,
					 uint64_t secret)
{
	return from ^ (to << 1 | to >> 63) ^ secret;
}

static inline uint64_t ibres_compute_tx_key(const struct ibres_identity *self,
					    uint64_t receiver)
{
	return ibres_compute_key(self->addr.incarnation, receiver,
				 self->job_secret);
}

static inline uint64_t ibres_compute_rx_key(const struct ibres_identity *self,
					    uint64_t sender)
{
	return ibres_compute_key(sender, self->addr.incarnation,
				 self->job_secret);
}

/* The inverse of ibres_compute_rx_key(). */
static inline uint64_t ibres_key_get_sender(const struct ibres_identity *self,
					    uint64_t key)
{
	return ibres_compute_rx_key(self, key);
}

/* The inverse of ibres_compute_tx_key(). */
static inline uint64_t ibres_key_get_receiver(const struct ibres_identity *self,
					      uint64_t key)
{
	uint64_t rotated = key ^ ibres_compute_tx_key(self, 0);

	return rotated >> 1 | rotated << 63;
}

union ibres_sockaddr {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* Makes a partial address; -EINVAL unless the family is IPv4 or IPv6. */
int ibres_addr_from_sockaddr(struct ibres_addr *addr, const void *sockaddr);
socklen_t ibres_rail_address_to_sockaddr(const struct ibres_rail_address *udp,
					 union ibres_sockaddr *sockaddr);

/* The inverse, with an mtu of 0. The family must be IPv4 or IPv6. */
struct ibres_rail_address
ibres_rail_address_from_sockaddr(const union ibres_sockaddr *sockaddr);

static inline bool
ibres_rail_address_is_same_socket(const struct ibres_rail_address *a,
				  const struct ibres_rail_address *b)
{
	return a->port == b->port && IN6_ARE_ADDR_EQUAL(&a->ip, &b->ip);
}

/* The bytes of the IP and UDP headers of a datagram to this address. */
static inline unsigned ibres_ip_get_udp_overhead(const struct in6_addr *ip)
{
	return IN6_IS_ADDR_V4MAPPED(ip) ? 28 : 48;
}

static inline struct ibres_rail_address
ibres_addr_get_udp_address(const struct ibres_addr *addr)
{
	return (struct ibres_rail_address) {
		.ip = addr->ip, .port = addr->port, .mtu = addr->udp_mtu};
}

static inline socklen_t ibres_addr_to_sockaddr(const struct ibres_addr *addr,
					       union ibres_sockaddr *sockaddr)
{
	struct ibres_rail_address udp = ibres_addr_get_udp_address(addr);

	return ibres_rail_address_to_sockaddr(&udp, sockaddr);
}

static inline bool ibres_addr_is_ipv4(const struct ibres_addr *addr)
{
	return IN6_IS_ADDR_V4MAPPED(&addr->ip);
}

/* Whether the IP address is the wildcard of its family. */
bool ibres_addr_is_any(const struct ibres_addr *addr);

/* A hash of the IP address and port alone. */
uint64_t ibres_addr_hash_ip_port(const struct ibres_addr *addr);

struct ibres_addr_text {
	char text[INET6_ADDRSTRLEN + sizeof("%4294967295")];
};

/* Formats the address as IP:PORT, or [IP]:PORT for IPv6. */
struct ibres_addr_text ibres_addr_format(const struct ibres_addr *addr);

/* An IP address alone, with the index of its interface if it has a scope. */
struct ibres_addr_text ibres_ip_format(const struct in6_addr *ip);

/* Reports, once, that a peer uses another version of the wire format. */
void ibres_report_version_mismatch(unsigned version);

#endif
