/* Posting, peeking, cancelling and completing receives. */
#include "recv.h"

#define RETAINED_RECV_COUNT 4096
#define DEFAULT_MIN_MULTI_RECV 64

static inline uint64_t get_completion_flags(uint8_t frame_flags)
{
	static const uint32_t flags[] = {
		[IBRES_UNTAGGED] = FI_RECV | FI_MSG,
		[IBRES_TAGGED] = FI_RECV | FI_TAGGED,
		[IBRES_COLLECTIVE] = FI_RECV | FI_TAGGED,
		[IBRES_FRAME_CQ_DATA | IBRES_UNTAGGED] =
			FI_RECV | FI_MSG | FI_REMOTE_CQ_DATA,
		[IBRES_FRAME_CQ_DATA | IBRES_TAGGED] =
			FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA,
		[IBRES_FRAME_CQ_DATA | IBRES_COLLECTIVE] =
			FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA,
	};

	return flags[frame_flags & (IBRES_FRAME_CQ_DATA | IBRES_FRAME_KIND)];
}

static inline void fill_completion(struct ibres_completion *completion,
				   const struct ibres_envelope *envelope)
{
	completion->entry.flags = get_completion_flags(envelope->flags);
	completion->entry.len = envelope->length;
	completion->entry.data = envelope->data;
	completion->entry.tag = envelope->tag;
	completion->source = envelope->peer->source_addr;
	completion->overflow = completion->error = 0;
}

/* For a receive that never matched, or a retired buffer with no slices left. */
static IBRES_OUTLINE void
complete_unmatched(struct ibres_match_context *match_context,
		   struct ibres_recv *recv)
{
	struct ibres_completion completion = {
		.entry.op_context = recv->entry.context,
		.entry.flags = FI_RECV | (recv->flags &
					  (FI_MSG | FI_TAGGED | FI_MULTI_RECV)),
		.entry.tag = recv->entry.selector.tag,
		.source = FI_ADDR_NOTAVAIL,
		.error = recv->error,
	};

	if (recv->flags & FI_COLLECTIVE)
		ibres_write_completion(match_context->collective_queue,
				       &completion);
	else
		ibres_complete(&match_context->completion_target, true,
			       &completion);
	ibres_free_list_put(&match_context->recv_free_list, recv);
}

static inline void complete_slice(struct ibres_worker *worker,
				  struct ibres_recv *slice,
				  struct ibres_completion *completion)
{
	struct ibres_match_context *match_context = worker->match_context;
	struct ibres_recv *buffer = slice->parent;
	bool is_last = !--buffer->slice_count && buffer->is_retired;

	if (is_last && !buffer->error)
		completion->entry.flags |= FI_MULTI_RECV;
	ibres_complete(&worker->rx,
		       slice->flags & FI_COMPLETION ||
			       (is_last && !buffer->error),
		       completion);
	if (is_last && buffer->error)
		complete_unmatched(match_context, buffer);
	else if (is_last)
		ibres_free_list_put(&match_context->recv_free_list, buffer);
}

/* For FI_SOURCE_ERR. Without memory, the source is merely unavailable. */
static IBRES_OUTLINE void
mark_unknown_source(const struct ibres_recv *recv,
		    const struct ibres_peer *peer,
		    struct ibres_completion *completion)
{
	struct ibres_addr *addr;

	if (completion->source != FI_ADDR_NOTAVAIL || !peer->worker->rx.queue ||
	    (recv->flags & (FI_COMPLETION | FI_COLLECTIVE)) != FI_COMPLETION)
		return;
	addr = malloc(sizeof(*addr));
	if (!addr)
		return;
	*addr = peer->channel.addr;
	completion->source = (uintptr_t) addr;
	completion->error = IBRES_UNKNOWN_SOURCE;
}

void ibres_recv_complete(struct ibres_recv *recv,
			 const struct ibres_envelope *envelope, int error)
{
	struct ibres_worker *worker = envelope->peer->worker;
	struct ibres_completion completion = {
		.entry.op_context = recv->entry.context,
		.entry.buf = recv->iov[0].iov_base};

	fill_completion(&completion, envelope);
	completion.source = ibres_peer_get_source_addr(envelope->peer);

	if (unlikely(recv->flags & IBRES_DEVICE_BUFFER)) {
		if (ibres_staging_finish(&recv->staging) && !error)
			error = -recv->staging.error;
		completion.entry.buf =
			ibres_device_get_user_address(completion.entry.buf);
	}
	if (unlikely(error)) {
		completion.error = error;
		completion.entry.len = 0;
	} else if (unlikely(envelope->length > recv->capacity) &&
		   !(recv->flags & FI_DISCARD)) {
		completion.error = FI_ETRUNC;
		completion.entry.len = recv->capacity;
		completion.overflow = envelope->length - recv->capacity;
	} else if (unlikely(worker->config.reports_unknown_sources)) {
		mark_unknown_source(recv, envelope->peer, &completion);
	}
	if (unlikely(recv->parent))
		complete_slice(worker, recv, &completion);
	else if (unlikely(recv->flags & FI_COLLECTIVE))
		ibres_write_completion(worker->coll.queue, &completion);
	else
		ibres_complete(&worker->rx, recv->flags & FI_COMPLETION,
			       &completion);
	worker->msg.received_count++;
	ibres_free_list_put(&worker->match_context->recv_free_list, recv);
}

