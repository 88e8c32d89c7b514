#include "message.h"

#include "pattern.h"

#include <inttypes.h>

#define FLUSH_TAG 0x5e771e

size_t get_mixed_size(size_t index)
{
	static const size_t sizes[] = {LARGE, SMALL, MEDIUM, 0, 1000};

	return sizes[index % ARRAY_SIZE(sizes)];
}

struct route make_route(struct test_ep *sender, struct test_ep *receiver)
{
	return (struct route){sender, receiver,
			      test_ep_insert_name(sender, receiver->name)};
}

struct op *post_send(struct route route, struct op *op, uint64_t tag,
		     uint64_t flags)
{
	struct iovec iov = {op->buf, op->size};
	struct fi_msg_tagged msg = {
		.msg_iov = &iov,
		.iov_count = 1,
		.addr = route.dest,
		.tag = tag,
		.context = op,
		.data = ~tag, /* sent only under FI_REMOTE_CQ_DATA */
	};

	POST(fi_tsendmsg(route.sender->ep, &msg, flags));
	return op;
}

struct op *post_recv(struct test_ep *endpoint, struct op *op, fi_addr_t source,
		     uint64_t tag, uint64_t ignore, uint64_t flags)
{
	struct iovec iov = {op->buf, op->size};
	struct fi_msg_tagged msg = {
		.msg_iov = &iov,
		.iov_count = op->size ? 1 : 0,
		.addr = source,
		.tag = tag,
		.ignore = ignore,
		.context = op,
	};

	POST(fi_trecvmsg(endpoint->ep, &msg, flags));
	return op;
}

struct op *send_tagged(struct route route, size_t size, uint64_t tag)
{
	struct op *op = make_pattern_op(size, tag);

	POST(fi_tsend(route.sender->ep, op->buf, size, NULL, route.dest, tag,
		      op));
	return op;
}

struct op *recv_tagged(struct test_ep *endpoint, size_t size, uint64_t tag)
{
	struct op *op = make_op(size);

	POST(fi_trecv(endpoint->ep, op->buf, size, NULL, ANY_SOURCE, tag, 0,
		      op));
	return op;
}

void inject_tagged(struct route route, uint64_t tag)
{
	char buf[SMALL];

	pattern_fill(buf, sizeof(buf), tag);
	POST(fi_tinject(route.sender->ep, buf, sizeof(buf), route.dest, tag));
}

void expect_error(struct op *op, int error)
{
	WAIT_UNTIL(op->done);
	if (op->result.err != error)
		fail("an operation on %zu bytes completed with \"%s\", expected \"%s\"",
		     op->size, fi_strerror(op->result.err), fi_strerror(error));
}

void expect_success(struct op *op)
{
	expect_error(op, FI_SUCCESS);
}

void expect_failure(struct op *op)
{
	WAIT_UNTIL(op->done);
	if (!op->result.err)
		fail("an operation on %zu bytes succeeded, expected an error",
		     op->size);
}

void expect_message(struct op *op, size_t size, uint64_t seed)
{
	expect_success(op);
	if (op->result.len != size)
		fail("message %" PRIu64 " has %zu bytes, expected %zu", seed,
		     op->result.len, size);
	pattern_check(op->buf, size, seed);
	op_check_unwritten(op, size);
}

void transfer_and_verify(struct route route, size_t size, uint64_t tag)
{
	struct op *recv = recv_tagged(route.receiver, size, tag);
	struct op *send = send_tagged(route, size, tag);

	expect_message(recv, size, tag);
	expect_success(send);
	op_free_buffer(recv);
	op_free_buffer(send);
}

void flush_route(struct route route)
{
	struct op *marker = post_recv(route.receiver, make_op(SMALL),
				      ANY_SOURCE, FLUSH_TAG, 0, FI_COMPLETION);

	inject_tagged(route, FLUSH_TAG);
	expect_message(marker, SMALL, FLUSH_TAG);
}
