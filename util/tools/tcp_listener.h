/* The listening side of base/tcp_contact.h. */
#ifndef IBRES_TOOLS_TCP_LISTENER_H
#define IBRES_TOOLS_TCP_LISTENER_H

#include "base/tcp_contact.h"

/*
 * Listens on all interfaces, at the first free port of a range. Port 0 lets the
 * kernel choose. Returns the socket, or -1 with errno set.
 */
int listen_in_range(unsigned first_port, unsigned last_port);

/*
 * The same within FI_IBRES_PORT_RANGE, which a firewall may be limited to. Also
 * writes the listener's contact, with a random token.
 */
int listen_with_contact(char contact[IBRES_CONTACT_SIZE]);

#endif