static struct ibres_match_queue *
get_posted_queue(struct ibres_match_context *match_context,
		 const struct ibres_recv *recv)
{
	return &match_context->posted[ibres_get_msg_kind(recv->flags)];
}

/* Takes up to length bytes from a posted FI_MULTI_RECV buffer. */
static IBRES_OUTLINE struct ibres_recv *
allocate_slice(struct ibres_match_context *match_context,
	       struct ibres_recv *buffer, size_t length)
{
	struct ibres_recv *slice =
		ibres_free_list_get(&match_context->recv_free_list);

	if (!slice)
		return NULL;
	length = MIN(length, buffer->capacity);
	slice->entry.context = buffer->entry.context;
	slice->flags = buffer->flags;
	slice->capacity = length;
	slice->parent = buffer;
	slice->staging = (struct ibres_staging){};
	slice->iov[0] = (struct iovec){buffer->iov[0].iov_base, length};

	buffer->slice_count++;
	buffer->capacity -= length;
	buffer->iov[0].iov_base = (char *) buffer->iov[0].iov_base + length;
	if (!buffer->capacity || buffer->capacity < buffer->min_capacity) {
		buffer->is_retired = true;
		ibres_match_remove(get_posted_queue(match_context, buffer),
				   &buffer->entry);
	}
	return slice;
}

int ibres_recv_match(const struct ibres_envelope *envelope,
		     struct ibres_recv **recv)
{
	struct ibres_match_context *match_context =
		envelope->peer->worker->match_context;
	struct ibres_match_queue *queue =
		&match_context->posted[ibres_envelope_get_kind(envelope)];
	struct ibres_selector selector = ibres_envelope_get_selector(envelope);
	struct ibres_match_entry *entry = ibres_match_find(queue, &selector);

	*recv = entry ? ibres_recv_of(entry) : NULL;
	if (unlikely(!entry))
		return 0;
	if (likely(!((*recv)->flags & FI_MULTI_RECV))) {
		ibres_match_remove(queue, entry);
		return 0;
	}
	*recv = allocate_slice(match_context, *recv, envelope->length);
	return *recv ? 0 : -ENOMEM;
}

/* Whether recv matches, and needs only one copy and one CQ entry. */
static inline bool can_deliver_fast(const struct ibres_recv *recv,
				    const struct ibres_envelope *envelope)
{
	return ibres_selector_accepts(
		       &recv->entry.selector, envelope->tag,
		       ibres_peer_get_incarnation(envelope->peer)) &&
	       !recv->entry.sequence &&
	       (recv->flags & (FI_COMPLETION | FI_MULTI_RECV |
			       IBRES_DEVICE_BUFFER)) == FI_COMPLETION &&
	       envelope->length <= recv->iov[0].iov_len;
}

bool ibres_recv_deliver_fast(const struct ibres_envelope *envelope,
			     const void *payload)
{
	struct ibres_worker *worker = envelope->peer->worker;
	struct ibres_completion_queue *completions = worker->msg.fast_rx_queue;
	struct ibres_completion *completion;
	struct ibres_match_entry *entry;
	struct ibres_match_queue *queue;
	struct ibres_match_context *match_context;

	if (unlikely(!completions ||
		     !ibres_completion_queue_can_add_fast(completions) ||
		     ibres_peer_needs_source_lookup(envelope->peer)))
		return false;
	/* Filled before the match, so that few values stay in registers. */
	completion = ibres_completion_queue_reserve(completions);
	fill_completion(completion, envelope);
	match_context = worker->match_context;
	queue = &match_context->posted[ibres_envelope_get_kind(envelope)];
	entry = TAILQ_FIRST(&queue->entries);
	if (unlikely(!entry ||
		     !can_deliver_fast(ibres_recv_of(entry), envelope)))
		return false;
	ibres_match_remove(queue, entry);
	completion->entry.op_context = entry->context;
	completion->entry.buf = ibres_recv_of(entry)->iov[0].iov_base;
	ibres_free_list_put(&match_context->recv_free_list,
			    ibres_recv_of(entry));
	ibres_completion_queue_commit(completions);
	worker->msg.received_count++;
	ibres_copy(completion->entry.buf, payload, envelope->length);
	return true;
}

