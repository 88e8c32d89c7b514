/* A message that is longer than its receive. */
#include "support/fixture.h"

#define TAG 3

SUITE_WITH_PAIR(truncation);

static void check_truncation(size_t recv_size, size_t size, bool unexpected)
{
	struct op *recv =
		unexpected ? NULL : recv_tagged(receiver, recv_size, TAG);
	struct op *send = post_send(forward, make_pattern_op(size, 1), TAG,
				    FI_REMOTE_CQ_DATA);

	if (unexpected) {
		flush_route(forward);
		recv = recv_tagged(receiver, recv_size, TAG);
	}
	expect_error(recv, FI_ETRUNC);
	assert_returns(recv->result.len, recv_size);
	assert_returns(recv->result.olen, size - recv_size);
	assert_returns(recv->result.tag, TAG);
	assert_returns(recv->result.data, ~(uint64_t) TAG);
	assert_returns(recv->result.flags,
		       FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
	pattern_check(recv->buf, recv_size, 1);
	op_check_unwritten(recv, recv_size);

	/*
	 * Only the receiver gets an error, and the excess bytes are discarded.
	 */
	expect_success(send);
	transfer_and_verify(forward, SMALL, TAG);
}

static void check_all_truncations(bool unexpected)
{
	FOR_EACH_PROTOCOL(size) {
		check_truncation(0, size, unexpected);
		check_truncation(1, size, unexpected);
		check_truncation(size / 2, size, unexpected);
		check_truncation(size - 1, size, unexpected);
	}
}

Test(truncation, expected)
{
	check_all_truncations(false);
}

Test(truncation, unexpected)
{
	check_all_truncations(true);
}
