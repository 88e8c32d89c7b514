/* The general paths of sends and receives, tagged or not. */
#include "post.h"
#include "hmem.h"

#define COMPLETION_LEVELS                                                      \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)
#define SEND_FLAGS                                                             \
	(IBRES_TX_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_FENCE | FI_SEND)
/* MPI libraries pass flags to receives that do not apply to them. */
#define RECV_FLAGS                                                             \
	(IBRES_RX_FLAGS | FI_MORE | FI_REMOTE_CQ_DATA | COMPLETION_LEVELS |    \
	 FI_RECV)
#define PEEK_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)

/* Fills in the buffer's part of a request, and returns whether it is valid. */
static inline bool set_buffer(struct ibres_msg_request *request,
			      const struct iovec *iov, size_t count,
			      size_t limit)
{
	static const struct iovec empty;

	if (unlikely(count > limit || (count && !iov)))
		return false;
	request->iov = count ? iov : &empty;
	request->iov_count = MAX(count, 1);
	request->length = 0;
	for (size_t i = 0; i < count; i++) {
		if (unlikely(!iov[i].iov_base && iov[i].iov_len) ||
		    ckd_add(&request->length, request->length, iov[i].iov_len))
			return false;
		if (unlikely(ibres_is_device_pointer(iov[i].iov_base)) &&
		    iov[i].iov_len)
			request->flags |= IBRES_DEVICE_BUFFER;
	}
	return true;
}

/* A deferred or refused operation may be waiting for an ack. */
IBRES_OUTLINE int ibres_handle_post_result(struct ibres_progress_handle *handle,
					   int ret, bool may_coalesce)
{
	if (ret == IBRES_DEFERRED) {
		ibres_progress_start_deferred(handle, !may_coalesce);
		return 0;
	}
	if (ret == -FI_EAGAIN)
		ibres_progress_poll(handle);
	return ret;
}

IBRES_OUTLINE IBRES_FLATTEN ssize_t
ibres_ep_send(struct fid_ep *fid, const struct iovec *iov, size_t count,
	      fi_addr_t dest, struct ibres_msg_request *request)
{
	struct ibres_context *context = ibres_context_of(&fid->fid);
	struct ibres_peer *peer;
	int ret;

	if (unlikely(!(context->caps & FI_SEND)))
		return ibres_get_caps_error(context);
	if (unlikely(!set_buffer(request, iov, count, IBRES_MAX_SEGMENTS)))
		return -FI_EINVAL;
	if (unlikely(request->length > (request->flags & FI_INJECT ?
						context->inject_size :
						IBRES_MAX_MSG_SIZE)))
		return -FI_EMSGSIZE;
	ibres_progress_lock(&context->handle);
	ret = ibres_ep_get_peer(context->ep, dest, &peer);
	if (likely(!ret))
		ret = ibres_post_send(&context->ep->entry.worker, peer,
				      request);
	if (unlikely(ret))
		ret = ibres_handle_post_result(&context->handle, ret, true);
	ibres_progress_unlock(&context->handle);
	return ret;
}

/* Whether src_addr counts in a receive whose flags has FI_MSG or FI_TAGGED. */
static inline bool is_directed(uint64_t caps, uint64_t flags)
{
	if (caps & FI_DIRECTED_RECV)
		return true;
	if (caps & IBRES_FI_TAGGED_DIRECTED_RECV)
		return flags & FI_TAGGED;
	return caps & IBRES_FI_EXACT_DIRECTED_RECV;
}

