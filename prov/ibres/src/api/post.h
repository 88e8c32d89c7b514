/*
 * What the tagged and untagged calls share. The fast paths are inline, so that
 * each call's constant flags are folded into its own copy.
 */
#ifndef IBRES_API_POST_H
#define IBRES_API_POST_H

#include "ep.h"

/* The op_flags that change when an inject counts as complete. */
#define IBRES_INJECT_LEVELS (IBRES_ACK_LEVELS | FI_MATCH_COMPLETE)

/* A longer receive may need the progress thread, so it shortens the tick. */
#define IBRES_LARGE_RECV_SIZE (64 << 10)

/* post.c. In flags and kind, FI_MSG or FI_TAGGED selects the family. */

ssize_t ibres_ep_send(struct fid_ep *fid, const struct iovec *iov, size_t count,
		      fi_addr_t dest, struct ibres_msg_request *request);
ssize_t ibres_ep_recv(struct fid_ep *fid, const struct iovec *iov, size_t count,
		      fi_addr_t source, struct ibres_msg_request *request);
ssize_t ibres_finish_deferred_send(struct ibres_progress_group *group);
ssize_t ibres_send_buffer(struct fid_ep *fid, const void *buffer, size_t length,
			  fi_addr_t dest, uint64_t flags, uint64_t tag,
			  uint64_t data, void *context);
ssize_t ibres_send_msg(struct fid_ep *fid, const struct fi_msg_tagged *msg,
		       uint64_t flags, uint64_t kind);
ssize_t ibres_recv_msg(struct fid_ep *fid, const struct fi_msg_tagged *msg,
		       uint64_t flags, uint64_t kind);

static inline struct fi_msg_tagged convert_to_tagged(const struct fi_msg *msg)
{
	return (struct fi_msg_tagged) {
		.msg_iov = msg->msg_iov,
		.desc = msg->desc,
		.iov_count = msg->iov_count,
		.addr = msg->addr,
		.context = msg->context,
		.data = msg->data,
	};
}

static inline ssize_t send_iov(struct fid_ep *fid, const struct iovec *iov,
			       size_t count, fi_addr_t dest, uint64_t flags,
			       uint64_t tag, uint64_t data, void *context)
{
	return ibres_ep_send(fid, iov, count, dest,
			     &(struct ibres_msg_request) {.flags = flags,
							  .tag = tag,
							  .data = data,
							  .context = context});
}

/* Tries the fast path first. */
static inline ssize_t send_buffer(struct fid_ep *fid, const void *buffer,
				  size_t length, fi_addr_t dest, uint64_t flags,
				  uint64_t tag, uint64_t data, void *context)
{
	const struct ibres_context *tx_context = ibres_context_of(&fid->fid);
	struct ibres_progress_group *group =
		ibres_progress_get_group(&tx_context->handle);
	struct ibres_msg_request request = {
		.iov = &(struct iovec) {(void *) buffer, length},
		.length = length,
		.flags = flags,
		.tag = tag,
		.data = data,
		.context = context,
	};
	struct ibres_peer *peer;
	int ret = IBRES_USE_SLOW_PATH;

	if (likely(ibres_lock_try_bias(&group->lock) &&
		   tx_context->caps & FI_SEND && buffer &&
		   (peer = ibres_get_fast_peer(tx_context, dest))))
		ret = ibres_post_send_fast(peer, &request);
	if (unlikely(ret == IBRES_DEFERRED))
		return ibres_finish_deferred_send(group);
	ibres_lock_release_bias(&group->lock);
	if (likely(!ret))
		return 0;
	return send_iov(fid, &(struct iovec) {(void *) buffer, length}, 1, dest,
			flags, tag, data, context);
}

static inline ssize_t inject(struct fid_ep *fid, const void *buffer,
			     size_t length, fi_addr_t dest, uint64_t flags,
			     uint64_t tag, uint64_t data)
{
	return send_buffer(fid, buffer, length, dest, flags | FI_INJECT, tag,
			   data, NULL);
}

static inline uint64_t get_inject_levels(struct fid_ep *fid)
{
	return ibres_context_of(&fid->fid)->tx_flags & IBRES_INJECT_LEVELS;
}

static inline uint64_t
get_default_recv_flags(const struct ibres_context *context, uint64_t kind)
{
	bool allows_multi =
		kind == FI_MSG || context->caps & IBRES_FI_TAGGED_MULTI_RECV;

	return kind | ((context->rx_flags | context->rx_forced_flags) &
		       (allows_multi ? IBRES_RX_FLAGS : FI_COMPLETION));
}

static inline ssize_t recv_iov(struct fid_ep *fid, const struct iovec *iov,
			       size_t count, fi_addr_t source, uint64_t kind,
			       uint64_t tag, uint64_t ignore, void *context)
{
	return ibres_ep_recv(fid, iov, count, source,
			     &(struct ibres_msg_request) {
				     .flags = get_default_recv_flags(
					     ibres_context_of(&fid->fid), kind),
				     .tag = tag,
				     .ignore = ignore,
				     .context = context,
			     });
}

/* Returns false if the receive must take the slow path. */
static inline bool find_fast_source(const struct ibres_context *context,
				    fi_addr_t source, uint64_t kind,
				    struct ibres_peer **peer)
{
	enum ibres_fast_recv allowed = context->fast_recv[kind == FI_TAGGED];

	if (source == FI_ADDR_UNSPEC || !(allowed & IBRES_FAST_DIRECTED))
		return allowed & IBRES_FAST_ANY_SOURCE;
	*peer = ibres_get_current_peer(context, source);
	return *peer;
}

/* Returns false, having changed nothing, if the fast path does not apply. */
static inline bool try_recv_fast(struct fid_ep *fid, void *buffer,
				 size_t length, fi_addr_t source, uint64_t kind,
				 uint64_t tag, uint64_t ignore,
				 void *op_context)
{
	struct ibres_context *context = ibres_context_of(&fid->fid);
	struct ibres_progress_group *group =
		ibres_progress_get_group(&context->handle);
	struct ibres_peer *peer = NULL;
	bool is_posted =
		ibres_lock_try_bias(&group->lock) && buffer &&
		length <= IBRES_LARGE_RECV_SIZE &&
		find_fast_source(context, source, kind, &peer) &&
		!ibres_post_recv_fast(
			context->match_context, peer,
			&(struct ibres_msg_request) {
				.iov = &(struct iovec) {buffer, length},
				.iov_count = 1,
				.length = length,
				.flags = kind | (context->fast_recv_flags &
						 FI_COMPLETION),
				.tag = tag,
				.ignore = ignore,
				.context = op_context,
			});

	ibres_lock_release_bias(&group->lock);
	return is_posted;
}

/* The calls that do not depend on the context's op_flags. */
#define IBRES_COMMON_MSG_OPS(kind)                                             \
	.recv = kind##_recv, .recvv = kind##_recvv, .recvmsg = kind##_recvmsg, \
	.send = kind##_send, .sendv = kind##_sendv, .sendmsg = kind##_sendmsg, \
	.senddata = kind##_senddata

/* msg.c and tagged.c */
extern struct fi_ops_msg *const ibres_msg_ops, *const ibres_msg_ops_with_levels;
extern struct fi_ops_tagged *const ibres_tagged_ops,
	*const ibres_tagged_ops_with_levels;

#endif
