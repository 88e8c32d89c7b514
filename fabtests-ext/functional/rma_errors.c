/* Invalid RMA operations fail and modify nothing. */
#include "access.h"

RMA_SUITE(rma_errors);

enum {
	VALID_KEY = 1,
	READ_ONLY,
	WRITE_ONLY,
	LOCAL_ONLY,
	UNKNOWN_KEY
};

/* Posts it between two valid operations, which must succeed. */
static void expect_refused(uint64_t direction, size_t size,
			   struct rma_attr access)
{
	struct op *before = WRITE(make_pattern_op(size, 1), .key = KEY);
	struct op *op = post_rma(direction, make_op(size), access);
	struct op *after = READ(make_op(size), .key = KEY);

	expect_error(op, FI_EACCES);
	assert_returns(op->result.flags, FI_RMA | direction);
	op_check_unwritten(op, 0);
	expect_success(before);
	expect_success(after);
}

static void check_refused_rma(uint64_t direction, size_t size)
{
	const struct rma_attr refused[] = {
		{.key = UNKNOWN_KEY},
		{.key = VALID_KEY | 1ULL << 32},
		{.key = LOCAL_ONLY},
		{.key = direction == FI_READ ? WRITE_ONLY : READ_ONLY},
		{.key = VALID_KEY, .offset = LARGE - size + 1},
		{.key = VALID_KEY, .offset = UINT64_MAX - size / 2},
		/* The gap pushes only the last segment past the end. */
		{.key = VALID_KEY,
		 .offset = LARGE - size,
		 .remote.segment = size / 2 + 1},
	};

	for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
		expect_refused(direction, size, refused[i]);
}

static void check_refused_atomics(void)
{
	static const struct rma_attr refused[] = {
		{.key = UNKNOWN_KEY},
		{.key = READ_ONLY},
		{.key = VALID_KEY, .offset = LARGE - SMALL + 1},
		{.key = VALID_KEY, .offset = UINT64_MAX},
	};
	struct op *result = make_op(SMALL);

	for (size_t i = 0; i < ARRAY_SIZE(refused); i++) {
		expect_error(post_atomic_add(make_op(SMALL), NULL, refused[i]),
			     FI_EACCES);
		expect_error(
			post_atomic_add(make_op(SMALL), result, refused[i]),
			FI_EACCES);
	}
	expect_error(post_atomic_add(make_op(SMALL), result,
				     (struct rma_attr){.key = WRITE_ONLY}),
		     FI_EACCES);
	op_check_unwritten(result, 0);
}

Test(rma_errors, an_invalid_key_range_or_access_modifies_nothing)
{
	struct op *memory = make_pattern_op(LARGE, 7), *inject = make_op(SMALL);

	expose_memory(make_op(LARGE), KEY, READ_WRITE);
	expose_memory(memory, VALID_KEY, READ_WRITE);
	expose_memory(memory, READ_ONLY, FI_REMOTE_READ);
	expose_memory(memory, WRITE_ONLY, FI_REMOTE_WRITE);
	expose_memory(memory, LOCAL_ONLY, FI_READ | FI_WRITE);
	/* A lease must not extend the region's bounds or access rights. */
	warm_up(VALID_KEY, 0);
	warm_up(READ_ONLY, 0);
	expect_success(WRITE(make_pattern_op(LARGE, 7), .key = WRITE_ONLY));
	FOR_EACH_PROTOCOL(size) {
		check_refused_rma(FI_WRITE, size);
		check_refused_rma(FI_READ, size);
	}
	check_refused_atomics();
	sender->null_context_op = inject;
	POST(fi_inject_write(sender->ep, inject->buf, SMALL, forward.dest, 0,
			     READ_ONLY));
	expect_error(inject, FI_EACCES);
	inject = sender->null_context_op = make_op(SMALL);
	POST(fi_inject_atomic(sender->ep, inject->buf, SMALL, forward.dest, 0,
			      READ_ONLY, FI_UINT8, FI_SUM));
	expect_error(inject, FI_EACCES);
	pattern_check(memory->buf, LARGE, 7);
	op_check_unwritten(memory, LARGE);
	transfer_and_verify(forward, LARGE, 1);
}

Test(rma_errors, a_failed_inject_reports_the_endpoints_context)
{
	struct test_ep *origin = OPEN_ENDPOINT(.caps = ONE_SIDED);
	struct op *context = make_op(SMALL);

	test_ep_close_fid(origin);
	MUST(fi_endpoint(origin->domain, origin->info, &origin->ep, context));
	MUST(fi_ep_bind(origin->ep, &origin->av->fid, 0));
	MUST(fi_ep_bind(origin->ep, &origin->cq->fid, FI_TRANSMIT | FI_RECV));
	test_ep_enable(origin);
	POST(fi_inject_write(origin->ep, context->buf, SMALL,
			     test_ep_insert_name(origin, receiver->name), 0,
			     UNKNOWN_KEY));
	expect_error(context, FI_EACCES);
}

