/* fi_ep_alias(): a second handle for an endpoint, with its own op_flags. */
#include "access.h"

SUITE(alias);

Test(alias, has_its_own_flags_and_the_endpoints_peers)
{
	struct test_ep *endpoint =
		OPEN_ENDPOINT(.disabled = true,
			      .cq_bind_flags = FI_SELECTIVE_COMPLETION);
	struct op *unreported = make_pattern_op(SMALL, 1),
		  *reported = make_pattern_op(LARGE, 2);
	uint64_t flags = FI_TRANSMIT;
	struct fid_ep *alias = NULL;

	MUST(fi_ep_alias(endpoint->ep, &alias, FI_TRANSMIT | FI_COMPLETION));
	assert_returns(fi_inject(alias, "x", 1, 0), -FI_EOPBADSTATE);
	test_ep_enable(endpoint);
	set_pair(endpoint, OPEN_ENDPOINT(0));
	POST(fi_tsend(endpoint->ep, unreported->buf, SMALL, NULL, forward.dest,
		      1, unreported));
	POST(fi_tsend(alias, reported->buf, LARGE, NULL, forward.dest, 1,
		      reported));
	expect_message(recv_tagged(receiver, SMALL, 1), SMALL, 1);
	expect_message(recv_tagged(receiver, LARGE, 1), LARGE, 2);
	expect_success(reported);
	cr_assert(!unreported->done);

	MUST(fi_control(&endpoint->ep->fid, FI_GETOPSFLAG, &flags));
	assert_returns(flags, 0);
	assert_returns(fi_close(&endpoint->ep->fid), -FI_EBUSY);
	MUST(fi_close(&alias->fid));
}

Test(alias, posts_receives_and_writes)
{
	struct op *recv = make_op(SMALL), *write = make_pattern_op(SMALL, 2);
	struct op *memory = make_op(SMALL);
	struct fid_ep *alias = NULL;

	OPEN_PAIR(.caps = ONE_SIDED);
	test_ep_register_memory(receiver, memory->buf, SMALL, READ_WRITE, KEY);
	assert_returns(fi_ep_alias(sender->ep, &alias, FI_TRANSMIT | FI_RECV),
		       -FI_EINVAL);
	MUST(fi_ep_alias(sender->ep, &alias, FI_RECV));
	POST(fi_trecv(alias, recv->buf, SMALL, NULL, forward.dest, 1, 0, recv));
	inject_tagged(reverse, 1);
	expect_message(recv, SMALL, 1);
	POST(fi_write(alias, write->buf, SMALL, NULL, forward.dest, 0, KEY,
		      write));
	expect_success(write);
	flush_route(forward);
	pattern_check(memory->buf, SMALL, 2);
	MUST(fi_close(&alias->fid));
}
