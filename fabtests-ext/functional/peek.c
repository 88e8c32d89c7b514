/* FI_PEEK, FI_CLAIM and FI_DISCARD. */
#include "support/fixture.h"

#define TAG 9

SUITE_WITH_PAIR(peek);

static struct op *post_peek(uint64_t flags)
{
	return post_recv(receiver, make_op(0), ANY_SOURCE, TAG, 0,
			 FI_PEEK | flags);
}

static struct op *send_unexpected(size_t size, uint64_t seed, uint64_t flags)
{
	struct op *send =
		post_send(forward, make_pattern_op(size, seed), TAG, flags);

	flush_route(forward);
	return send;
}

/* Returns the context with which to receive the claimed message. */
static struct op *claim_message(size_t buffer_size)
{
	struct op *op = make_op(buffer_size);
	struct fi_msg_tagged msg = {
		.addr = ANY_SOURCE, .tag = TAG, .context = op};

	POST(fi_trecvmsg(receiver->ep, &msg, FI_PEEK | FI_CLAIM));
	expect_success(op);
	op->done = false;
	return op;
}

/* Open MPI passes neither source nor tag here, only the context. */
static struct op *receive_claimed(struct op *claimed, uint64_t flags)
{
	return post_recv(receiver, claimed, 0, 0, 0, FI_CLAIM | flags);
}

Test(peek, a_miss_is_an_error_entry_and_posts_no_receive)
{
	inject_tagged(forward, TAG + 1);
	flush_route(forward);
	expect_error(post_peek(0), FI_ENOMSG);
	expect_error(post_peek(FI_CLAIM), FI_ENOMSG);
	expect_error(post_peek(FI_DISCARD), FI_ENOMSG);
	transfer_and_verify(forward, SMALL, TAG);
}

Test(peek, a_hit_describes_the_message_without_consuming_it)
{
	FOR_EACH_PROTOCOL(size) {
		struct op *send = send_unexpected(size, 1, FI_REMOTE_CQ_DATA);
		struct op *found = post_peek(0);

		expect_success(found);
		assert_returns(found->result.len, size);
		assert_returns(found->result.tag, TAG);
		assert_returns(found->result.data, ~(uint64_t) TAG);
		assert_returns(found->result.flags,
			       FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
		assert_returns(found->source, reverse.dest);
		expect_message(recv_tagged(receiver, size, TAG), size, 1);
		expect_success(send);
	}
}

Test(peek, a_claimed_message_matches_only_the_claiming_context)
{
	FOR_EACH_PROTOCOL(size) {
		struct op *first, *second;

		for (uint64_t seed = 1; seed <= 3; seed++)
			send_unexpected(size, seed, 0);
		first = claim_message(size);
		second = claim_message(size);
		expect_message(recv_tagged(receiver, size, TAG), size, 3);
		expect_error(post_peek(0), FI_ENOMSG);
		expect_message(receive_claimed(second, 0), size, 2);
		expect_message(receive_claimed(first, 0), size, 1);
		assert_returns(first->result.tag, TAG);
	}
}

Test(peek, a_discard_drops_one_message_and_completes_its_send)
{
	FOR_EACH_PROTOCOL(size) {
		struct op *dropped =
			send_unexpected(size, 1, FI_MATCH_COMPLETE);

		send_unexpected(size, 2, 0);
		expect_success(post_peek(FI_DISCARD));
		expect_success(dropped);
		expect_message(recv_tagged(receiver, size, TAG), size, 2);
	}
}

Test(peek, a_claimed_message_can_be_discarded)
{
	FOR_EACH_PROTOCOL(size) {
		struct op *send = send_unexpected(size, 1, FI_MATCH_COMPLETE);
		struct op *claimed = claim_message(size);

		expect_success(receive_claimed(claimed, FI_DISCARD));
		expect_success(send);
		op_check_unwritten(claimed, 0);
		expect_error(post_peek(0), FI_ENOMSG);
	}
}

Test(peek, a_claimed_message_can_be_truncated)
{
	FOR_EACH_PROTOCOL(size) {
		struct op *send = send_unexpected(size, 1, 0);

		expect_error(receive_claimed(claim_message(size / 2), 0),
			     FI_ETRUNC);
		expect_success(send);
	}
}
