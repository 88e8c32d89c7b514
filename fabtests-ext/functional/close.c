/* What closing an endpoint does to its messages, its peers and the process. */
#include "support/fixture.h"
#include "support/process.h"

SUITE_WITH_PAIR(close);

Test(close, delivers_what_was_injected)
{
	const uint64_t count = 1000;

	for (uint64_t tag = 0; tag < count; tag++)
		inject_tagged(forward, tag);
	test_ep_close(sender);
	for (uint64_t tag = 0; tag < count; tag++)
		expect_message(recv_tagged(receiver, SMALL, tag), SMALL, tag);
}

/* An inject has no completion, so only the close can wait for it. */
Test(close, delivers_injects_whose_default_is_match_completion)
{
	struct test_ep *target = OPEN_ENDPOINT(.disabled = true);
	uint8_t buffer[SMALL];
	struct route route;
	size_t count = 0;

	target->name_size = sizeof(target->name);
	MUST(fi_getname(&target->ep->fid, target->name, &target->name_size));
	route = make_route(OPEN_ENDPOINT(.op_flags = FI_MATCH_COMPLETE),
			   target);
	pattern_fill(buffer, SMALL, 1);
	while (!fi_tinject(route.sender->ep, buffer, SMALL, route.dest, 1))
		count++;
	test_ep_enable(target);
	test_ep_close(route.sender);
	while (count--)
		expect_message(recv_tagged(target, SMALL, 1), SMALL, 1);
}

Test(close, discards_pending_operations_without_completions)
{
	struct op *recv = recv_tagged(sender, SMALL, 1);
	struct fi_cq_tagged_entry entry;

	post_send(forward, make_pattern_op(LARGE, 2), 2, FI_MATCH_COMPLETE);
	send_tagged(reverse, MEDIUM, 3);
	flush_route(forward);
	flush_route(reverse);
	test_ep_close_fid(sender);
	assert_returns(fi_cq_read(sender->cq, &entry, 1), -FI_EAGAIN);
	op_check_unwritten(recv, 0);
}

Test(close, fails_a_peers_unmatched_sends)
{
	struct op *send = post_send(forward, make_pattern_op(LARGE, 1), 1,
				    FI_MATCH_COMPLETE);

	flush_route(forward);
	test_ep_close(receiver);
	expect_failure(send);
}

Test(close, fails_a_peers_receive_of_a_pending_rendezvous)
{
	const size_t never_buffered = 40 * MiB;

	send_tagged(forward, never_buffered, 1);
	flush_route(forward);
	test_ep_close(sender);
	expect_failure(recv_tagged(receiver, never_buffered, 1));
}

Test(close, leaves_a_peers_directed_receive_posted)
{
	struct op *recv =
		post_recv(receiver, make_op(SMALL), reverse.dest, 1, 0, 0);

	transfer_and_verify(forward, SMALL, 2);
	test_ep_close(sender);
	transfer_and_verify(make_route(OPEN_ENDPOINT(0), receiver), LARGE, 3);
	MUST(fi_cancel(&receiver->ep->fid, recv));
	expect_error(recv, FI_ECANCELED);
}

Test(close, before_any_contact_leaves_a_peers_directed_receive_posted)
{
	struct op *recv =
		post_recv(receiver, make_op(SMALL), reverse.dest, 1, 0, 0);

	test_ep_close(sender);
	/* The source of a receive is probed within half a second. */
	for (double end = get_time_s() + 0.8; get_time_s() < end;)
		poll_endpoints();
	MUST(fi_cancel(&receiver->ep->fid, recv));
	expect_error(recv, FI_ECANCELED);
}

Test(close, before_any_contact_fails_a_receive_once_a_send_is_refused)
{
	struct op *recv =
		post_recv(receiver, make_op(SMALL), reverse.dest, 1, 0, 0);

	if (!is_link("shm"))
		cr_skip_test(
			"only shm detects a closed peer before the first message");
	test_ep_close(sender);
	assert_returns(fi_tinject(receiver->ep, "x", 1, reverse.dest, 1),
		       -FI_ECONNRESET);
	expect_error(recv, FI_ECONNRESET);
}

static void use_and_close(void)
{
	transfer_and_verify(forward, LARGE, 1);
	transfer_and_verify(reverse, SMALL, 2);
	close_all_endpoints();
}

Test(close, leaks_no_descriptor_or_thread)
{
	size_t descriptor_count, thread_count;

	/* The first round may start what the whole process shares. */
	use_and_close();
	descriptor_count = count_directory_entries("/proc/self/fd");
	thread_count = count_directory_entries("/proc/self/task");
	for (int round = 0; round < 5; round++) {
		OPEN_PAIR(.cq.wait_obj = FI_WAIT_FD);
		use_and_close();
	}
	assert_returns(count_directory_entries("/proc/self/fd"),
		       descriptor_count);
	/* A joined thread stays in /proc/self/task briefly. */
	WAIT_UNTIL(count_directory_entries("/proc/self/task") <= thread_count);
}

Test(close, an_open_endpoint_keeps_no_descriptor_of_a_closed_peer)
{
	size_t descriptor_count;

	transfer_and_verify(forward, LARGE, 1);
	descriptor_count = count_directory_entries("/proc/self/fd");
	for (uint64_t round = 0; round < 5; round++) {
		struct test_ep *client = OPEN_ENDPOINT(0);

		transfer_and_verify(make_route(client, receiver), LARGE, round);
		test_ep_close(client);
	}
	WAIT_UNTIL(count_directory_entries("/proc/self/fd") <=
		   descriptor_count);
}
