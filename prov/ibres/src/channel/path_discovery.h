/* Learning which paths exist, from probes and from changes of local rails. */
#ifndef IBRES_CHANNEL_PATH_DISCOVERY_H
#define IBRES_CHANNEL_PATH_DISCOVERY_H

#include "channel/connection.h"

/* Validates and handles the payload of a PATH_CHALLENGE or a PATH_RESPONSE. */
void ibres_path_handle_probe(struct ibres_channel *channel,
			     const struct ibres_header *header,
			     const char *payload, size_t length);

/*
 * Sends channel->pending_probes, as far as rate limits allow. While a verbs
 * peer is reachable, these exchange the addresses that a failover would need,
 * and find out whether its UDP port responds.
 */
void ibres_path_send_pending_probes(struct ibres_channel *channel,
				    ibres_time now);

/* Call it after the recovery of a local rail has changed set->adapters. */
void ibres_path_handle_rail_change(struct ibres_channel *channel);

#endif
