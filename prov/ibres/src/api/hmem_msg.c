/*
 * Sends and receives in a domain with FI_HMEM. They have tables of their own,
 * so that other domains' fast paths never read a descriptor. Host buffers take
 * those fast paths from here.
 */
#include "hmem.h"
#include "post.h"

static bool is_host_buffer(struct fid_ep *fid, const void *desc)
{
	return !ibres_may_be_device_memory(ibres_context_of(&fid->fid)->domain,
					   desc);
}

/* Replaces msg's list with a resolved copy in iov, unless it is invalid. */
static int resolve_message(struct fid_ep *fid, struct fi_msg_tagged *msg,
			   struct iovec iov[static IBRES_MAX_SEGMENTS])
{
	if (!msg->msg_iov || msg->iov_count > IBRES_MAX_SEGMENTS)
		return 0;
	msg->msg_iov = memcpy(iov, msg->msg_iov, msg->iov_count * sizeof(*iov));
	return ibres_hmem_resolve(ibres_context_of(&fid->fid)->domain, iov,
				  msg->desc, msg->iov_count);
}

/* Here and below, flags or kind has FI_MSG or FI_TAGGED. */
static ssize_t post_send(struct fid_ep *fid, struct fi_msg_tagged msg,
			 uint64_t flags)
{
	struct iovec iov[IBRES_MAX_SEGMENTS];

	return resolve_message(fid, &msg, iov) ?:
		       send_iov(fid, msg.msg_iov, msg.iov_count, msg.addr,
				flags, msg.tag, msg.data, msg.context);
}

static ssize_t post_recv(struct fid_ep *fid, struct fi_msg_tagged msg,
			 uint64_t kind)
{
	struct iovec iov[IBRES_MAX_SEGMENTS];

	return resolve_message(fid, &msg, iov) ?:
		       recv_iov(fid, msg.msg_iov, msg.iov_count, msg.addr, kind,
				msg.tag, msg.ignore, msg.context);
}

static ssize_t send_message(struct fid_ep *fid, struct fi_msg_tagged msg,
			    uint64_t flags, uint64_t kind)
{
	struct iovec iov[IBRES_MAX_SEGMENTS];

	return resolve_message(fid, &msg, iov) ?:
		       ibres_send_msg(fid, &msg, flags, kind);
}

static ssize_t recv_message(struct fid_ep *fid, struct fi_msg_tagged msg,
			    uint64_t flags, uint64_t kind)
{
	struct iovec iov[IBRES_MAX_SEGMENTS];

	/* These ignore the list, so it may be uninitialized. */
	if (flags & (FI_PEEK | FI_DISCARD))
		msg.msg_iov = NULL;
	return resolve_message(fid, &msg, iov) ?:
		       ibres_recv_msg(fid, &msg, flags, kind);
}

static IBRES_OUTLINE ssize_t send_one(struct fid_ep *fid, const void *buffer,
				      size_t length, void *desc, fi_addr_t dest,
				      uint64_t flags, uint64_t tag,
				      uint64_t data, void *context)
{
	struct iovec iov = {(void *) buffer, length};

	return post_send(fid,
			 (struct fi_msg_tagged){&iov, &desc, 1, dest, tag, 0,
						context, data},
			 flags);
}

static inline ssize_t send_any_buffer(struct fid_ep *fid, const void *buffer,
				      size_t length, void *desc, fi_addr_t dest,
				      uint64_t flags, uint64_t tag,
				      uint64_t data, void *context)
{
	if (likely(is_host_buffer(fid, desc)))
		return ibres_send_buffer(fid, buffer, length, dest, flags, tag,
					 data, context);
	return send_one(fid, buffer, length, desc, dest,
			flags | ibres_get_default_tx_flags(fid), tag, data,
			context);
}

/* An inject has no descriptor, so only a query finds its device buffer. */
static inline ssize_t inject_any_buffer(struct fid_ep *fid, const void *buffer,
					size_t length, fi_addr_t dest,
					uint64_t flags, uint64_t tag,
					uint64_t data)
{
	if (likely(is_host_buffer(fid, NULL) && !get_inject_levels(fid)))
		return inject(fid, buffer, length, dest, flags, tag, data);
	return send_one(fid, buffer, length, NULL, dest,
			flags | FI_INJECT | get_inject_levels(fid), tag, data,
			NULL);
}

/* fi_tagged(3). */

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov,
			    void **desc, size_t count, fi_addr_t source,
			    uint64_t tag, uint64_t ignore, void *context)
{
	return post_recv(fid,
			 (struct fi_msg_tagged){iov, desc, count, source, tag,
						ignore, context, 0},
			 FI_TAGGED);
}

static ssize_t tagged_recv(struct fid_ep *fid, void *buffer, size_t length,
			   void *desc, fi_addr_t source, uint64_t tag,
			   uint64_t ignore, void *context)
{
	if (likely(is_host_buffer(fid, desc)))
		return ibres_tagged_ops->recv(fid, buffer, length, desc, source,
					      tag, ignore, context);
	return tagged_recvv(fid, &(struct iovec){buffer, length},
			    &(void *){desc}, 1, source, tag, ignore, context);
}

