/*
 * A contact is the text "TOKEN,PORT,HOST[,HOST]...". It tells the ranks of a
 * job where one of our tools listens, and the token that the tool expects. It
 * lists every address of that host, since any of them may be unreachable.
 */
#ifndef IBRES_BASE_TCP_CONTACT_H
#define IBRES_BASE_TCP_CONTACT_H

#include "base.h"

#define IBRES_CONTACT_SIZE 1024
#define IBRES_MAX_CONTACT_HOSTS 16

static inline int ibres_contact_get_token_length(const char *contact)
{
	return (int) strcspn(contact, ",");
}

/*
 * Tries the hosts in parallel. Returns a blocking socket connected to the first
 * that accepts, or a negative errno.
 */
int ibres_contact_connect(const char *contact, ibres_time timeout);

#endif
