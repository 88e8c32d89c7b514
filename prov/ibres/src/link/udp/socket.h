/* Opening the UDP socket, and broadcasting from it. */
#ifndef IBRES_UDP_SOCKET_H
#define IBRES_UDP_SOCKET_H

#include "destinations.h"
#include "link/udp.h"

/*
 * Binds as ibres_udp_open() describes, and fills in *host and the name and MTU
 * of the main address's interface. Returns the descriptor or a negative errno.
 */
int ibres_udp_socket_open(const struct ibres_udp_options *options,
			  struct ibres_addr *self, struct ibres_udp_host *host,
			  struct ifreq *iface);

/*
 * Opens a socket on any port of the address to which fd is bound, and adds that
 * port to *self. Returns its descriptor or a negative errno.
 */
int ibres_udp_socket_open_wakeup(int fd, struct ibres_addr *self);

/* Sends to that port of every host on source's link. Returns as sendmsg(). */
ssize_t ibres_udp_socket_broadcast(int fd, const struct ibres_local_ip *source,
				   uint16_t port,
				   const struct ibres_datagram *datagram);

#endif
