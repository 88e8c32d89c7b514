/* fi_rma(3). A call that is not posted directly builds a struct ibres_rma_op.
 */
#include "ep.h"
#include "hmem.h"
#include "rma/direct.h"
#include <rdma/fi_rma.h>

#define RMA_FLAGS (IBRES_TX_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_FENCE)

int ibres_ep_allocate_rma_op(struct fid_ep *fid, enum ibres_rma_opcode opcode,
			     struct ibres_rma_list_counts counts,
			     uint64_t flags, struct ibres_rma_op **rma_op)
{
	const struct ibres_context *context = ibres_context_of(&fid->fid);

	if (!(context->caps & ibres_rma_opcode_get_class(opcode)))
		return ibres_get_caps_error(context);
	if (flags & ~(RMA_FLAGS | FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE) ||
	    (opcode == IBRES_RMA_READ && flags & FI_REMOTE_CQ_DATA))
		return -FI_EBADFLAGS;
	if (counts.results > IBRES_MAX_SEGMENTS ||
	    counts.segments > IBRES_MAX_SEGMENTS)
		return -FI_EINVAL;
	*rma_op = ibres_rma_op_allocate(
		counts, opcode == IBRES_RMA_READ ? flags & ~FI_INJECT : flags);
	if (!*rma_op)
		return -FI_ENOMEM;
	(*rma_op)->opcode = opcode;
	return 0;
}

static uint64_t get_required_caps(const struct ibres_rma_op *rma_op)
{
	return (ibres_rma_opcode_fetches(rma_op->opcode) ? FI_READ : 0) |
	       (ibres_rma_opcode_modifies(rma_op->opcode, rma_op->op) ?
			FI_WRITE :
			0);
}

ssize_t ibres_ep_post_rma_op(struct fid_ep *fid, fi_addr_t dest,
			     struct ibres_rma_op *rma_op, int error)
{
	struct ibres_ep *ep = ibres_ep_of(&fid->fid);
	struct ibres_progress_handle *handle = &ep->context.handle;
	/* A long operation must start now, to overlap with computation. */
	bool may_coalesce = rma_op->length <= IBRES_MAX_ATOMIC_SIZE;
	struct ibres_peer *peer;
	int ret = get_required_caps(rma_op) & ~ep->context.caps ?
			  -FI_EOPNOTSUPP :
			  error;

	if (!ret && rma_op->length > (rma_op->flags & FI_INJECT &&
						      rma_op->source_length ?
					      ep->context.inject_size :
					      IBRES_MAX_MSG_SIZE))
		ret = -FI_EMSGSIZE;
	if (!ret) {
		ibres_progress_lock(handle);
		ret = ibres_ep_get_peer(ep, dest, &peer);
		if (!ret)
			ret = ibres_rma_op_post(peer, rma_op);
		if (ret)
			ret = ibres_handle_post_result(handle, ret,
						       may_coalesce);
		/* If the reply is late, some thread must wake the target. */
		ibres_progress_shorten_tick(&ep->context.domain->progress);
		ibres_progress_unlock(handle);
	}
	if (ret)
		ibres_rma_op_free(rma_op);
	return ret;
}

/* Returns whether both lists are valid and have the same length. */
static bool fill_lists(struct ibres_rma_op *rma_op, struct iovec *local,
		       const struct fi_msg_rma *msg)
{
	size_t remote_length = 0;

	for (size_t i = 0; i < msg->iov_count; i++) {
		local[i] = msg->msg_iov[i];
		if ((!local[i].iov_base && local[i].iov_len) ||
		    ckd_add(&rma_op->length, rma_op->length, local[i].iov_len))
			return false;
	}
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		const struct fi_rma_iov *remote = &msg->rma_iov[i];

		rma_op->segments[i] = (struct ibres_rma_segment){
			remote->addr, remote->len, remote->key};
		if (ckd_add(&remote_length, remote_length, remote->len))
			return false;
	}
	return remote_length == rma_op->length;
}

