/* fi_tagged(3). */
#include "post.h"

static IBRES_OUTLINE ssize_t tagged_recv_slow(struct fid_ep *fid, void *buffer,
					      size_t length, void *desc,
					      fi_addr_t source, uint64_t tag,
					      uint64_t ignore, void *context)
{
	return recv_iov(fid, &(struct iovec){buffer, length}, 1, source,
			FI_TAGGED, tag, ignore, context);
}

static IBRES_FLATTEN ssize_t tagged_recv(struct fid_ep *fid, void *buffer,
					 size_t length, void *desc,
					 fi_addr_t source, uint64_t tag,
					 uint64_t ignore, void *context)
{
	if (likely(try_recv_fast(fid, buffer, length, source, FI_TAGGED, tag,
				 ignore, context)))
		return 0;
	return tagged_recv_slow(fid, buffer, length, desc, source, tag, ignore,
				context);
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov,
			    void **desc, size_t count, fi_addr_t source,
			    uint64_t tag, uint64_t ignore, void *context)
{
	return recv_iov(fid, iov, count, source, FI_TAGGED, tag, ignore,
			context);
}

static ssize_t tagged_recvmsg(struct fid_ep *fid,
			      const struct fi_msg_tagged *msg, uint64_t flags)
{
	return msg ? ibres_recv_msg(fid, msg, flags, FI_TAGGED) : -FI_EINVAL;
}

static ssize_t tagged_send(struct fid_ep *fid, const void *buffer,
			   size_t length, void *desc, fi_addr_t dest,
			   uint64_t tag, void *context)
{
	return ibres_send_buffer(fid, buffer, length, dest, FI_TAGGED, tag, 0,
				 context);
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov,
			    void **desc, size_t count, fi_addr_t dest,
			    uint64_t tag, void *context)
{
	return send_iov(fid, iov, count, dest,
			FI_TAGGED | ibres_get_default_tx_flags(fid), tag, 0,
			context);
}

static ssize_t tagged_sendmsg(struct fid_ep *fid,
			      const struct fi_msg_tagged *msg, uint64_t flags)
{
	return msg ? ibres_send_msg(fid, msg, flags, FI_TAGGED) : -FI_EINVAL;
}

static IBRES_FLATTEN ssize_t tagged_inject(struct fid_ep *fid,
					   const void *buffer, size_t length,
					   fi_addr_t dest, uint64_t tag)
{
	return inject(fid, buffer, length, dest, FI_TAGGED, tag, 0);
}

static ssize_t tagged_senddata(struct fid_ep *fid, const void *buffer,
			       size_t length, void *desc, uint64_t data,
			       fi_addr_t dest, uint64_t tag, void *context)
{
	return ibres_send_buffer(fid, buffer, length, dest,
				 FI_TAGGED | FI_REMOTE_CQ_DATA, tag, data,
				 context);
}

static IBRES_FLATTEN ssize_t tagged_injectdata(struct fid_ep *fid,
					       const void *buffer,
					       size_t length, uint64_t data,
					       fi_addr_t dest, uint64_t tag)
{
	return inject(fid, buffer, length, dest, FI_TAGGED | FI_REMOTE_CQ_DATA,
		      tag, data);
}

static IBRES_FLATTEN ssize_t tagged_inject_with_levels(struct fid_ep *fid,
						       const void *buffer,
						       size_t length,
						       fi_addr_t dest,
						       uint64_t tag)
{
	return inject(fid, buffer, length, dest,
		      FI_TAGGED | get_inject_levels(fid), tag, 0);
}

static IBRES_FLATTEN ssize_t tagged_injectdata_with_levels(
	struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
	fi_addr_t dest, uint64_t tag)
{
	return inject(fid, buffer, length, dest,
		      FI_TAGGED | FI_REMOTE_CQ_DATA | get_inject_levels(fid),
		      tag, data);
}

IBRES_DEFINE_OPS(struct fi_ops_tagged, ibres_tagged_ops) = {{
	IBRES_COMMON_MSG_OPS(tagged),
	.inject = tagged_inject,
	.injectdata = tagged_injectdata,
}};

IBRES_DEFINE_OPS(struct fi_ops_tagged, ibres_tagged_ops_with_levels) = {{
	IBRES_COMMON_MSG_OPS(tagged),
	.inject = tagged_inject_with_levels,
	.injectdata = tagged_injectdata_with_levels,
}};
