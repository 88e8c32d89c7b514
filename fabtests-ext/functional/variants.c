/* Every send call, combined with every receive call. */
#include "support/fixture.h"

#include <string.h>

#define TAG 0x8000000000000001
#define CQ_DATA 0xfedcba9876543210
#define IOV_LIMIT 8

SUITE_WITH_PAIR(variants);

/* Receives have the first three forms. */
enum form {
	PLAIN,
	VECTOR,
	MESSAGE,
	WITH_DATA,
	MESSAGE_WITH_DATA,
	MESSAGE_INJECTED,
	INJECTED,
	INJECTED_WITH_DATA,
};

struct call {
	enum form form;
	struct op *op;
	struct iovec iov[IOV_LIMIT];
	size_t count;
};

/* Splits the buffer into unequal iovecs, of which the second is empty. */
static struct call make_call(enum form form, struct op *op, size_t count)
{
	struct call call = {.form = form, .op = op, .count = count};
	size_t offset = 0;

	for (size_t i = 0; i < count; i++) {
		size_t remaining = op->size - offset;
		size_t length = i == count - 1 ? remaining :
				i == 1	       ? 0 :
						 remaining / 3;

		call.iov[i] = (struct iovec){op->buf + offset, length};
		offset += length;
	}
	return call;
}

static bool has_cq_data(enum form form)
{
	return form == WITH_DATA || form == MESSAGE_WITH_DATA ||
	       form == INJECTED_WITH_DATA;
}

static uint64_t get_flags(enum form form)
{
	return (has_cq_data(form) ? FI_REMOTE_CQ_DATA : 0) |
	       (form == MESSAGE_INJECTED ? FI_INJECT : 0);
}

static ssize_t send_untagged_as(const struct call *call)
{
	struct fid_ep *ep = sender->ep;
	struct op *op = call->op;
	struct fi_msg msg = {call->iov,	   NULL, call->count,
			     forward.dest, op,	 CQ_DATA};

	switch (call->form) {
	case PLAIN:
		return fi_send(ep, op->buf, op->size, NULL, forward.dest, op);
	case VECTOR:
		return fi_sendv(ep, call->iov, NULL, call->count, forward.dest,
				op);
	case WITH_DATA:
		return fi_senddata(ep, op->buf, op->size, NULL, CQ_DATA,
				   forward.dest, op);
	case INJECTED:
		return fi_inject(ep, op->buf, op->size, forward.dest);
	case INJECTED_WITH_DATA:
		return fi_injectdata(ep, op->buf, op->size, CQ_DATA,
				     forward.dest);
	default:
		return fi_sendmsg(ep, &msg, get_flags(call->form));
	}
}

static ssize_t send_tagged_as(const struct call *call)
{
	struct fid_ep *ep = sender->ep;
	struct op *op = call->op;
	struct fi_msg_tagged msg = {call->iov, NULL, call->count, forward.dest,
				    TAG,       0,    op,	  CQ_DATA};

	switch (call->form) {
	case PLAIN:
		return fi_tsend(ep, op->buf, op->size, NULL, forward.dest, TAG,
				op);
	case VECTOR:
		return fi_tsendv(ep, call->iov, NULL, call->count, forward.dest,
				 TAG, op);
	case WITH_DATA:
		return fi_tsenddata(ep, op->buf, op->size, NULL, CQ_DATA,
				    forward.dest, TAG, op);
	case INJECTED:
		return fi_tinject(ep, op->buf, op->size, forward.dest, TAG);
	case INJECTED_WITH_DATA:
		return fi_tinjectdata(ep, op->buf, op->size, CQ_DATA,
				      forward.dest, TAG);
	default:
		return fi_tsendmsg(ep, &msg, get_flags(call->form));
	}
}

static ssize_t recv_untagged_as(const struct call *call)
{
	struct fid_ep *ep = receiver->ep;
	struct op *op = call->op;
	struct fi_msg msg = {call->iov, NULL, call->count, ANY_SOURCE, op, 0};

	if (call->form == PLAIN)
		return fi_recv(ep, op->buf, op->size, NULL, ANY_SOURCE, op);
	if (call->form == VECTOR)
		return fi_recvv(ep, call->iov, NULL, call->count, ANY_SOURCE,
				op);
	return fi_recvmsg(ep, &msg, 0);
}

static ssize_t recv_tagged_as(const struct call *call)
{
	struct fid_ep *ep = receiver->ep;
	struct op *op = call->op;
	struct fi_msg_tagged msg = {call->iov, NULL, call->count, ANY_SOURCE,
				    TAG,       0,    op,	  0};

	if (call->form == PLAIN)
		return fi_trecv(ep, op->buf, op->size, NULL, ANY_SOURCE, TAG, 0,
				op);
	if (call->form == VECTOR)
		return fi_trecvv(ep, call->iov, NULL, call->count, ANY_SOURCE,
				 TAG, 0, op);
	return fi_trecvmsg(ep, &msg, 0);
}

