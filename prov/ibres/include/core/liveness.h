/*
 * Whether a peer is alive. A peer is probed only while something waits for it,
 * so an idle one costs no packets and no timers. When the probes go unanswered
 * for config.timeout, or its death is proved, the link ends the epoch, and
 * worker/peer_events.c fails whatever waits.
 */
#ifndef IBRES_CORE_LIVENESS_H
#define IBRES_CORE_LIVENESS_H

#include "core/peer.h"

/*
 * Bracket anything that cannot finish without the peer. A wait holds a
 * reference, and keeps the peer's RC connections from eviction.
 */
void ibres_liveness_begin_wait(struct ibres_peer *peer);
void ibres_liveness_end_wait(struct ibres_peer *peer);

static inline bool ibres_liveness_has_waits(const struct ibres_peer *peer)
{
	return peer->liveness.wait_count;
}

/*
 * For a peer that posted receives name. If has_old_recv is set, it is probed
 * until the next call. Returns the error with which those receives must fail
 * now, or 0.
 */
int ibres_liveness_check_recv_source(struct ibres_peer *peer,
				     bool has_old_recv);

/*
 * Returns 0 if the peer is reachable and still in the epoch of that generation,
 * and otherwise a positive error.
 */
int ibres_liveness_check_generation(struct ibres_peer *peer,
				    uint32_t generation);

/* Call it when the transport has been chosen. */
void ibres_liveness_update(struct ibres_peer *peer);

/* The shm link has found that the peer's process or endpoint does not exist. */
void ibres_liveness_note_death(struct ibres_peer *peer);

/* A send to a peer that is gone has failed, so the application expected it. */
static inline void ibres_liveness_note_refused_send(struct ibres_peer *peer)
{
	peer->liveness.has_refused_send = true;
}

/*
 * The epoch is ending with that error. Tells the user, if it matters, and
 * returns the error for the receives that name the peer.
 */
int ibres_liveness_handle_loss(struct ibres_peer *peer, int error);

#endif
