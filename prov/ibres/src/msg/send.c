/* Posting a send, choosing its protocol, and completing it. */
#include "msg/events.h"
#include "rndv/source.h"

#define COMPLETION_LEVELS (IBRES_ACK_LEVELS | FI_MATCH_COMPLETE)

/* A send that could not be written and completed within its call. */
struct queued_send {
	struct ibres_rndv_source
		source; /* an eager send uses op, iov and next */
	void *context;
	uint64_t tag, data;
	bool is_completed;  /* only an inject completes before it is freed */
	struct iovec iov[]; /* an inject's copy of the payload follows */
};

static struct queued_send *queued_send_of(struct ibres_tx_op *op)
{
	return container_of(op, struct queued_send, source.op);
}

/* Completions. */

static inline void report_send(struct ibres_worker *worker, void *context,
			       uint64_t flags, int error)
{
	struct ibres_completion completion = {
		.entry.op_context = context,
		.entry.flags = FI_SEND | (flags & (FI_MSG | FI_TAGGED)),
		.source = FI_ADDR_NOTAVAIL,
		.error = error,
	};

	if (unlikely(flags & FI_COLLECTIVE))
		ibres_write_completion(worker->coll.queue, &completion);
	else
		ibres_complete(&worker->tx, flags & FI_COMPLETION, &completion);
}

/* For a send that has no context, or has already completed. */
static void report_late_error(struct ibres_worker *worker, uint64_t flags,
			      int error)
{
	report_send(worker, worker->endpoint_context,
		    flags & (FI_MSG | FI_TAGGED), error);
}

/*
 * Returns the completion levels in flags that the application could observe. An
 * inject with no completion and no counter shows only its failure, which any
 * level reports.
 */
static inline uint64_t get_observable_levels(const struct ibres_worker *worker,
					     uint64_t flags)
{
	bool is_silent = (flags & (FI_INJECT | FI_COMPLETION)) == FI_INJECT &&
			 !worker->tx.counter;

	return is_silent ? 0 : flags & COMPLETION_LEVELS;
}

/*
 * Whether the send completes only on the peer's ack. A counter cannot retract a
 * success, so it counts on the ack unless FI_INJECT_COMPLETE is set.
 */
static inline bool needs_ack(const struct ibres_worker *worker, uint64_t flags)
{
	return get_observable_levels(worker, flags) ||
	       (worker->tx.counter &&
		!(flags & (FI_INJECT_COMPLETE | FI_COLLECTIVE)));
}

static inline bool needs_queue(const struct ibres_worker *worker,
			       uint64_t flags)
{
	return flags & FI_FENCE || needs_ack(worker, flags);
}

/* Frames. */

static inline uint8_t get_frame_flags(uint64_t flags)
{
	return ibres_get_msg_kind(flags) |
	       (flags & FI_REMOTE_CQ_DATA ? IBRES_FRAME_CQ_DATA : 0);
}

static inline bool fits_one_frame(const struct ibres_peer *peer, size_t length)
{
	return length <= IBRES_MAX_INLINE_SIZE ||
	       sizeof(struct ibres_eager_frame) + length <=
		       ibres_transport_get_max_frame(peer);
}

/* Returns where the payload goes. */
static inline void *write_eager_header(struct ibres_eager_frame *eager,
				       const struct ibres_msg_request *request,
				       uint8_t extra_flags)
{
	eager->frame = (struct ibres_frame){IBRES_FRAME_EAGER,
					    get_frame_flags(request->flags) |
						    extra_flags,
					    sizeof(*eager) + request->length};
	eager->tag = request->tag;
	eager->data = request->data;
	return eager + 1;
}

static inline enum ibres_send_policy get_send_policy(uint64_t flags)
{
	if (flags & FI_MORE)
		return IBRES_SEND_CORK;
	return flags & FI_COLLECTIVE ? IBRES_SEND_NODELAY : IBRES_SEND_COALESCE;
}

/* Returns false if the transport is full. */
static inline bool write_eager_frame(struct ibres_peer *peer,
				     const struct ibres_msg_request *request,
				     uint8_t extra_flags)
{
	size_t frame_length =
		sizeof(struct ibres_eager_frame) + request->length;
	void *frame = ibres_transport_reserve(peer, frame_length,
					      get_send_policy(request->flags));

	if (unlikely(!frame))
		return false;
	ibres_iov_gather(write_eager_header(frame, request, extra_flags),
			 request->iov, 0, request->length);
	ibres_transport_commit(peer, frame_length);
	return true;
}

/* Writes EAGER_FIRST and EAGER_MIDDLE. Returns false if the transport filled.
 */