static void check_entries(uint64_t kind, const struct call *send,
			  const struct fi_cq_err_entry *received)
{
	uint64_t data_flag = get_flags(send->form) & FI_REMOTE_CQ_DATA;

	assert_returns(received->flags, kind | FI_RECV | data_flag);
	if (data_flag)
		assert_returns(received->data, CQ_DATA);
	if (kind == FI_TAGGED)
		assert_returns(received->tag, TAG);
	if (send->form >= INJECTED)
		return;
	expect_success(send->op);
	assert_returns(send->op->result.flags, kind | FI_SEND);
}

/* The receive is posted second, so it may or may not find the message. */
static void exchange(uint64_t kind, enum form send_form, enum form recv_form,
		     size_t size)
{
	static unsigned seed;
	size_t iov_count = 1 + ++seed % IOV_LIMIT;
	struct call send =
		make_call(send_form, make_pattern_op(size, seed), iov_count);
	struct call recv = make_call(recv_form, make_op(size + 9),
				     IOV_LIMIT + 1 - iov_count);

	POST(kind == FI_MSG ? send_untagged_as(&send) : send_tagged_as(&send));
	if (send_form >= MESSAGE_INJECTED)
		memset(send.op->buf, 0, size);
	POST(kind == FI_MSG ? recv_untagged_as(&recv) : recv_tagged_as(&recv));
	expect_message(recv.op, size, seed);
	check_entries(kind, &send, &recv.op->result);
}

static void exchange_forms(uint64_t kind, enum form first, enum form last,
			   size_t size)
{
	for (enum form send = first; send <= last; send++)
		for (enum form recv = PLAIN; recv <= MESSAGE; recv++)
			exchange(kind, send, recv, size);
}

Test(variants, untagged)
{
	FOR_EACH_PROTOCOL(size)
		exchange_forms(FI_MSG, PLAIN, MESSAGE_WITH_DATA, size);
}

Test(variants, tagged)
{
	FOR_EACH_PROTOCOL(size)
		exchange_forms(FI_TAGGED, PLAIN, MESSAGE_WITH_DATA, size);
}

Test(variants, empty)
{
	exchange_forms(FI_MSG, PLAIN, INJECTED_WITH_DATA, 0);
	exchange_forms(FI_TAGGED, PLAIN, INJECTED_WITH_DATA, 0);
}

static void inject_up_to(size_t limit)
{
	cr_assert_eq(sender->info->tx_attr->inject_size, limit);
	for (size_t size = 1; size <= limit; size *= 4) {
		exchange_forms(FI_MSG, MESSAGE_INJECTED, INJECTED_WITH_DATA,
			       size);
		exchange_forms(FI_TAGGED, MESSAGE_INJECTED, INJECTED_WITH_DATA,
			       size);
	}
}

Test(variants, injected_buffers_are_reusable_on_return)
{
	inject_up_to(256);
	/* FI_DELIVERY_COMPLETE raises inject_size to its maximum. */
	OPEN_PAIR(.op_flags = FI_DELIVERY_COMPLETE);
	inject_up_to(16 * KiB);
}

/* The iovecs above are adjacent, which would hide a copy that overran one. */
Test(variants, iovecs_in_separate_allocations)
{
	FOR_EACH_PROTOCOL(size) {
		struct iovec send_iov[IOV_LIMIT], recv_iov[IOV_LIMIT];
		struct op *send = make_op(0), *recv = make_op(0);
		struct op *buffers[IOV_LIMIT];

		for (size_t i = 0; i < IOV_LIMIT; i++) {
			buffers[i] = make_op(size);
			recv_iov[i] = (struct iovec){buffers[i]->buf, size};
			send_iov[i] = (struct iovec){
				make_pattern_op(size, i)->buf, size};
		}
		POST(fi_recvv(receiver->ep, recv_iov, NULL, IOV_LIMIT,
			      ANY_SOURCE, recv));
		POST(fi_sendv(sender->ep, send_iov, NULL, IOV_LIMIT,
			      forward.dest, send));
		/*
		 * The provider must not read the iov arrays after the calls
		 * return.
		 */
		explicit_bzero(send_iov, sizeof(send_iov));
		explicit_bzero(recv_iov, sizeof(recv_iov));
		expect_success(recv);
		expect_success(send);
		assert_returns(recv->result.len, IOV_LIMIT * size);
		for (size_t i = 0; i < IOV_LIMIT; i++) {
			pattern_check(buffers[i]->buf, size, i);
			op_check_unwritten(buffers[i], size);
		}
	}
}

Test(variants, null_buffers)
{
	struct op *send = make_op(0), *recv = make_op(0);

	POST(fi_recv(receiver->ep, NULL, 0, NULL, ANY_SOURCE, recv));
	POST(fi_sendv(sender->ep, NULL, NULL, 0, forward.dest, send));
	expect_message(recv, 0, 0);
	expect_success(send);
}
