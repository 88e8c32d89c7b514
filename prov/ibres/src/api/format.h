/*
 * The address formats of the API: FI_FORMAT_UNSPEC, which is the provider's own
 * 56 bytes; socket addresses; and FI_ADDR_STR, which is a socket address as a
 * URI.
 */
#ifndef IBRES_FORMAT_H
#define IBRES_FORMAT_H

#include "link/address.h"

/* Added in libfabric 2: either family, as FI_SOCKADDR is here. */
#define IBRES_FI_SOCKADDR_IP 17

/* In any format. */
#define IBRES_MAX_NAME_SIZE 80

bool ibres_format_is_known(uint32_t format);

/* AF_UNSPEC if the format allows either. */
int ibres_format_family(uint32_t format);

/* The length of the address at name, and but for a string its array stride. */
size_t ibres_format_length(uint32_t format, const void *name);

/* Returns -FI_EINVAL for anything that is not an address of the format. */
int ibres_format_read(uint32_t format, const void *name, size_t length,
		      struct ibres_addr *addr);

/* Writes at most length bytes, and returns the address's full length. */
size_t ibres_format_write(uint32_t format, const struct ibres_addr *addr,
			  void *name, size_t length);

/* Whether node has the form of FI_ADDR_STR, as fi_sockaddr://10.0.0.1:7471. */
static inline bool ibres_format_is_uri(const char *node)
{
	return node && strstr(node, "://");
}

/* With no node, the IP address is the wildcard. A URI takes no service. */
int ibres_format_resolve(uint32_t format, const char *node, const char *service,
			 uint64_t flags, struct ibres_addr *addr);

#endif