static bool write_eager_fragments(struct queued_send *send,
				  const struct iovec *iov,
				  uint8_t last_frame_flags)
{
	struct ibres_rndv_source *source = &send->source;
	struct ibres_tx_op *op = &source->op;

	while (source->next < op->length) {
		struct ibres_eager_first_frame header = {
			.eager.frame.type = source->next ?
						    IBRES_FRAME_EAGER_MIDDLE :
						    IBRES_FRAME_EAGER_FIRST,
			.eager.frame.flags = get_frame_flags(op->flags),
			.eager.tag = send->tag,
			.eager.data = send->data,
			.length = op->length,
		};
		size_t header_length = source->next ?
					       sizeof(struct ibres_frame) :
					       sizeof(header);
		size_t length = MIN(op->length - source->next,
				    ibres_transport_get_max_frame(op->peer) -
					    header_length);
		char *frame = ibres_transport_reserve(
			op->peer, header_length + length, IBRES_SEND_NODELAY);

		if (!frame)
			return false;
		if (source->next + length == op->length)
			header.eager.frame.flags |= last_frame_flags;
		header.eager.frame.length = header_length + length;
		ibres_transport_copy_payload(
			op->peer, mempcpy(frame, &header, header_length), iov,
			source->next, length);
		ibres_transport_commit(op->peer, header_length + length);
		source->next += length;
		op->is_started = true;
	}
	return true;
}

static void send_rts(struct queued_send *send)
{
	struct ibres_rndv_source *source = &send->source;
	struct ibres_peer *peer = source->op.peer;
	struct ibres_frame header = {IBRES_FRAME_RTS,
				     get_frame_flags(source->op.flags),
				     sizeof(struct ibres_rts_frame)};
	struct ibres_rts_frame *rts;
	bool is_readable;

	peer->worker->msg.rendezvous_count++;
	DTRACE_PROBE2(ibres, rendezvous, source->op.length, send->tag);
	ibres_rndv_source_assign_id(source);
	is_readable =
		ibres_rndv_source_prepare_bulk(source, IBRES_REMOTE_READ) &&
		peer->worker->config.rendezvous != IBRES_RENDEZVOUS_WRITE;
	header.flags |= source->bulk_method;
	if (is_readable)
		header.length += ibres_rndv_source_get_description_size(source);
	rts = ibres_tx_begin_frame(peer, header,
				   source->rdma ? IBRES_SEND_NODELAY :
						  IBRES_SEND_COALESCE);
	if (!rts)
		return;
	rts->first.eager.tag = send->tag;
	rts->first.eager.data = send->data;
	rts->first.length = source->op.length;
	rts->source_id = source->node.key;
	if (is_readable)
		ibres_rndv_source_describe(source, rts + 1);
	ibres_tx_end_frame(peer, header.length);
}

/* Queued sends. */

static void complete_inject(struct queued_send *send)
{
	struct ibres_tx_op *op = &send->source.op;

	if (!send->is_completed)
		report_send(op->peer->worker, send->context, op->flags, 0);
	send->is_completed = true;
}

/*
 * A throttle keeps an inject's payload here until a match, which the receiver
 * may post only after later messages. So no fence waits for the match, nor any
 * completion that has not asked to.
 */
static void park_inject(struct queued_send *send)
{
	struct ibres_tx_op *op = &send->source.op;

	if (!get_observable_levels(op->peer->worker, op->flags))
		complete_inject(send);
	op->is_parked = send->is_completed || !(op->flags & FI_COMPLETION);
}

static bool needs_rendezvous(struct queued_send *send)
{
	struct ibres_tx_op *op = &send->source.op;
	bool is_short =
		op->flags & IBRES_DEVICE_BUFFER ?
			op->length <=
				MIN(ibres_transport_get_device_eager_limit(
					    op->peer),
				    IBRES_STAGING_CHUNK_SIZE) :
			ibres_transport_should_send_eagerly(op->peer, send->iov,
							    op->length);

	return !is_short || op->peer->tx.throttle ||
	       get_observable_levels(op->peer->worker, op->flags) &
		       FI_MATCH_COMPLETE;
}

static bool write_eager_frames(struct queued_send *send,
			       const struct iovec *iov,
			       uint8_t last_frame_flags)
{
	struct ibres_tx_op *op = &send->source.op;
	struct ibres_msg_request request = {
		.iov = iov,
		.length = op->length,
		.flags = op->flags,
		.tag = send->tag,
		.data = send->data,
	};

	if (!op->is_started && fits_one_frame(op->peer, op->length))
		return write_eager_frame(op->peer, &request, last_frame_flags);
	return write_eager_fragments(send, iov, last_frame_flags);
}

