/* What the files of worker/ share. */
#ifndef IBRES_WORKER_EVENTS_H
#define IBRES_WORKER_EVENTS_H

#include "core/peer.h"

/* peer_events.c: the callbacks of the layers below. */

extern const struct ibres_channel_listener ibres_worker_channel_listener;
extern const struct ibres_rc_owner ibres_worker_rc_owner;
struct ibres_shm_listener
ibres_worker_get_shm_listener(struct ibres_worker *worker);

/* Fails the peer's operations and frees it, as its endpoint closes. */
void ibres_peer_destroy(struct ibres_hash_node *channel_node);

/* dispatch.c */

/* Returns the bytes consumed, which are fewer than length only without memory.
 */
size_t ibres_dispatch_frames(void *peer, const void *frames, size_t length);
void ibres_dispatch_datagram(void *channel_set, const void *datagram,
			     size_t length);

/* Drops a frame whose FRAGMENTs have partly arrived. */
void ibres_dispatch_reset_peer(struct ibres_peer *peer);

/* peer_gc.c */

void ibres_worker_free_idle_peers(struct ibres_worker *worker, ibres_time now);

#endif
