/* Tag and source matching, and the source address in completions. */
#include "support/fixture.h"

SUITE_WITH_PAIR(matching);

static struct op *recv_small(fi_addr_t source, uint64_t tag, uint64_t ignore)
{
	return post_recv(receiver, make_op(SMALL), source, tag, ignore, 0);
}

Test(matching, every_tag_bit_is_compared)
{
	struct op *recvs[64];

	for (int bit = 0; bit < 64; bit++)
		recvs[bit] = recv_tagged(receiver, SMALL, 1ULL << bit);
	for (int bit = 63; bit >= 0; bit--) {
		post_send(forward, make_pattern_op(SMALL, bit), 1ULL << bit, 0);
		expect_message(recvs[bit], SMALL, bit);
	}
}

Test(matching, tagged_and_untagged_never_match)
{
	struct op *tagged = recv_small(ANY_SOURCE, 0, ANY_TAG);
	struct op *untagged = make_op(SMALL);

	POST(fi_inject(sender->ep, make_pattern_op(SMALL, 1)->buf, SMALL,
		       forward.dest));
	inject_tagged(forward, 0);
	expect_message(tagged, SMALL, 0);
	POST(fi_recv(receiver->ep, untagged->buf, SMALL, NULL, ANY_SOURCE,
		     untagged));
	expect_message(untagged, SMALL, 1);
}

Test(matching, a_posted_receive_ignores_only_its_mask)
{
	struct op *recv = recv_small(ANY_SOURCE, 0x1f3, 0x0f0);

	inject_tagged(forward, 0x124);
	inject_tagged(forward, 0x223);
	inject_tagged(forward, 0x123);
	expect_message(recv, SMALL, 0x123);
	assert_returns(recv->result.tag, 0x123);
}

Test(matching, a_wildcard_receive_matches_the_oldest_unexpected_message)
{
	inject_tagged(forward, 0x223);
	inject_tagged(forward, 0x153);
	inject_tagged(forward, 0x123);
	flush_route(forward);
	expect_message(recv_small(ANY_SOURCE, 0x1f3, 0x0f0), SMALL, 0x153);
	expect_message(recv_small(reverse.dest, 0, ANY_TAG), SMALL, 0x223);
	expect_message(recv_small(reverse.dest, 0x123, 0), SMALL, 0x123);
}

Test(matching, the_oldest_receive_matches_regardless_of_wildcards)
{
	struct op *recvs[12];

	for (size_t i = 0; i < ARRAY_SIZE(recvs); i++)
		recvs[i] = recv_small(i % 2 ? reverse.dest : ANY_SOURCE, 5,
				      i % 3 ? 0 : ANY_TAG);
	for (size_t i = 0; i < ARRAY_SIZE(recvs); i++) {
		post_send(forward, make_pattern_op(SMALL, i), 5, 0);
		expect_message(recvs[i], SMALL, i);
	}
}

Test(matching, a_directed_receive_waits_for_its_source)
{
	struct test_ep *other = OPEN_ENDPOINT(0);
	struct route from_other = make_route(other, receiver);
	fi_addr_t source = test_ep_insert_name(receiver, other->name);
	struct op *recv = recv_small(source, 1, 0);

	post_send(forward, make_pattern_op(SMALL, 10), 1, 0);
	flush_route(forward);
	post_send(from_other, make_pattern_op(SMALL, 20), 1, 0);
	post_send(from_other, make_pattern_op(SMALL, 21), 1, 0);
	flush_route(from_other);
	expect_message(recv, SMALL, 20);
	expect_message(recv_small(source, 1, 0), SMALL, 21);
	expect_message(recv_small(reverse.dest, 1, 0), SMALL, 10);
}

Test(matching, an_untagged_receive_can_be_directed)
{
	struct route own = make_route(receiver, receiver);
	struct op *recv = make_op(SMALL);

	POST(fi_recv(receiver->ep, recv->buf, SMALL, NULL, own.dest, recv));
	POST(fi_inject(sender->ep, make_pattern_op(SMALL, 1)->buf, SMALL,
		       forward.dest));
	flush_route(forward);
	POST(fi_inject(receiver->ep, make_pattern_op(SMALL, 2)->buf, SMALL,
		       own.dest));
	expect_message(recv, SMALL, 2);
}

Test(matching, completions_report_the_source)
{
	struct test_ep *other = OPEN_ENDPOINT(0);
	struct route routes[] = {forward, make_route(other, receiver)};
	fi_addr_t sources[] = {reverse.dest,
			       test_ep_insert_name(receiver, other->name)};

	FOR_EACH_PROTOCOL(size)
		for (size_t i = 0; i < ARRAY_SIZE(routes); i++) {
			struct op *recv = recv_tagged(receiver, size, i);

			send_tagged(routes[i], size, i);
			expect_message(recv, size, i);
			assert_returns(recv->source, sources[i]);
		}
}

Test(matching, a_sender_outside_the_av_has_no_address)
{
	struct op *recv = recv_tagged(receiver, LARGE, 1);

	send_tagged(make_route(OPEN_ENDPOINT(0), receiver), LARGE, 1);
	expect_message(recv, LARGE, 1);
	assert_returns(recv->source, FI_ADDR_NOTAVAIL);
}

Test(matching, a_sender_inserted_after_its_message_arrived_is_recognised)
{
	struct route route = make_route(OPEN_ENDPOINT(0), receiver);
	struct op *recv;
	fi_addr_t source;

	inject_tagged(route, 1);
	flush_route(route);
	source = test_ep_insert_name(receiver, route.sender->name);
	recv = recv_small(source, 1, 0);
	expect_message(recv, SMALL, 1);
	assert_returns(recv->source, source);
}