static bool write_request(struct ibres_tx_op *op)
{
	struct queued_send *send = queued_send_of(op);
	bool awaits_ack = needs_ack(op->peer->worker, op->flags);
	const struct iovec *iov = send->iov;
	struct iovec staged;

	if (!op->is_started && needs_rendezvous(send)) {
		if (op->flags & FI_INJECT)
			park_inject(send);
		send_rts(send);
		return true;
	}
	if (unlikely(op->flags & IBRES_DEVICE_BUFFER)) {
		staged = ibres_staging_read(&send->source.staging, iov, 0,
					    op->length);
		iov = &staged;
		if (!staged.iov_len) {
			ibres_tx_complete(op, -send->source.staging.error);
			return true;
		}
	}
	if (!write_eager_frames(send, iov,
				awaits_ack ? 0 : IBRES_FRAME_COMPLETED))
		return false;
	if (unlikely(op->flags & IBRES_DEVICE_BUFFER)) {
		op->peer->worker->device_stats.staged_bytes += op->length;
		ibres_staging_finish(&send->source.staging);
	}
	if (awaits_ack)
		ibres_tx_await_ack(op);
	else
		ibres_tx_complete(op, 0);
	return true;
}

/* Shorter injects are not counted, since tx_size already bounds them. */
static size_t get_buffered_bytes(uint64_t flags, size_t length)
{
	return flags & FI_INJECT && length > IBRES_MAX_INLINE_SIZE ? length : 0;
}

static void complete_send(struct ibres_tx_op *op, int error)
{
	struct ibres_worker *worker = op->peer->worker;
	struct queued_send *send = queued_send_of(op);

	ibres_rndv_source_cleanup(&send->source);
	worker->msg.inject_buffered_bytes -=
		get_buffered_bytes(op->flags, op->length);
	if (error && op->flags & FI_INJECT &&
	    (send->is_completed || !send->context))
		report_late_error(worker, op->flags, error);
	else if (!send->is_completed)
		report_send(worker, send->context, op->flags, error);
	free(send);
}

static const struct ibres_rndv_source_type send_type = {
	.tx.name = "send",
	.tx.write_request = write_request,
	.tx.write_data = ibres_rndv_source_write_data,
	.tx.complete = complete_send,
	.handle_range_sent = ibres_rndv_source_finish_range,
	.data_frame_type = IBRES_FRAME_DATA,
};

static int copy_payload(struct queued_send *send,
			const struct ibres_msg_request *request, void *copy)
{
	struct ibres_tx_op *op = &send->source.op;

	send->iov[0] = (struct iovec){copy, request->length};
	if (likely(!(op->flags & IBRES_DEVICE_BUFFER))) {
		ibres_iov_gather(copy, request->iov, 0, request->length);
		return 0;
	}
	op->flags &= ~IBRES_DEVICE_BUFFER;
	op->peer->worker->device_stats.staged_bytes += request->length;
	return ibres_device_gather(copy, request->iov, request->length);
}

static int create_send(struct ibres_peer *peer,
		       const struct ibres_msg_request *request,
		       struct queued_send **result)
{
	bool is_inject = request->flags & FI_INJECT;
	uint64_t levels = get_observable_levels(peer->worker, request->flags);
	size_t iov_size = request->iov_count * sizeof(struct iovec);
	struct queued_send *send = malloc(sizeof(*send) + iov_size +
					  (is_inject ? request->length : 0));
	void *copy;
	int ret;

	if (!send)
		return -FI_ENOMEM;
	*send = (struct queued_send){
		.source.op.type = &send_type.tx,
		.source.op.peer = peer,
		.source.op.flags = request->flags,
		.source.op.length = request->length,
		.source.op.flush_on_close =
			is_inject && !(levels & FI_MATCH_COMPLETE),
		.source.iov = send->iov,
		.context = request->context,
		.tag = request->tag,
		.data = request->data,
	};
	copy = mempcpy(send->iov, request->iov, iov_size);
	ret = is_inject ? copy_payload(send, request, copy) : 0;
	if (ret)
		free(send);
	else
		*result = send;
	return ret;
}

static int check_inject_limit(const struct ibres_peer *peer)
{
	struct ibres_msg_state *msg = &peer->worker->msg;
	struct ibres_soft_limit *limit = &msg->inject_limit;

	/* One peer's backlog does not block injects to peers that have none. */
	if (!peer->tx.queued_count &&
	    !(peer->tx.throttle &&
	      ibres_tx_has_ops(peer, IBRES_TX_AWAITING_REPLY)))
		return 0;
	limit->is_blocking |= msg->inject_buffered_bytes >= limit->value;
	if (!limit->is_exhausted)
		return limit->is_blocking ? -FI_EAGAIN : 0;
	ibres_report_once(
		"injects fail: their receivers have left %zu MiB unreceived, which is the limit",
		limit->base * IBRES_HARD_LIMIT_FACTOR >> 20);
	return -FI_ENOBUFS;
}