static inline struct ibres_selector
make_selector(const struct ibres_peer *peer,
	      const struct ibres_msg_request *request)
{
	return (struct ibres_selector){request->tag, request->ignore,
				       peer ? ibres_peer_get_incarnation(peer) :
					      IBRES_ANY_SOURCE};
}

static inline struct ibres_recv *
allocate_recv(struct ibres_match_context *match_context,
	      struct ibres_peer *peer, const struct ibres_msg_request *request)
{
	struct ibres_recv *recv =
		ibres_free_list_get(&match_context->recv_free_list);

	if (unlikely(!recv))
		return NULL;
	recv->entry.selector = make_selector(peer, request);
	recv->entry.context = request->context;
	recv->flags = request->flags;
	recv->capacity = request->length;
	recv->parent = NULL;
	if (unlikely(request->flags & IBRES_DEVICE_BUFFER))
		recv->staging = (struct ibres_staging){};
	/* In words, for the reason that ibres_completion_copy() gives. */
	recv->iov[0].iov_base = request->iov[0].iov_base;
	recv->iov[0].iov_len = request->iov[0].iov_len;
	for (size_t i = 1; i < request->iov_count; i++)
		recv->iov[i] = request->iov[i];
	return recv;
}

/* Fails a posted receive. A buffer with slices completes after the last one. */
static void unpost_recv(struct ibres_match_context *match_context,
			struct ibres_recv *recv, int error)
{
	ibres_match_remove(get_posted_queue(match_context, recv), &recv->entry);
	recv->is_retired = true;
	recv->error = error;
	if (!(recv->flags & FI_MULTI_RECV) || !recv->slice_count)
		complete_unmatched(match_context, recv);
}

static IBRES_OUTLINE int
post_multi_recv(struct ibres_match_context *match_context,
		struct ibres_recv *buffer, struct ibres_match_queue *unexpected)
{
	struct ibres_match_entry *entry;
	struct ibres_recv *slice;
	bool is_full = false;
	int ret = 0;

	buffer->min_capacity = match_context->min_multi_recv;
	buffer->is_retired = false;
	buffer->slice_count = 0;
	buffer->error = 0;
	ibres_match_append(get_posted_queue(match_context, buffer),
			   &buffer->entry);
	while (!is_full && (entry = ibres_match_find(
				    unexpected, &buffer->entry.selector))) {
		slice = allocate_slice(
			match_context, buffer,
			ibres_unexpected_msg_of(entry)->envelope.length);
		if (!slice) {
			/* If it stayed posted, later messages would overtake
			 * this one. */
			unpost_recv(match_context, buffer, FI_ENOMEM);
			break;
		}
		/* The last message may free the buffer. */
		is_full = buffer->is_retired;
		ibres_match_remove(unexpected, entry);
		ret |= ibres_unexpected_deliver(ibres_unexpected_msg_of(entry),
						slice);
	}
	return ret;
}

int ibres_post_recv(struct ibres_match_context *match_context,
		    struct ibres_peer *peer,
		    const struct ibres_msg_request *request)
{
	enum ibres_msg_kind kind = ibres_get_msg_kind(request->flags);
	struct ibres_match_queue *unexpected = &match_context->unexpected[kind];
	struct ibres_recv *recv = allocate_recv(match_context, peer, request);
	struct ibres_match_entry *entry;

	if (unlikely(!recv))
		return -FI_ENOMEM;
	if (unlikely(request->flags & FI_MULTI_RECV))
		return post_multi_recv(match_context, recv, unexpected);
	entry = ibres_match_find(unexpected, &recv->entry.selector);
	if (likely(!entry)) {
		ibres_match_append(&match_context->posted[kind], &recv->entry);
		return 0;
	}
	ibres_match_remove(unexpected, entry);
	return ibres_unexpected_deliver(ibres_unexpected_msg_of(entry), recv);
}

int ibres_post_recv_fast(struct ibres_match_context *match_context,
			 struct ibres_peer *peer,
			 const struct ibres_msg_request *request)
{
	enum ibres_msg_kind kind = ibres_get_msg_kind(request->flags);

	if (unlikely(
		    request->flags & FI_MULTI_RECV ||
		    !TAILQ_EMPTY(&match_context->unexpected[kind].entries) ||
		    !ibres_free_list_has_entry(&match_context->recv_free_list)))
		return IBRES_USE_SLOW_PATH;
	ibres_match_append(&match_context->posted[kind],
			   &allocate_recv(match_context, peer, request)->entry);
	return 0;
}