/* Leaves invalid arguments to the slow path, which reports them. */
static bool is_direct_candidate(struct fid_ep *fid, bool is_write,
				const struct fi_msg_rma *msg, uint64_t flags)
{
	const struct ibres_context *context = ibres_context_of(&fid->fid);
	uint64_t caps = FI_RMA | (is_write ? FI_WRITE : FI_READ);

	return msg->iov_count == 1 && msg->rma_iov_count == 1 &&
	       !(caps & ~context->caps) &&
	       ibres_direct_is_possible(&ibres_ep_of(&fid->fid)->entry.worker,
					msg->rma_iov->len, flags) &&
	       msg->msg_iov->iov_len == msg->rma_iov->len &&
	       msg->msg_iov->iov_base && !(flags & ~(RMA_FLAGS | caps)) &&
	       (!(flags & FI_INJECT) ||
		(is_write && msg->rma_iov->len <= context->inject_size)) &&
	       !ibres_may_be_device_memory(context->domain,
					   msg->desc ? *msg->desc : NULL);
}

/* Returns false, having posted nothing, if the slow path is needed. */
static bool try_post_direct(struct ibres_ep *ep, bool is_write,
			    const struct fi_msg_rma *msg, uint64_t flags)
{
	struct ibres_progress_handle *handle = &ep->context.handle;
	struct ibres_direct_access access = {
		.buffer = msg->msg_iov->iov_base,
		.segment = {msg->rma_iov->addr, msg->rma_iov->len,
			    msg->rma_iov->key},
		.flags = flags,
		.context = msg->context,
		.is_write = is_write,
	};
	struct ibres_peer *peer;
	int ret = IBRES_USE_SLOW_PATH;

	ibres_progress_lock(handle);
	while (!ibres_ep_get_peer(ep, msg->addr, &peer) &&
	       (ret = ibres_direct_post(peer, &access)) == -FI_EAGAIN)
		ibres_progress_poll(handle);
	ibres_progress_unlock(handle);
	return !ret;
}

static ssize_t post_rma_op(struct fid_ep *fid, enum ibres_rma_opcode opcode,
			   const struct fi_msg_rma *msg, uint64_t flags)
{
	bool is_write = opcode == IBRES_RMA_WRITE;
	struct ibres_rma_list_counts counts = {.segments = msg->rma_iov_count};
	struct ibres_rma_op *rma_op;
	struct iovec *local;
	int ret;

	*(is_write ? &counts.sources : &counts.results) = msg->iov_count;
	ret = ibres_ep_allocate_rma_op(fid, opcode, counts, flags, &rma_op);
	if (ret)
		return ret;
	local = is_write ? rma_op->sources : rma_op->results;
	ret = fill_lists(rma_op, local, msg) ?
		      ibres_resolve_buffers(ibres_context_of(&fid->fid)->domain,
					    local, msg->desc, msg->iov_count) :
		      -FI_EINVAL;
	rma_op->source_length = is_write ? rma_op->length : 0;
	rma_op->context = msg->context;
	rma_op->data = flags & FI_REMOTE_CQ_DATA ? msg->data : 0;
	return ibres_ep_post_rma_op(fid, msg->addr, rma_op, ret);
}

static ssize_t post_rma(struct fid_ep *fid, enum ibres_rma_opcode opcode,
			const struct fi_msg_rma *msg, uint64_t flags)
{
	bool is_write = opcode == IBRES_RMA_WRITE;

	if (msg->iov_count > IBRES_MAX_SEGMENTS ||
	    (msg->iov_count && !msg->msg_iov) ||
	    (msg->rma_iov_count && !msg->rma_iov))
		return -FI_EINVAL;
	if (is_direct_candidate(fid, is_write, msg, flags) &&
	    try_post_direct(ibres_ep_of(&fid->fid), is_write, msg, flags))
		return 0;
	return post_rma_op(fid, opcode, msg, flags);
}

static ssize_t post_message(struct fid_ep *fid, enum ibres_rma_opcode opcode,
			    const struct fi_msg_rma *msg, uint64_t flags)
{
	return msg ? post_rma(fid, opcode, msg,
			      flags | ibres_context_of(&fid->fid)
					      ->tx_forced_flags) :
		     -FI_EINVAL;
}