static int check_throttle(const struct ibres_peer *peer)
{
	if (peer->tx.throttle != IBRES_THROTTLE_REFUSED)
		return peer->tx.throttle == IBRES_THROTTLE_STOPPED ?
			       -FI_EAGAIN :
			       0;
	ibres_report_once(
		"sends to %s fail: it has %zu unexpected messages, which is the limit",
		ibres_peer_get_name(peer).text,
		peer->worker->config.max_unexpected_count *
			IBRES_HARD_LIMIT_FACTOR);
	return -FI_ENOBUFS;
}

static int queue_send(struct ibres_peer *peer,
		      const struct ibres_msg_request *request)
{
	struct ibres_worker *worker = peer->worker;
	size_t buffered_bytes =
		get_buffered_bytes(request->flags, request->length);
	struct queued_send *send;
	int ret = check_throttle(peer);

	if (!ret && buffered_bytes)
		ret = check_inject_limit(peer);
	if (!ret)
		ret = ibres_tx_prepare(peer);
	if (!ret)
		ret = create_send(peer, request, &send);
	if (ret)
		return ret;
	if (request->flags & FI_INJECT && !needs_queue(worker, request->flags))
		complete_inject(send);
	worker->msg.inject_buffered_bytes += buffered_bytes;
	worker->msg.sent_count++;
	return ibres_tx_submit(&send->source.op);
}

/* Posting. */

int ibres_post_send(struct ibres_worker *worker, struct ibres_peer *peer,
		    const struct ibres_msg_request *request)
{
	ibres_worker_resume(worker);
	if (!peer->tx.bypass || request->flags & IBRES_DEVICE_BUFFER ||
	    needs_queue(worker, request->flags) ||
	    !fits_one_frame(peer, request->length) ||
	    !write_eager_frame(peer, request, IBRES_FRAME_COMPLETED))
		return queue_send(peer, request);
	worker->msg.sent_count++;
	report_send(worker, request->context, request->flags, 0);
	return ibres_transport_flush(peer) ? 0 : IBRES_DEFERRED;
}

static inline void write_inline_frame(void *frame, const void *context)
{
	const struct ibres_msg_request *request = context;

	ibres_copy(write_eager_header(frame, request, IBRES_FRAME_COMPLETED),
		   request->iov->iov_base, request->length);
}

int ibres_post_send_fast(struct ibres_peer *peer,
			 const struct ibres_msg_request *request)
{
	int ret;

	if (unlikely(request->flags & FI_MORE || peer->worker->tx.counter ||
		     needs_queue(peer->worker, request->flags) ||
		     request->length > IBRES_MAX_INLINE_SIZE))
		return IBRES_USE_SLOW_PATH;
	ret = ibres_transport_send_fast(peer, peer->tx.bypass,
					sizeof(struct ibres_eager_frame) +
						request->length,
					write_inline_frame, request);
	if (unlikely(ret == IBRES_USE_SLOW_PATH))
		return ret;
	peer->worker->msg.sent_count++;
	if (request->flags & FI_COMPLETION)
		report_send(peer->worker, request->context, request->flags, 0);
	return ret;
}

/*
 * Lost sends. One that completed when its frames were written has no state
 * left, so the unacknowledged frames themselves show which sends need an error
 * entry.
 */

struct loss {
	struct ibres_worker *worker;
	int error;
};

static void report_lost_frames(void *context, const char *frames, size_t length)
{
	const struct loss *loss = context;
	struct ibres_frame frame;

	for (size_t offset = 0; offset + sizeof(frame) <= length;
	     offset += MAX(frame.length, sizeof(frame))) {
		enum ibres_msg_kind kind;

		memcpy(&frame, frames + offset, sizeof(frame));
		kind = frame.flags & IBRES_FRAME_KIND;
		if ((frame.type == IBRES_FRAME_EAGER ||
		     frame.type == IBRES_FRAME_EAGER_MIDDLE) &&
		    frame.flags & IBRES_FRAME_COMPLETED &&
		    kind != IBRES_COLLECTIVE)
			report_late_error(loss->worker,
					  kind == IBRES_TAGGED ? FI_TAGGED :
								 FI_MSG,
					  loss->error);
	}
}

void ibres_msg_report_undelivered(struct ibres_peer *peer, int error)
{
	ibres_transport_visit_unacked(peer, report_lost_frames,
				      &(struct loss){peer->worker, error});
}