static void report_peek(struct ibres_match_context *match_context,
			struct ibres_match_entry *entry,
			const struct ibres_msg_request *request)
{
	struct ibres_completion completion = {
		.entry.op_context = request->context,
		.entry.flags = FI_RECV | FI_TAGGED,
		.entry.tag = request->tag,
		.source = FI_ADDR_NOTAVAIL,
		.error = FI_ENOMSG,
	};

	if (entry) {
		const struct ibres_envelope *envelope =
			&ibres_unexpected_msg_of(entry)->envelope;

		fill_completion(&completion, envelope);
		completion.source = ibres_peer_get_source_addr(envelope->peer);
	}
	/* A peek moves no data, so counters leave it out. */
	ibres_write_completion(match_context->completion_target.queue,
			       &completion);
}

IBRES_OUTLINE int ibres_peek_or_claim(struct ibres_match_context *match_context,
				      struct ibres_peer *peer,
				      const struct ibres_msg_request *request)
{
	struct ibres_selector selector = make_selector(peer, request);
	struct ibres_match_queue *unexpected =
		&match_context->unexpected[IBRES_TAGGED];
	bool is_peek = request->flags & FI_PEEK;
	/* A claim by context alone: Open MPI 4 does not repeat the source. */
	struct ibres_match_entry *entry =
		is_peek ? ibres_match_find(unexpected, &selector) :
			  ibres_match_find_context(&match_context->claimed,
						   request->context);
	struct ibres_recv *recv;

	if (is_peek && !(entry && request->flags & FI_DISCARD)) {
		report_peek(match_context, entry, request);
		if (entry && request->flags & FI_CLAIM) {
			ibres_match_remove(unexpected, entry);
			entry->context = request->context;
			ibres_match_append(&match_context->claimed, entry);
		}
		return 0;
	}
	if (!entry)
		return -FI_EINVAL;
	recv = allocate_recv(match_context, peer, request);
	if (!recv)
		return -FI_ENOMEM;
	ibres_match_remove(is_peek ? unexpected : &match_context->claimed,
			   entry);
	return ibres_unexpected_deliver(ibres_unexpected_msg_of(entry), recv);
}

bool ibres_cancel_recv(struct ibres_match_context *match_context, void *context)
{
	for (int kind = 0; kind < IBRES_MSG_KIND_COUNT; kind++) {
		struct ibres_match_entry *entry = ibres_match_find_context(
			&match_context->posted[kind], context);

		if (entry) {
			unpost_recv(match_context, ibres_recv_of(entry),
				    FI_ECANCELED);
			return true;
		}
	}
	return false;
}

void ibres_msg_fail_directed_recvs(struct ibres_peer *peer, int error)
{
	struct ibres_match_context *match_context = peer->worker->match_context;
	struct ibres_match_entry *entry;

	for (int kind = 0; kind < IBRES_MSG_KIND_COUNT; kind++) {
		if (error == ESHUTDOWN && kind != IBRES_COLLECTIVE)
			continue;
		while ((entry = ibres_match_find_source(
				&match_context->posted[kind],
				ibres_peer_get_incarnation(peer))))
			unpost_recv(match_context, ibres_recv_of(entry), error);
	}
}

void ibres_match_context_init(struct ibres_match_context *match_context)
{
	*match_context = (struct ibres_match_context){
		.min_multi_recv = DEFAULT_MIN_MULTI_RECV};
	for (size_t i = 0; i < ARRAY_SIZE(match_context->posted); i++) {
		ibres_match_init(&match_context->posted[i],
				 IBRES_MATCH_RECEIVES);
		ibres_match_init(&match_context->unexpected[i],
				 IBRES_MATCH_MESSAGES);
	}
	ibres_match_init(&match_context->claimed, IBRES_MATCH_MESSAGES);
	ibres_hash_table_init(&match_context->senders);
	ibres_free_list_init(&match_context->recv_free_list,
			     sizeof(struct ibres_recv), RETAINED_RECV_COUNT);
}

void ibres_match_context_cleanup(struct ibres_match_context *match_context)
{
	struct ibres_match_entry *entry;

	match_context->completion_target = (struct ibres_completion_target){};
	match_context->collective_queue = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(match_context->posted); i++) {
		while ((entry = TAILQ_FIRST(&match_context->posted[i].entries)))
			unpost_recv(match_context, ibres_recv_of(entry),
				    FI_ECANCELED);
		ibres_match_cleanup(&match_context->posted[i]);
		ibres_match_cleanup(&match_context->unexpected[i]);
	}
	ibres_match_cleanup(&match_context->claimed);
	ibres_hash_table_cleanup(&match_context->senders);
	ibres_free_list_cleanup(&match_context->recv_free_list);
}
