/* FI_MULTI_RECV: one buffer for many messages. */
#include "support/fixture.h"

#define MIN_FREE_SIZE 64

static void set_up(void)
{
	struct test_ep *endpoint;
	size_t min_free_size = MIN_FREE_SIZE;

	set_up_test();
	endpoint = OPEN_ENDPOINT(0);
	MUST(fi_setopt(&endpoint->ep->fid, FI_OPT_ENDPOINT,
		       FI_OPT_MIN_MULTI_RECV, &min_free_size,
		       sizeof(min_free_size)));
	set_pair(OPEN_ENDPOINT(0), endpoint);
	receiver->skip_polling = true;
}

TestSuite(multi_recv, .init = set_up, .fini = tear_down_test);

static struct op *post_buffer(size_t size)
{
	struct op *op = make_op(size);
	struct iovec iov = {op->buf, size};
	struct fi_msg msg = {&iov, NULL, 1, ANY_SOURCE, op, 0};

	POST(fi_recvmsg(receiver->ep, &msg, FI_MULTI_RECV));
	return op;
}

static void send_untagged(size_t size, uint64_t seed)
{
	struct op *op = make_pattern_op(size, seed);

	POST(fi_senddata(sender->ep, op->buf, size, NULL, seed, forward.dest,
			 op));
}

/*
 * Reads the entries of one buffer up to FI_MULTI_RECV, which may be set in the
 * last message's entry or in a separate one. Returns the message count.
 */
static size_t read_until_release(struct op *buffer, uint64_t kind,
				 size_t (*get_size)(size_t seed))
{
	struct fi_cq_tagged_entry entry;
	size_t count = 0;

	do {
		uint8_t *start;

		read_entry(receiver, &entry);
		cr_assert_eq(entry.op_context, buffer);
		if (!(entry.flags & FI_REMOTE_CQ_DATA))
			continue;
		start = entry.buf;
		cr_assert(start >= buffer->buf &&
			  start + entry.len <= buffer->buf + buffer->size);
		assert_returns(entry.flags & (kind | FI_RECV), kind | FI_RECV);
		assert_returns(entry.len, get_size(entry.data));
		pattern_check(start, entry.len, entry.data);
		count++;
	} while (!(entry.flags & FI_MULTI_RECV));
	op_check_unwritten(buffer, buffer->size);
	return count;
}

static size_t get_fixed_size(size_t seed)
{
	return KiB;
}

static size_t get_large_first_size(size_t seed)
{
	return seed == 0 ? 256 * KiB : KiB;
}

Test(multi_recv, the_minimum_can_be_read_back)
{
	size_t min_free_size = 0, size = sizeof(min_free_size);

	MUST(fi_getopt(&receiver->ep->fid, FI_OPT_ENDPOINT,
		       FI_OPT_MIN_MULTI_RECV, &min_free_size, &size));
	assert_returns(min_free_size, MIN_FREE_SIZE);
}

Test(multi_recv, a_buffer_is_released_once_below_the_minimum)
{
	struct op *just_below = post_buffer(4 * KiB + MIN_FREE_SIZE - 1);
	struct op *next = post_buffer(2 * KiB);

	for (size_t i = 0; i < 6; i++)
		send_untagged(KiB, i);
	assert_returns(read_until_release(just_below, FI_MSG, get_fixed_size),
		       4);
	assert_returns(read_until_release(next, FI_MSG, get_fixed_size), 2);
}

Test(multi_recv, a_new_buffer_receives_the_unexpected_messages_that_fit)
{
	for (size_t i = 0; i < 7; i++)
		send_untagged(KiB, i);
	receiver->skip_polling = false;
	flush_route(forward);
	receiver->skip_polling = true;
	assert_returns(read_until_release(post_buffer(4 * KiB), FI_MSG,
					  get_fixed_size),
		       4);
	assert_returns(read_until_release(post_buffer(3 * KiB), FI_MSG,
					  get_fixed_size),
		       3);
}

Test(multi_recv, release_waits_for_a_rendezvous_in_progress)
{
	struct op *buffer = post_buffer(258 * KiB);

	for (size_t i = 0; i < 3; i++)
		send_untagged(get_large_first_size(i), i);
	assert_returns(read_until_release(buffer, FI_MSG, get_large_first_size),
		       3);
}

Test(multi_recv, a_partly_used_buffer_can_be_cancelled)
{
	struct op *buffer = post_buffer(4 * KiB);
	struct fi_cq_tagged_entry entry;

	send_untagged(KiB, 0);
	read_entry(receiver, &entry);
	cr_assert(!(entry.flags & FI_MULTI_RECV));
	MUST(fi_cancel(&receiver->ep->fid, buffer));
	receiver->skip_polling = false;
	expect_error(buffer, FI_ECANCELED);
}

Test(multi_recv, a_tagged_buffer_takes_op_flags_with_the_capability)
{
	const uint64_t tagged_multi_recv = 1ULL << 46; /* in libfabric 2 */
	uint64_t flags = FI_RECV | FI_MULTI_RECV;
	struct op *buffer;

	set_pair(sender, OPEN_ENDPOINT(.caps = tagged_multi_recv));
	/* With a receive to reuse, the next could take the fast path. */
	transfer_and_verify(forward, SMALL, 1);
	receiver->skip_polling = true;
	MUST(fi_control(&receiver->ep->fid, FI_SETOPSFLAG, &flags));
	buffer = recv_tagged(receiver, 3 * KiB, 2);
	/* Tag 3 does not match. */
	for (uint64_t seed = 0; seed < 4; seed++) {
		struct op *send = make_pattern_op(KiB, seed);

		POST(fi_tsenddata(sender->ep, send->buf, KiB, NULL, seed,
				  forward.dest, seed ? 2 : 3, send));
	}
	assert_returns(read_until_release(buffer, FI_TAGGED, get_fixed_size),
		       3);
}