Test(rma_errors, either_side_may_close_with_operations_in_flight)
{
	struct op *memory = expose_memory(make_op(LARGE), KEY, READ_WRITE),
		  *ops[5];

	warm_up(KEY, 0);
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
		ops[i] = READ(make_op(get_mixed_size(i)), .key = KEY);
	test_ep_close(sender);
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
		pattern_fill(ops[i]->buf, ops[i]->size, i);

	set_pair(OPEN_ENDPOINT(.caps = ONE_SIDED), receiver);
	warm_up(KEY, 0);
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++) {
		pattern_check(ops[i]->buf, ops[i]->size, i);
		ops[i] = WRITE(make_pattern_op(get_mixed_size(i), 1),
			       .key = KEY);
	}
	test_ep_close_fid(receiver);
	pattern_fill(memory->buf, LARGE, 2);
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
		WAIT_UNTIL(ops[i]->done);
	pattern_check(memory->buf, LARGE, 2);
}

static void check_invalid_rma_calls(struct fid_ep *ep, struct op *op)
{
	struct fi_rma_iov remote[MAX_SEGMENTS + 1];
	struct iovec local[MAX_SEGMENTS + 1];
	struct fi_msg_rma msg = {
		.msg_iov = local,
		.iov_count = 1,
		.addr = forward.dest,
		.rma_iov = remote,
		.rma_iov_count = 1,
		.context = op,
	};

	for (size_t i = 0; i <= MAX_SEGMENTS; i++) {
		local[i] = (struct iovec){op->buf + i, 1};
		remote[i] = (struct fi_rma_iov){i, 1, KEY};
	}
	assert_returns(fi_write(ep, op->buf, 1, NULL, 1000, 0, KEY, op),
		       -FI_EINVAL);
	assert_returns(
		fi_read(ep, op->buf, 1, NULL, FI_ADDR_NOTAVAIL, 0, KEY, op),
		-FI_EINVAL);
	assert_returns(fi_inject_write(ep, op->buf, 257, forward.dest, 0, KEY),
		       -FI_EMSGSIZE);
	assert_returns(fi_readv(ep, local, NULL, MAX_SEGMENTS + 1, forward.dest,
				0, KEY, op),
		       -FI_EINVAL);
	assert_returns(fi_writemsg(ep, &msg, FI_MULTICAST), -FI_EBADFLAGS);
	assert_returns(fi_readmsg(ep, &msg, FI_REMOTE_CQ_DATA), -FI_EBADFLAGS);
	/* The two sides differ in length. */
	local[0].iov_len = 257;
	assert_returns(fi_writemsg(ep, &msg, 0), -FI_EINVAL);
	msg.rma_iov_count = MAX_SEGMENTS + 1;
	assert_returns(fi_writemsg(ep, &msg, 0), -FI_EINVAL);
	msg.rma_iov_count = 1;
	remote[0].len = 257;
	assert_returns(fi_writemsg(ep, &msg, FI_INJECT), -FI_EMSGSIZE);
}

static void check_invalid_atomic_calls(struct fid_ep *ep, struct op *op)
{
	struct fi_ioc two = {op->buf, 2}, one = {op->buf, 1};
	fi_addr_t dest = forward.dest;
	size_t limit;

	MUST(fi_atomicvalid(ep, FI_UINT8, FI_SUM, &limit));
	assert_returns(fi_atomic(ep, op->buf, limit + 1, NULL, dest, 0, KEY,
				 FI_UINT8, FI_SUM, op),
		       -FI_EMSGSIZE);
	/* The size in bytes overflows to 8. */
	assert_returns(fi_atomic(ep, op->buf, SIZE_MAX / 8 + 2, NULL, dest, 0,
				 KEY, FI_UINT64, FI_SUM, op),
		       -FI_EMSGSIZE);
	assert_returns(fi_inject_atomic(ep, op->buf, 33, dest, 0, KEY,
					FI_UINT64, FI_SUM),
		       -FI_EMSGSIZE);
	assert_returns(fi_atomic(ep, op->buf, 1, NULL, 1000, 0, KEY, FI_UINT8,
				 FI_SUM, op),
		       -FI_EINVAL);
	assert_returns(fi_fetch_atomicv(ep, &two, NULL, 1, &one, NULL, 1, dest,
					0, KEY, FI_UINT8, FI_SUM, op),
		       -FI_EINVAL);
	assert_returns(fi_compare_atomicv(ep, &two, NULL, 1, &one, NULL, 1,
					  &two, NULL, 1, dest, 0, KEY, FI_UINT8,
					  FI_CSWAP, op),
		       -FI_EINVAL);
}

Test(rma_errors, invalid_arguments_are_rejected_at_the_call)
{
	struct op *memory = expose_memory(make_op(KiB), KEY, READ_WRITE);
	struct test_ep *disabled =
		OPEN_ENDPOINT(.caps = ONE_SIDED, .disabled = true);
	struct op *op = make_pattern_op(KiB, 1);

	check_invalid_rma_calls(sender->ep, op);
	check_invalid_atomic_calls(sender->ep, op);
	assert_returns(fi_write(disabled->ep, op->buf, 1, NULL,
				test_ep_insert_name(disabled, receiver->name),
				0, KEY, op),
		       -FI_EOPBADSTATE);
	expect_success(READ(op, .key = KEY, .flags = FI_FENCE));
	op_check_unwritten(op, 0);
	op_check_unwritten(memory, 0);
}
