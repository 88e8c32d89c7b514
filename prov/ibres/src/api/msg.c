/* fi_msg(3). */
#include "post.h"

static IBRES_FLATTEN ssize_t msg_recv(struct fid_ep *fid, void *buffer,
				      size_t length, void *desc,
				      fi_addr_t source, void *context)
{
	if (likely(try_recv_fast(fid, buffer, length, source, FI_MSG, 0, 0,
				 context)))
		return 0;
	return recv_iov(fid, &(struct iovec){buffer, length}, 1, source, FI_MSG,
			0, 0, context);
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov,
			 void **desc, size_t count, fi_addr_t source,
			 void *context)
{
	return recv_iov(fid, iov, count, source, FI_MSG, 0, 0, context);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg,
			   uint64_t flags)
{
	struct fi_msg_tagged tagged;

	if (!msg)
		return -FI_EINVAL;
	tagged = convert_to_tagged(msg);
	return ibres_recv_msg(fid, &tagged, flags, FI_MSG);
}

static ssize_t msg_send(struct fid_ep *fid, const void *buffer, size_t length,
			void *desc, fi_addr_t dest, void *context)
{
	return ibres_send_buffer(fid, buffer, length, dest, FI_MSG, 0, 0,
				 context);
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *iov,
			 void **desc, size_t count, fi_addr_t dest,
			 void *context)
{
	return send_iov(fid, iov, count, dest,
			FI_MSG | ibres_get_default_tx_flags(fid), 0, 0,
			context);
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *msg,
			   uint64_t flags)
{
	struct fi_msg_tagged tagged;

	if (!msg)
		return -FI_EINVAL;
	tagged = convert_to_tagged(msg);
	return ibres_send_msg(fid, &tagged, flags, FI_MSG);
}

static IBRES_FLATTEN ssize_t msg_inject(struct fid_ep *fid, const void *buffer,
					size_t length, fi_addr_t dest)
{
	return inject(fid, buffer, length, dest, FI_MSG, 0, 0);
}

static ssize_t msg_senddata(struct fid_ep *fid, const void *buffer,
			    size_t length, void *desc, uint64_t data,
			    fi_addr_t dest, void *context)
{
	return ibres_send_buffer(fid, buffer, length, dest,
				 FI_MSG | FI_REMOTE_CQ_DATA, 0, data, context);
}

static ssize_t msg_injectdata(struct fid_ep *fid, const void *buffer,
			      size_t length, uint64_t data, fi_addr_t dest)
{
	return inject(fid, buffer, length, dest, FI_MSG | FI_REMOTE_CQ_DATA, 0,
		      data);
}

static IBRES_FLATTEN ssize_t msg_inject_with_levels(struct fid_ep *fid,
						    const void *buffer,
						    size_t length,
						    fi_addr_t dest)
{
	return inject(fid, buffer, length, dest,
		      FI_MSG | get_inject_levels(fid), 0, 0);
}

static ssize_t msg_injectdata_with_levels(struct fid_ep *fid,
					  const void *buffer, size_t length,
					  uint64_t data, fi_addr_t dest)
{
	return inject(fid, buffer, length, dest,
		      FI_MSG | FI_REMOTE_CQ_DATA | get_inject_levels(fid), 0,
		      data);
}

IBRES_DEFINE_OPS(struct fi_ops_msg, ibres_msg_ops) = {{
	IBRES_COMMON_MSG_OPS(msg),
	.inject = msg_inject,
	.injectdata = msg_injectdata,
}};

IBRES_DEFINE_OPS(struct fi_ops_msg, ibres_msg_ops_with_levels) = {{
	IBRES_COMMON_MSG_OPS(msg),
	.inject = msg_inject_with_levels,
	.injectdata = msg_injectdata_with_levels,
}};
