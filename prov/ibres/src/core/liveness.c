#include "core/liveness.h"
#include "base/log.h"
#include "core/transport.h"

void ibres_liveness_update(struct ibres_peer *peer)
{
	ibres_transport_set_keepalive(peer, peer->liveness.wait_count,
				      peer->liveness.has_old_recv);
}

void ibres_liveness_begin_wait(struct ibres_peer *peer)
{
	ibres_peer_acquire(peer);
	peer->liveness.wait_count++;
	ibres_liveness_update(peer);
}

void ibres_liveness_end_wait(struct ibres_peer *peer)
{
	peer->liveness.wait_count--;
	ibres_liveness_update(peer);
	ibres_peer_release(peer);
}

/*
 * A peer that was gone before first contact may have closed in good order, and
 * the application may be about to cancel the receives that name it. So those
 * fail only after the timeout, or once a send to it has been refused.
 */
static bool may_have_closed(struct ibres_peer *peer)
{
	struct ibres_worker *worker = peer->worker;

	return peer->liveness.missing_since &&
	       !peer->liveness.has_refused_send &&
	       worker->read_clock(worker) - peer->liveness.missing_since <
		       worker->config.timeout;
}

void ibres_liveness_note_death(struct ibres_peer *peer)
{
	if (!ibres_transport_has_made_contact(peer))
		peer->liveness.missing_since =
			peer->worker->read_clock(peer->worker);
}

int ibres_liveness_check_recv_source(struct ibres_peer *peer, bool has_old_recv)
{
	bool is_checked = has_old_recv && !may_have_closed(peer);
	int error = is_checked ? peer->channel.close_status : 0;

	peer->liveness.has_old_recv = is_checked && !error &&
				      (ibres_transport_has_rx_ring(peer) ||
				       !ibres_transport_connect(peer));
	ibres_liveness_update(peer);
	return error;
}

int ibres_liveness_check_generation(struct ibres_peer *peer,
				    uint32_t generation)
{
	return peer->generation == generation ? -ibres_transport_connect(peer) :
						FI_ECONNRESET;
}

static const char *describe_loss(int error)
{
	switch (error) {
	case ETIMEDOUT:
		return "no answer within FI_IBRES_PEER_TIMEOUT";
	case ECONNABORTED:
		return "it aborted the connection";
	default:
		return strerror(error);
	}
}

int ibres_liveness_handle_loss(struct ibres_peer *peer, int error)
{
	struct ibres_addr_text name = ibres_peer_get_name(peer);
	bool is_awaited =
		peer->liveness.wait_count || peer->liveness.has_old_recv;

	if (error == ETIMEDOUT || (error != ESHUTDOWN && is_awaited) ||
	    (error == ECONNABORTED && ibres_transport_count_unacked(peer)))
		ibres_log_rate_limited(name.text, "lost the peer at %s: %s",
				       name.text, describe_loss(error));
	return peer->liveness.missing_since ? ESHUTDOWN : error;
}
