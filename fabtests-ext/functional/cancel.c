/* fi_cancel. The fixture fails any operation that completes twice. */
#include "support/fixture.h"

SUITE_WITH_PAIR(cancel);

/* Providers differ in what they return if no such operation is pending. */
static void try_cancel(struct test_ep *endpoint, struct op *op)
{
	ssize_t ret = fi_cancel(&endpoint->ep->fid, op);

	cr_assert(ret == 0 || ret == -FI_ENOENT, "fi_cancel returned %zd", ret);
}

Test(cancel, removes_one_tagged_receive)
{
	struct op *recvs[4];

	for (size_t i = 0; i < ARRAY_SIZE(recvs); i++)
		recvs[i] = post_recv(receiver, make_op(SMALL),
				     i % 2 ? reverse.dest : ANY_SOURCE, 1,
				     i < 2 ? ANY_TAG : 0, 0);
	for (size_t i = 0; i < 3; i++) {
		MUST(fi_cancel(&receiver->ep->fid, recvs[i]));
		expect_error(recvs[i], FI_ECANCELED);
		assert_returns(recvs[i]->result.flags, FI_TAGGED | FI_RECV);
	}
	inject_tagged(forward, 1);
	expect_message(recvs[3], SMALL, 1);
}

Test(cancel, removes_an_untagged_receive)
{
	struct op *recv = make_op(SMALL);

	POST(fi_recv(receiver->ep, recv->buf, SMALL, NULL, ANY_SOURCE, recv));
	MUST(fi_cancel(&receiver->ep->fid, recv));
	expect_error(recv, FI_ECANCELED);
	assert_returns(recv->result.flags, FI_MSG | FI_RECV);
	POST(fi_inject(sender->ep, "x", 1, forward.dest));
	flush_route(forward);
	op_check_unwritten(recv, 0);
}

Test(cancel, ignores_a_completed_or_unknown_operation)
{
	struct op *recv = recv_tagged(receiver, SMALL, 1);
	struct op *unknown = make_op(0);

	inject_tagged(forward, 1);
	expect_success(recv);
	try_cancel(receiver, recv);
	try_cancel(receiver, unknown);
	flush_route(forward);
	cr_assert(!unknown->done);
}

/* Returns whether the receive was cancelled. The message must not be lost. */
static bool finish_cancel_race(struct op *recv, struct op *send, uint64_t tag)
{
	bool is_cancelled;

	WAIT_UNTIL(recv->done);
	is_cancelled = recv->result.err == FI_ECANCELED;
	if (is_cancelled) {
		op_check_unwritten(recv, 0);
		recv = recv_tagged(receiver, send->size, tag);
	}
	expect_message(recv, send->size, tag);
	expect_success(send);
	return is_cancelled;
}

Test(cancel, a_receive_is_cancelled_only_before_it_matches)
{
	FOR_EACH_PROTOCOL(size) {
		struct op *recv = recv_tagged(receiver, size, 1), *send;

		try_cancel(receiver, recv);
		send = send_tagged(forward, size, 1);
		cr_assert(finish_cancel_race(recv, send, 1));

		recv = recv_tagged(receiver, size, 2);
		send = send_tagged(forward, size, 2);
		flush_route(forward);
		try_cancel(receiver, recv);
		cr_assert_not(finish_cancel_race(recv, send, 2));
	}
}

Test(cancel, racing_an_arrival_loses_no_message)
{
	for (size_t round = 0; round < 60; round++) {
		size_t size = get_mixed_size(round);
		struct op *recv = recv_tagged(receiver, size, round);
		struct op *send = send_tagged(forward, size, round);

		for (size_t poll = 0; poll < round % 4; poll++)
			poll_endpoints();
		try_cancel(receiver, recv);
		finish_cancel_race(recv, send, round);
	}
}

/* fi_ibres(7): only receives can be cancelled. */
Test(cancel, a_pending_send_is_still_delivered)
{
	FOR_EACH_PROTOCOL(size) {
		struct op *unmatched =
			post_send(forward, make_pattern_op(size, 1), 1,
				  FI_MATCH_COMPLETE);
		struct op *queued = post_send(forward, make_pattern_op(size, 2),
					      2, FI_FENCE);

		try_cancel(sender, unmatched);
		try_cancel(sender, queued);
		flush_route(reverse);
		cr_assert(!unmatched->done && !queued->done);
		expect_message(recv_tagged(receiver, size, 1), size, 1);
		expect_message(recv_tagged(receiver, size, 2), size, 2);
		expect_success(unmatched);
		expect_success(queued);
	}
}
