/* Creating a peer. worker/ resets and frees it, as that involves every
 * protocol. */
#include "core/transport.h"

struct ibres_peer *ibres_peer_get(struct ibres_worker *worker,
				  const struct ibres_addr *addr)
{
	struct ibres_peer *peer = ibres_peer_find(worker, addr->incarnation);

	if (peer)
		return peer;
	peer = calloc(1, sizeof(*peer));
	if (!peer ||
	    ibres_channel_init(&peer->channel, &worker->channels, addr)) {
		free(peer);
		return NULL;
	}
	peer->worker = worker;
	peer->source_addr = peer->av_index = FI_ADDR_NOTAVAIL;
	/* The next garbage collection then sees traffic, and keeps the peer. */
	peer->gc_packet_count = ibres_transport_count_packets(peer) - 1;
	for (int stage = 0; stage < IBRES_TX_STAGE_COUNT; stage++)
		TAILQ_INIT(&peer->tx.ops[stage]);
	STAILQ_INIT(&peer->tx.pending_frames);
	return peer;
}