/* For the calls whose remote side is one range, at offset. */
static ssize_t post_range(struct fid_ep *fid, enum ibres_rma_opcode opcode,
			  struct fi_msg_rma msg, uint64_t offset, uint64_t key,
			  uint64_t flags)
{
	struct fi_rma_iov remote = {offset, 0, key};

	for (size_t i = 0;
	     msg.msg_iov && i < MIN(msg.iov_count, IBRES_MAX_SEGMENTS); i++)
		remote.len += msg.msg_iov[i].iov_len;
	msg.rma_iov = &remote;
	msg.rma_iov_count = 1;
	return post_rma(fid, opcode, &msg, flags);
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *iov,
			 void **desc, size_t count, fi_addr_t source,
			 uint64_t offset, uint64_t key, void *context)
{
	struct fi_msg_rma msg = {.msg_iov = iov,
				 .desc = desc,
				 .iov_count = count,
				 .addr = source,
				 .context = context};

	return post_range(fid, IBRES_RMA_READ, msg, offset, key,
			  ibres_get_default_tx_flags(fid));
}

static ssize_t rma_read(struct fid_ep *fid, void *buffer, size_t length,
			void *desc, fi_addr_t source, uint64_t offset,
			uint64_t key, void *context)
{
	return rma_readv(fid, &(struct iovec){buffer, length}, &desc, 1, source,
			 offset, key, context);
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *msg,
			   uint64_t flags)
{
	return post_message(fid, IBRES_RMA_READ, msg, flags);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *iov,
			  void **desc, size_t count, fi_addr_t dest,
			  uint64_t offset, uint64_t key, void *context)
{
	struct fi_msg_rma msg = {.msg_iov = iov,
				 .desc = desc,
				 .iov_count = count,
				 .addr = dest,
				 .context = context};

	return post_range(fid, IBRES_RMA_WRITE, msg, offset, key,
			  ibres_get_default_tx_flags(fid));
}

static ssize_t write_buffer(struct fid_ep *fid, const void *buffer,
			    size_t length, void *desc, uint64_t data,
			    fi_addr_t dest, uint64_t offset, uint64_t key,
			    void *context, uint64_t flags)
{
	struct iovec iov = {(void *) buffer, length};
	struct fi_msg_rma msg = {.msg_iov = &iov,
				 .desc = &desc,
				 .iov_count = 1,
				 .addr = dest,
				 .context = context,
				 .data = data};

	return post_range(fid, IBRES_RMA_WRITE, msg, offset, key, flags);
}

static ssize_t rma_write(struct fid_ep *fid, const void *buffer, size_t length,
			 void *desc, fi_addr_t dest, uint64_t offset,
			 uint64_t key, void *context)
{
	return write_buffer(fid, buffer, length, desc, 0, dest, offset, key,
			    context, ibres_get_default_tx_flags(fid));
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *msg,
			    uint64_t flags)
{
	return post_message(fid, IBRES_RMA_WRITE, msg, flags);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buffer, size_t length,
			  fi_addr_t dest, uint64_t offset, uint64_t key)
{
	return write_buffer(fid, buffer, length, NULL, 0, dest, offset, key,
			    NULL, FI_INJECT);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buffer,
			     size_t length, void *desc, uint64_t data,
			     fi_addr_t dest, uint64_t offset, uint64_t key,
			     void *context)
{
	return write_buffer(
		fid, buffer, length, desc, data, dest, offset, key, context,
		ibres_get_default_tx_flags(fid) | FI_REMOTE_CQ_DATA);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buffer,
			      size_t length, uint64_t data, fi_addr_t dest,
			      uint64_t offset, uint64_t key)
{
	return write_buffer(fid, buffer, length, NULL, data, dest, offset, key,
			    NULL, FI_INJECT | FI_REMOTE_CQ_DATA);
}

IBRES_DEFINE_OPS(struct fi_ops_rma, ibres_rma_ops) = {{
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
}};