/* Leaves *peer NULL if the receive takes any source. */
static inline int resolve_source(const struct ibres_context *context,
				 fi_addr_t source, uint64_t flags,
				 struct ibres_peer **peer)
{
	/* A claimed message is identified by its context only. */
	if (!is_directed(context->caps, flags) ||
	    (flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM)
		return 0;
	if (source == FI_ADDR_UNSPEC)
		return context->caps & IBRES_FI_EXACT_DIRECTED_RECV ?
			       -FI_EINVAL :
			       0;
	*peer = ibres_get_current_peer(context, source);
	if (likely(*peer))
		return 0;
	return context->ep ?
		       ibres_ep_resolve(context->ep, source, FI_RECV, peer) :
		       -FI_EOPBADSTATE;
}

IBRES_OUTLINE IBRES_FLATTEN ssize_t
ibres_ep_recv(struct fid_ep *fid, const struct iovec *iov, size_t count,
	      fi_addr_t source, struct ibres_msg_request *request)
{
	struct ibres_context *context = ibres_context_of(&fid->fid);
	struct ibres_peer *peer = NULL;
	int ret;

	if (unlikely(!(context->caps & FI_RECV)))
		return ibres_get_caps_error(context);
	if (unlikely(!set_buffer(request, iov, count, IBRES_IOV_LIMIT) ||
		     (count > 1 && request->flags & FI_MULTI_RECV)))
		return -FI_EINVAL;
	request->flags |= context->rx_forced_flags;
	ibres_progress_lock(&context->handle);
	ret = resolve_source(context, source, request->flags, &peer);
	if (likely(!ret))
		ret = unlikely(request->flags & PEEK_FLAGS) ?
			      ibres_peek_or_claim(context->match_context, peer,
						  request) :
			      ibres_post_recv(context->match_context, peer,
					      request);
	if (unlikely(ret))
		ret = ibres_handle_post_result(&context->handle, ret, false);
	else if (request->length > IBRES_LARGE_RECV_SIZE)
		ibres_progress_shorten_tick(&context->domain->progress);
	ibres_progress_unlock(&context->handle);
	return ret;
}

IBRES_OUTLINE ssize_t
ibres_finish_deferred_send(struct ibres_progress_group *group)
{
	ibres_handle_post_result(&ibres_progress_of_biased(group)->handle,
				 IBRES_DEFERRED, true);
	ibres_lock_release_bias(&group->lock);
	return 0;
}

IBRES_OUTLINE IBRES_FLATTEN ssize_t ibres_send_buffer(
	struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t dest,
	uint64_t flags, uint64_t tag, uint64_t data, void *context)
{
	flags &= FI_MSG | FI_TAGGED | FI_REMOTE_CQ_DATA;
	return send_buffer(fid, buffer, length, dest,
			   flags | ibres_get_default_tx_flags(fid), tag, data,
			   context);
}

ssize_t ibres_send_msg(struct fid_ep *fid, const struct fi_msg_tagged *msg,
		       uint64_t flags, uint64_t kind)
{
	if (flags & ~(SEND_FLAGS | kind))
		return -FI_EBADFLAGS;
	return send_iov(fid, msg->msg_iov, msg->iov_count, msg->addr,
			flags | kind |
				ibres_context_of(&fid->fid)->tx_forced_flags,
			msg->tag, flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
			msg->context);
}

ssize_t ibres_recv_msg(struct fid_ep *fid, const struct fi_msg_tagged *msg,
		       uint64_t flags, uint64_t kind)
{
	uint64_t peek_flags = flags & PEEK_FLAGS;
	/* A peek or a discard needs no buffer. */
	bool needs_buffer = !peek_flags || peek_flags == FI_CLAIM;

	if (flags & ~(RECV_FLAGS | kind |
		      (kind == FI_TAGGED ? PEEK_FLAGS : 0)) ||
	    peek_flags == FI_DISCARD || (peek_flags && flags & FI_MULTI_RECV))
		return -FI_EBADFLAGS;
	if (peek_flags & FI_CLAIM && !msg->context)
		return -FI_EINVAL;
	return ibres_ep_recv(
		fid, msg->msg_iov, needs_buffer ? msg->iov_count : 0, msg->addr,
		&(struct ibres_msg_request){
			.flags = flags | kind |
				 (peek_flags & FI_PEEK ? FI_COMPLETION : 0),
			.tag = msg->tag,
			.ignore = msg->ignore,
			.context = msg->context,
		});
}

static enum ibres_fast_recv
select_fast_recv(const struct ibres_context *context, uint64_t kind)
{
	if (!(context->caps & FI_RECV) ||
	    get_default_recv_flags(context, kind) & FI_MULTI_RECV)
		return 0;
	if (!is_directed(context->caps, kind))
		return IBRES_FAST_ANY_SOURCE;
	return context->caps & IBRES_FI_EXACT_DIRECTED_RECV ?
		       IBRES_FAST_DIRECTED :
		       IBRES_FAST_DIRECTED | IBRES_FAST_ANY_SOURCE;
}

void ibres_select_msg_ops(struct ibres_context *context)
{
	/* Separate tables keep the flags of a plain inject constant. */
	bool has_levels = get_inject_levels(&context->fid);

	context->fid.msg =
		has_levels ? ibres_msg_ops_with_levels : ibres_msg_ops;
	context->fid.tagged =
		has_levels ? ibres_tagged_ops_with_levels : ibres_tagged_ops;
	if (context->domain->hmem_mode) {
		context->fid.msg = ibres_hmem_msg_ops;
		context->fid.tagged = ibres_hmem_tagged_ops;
	}
	context->fast_recv_flags = context->rx_flags | context->rx_forced_flags;
	context->fast_recv[false] = select_fast_recv(context, FI_MSG);
	context->fast_recv[true] = select_fast_recv(context, FI_TAGGED);
}
