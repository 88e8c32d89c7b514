/* The frames of arriving messages: EAGER, EAGER_FIRST, EAGER_MIDDLE and RTS. */
#include "core/liveness.h"
#include "core/tx_queue.h"
#include "recv.h"
#include "rndv/sink.h"

static inline struct ibres_envelope
read_envelope(struct ibres_peer *peer, const struct ibres_eager_frame *eager,
	      size_t length)
{
	return (struct ibres_envelope){peer, eager->tag, eager->data, length,
				       eager->frame.flags};
}

/*
 * Sets *recv to the matching receive, or else *message to a new unexpected
 * message with body_size bytes. Both are NULL if the endpoint is closing.
 */
static inline int match_or_enqueue(const struct ibres_envelope *envelope,
				   size_t body_size, struct ibres_recv **recv,
				   struct ibres_unexpected_msg **message)
{
	int ret;

	*recv = NULL;
	*message = NULL;
	if (unlikely(ibres_envelope_get_kind(envelope) >= IBRES_MSG_KIND_COUNT))
		return -EPROTO;
	if (unlikely(envelope->peer->worker->channels.is_draining))
		return 0;
	ret = ibres_recv_match(envelope, recv);
	if (likely(*recv) || ret)
		return ret;
	*message = ibres_unexpected_add(envelope, body_size);
	return *message ? 0 : -ENOMEM;
}

bool ibres_msg_handle_eager_fast(struct ibres_peer *peer,
				 const struct ibres_eager_frame *eager,
				 size_t length)
{
	struct ibres_envelope envelope =
		read_envelope(peer, eager, length - sizeof(*eager));

	return ibres_envelope_get_kind(&envelope) <= IBRES_TAGGED &&
	       ibres_recv_deliver_fast(&envelope, eager + 1);
}

IBRES_FLATTEN int ibres_msg_handle_eager(struct ibres_peer *peer,
					 const void *frame, size_t length)
{
	const struct ibres_eager_frame *eager = frame;
	struct ibres_unexpected_msg *message;
	struct ibres_envelope envelope;
	struct ibres_recv *recv;
	int ret;

	if (likely(ibres_msg_handle_eager_fast(peer, eager, length)))
		return 0;
	envelope = read_envelope(peer, eager, length - sizeof(*eager));
	ret = match_or_enqueue(&envelope, envelope.length, &recv, &message);
	if (recv) {
		ibres_recv_copy(peer, recv, 0, eager + 1, envelope.length);
		ibres_recv_complete(recv, &envelope, 0);
	} else if (message) {
		ibres_copy(message->body, eager + 1, envelope.length);
	}
	return ret;
}

static void end_reassembly(struct ibres_peer *peer, int error)
{
	struct ibres_eager_reassembly *reassembly = &peer->msg.reassembly;

	if (reassembly->recv)
		ibres_recv_complete(reassembly->recv,
				    &reassembly->recv->envelope, error);
	else if (reassembly->message)
		reassembly->message->is_incomplete = error;
	*reassembly = (struct ibres_eager_reassembly){};
	ibres_liveness_end_wait(peer);
}

static int append_payload(struct ibres_peer *peer, const void *payload,
			  size_t length)
{
	struct ibres_eager_reassembly *reassembly = &peer->msg.reassembly;
	size_t offset = reassembly->received_length;

	if (!reassembly->length || length > reassembly->length - offset)
		return -EPROTO;
	if (reassembly->recv)
		ibres_recv_copy(peer, reassembly->recv, offset, payload,
				length);
	else if (reassembly->message)
		memcpy(reassembly->message->body + offset, payload, length);
	reassembly->received_length += length;
	if (reassembly->received_length == reassembly->length)
		end_reassembly(peer, 0);
	return 0;
}

int ibres_msg_handle_eager_first(struct ibres_peer *peer, const void *frame,
				 size_t length)
{
	const struct ibres_eager_first_frame *first = frame;
	struct ibres_eager_reassembly *reassembly = &peer->msg.reassembly;
	struct ibres_envelope envelope =
		read_envelope(peer, &first->eager, first->length);
	int ret;

	length -= sizeof(*first);
	if (reassembly->length || envelope.length <= length ||
	    envelope.length > IBRES_MAX_EAGER_LENGTH)
		return -EPROTO;
	ret = match_or_enqueue(&envelope, envelope.length, &reassembly->recv,
			       &reassembly->message);
	if (ret)
		return ret;
	if (reassembly->recv)
		reassembly->recv->envelope = envelope;
	reassembly->length = envelope.length;
	ibres_liveness_begin_wait(peer);
	return append_payload(peer, first + 1, length);
}

int ibres_msg_handle_eager_middle(struct ibres_peer *peer, const void *frame,
				  size_t length)
{
	return append_payload(peer, (const struct ibres_frame *) frame + 1,
			      length - sizeof(struct ibres_frame));
}

void ibres_msg_reset_peer(struct ibres_peer *peer, int error)
{
	if (peer->msg.reassembly.length)
		end_reassembly(peer, error);
	ibres_throttle_reset(peer);
}

struct rndv_recv {
	struct ibres_rndv_sink sink;
	struct ibres_recv *recv;
};

static void complete_rndv_recv(struct ibres_rndv_sink *sink, int error)
{
	struct rndv_recv *rndv = container_of(sink, struct rndv_recv, sink);

	ibres_recv_complete(rndv->recv, &rndv->recv->envelope, error);
	free(rndv);
}

IBRES_OUTLINE void ibres_recv_start_rndv(struct ibres_recv *recv,
					 const struct ibres_envelope *envelope,
					 uint64_t source_id,
					 const void *remote_iov,
					 size_t remote_iov_size)
{
	size_t length = MIN(envelope->length, recv->capacity);
	struct rndv_recv *rndv = length ? malloc(sizeof(*rndv)) : NULL;

	if (!rndv) {
		ibres_tx_send_fin(envelope->peer, source_id,
				  length ? FI_ECONNRESET : 0);
		ibres_recv_complete(recv, envelope, length ? FI_ENOMEM : 0);
		return;
	}
	recv->envelope = *envelope;
	rndv->recv = recv;
	rndv->sink = (struct ibres_rndv_sink){
		.peer = envelope->peer,
		.iov = recv->iov,
		.length = length,
		.source_id = source_id,
		.bulk_method = envelope->flags & IBRES_FRAME_BULK_METHOD,
		.allows_remote_write = true,
		.done = complete_rndv_recv,
	};
	ibres_rndv_sink_start(&rndv->sink, remote_iov, remote_iov_size);
}

int ibres_msg_handle_rts(struct ibres_peer *peer, const void *frame,
			 size_t length)
{
	const struct ibres_rts_frame *rts = frame;
	struct ibres_envelope envelope =
		read_envelope(peer, &rts->first.eager, rts->first.length);
	size_t remote_iov_size = length - sizeof(*rts);
	uint64_t source_id = rts->source_id;
	struct ibres_unexpected_msg *message;
	struct ibres_recv *recv;
	int ret;

	if (!source_id || envelope.length > IBRES_MAX_MSG_SIZE)
		return -EPROTO;
	ret = match_or_enqueue(&envelope, remote_iov_size, &recv, &message);
	if (recv) {
		ibres_recv_start_rndv(recv, &envelope, source_id, rts + 1,
				      remote_iov_size);
	} else if (message) {
		message->source_id = source_id;
		memcpy(message->body, rts + 1, remote_iov_size);
	} else if (!ret) {
		ibres_tx_send_fin(peer, source_id, FI_ECONNRESET);
	}
	return ret;
}
