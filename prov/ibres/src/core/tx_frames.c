/* Frames that are sent whether or not the transport has space for them. */
#include "core/liveness.h"
#include "core/tx_queue.h"

struct ibres_pending_frame {
	STAILQ_ENTRY(ibres_pending_frame) link;
	size_t length, written_length;
	char frame[];
};

/* Returns false if the transport filled first. */
static bool write_pending_frame(struct ibres_peer *peer,
				struct ibres_pending_frame *pending)
{
	size_t max_frame = ibres_transport_get_max_frame(peer);
	bool is_fragmented =
		pending->written_length || pending->length > max_frame;
	size_t header_length = is_fragmented ? sizeof(struct ibres_frame) : 0;

	while (pending->written_length < pending->length) {
		size_t length = MIN(pending->length - pending->written_length,
				    max_frame - header_length);
		struct ibres_frame header = {IBRES_FRAME_FRAGMENT, 0,
					     header_length + length};
		void *frame = ibres_transport_reserve(peer, header.length,
						      IBRES_SEND_NODELAY);

		if (!frame)
			return false;
		memcpy(mempcpy(frame, &header, header_length),
		       pending->frame + pending->written_length, length);
		ibres_transport_commit(peer, header.length);
		pending->written_length += length;
	}
	return true;
}

static void *append_pending_frame(struct ibres_peer *peer, size_t length)
{
	struct ibres_pending_frame *pending = malloc(sizeof(*pending) + length);

	if (!pending)
		return NULL;
	*pending = (struct ibres_pending_frame){.length = length};
	STAILQ_INSERT_TAIL(&peer->tx.pending_frames, pending, link);
	peer->worker->tx_totals.unflushed_count++;
	ibres_tx_update_bypass(peer);
	ibres_liveness_begin_wait(peer);
	return pending->frame;
}

static void free_first_pending_frame(struct ibres_peer *peer)
{
	struct ibres_pending_frame *pending =
		STAILQ_FIRST(&peer->tx.pending_frames);

	STAILQ_REMOVE_HEAD(&peer->tx.pending_frames, link);
	free(pending);
	peer->worker->tx_totals.unflushed_count--;
	ibres_tx_update_bypass(peer);
	ibres_liveness_end_wait(peer);
}

bool ibres_tx_write_pending_frames(struct ibres_peer *peer)
{
	while (ibres_tx_has_pending_frames(peer)) {
		if (!write_pending_frame(
			    peer, STAILQ_FIRST(&peer->tx.pending_frames)))
			return false;
		free_first_pending_frame(peer);
	}
	return true;
}

void ibres_tx_drop_pending_frames(struct ibres_peer *peer)
{
	while (ibres_tx_has_pending_frames(peer))
		free_first_pending_frame(peer);
}

void *ibres_tx_begin_frame(struct ibres_peer *peer, struct ibres_frame header,
			   enum ibres_send_policy policy)
{
	int ret = peer->is_resetting ? -ECONNRESET :
				       ibres_transport_connect(peer);
	void *frame = NULL;

	if (ret == -ECONNRESET)
		return NULL;
	ibres_worker_resume(peer->worker);
	if (!ret && !ibres_tx_has_pending_frames(peer) &&
	    header.length <= ibres_transport_get_max_reservation(peer))
		frame = ibres_transport_reserve(peer, header.length, policy);
	if (!ret && !frame)
		frame = append_pending_frame(peer, header.length);
	if (frame)
		return memcpy(frame, &header, sizeof(header));
	/* The peer would wait for this frame for ever, so end the epoch. */
	ibres_channel_schedule_abort(&peer->channel, ret ? -ret : ENOMEM);
	return NULL;
}

void ibres_tx_end_frame(struct ibres_peer *peer, size_t length)
{
	if (!ibres_tx_has_pending_frames(peer))
		ibres_transport_commit(peer, length);
	else if (!ibres_tx_write_pending_frames(peer))
		ibres_transport_request_ack_event(peer);
}

void ibres_tx_send_frame(struct ibres_peer *peer,
			 const struct ibres_frame *frame)
{
	void *copy = ibres_tx_begin_frame(peer, *frame, IBRES_SEND_NODELAY);

	if (!copy)
		return;
	memcpy(copy, frame, frame->length);
	ibres_tx_end_frame(peer, frame->length);
}

void *ibres_tx_begin_fin(struct ibres_peer *peer, uint64_t source_id, int error,
			 size_t payload_length)
{
	struct ibres_frame header = {IBRES_FRAME_FIN, 0,
				     sizeof(struct ibres_fin_frame) +
					     payload_length};
	struct ibres_fin_frame *fin =
		ibres_tx_begin_frame(peer, header, IBRES_SEND_NODELAY);

	if (!fin)
		return NULL;
	fin->error = error;
	fin->source_id = source_id;
	return fin + 1;
}

void ibres_tx_send_fin(struct ibres_peer *peer, uint64_t source_id, int error)
{
	if (ibres_tx_begin_fin(peer, source_id, error, 0))
		ibres_tx_end_frame(peer, sizeof(struct ibres_fin_frame));
}
