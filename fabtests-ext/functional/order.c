/* Messages match in the order they were sent, whatever their protocols. */
#include "support/fixture.h"

#define MESSAGE_COUNT 40
#define TAG 7

SUITE_WITH_PAIR(order);

struct batch {
	struct op *sends[MESSAGE_COUNT];
	struct op *recvs[MESSAGE_COUNT];
};

static void send_all(struct batch *batch, struct route route, uint64_t flags)
{
	for (size_t i = 0; i < MESSAGE_COUNT; i++)
		batch->sends[i] =
			post_send(route, make_pattern_op(get_mixed_size(i), i),
				  TAG, i < MESSAGE_COUNT - 1 ? flags : 0);
}

static void recv_all(struct batch *batch, struct route route)
{
	for (size_t i = 0; i < MESSAGE_COUNT; i++)
		batch->recvs[i] = recv_tagged(route.receiver, LARGE, TAG);
}

static void expect_all(struct batch *batch)
{
	for (size_t i = 0; i < MESSAGE_COUNT; i++) {
		expect_message(batch->recvs[i], get_mixed_size(i), i);
		expect_success(batch->sends[i]);
	}
}

static void send_to_posted_receives(uint64_t flags)
{
	struct batch batch;

	recv_all(&batch, forward);
	send_all(&batch, forward, flags);
	expect_all(&batch);
}

Test(order, expected)
{
	send_to_posted_receives(0);
}

Test(order, under_fi_more)
{
	send_to_posted_receives(FI_MORE);
}

Test(order, under_fi_fence)
{
	send_to_posted_receives(FI_FENCE);
}

Test(order, unexpected)
{
	struct batch batch;

	send_all(&batch, forward, 0);
	flush_route(forward);
	recv_all(&batch, forward);
	expect_all(&batch);
}

Test(order, bidirectional_during_connection_setup)
{
	struct batch out, in;

	send_all(&out, forward, 0);
	send_all(&in, reverse, 0);
	recv_all(&out, forward);
	recv_all(&in, reverse);
	expect_all(&out);
	expect_all(&in);
}

Test(order, a_fence_waits_for_earlier_sends)
{
	struct op *early = post_send(forward, make_pattern_op(LARGE, 1), 1,
				     FI_MATCH_COMPLETE);
	struct op *fenced =
		post_send(forward, make_pattern_op(SMALL, 2), 2, FI_FENCE);
	struct op *fenced_recv = recv_tagged(receiver, SMALL, 2);
	struct op *later_recv = recv_tagged(receiver, SMALL, 3);

	inject_tagged(forward, 3);
	/* Long enough for them to arrive if the fence were ignored. */
	transfer_and_verify(reverse, LARGE, 4);
	cr_assert(!fenced->done && !fenced_recv->done && !later_recv->done);

	expect_message(recv_tagged(receiver, LARGE, 1), LARGE, 1);
	expect_success(fenced);
	cr_assert(early->done);
	expect_message(fenced_recv, SMALL, 2);
	expect_message(later_recv, SMALL, 3);
}

Test(order, a_fence_blocks_no_other_peer)
{
	struct route other = make_route(sender, OPEN_ENDPOINT(0));
	struct op *fenced;

	post_send(forward, make_pattern_op(SMALL, 1), 1, FI_MATCH_COMPLETE);
	fenced = post_send(forward, make_pattern_op(SMALL, 2), 2, FI_FENCE);
	transfer_and_verify(other, LARGE, 3);
	expect_message(recv_tagged(receiver, SMALL, 1), SMALL, 1);
	expect_success(fenced);
}
