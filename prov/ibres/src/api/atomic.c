/* fi_atomic(3). Each call builds a struct ibres_rma_op, which counts bytes. */
#include "coll/reduce.h"
#include "ep.h"
#include "hmem.h"
#include <rdma/fi_atomic.h>

struct list {
	const struct fi_ioc *entries;
	size_t count;
	void **descs;
};

/* The family is 0, FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC. */
struct call {
	uint64_t family;
	struct fi_msg_atomic msg;
	struct list compare, result;
};

int ibres_query_atomic(struct fid_domain *domain, enum fi_datatype datatype,
		       enum fi_op op, struct fi_atomic_attr *attr,
		       uint64_t flags)
{
	if (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
		return flags & FI_TAGGED ? -FI_EOPNOTSUPP : -FI_EBADFLAGS;
	if (!ibres_op_is_valid(op, datatype) ||
	    (ibres_count_atomic_operands(op) == 2) !=
		    (flags == FI_COMPARE_ATOMIC) ||
	    (op == FI_ATOMIC_READ && !flags))
		return -FI_EOPNOTSUPP;
	if (attr) {
		attr->size = ibres_datatype_size(datatype);
		attr->count = IBRES_MAX_ATOMIC_SIZE / attr->size;
	}
	return 0;
}

/* Saturates above IBRES_MAX_ATOMIC_SIZE, so that it cannot overflow. */
static size_t get_byte_count(size_t count, size_t size)
{
	return MIN(count, IBRES_MAX_ATOMIC_SIZE + 1) * size;
}

/* Returns whether the list is valid, and of that length. */
static bool convert_list(struct iovec *iov, struct list list, size_t size,
			 size_t length)
{
	for (size_t i = 0; i < list.count; i++) {
		iov[i] = (struct iovec){
			list.entries[i].addr,
			get_byte_count(list.entries[i].count, size)};
		if (!iov[i].iov_base && iov[i].iov_len)
			return false;
		length -= iov[i].iov_len;
	}
	return !length;
}

static int fill_lists(struct ibres_rma_op *rma_op, const struct call *call,
		      struct list operand, size_t size)
{
	size_t operands = ibres_count_atomic_operands(call->msg.op);

	for (size_t i = 0; i < call->msg.rma_iov_count; i++) {
		const struct fi_rma_ioc *remote = &call->msg.rma_iov[i];

		rma_op->segments[i] = (struct ibres_rma_segment){
			remote->addr, get_byte_count(remote->count, size),
			remote->key};
		rma_op->length += rma_op->segments[i].length;
	}
	if (rma_op->length > IBRES_MAX_ATOMIC_SIZE)
		return -FI_EMSGSIZE;
	rma_op->source_length = operands * rma_op->length;
	return convert_list(rma_op->sources, operand, size,
			    operands ? rma_op->length : 0) &&
			       convert_list(rma_op->sources + operand.count,
					    call->compare, size,
					    operands == 2 ? rma_op->length :
							    0) &&
			       convert_list(rma_op->results, call->result, size,
					    call->family ? rma_op->length : 0) ?
		       0 :
		       -FI_EINVAL;
}

static int resolve_lists(const struct ibres_domain *domain,
			 struct ibres_rma_op *rma_op, const struct call *call,
			 struct list operand)
{
	if (likely(!domain->hmem_mode))
		return 0;
	return ibres_hmem_resolve(domain, rma_op->sources, operand.descs, operand.count) ?:
	       ibres_hmem_resolve(domain, rma_op->sources + operand.count, call->compare.descs, call->compare.count) ?:
	       ibres_hmem_resolve(domain, rma_op->results, call->result.descs, call->result.count);
}

static bool is_valid_list(struct list list)
{
	return list.count <= IBRES_MAX_SEGMENTS &&
	       (list.entries || !list.count);
}

static ssize_t post_atomic(struct fid_ep *fid, const struct call *call,
			   uint64_t flags)
{
	const struct fi_msg_atomic *msg = &call->msg;
	struct list operand = {msg->msg_iov,
			       msg->op == FI_ATOMIC_READ ? 0 : msg->iov_count,
			       msg->desc};
	struct ibres_rma_list_counts counts = {
		operand.count + call->compare.count, call->result.count,
		msg->rma_iov_count};
	struct ibres_rma_op *rma_op;
	struct fi_atomic_attr attr;
	int ret = ibres_query_atomic(NULL, msg->datatype, msg->op, &attr,
				     call->family);

	if (ret)
		return ret;
	if (!is_valid_list(operand) || !is_valid_list(call->compare) ||
	    !is_valid_list(call->result) ||
	    (msg->rma_iov_count && !msg->rma_iov))
		return -FI_EINVAL;
	ret = ibres_ep_allocate_rma_op(
		fid, call->family ? IBRES_RMA_FETCH_ATOMIC : IBRES_RMA_ATOMIC,
		counts, flags, &rma_op);
	if (ret)
		return ret;
	rma_op->op = msg->op;
	rma_op->datatype = msg->datatype;
	rma_op->context = msg->context;
	rma_op->data = flags & FI_REMOTE_CQ_DATA ? msg->data : 0;
	ret = fill_lists(rma_op, call, operand, attr.size);
	if (!ret)
		ret = resolve_lists(ibres_context_of(&fid->fid)->domain, rma_op,
				    call, operand);
	return ibres_ep_post_rma_op(fid, msg->addr, rma_op, ret);
}

static ssize_t post_message(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			    struct call call, uint64_t flags)
{
	if (!msg)
		return -FI_EINVAL;
	call.msg = *msg;
	return post_atomic(
		fid, &call,
		flags | ibres_context_of(&fid->fid)->tx_forced_flags);
}

/* For the calls whose remote side is one range, at offset. */
static ssize_t post_range(struct fid_ep *fid, struct call call, uint64_t offset,
			  uint64_t key, uint64_t flags)
{
	struct list local = call.family ?
				    call.result :
				    (struct list){call.msg.msg_iov,
						  call.msg.iov_count, NULL};
	struct fi_rma_ioc remote = {offset, 0, key};

	for (size_t i = 0; is_valid_list(local) && i < local.count; i++)
		remote.count += get_byte_count(local.entries[i].count, 1);
	call.msg.rma_iov = &remote;
	call.msg.rma_iov_count = 1;
	return post_atomic(fid, &call, flags);
}

static struct fi_msg_atomic make_message(const struct fi_ioc *iov, void **desc,
					 size_t count, fi_addr_t dest,
					 enum fi_datatype datatype,
					 enum fi_op op, void *context)
{
	return (struct fi_msg_atomic){.msg_iov = iov,
				      .desc = desc,
				      .iov_count = count,
				      .addr = dest,
				      .datatype = datatype,
				      .op = op,
				      .context = context};
}

static ssize_t atomic_writev(struct fid_ep *fid, const struct fi_ioc *iov,
			     void **desc, size_t count, fi_addr_t dest,
			     uint64_t offset, uint64_t key,
			     enum fi_datatype datatype, enum fi_op op,
			     void *context)
{
	struct call call = {.msg = make_message(iov, desc, count, dest,
						datatype, op, context)};

	return post_range(fid, call, offset, key,
			  ibres_get_default_tx_flags(fid));
}

static ssize_t atomic_write(struct fid_ep *fid, const void *buffer,
			    size_t count, void *desc, fi_addr_t dest,
			    uint64_t offset, uint64_t key,
			    enum fi_datatype datatype, enum fi_op op,
			    void *context)
{
	return atomic_writev(fid, &(struct fi_ioc){(void *) buffer, count},
			     &desc, 1, dest, offset, key, datatype, op,
			     context);
}

static ssize_t atomic_writemsg(struct fid_ep *fid,
			       const struct fi_msg_atomic *msg, uint64_t flags)
{
	return post_message(fid, msg, (struct call){}, flags);
}

static ssize_t inject(struct fid_ep *fid, const void *buffer, size_t count,
		      fi_addr_t dest, uint64_t offset, uint64_t key,
		      enum fi_datatype datatype, enum fi_op op)
{
	struct fi_ioc ioc = {(void *) buffer, count};
	struct call call = {
		.msg = make_message(&ioc, NULL, 1, dest, datatype, op, NULL)};

	return post_range(fid, call, offset, key, FI_INJECT);
}

static ssize_t atomic_fetchv(struct fid_ep *fid, const struct fi_ioc *iov,
			     void **desc, size_t count, struct fi_ioc *results,
			     void **result_desc, size_t result_count,
			     fi_addr_t dest, uint64_t offset, uint64_t key,
			     enum fi_datatype datatype, enum fi_op op,
			     void *context)
{
	struct call call = {
		.family = FI_FETCH_ATOMIC,
		.msg = make_message(iov, desc, count, dest, datatype, op,
				    context),
		.result = {results, result_count, result_desc},
	};

	return post_range(fid, call, offset, key,
			  ibres_get_default_tx_flags(fid));
}

static ssize_t atomic_fetch(struct fid_ep *fid, const void *buffer,
			    size_t count, void *desc, void *result,
			    void *result_desc, fi_addr_t dest, uint64_t offset,
			    uint64_t key, enum fi_datatype datatype,
			    enum fi_op op, void *context)
{
	return atomic_fetchv(fid, &(struct fi_ioc){(void *) buffer, count},
			     &desc, 1, &(struct fi_ioc){result, count},
			     &result_desc, 1, dest, offset, key, datatype, op,
			     context);
}

static ssize_t atomic_fetchmsg(struct fid_ep *fid,
			       const struct fi_msg_atomic *msg,
			       struct fi_ioc *results, void **result_desc,
			       size_t result_count, uint64_t flags)
{
	struct call call = {.family = FI_FETCH_ATOMIC,
			    .result = {results, result_count, result_desc}};

	return post_message(fid, msg, call, flags);
}

static ssize_t
atomic_comparev(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
		size_t count, const struct fi_ioc *compares,
		void **compare_desc, size_t compare_count,
		struct fi_ioc *results, void **result_desc, size_t result_count,
		fi_addr_t dest, uint64_t offset, uint64_t key,
		enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct call call = {
		.family = FI_COMPARE_ATOMIC,
		.msg = make_message(iov, desc, count, dest, datatype, op,
				    context),
		.compare = {compares, compare_count, compare_desc},
		.result = {results, result_count, result_desc},
	};

	return post_range(fid, call, offset, key,
			  ibres_get_default_tx_flags(fid));
}

static ssize_t compare(struct fid_ep *fid, const void *buffer, size_t count,
		       void *desc, const void *compared, void *compare_desc,
		       void *result, void *result_desc, fi_addr_t dest,
		       uint64_t offset, uint64_t key, enum fi_datatype datatype,
		       enum fi_op op, void *context)
{
	return atomic_comparev(
		fid, &(struct fi_ioc){(void *) buffer, count}, &desc, 1,
		&(struct fi_ioc){(void *) compared, count}, &compare_desc, 1,
		&(struct fi_ioc){result, count}, &result_desc, 1, dest, offset,
		key, datatype, op, context);
}

static ssize_t atomic_comparemsg(struct fid_ep *fid,
				 const struct fi_msg_atomic *msg,
				 const struct fi_ioc *compares,
				 void **compare_desc, size_t compare_count,
				 struct fi_ioc *results, void **result_desc,
				 size_t result_count, uint64_t flags)
{
	struct call call = {
		.family = FI_COMPARE_ATOMIC,
		.compare = {compares, compare_count, compare_desc},
		.result = {results, result_count, result_desc},
	};

	return post_message(fid, msg, call, flags);
}

static int query_count(enum fi_datatype datatype, enum fi_op op, size_t *count,
		       uint64_t family)
{
	struct fi_atomic_attr attr;
	int ret = ibres_query_atomic(NULL, datatype, op, &attr, family);

	if (!ret && count)
		*count = attr.count;
	return ret;
}

static int atomic_write_valid(struct fid_ep *fid, enum fi_datatype datatype,
			      enum fi_op op, size_t *count)
{
	return query_count(datatype, op, count, 0);
}

static int atomic_fetch_valid(struct fid_ep *fid, enum fi_datatype datatype,
			      enum fi_op op, size_t *count)
{
	return query_count(datatype, op, count, FI_FETCH_ATOMIC);
}

static int atomic_compare_valid(struct fid_ep *fid, enum fi_datatype datatype,
				enum fi_op op, size_t *count)
{
	return query_count(datatype, op, count, FI_COMPARE_ATOMIC);
}

IBRES_DEFINE_OPS(struct fi_ops_atomic, ibres_atomic_ops) = {{
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = inject,
	.readwrite = atomic_fetch,
	.readwritev = atomic_fetchv,
	.readwritemsg = atomic_fetchmsg,
	.compwrite = compare,
	.compwritev = atomic_comparev,
	.compwritemsg = atomic_comparemsg,
	.writevalid = atomic_write_valid,
	.readwritevalid = atomic_fetch_valid,
	.compwritevalid = atomic_compare_valid,
}};