static ssize_t tagged_recvmsg(struct fid_ep *fid,
			      const struct fi_msg_tagged *msg, uint64_t flags)
{
	return msg ? recv_message(fid, *msg, flags, FI_TAGGED) : -FI_EINVAL;
}

static ssize_t tagged_send(struct fid_ep *fid, const void *buffer,
			   size_t length, void *desc, fi_addr_t dest,
			   uint64_t tag, void *context)
{
	return send_any_buffer(fid, buffer, length, desc, dest, FI_TAGGED, tag,
			       0, context);
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov,
			    void **desc, size_t count, fi_addr_t dest,
			    uint64_t tag, void *context)
{
	return post_send(fid,
			 (struct fi_msg_tagged){iov, desc, count, dest, tag, 0,
						context, 0},
			 FI_TAGGED | ibres_get_default_tx_flags(fid));
}

static ssize_t tagged_sendmsg(struct fid_ep *fid,
			      const struct fi_msg_tagged *msg, uint64_t flags)
{
	return msg ? send_message(fid, *msg, flags, FI_TAGGED) : -FI_EINVAL;
}

static ssize_t tagged_senddata(struct fid_ep *fid, const void *buffer,
			       size_t length, void *desc, uint64_t data,
			       fi_addr_t dest, uint64_t tag, void *context)
{
	return send_any_buffer(fid, buffer, length, desc, dest,
			       FI_TAGGED | FI_REMOTE_CQ_DATA, tag, data,
			       context);
}

static IBRES_FLATTEN ssize_t tagged_inject(struct fid_ep *fid,
					   const void *buffer, size_t length,
					   fi_addr_t dest, uint64_t tag)
{
	return inject_any_buffer(fid, buffer, length, dest, FI_TAGGED, tag, 0);
}

static IBRES_FLATTEN ssize_t tagged_injectdata(struct fid_ep *fid,
					       const void *buffer,
					       size_t length, uint64_t data,
					       fi_addr_t dest, uint64_t tag)
{
	return inject_any_buffer(fid, buffer, length, dest,
				 FI_TAGGED | FI_REMOTE_CQ_DATA, tag, data);
}

IBRES_DEFINE_OPS(struct fi_ops_tagged, ibres_hmem_tagged_ops) = {{
	IBRES_COMMON_MSG_OPS(tagged),
	.inject = tagged_inject,
	.injectdata = tagged_injectdata,
}};

/* fi_msg(3). */

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov,
			 void **desc, size_t count, fi_addr_t source,
			 void *context)
{
	return post_recv(fid,
			 (struct fi_msg_tagged){iov, desc, count, source, 0, 0,
						context, 0},
			 FI_MSG);
}

static ssize_t msg_recv(struct fid_ep *fid, void *buffer, size_t length,
			void *desc, fi_addr_t source, void *context)
{
	if (likely(is_host_buffer(fid, desc)))
		return ibres_msg_ops->recv(fid, buffer, length, desc, source,
					   context);
	return msg_recvv(fid, &(struct iovec){buffer, length}, &(void *){desc},
			 1, source, context);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg,
			   uint64_t flags)
{
	return msg ? recv_message(fid, convert_to_tagged(msg), flags, FI_MSG) :
		     -FI_EINVAL;
}

static ssize_t msg_send(struct fid_ep *fid, const void *buffer, size_t length,
			void *desc, fi_addr_t dest, void *context)
{
	return send_any_buffer(fid, buffer, length, desc, dest, FI_MSG, 0, 0,
			       context);
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *iov,
			 void **desc, size_t count, fi_addr_t dest,
			 void *context)
{
	return post_send(fid,
			 (struct fi_msg_tagged){iov, desc, count, dest, 0, 0,
						context, 0},
			 FI_MSG | ibres_get_default_tx_flags(fid));
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *msg,
			   uint64_t flags)
{
	return msg ? send_message(fid, convert_to_tagged(msg), flags, FI_MSG) :
		     -FI_EINVAL;
}

static ssize_t msg_senddata(struct fid_ep *fid, const void *buffer,
			    size_t length, void *desc, uint64_t data,
			    fi_addr_t dest, void *context)
{
	return send_any_buffer(fid, buffer, length, desc, dest,
			       FI_MSG | FI_REMOTE_CQ_DATA, 0, data, context);
}

static IBRES_FLATTEN ssize_t msg_inject(struct fid_ep *fid, const void *buffer,
					size_t length, fi_addr_t dest)
{
	return inject_any_buffer(fid, buffer, length, dest, FI_MSG, 0, 0);
}

static ssize_t msg_injectdata(struct fid_ep *fid, const void *buffer,
			      size_t length, uint64_t data, fi_addr_t dest)
{
	return inject_any_buffer(fid, buffer, length, dest,
				 FI_MSG | FI_REMOTE_CQ_DATA, 0, data);
}

IBRES_DEFINE_OPS(struct fi_ops_msg, ibres_hmem_msg_ops) = {{
	IBRES_COMMON_MSG_OPS(msg),
	.inject = msg_inject,
	.injectdata = msg_injectdata,
}};
