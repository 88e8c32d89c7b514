/* Long queues of posted receives and of unexpected messages. */
#include "support/fixture.h"
#include "support/process.h"

#define ENTRY_COUNT 100000

SUITE_WITH_PAIR(backlog);

/* In reverse order: a linear search would exceed the timeout. */
Test(backlog, posted_receives)
{
	static struct op *recvs[ENTRY_COUNT];

	for (size_t tag = 0; tag < ENTRY_COUNT; tag++)
		recvs[tag] = post_recv(receiver, make_op(SMALL), reverse.dest,
				       tag, 0, 0);
	for (size_t tag = ENTRY_COUNT; tag-- > 0;)
		inject_tagged(forward, tag);
	for (size_t tag = 0; tag < ENTRY_COUNT; tag++)
		expect_message(recvs[tag], SMALL, tag);
}

Test(backlog, unexpected_messages)
{
	static struct op *recvs[ENTRY_COUNT];

	for (size_t tag = 0; tag < ENTRY_COUNT; tag++)
		inject_tagged(forward, tag);
	flush_route(forward);
	for (size_t tag = ENTRY_COUNT; tag-- > 0;)
		recvs[tag] = post_recv(receiver, make_op(SMALL), reverse.dest,
				       tag, 0, 0);
	for (size_t tag = 0; tag < ENTRY_COUNT; tag++)
		expect_message(recvs[tag], SMALL, tag);
}

#define PAYLOAD_CAP (32 * MiB)
#define FLOOD_SIZE (4 * KiB - 200)
#define FLOOD_COUNT (3 * PAYLOAD_CAP / FLOOD_SIZE)

static struct op *flood_sends[FLOOD_COUNT];

/*
 * All sends share one buffer, so that only the provider allocates memory. They
 * set FI_DELIVERY_COMPLETE, so that the sender need not copy the buffer.
 */
static void send_flood(void)
{
	struct iovec iov = {make_pattern_op(FLOOD_SIZE, 1)->buf, FLOOD_SIZE};
	struct fi_msg_tagged msg = {
		.msg_iov = &iov,
		.iov_count = 1,
		.addr = forward.dest,
	};

	for (size_t i = 0; i < FLOOD_COUNT; i++) {
		msg.context = flood_sends[i] = make_op(0);
		msg.tag = i;
		POST(fi_tsendmsg(sender->ep, &msg, FI_DELIVERY_COMPLETE));
	}
	flush_route(forward);
}

Test(backlog, unexpected_messages_use_bounded_memory)
{
	size_t before = get_memory_usage("Rss");

	if (SANITIZED)
		cr_skip_test("memory cannot be measured under a sanitizer");
	send_flood();
	cr_assert_lt(get_memory_usage("Rss") - before, 5 * PAYLOAD_CAP / 2);
}

Test(backlog, a_full_unexpected_queue_blocks_no_match_and_keeps_order)
{
	send_flood();
	transfer_and_verify(forward, MEDIUM, FLOOD_COUNT);
	transfer_and_verify(make_route(OPEN_ENDPOINT(0), receiver), MEDIUM,
			    FLOOD_COUNT);
	inject_tagged(forward, FLOOD_COUNT);
	expect_message(recv_tagged(receiver, SMALL, FLOOD_COUNT), SMALL,
		       FLOOD_COUNT);
	for (size_t first = 0; first < FLOOD_COUNT; first += 256) {
		struct op *recvs[256];
		size_t count = 0;

		while (count < ARRAY_SIZE(recvs) && first + count < FLOOD_COUNT)
			recvs[count++] =
				post_recv(receiver, make_op(FLOOD_SIZE),
					  ANY_SOURCE, 0, ANY_TAG, 0);
		for (size_t i = 0; i < count; i++) {
			expect_message(recvs[i], FLOOD_SIZE, 1);
			assert_returns(recvs[i]->result.tag, first + i);
			expect_success(flood_sends[first + i]);
			op_free_buffer(recvs[i]);
		}
	}
}
