/* Completion counters. */
#include "delayed_action.h"
#include "support/fixture.h"

#include <poll.h>

static struct fid_cntr *sent, *received;

static struct test_ep *open_counted(struct fid_cntr **counter, uint64_t events,
				    enum fi_wait_obj wait_obj)
{
	struct fi_cntr_attr attr = {.wait_obj = wait_obj};
	struct test_ep *endpoint =
		OPEN_ENDPOINT(.disabled = true, .threading = FI_THREAD_SAFE,
			      .cq_bind_flags = FI_SELECTIVE_COMPLETION);

	MUST(fi_cntr_open(endpoint->domain, &attr, counter, NULL));
	MUST(fi_ep_bind(endpoint->ep, &(*counter)->fid, events));
	test_ep_enable(endpoint);
	return endpoint;
}

static void set_up(void)
{
	set_up_test();
	set_pair(open_counted(&sent, FI_SEND, FI_WAIT_UNSPEC),
		 open_counted(&received, FI_RECV, FI_WAIT_FD));
}

static void tear_down(void)
{
	test_ep_close_fid(sender);
	test_ep_close_fid(receiver);
	MUST(fi_close(&sent->fid));
	MUST(fi_close(&received->fid));
	tear_down_test();
}

TestSuite(counter, .init = set_up, .fini = tear_down);

static void send_small(void)
{
	inject_tagged(forward, 1);
}

Test(counter, counts_each_operation_once_with_or_without_an_entry)
{
	FOR_EACH_PROTOCOL(size) {
		recv_tagged(receiver, size, 1);
		send_tagged(forward, size, 1);
		post_send(forward, make_pattern_op(size, 2), 2, FI_COMPLETION);
		post_recv(receiver, make_op(size), ANY_SOURCE, 2, 0,
			  FI_COMPLETION);
	}
	flush_route(forward);
	MUST(fi_cntr_wait(sent, 7, TEST_TIMEOUT_MS));
	MUST(fi_cntr_wait(received, 7, TEST_TIMEOUT_MS));
	/* The other direction is bound to neither counter. */
	flush_route(reverse);
	assert_returns(fi_cntr_read(sent), 7);
	assert_returns(fi_cntr_read(received), 7);
	assert_returns(fi_cntr_readerr(sent) + fi_cntr_readerr(received), 0);
}

Test(counter, a_message_counts_only_once_received)
{
	send_small();
	flush_route(forward);
	assert_returns(fi_cntr_read(received), 1);
	recv_tagged(receiver, SMALL, 1);
	WAIT_UNTIL(fi_cntr_read(received) == 2);
}

Test(counter, a_failure_increments_only_the_error_count)
{
	struct op *recv = recv_tagged(receiver, 1, 1);

	send_small();
	expect_error(recv, FI_ETRUNC);
	assert_returns(fi_cntr_readerr(received), 1);
	assert_returns(fi_cntr_read(received), 0);
}

Test(counter, can_be_set_and_added_to)
{
	MUST(fi_cntr_set(sent, 1ULL << 40));
	MUST(fi_cntr_add(sent, 2));
	MUST(fi_cntr_seterr(sent, 7));
	MUST(fi_cntr_adderr(sent, 1));
	assert_returns(fi_cntr_read(sent), (1ULL << 40) + 2);
	assert_returns(fi_cntr_readerr(sent), 8);
}

Test(counter, wait_times_out_below_the_threshold)
{
	MUST(fi_cntr_set(sent, 4));
	assert_returns(fi_cntr_wait(sent, 4, 0), 0);
	assert_returns(fi_cntr_wait(sent, 5, 0), -FI_ETIMEDOUT);
	assert_returns(fi_cntr_wait(sent, 5, 10), -FI_ETIMEDOUT);
}

Test(counter, an_arrival_ends_a_wait)
{
	struct op *recv = recv_tagged(receiver, SMALL, 1);

	start_delayed_action(send_small);
	assert_returns(fi_cntr_wait(received, 1, -1), 0);
	join_delayed_action();
	pattern_check(recv->buf, SMALL, 1);
}

static atomic_bool wait_ended;

/* Only an error during the wait ends it, and its start is not observable. */
static void add_errors(void)
{
	REPEAT_UNTIL(wait_ended, MUST(fi_cntr_adderr(received, 1)));
}

Test(counter, an_error_ends_a_wait)
{
	int ret;

	start_delayed_action(add_errors);
	ret = fi_cntr_wait(received, 1, -1);
	wait_ended = true;
	join_delayed_action();
	assert_returns(ret, -FI_EAVAIL);
}

Test(counter, the_wait_fd_wakes_a_blocked_thread)
{
	struct pollfd wait = {.events = POLLIN};
	struct fid *fid = &received->fid;

	MUST(fi_control(fid, FI_GETWAIT, &wait.fd));
	recv_tagged(receiver, SMALL, 1);
	WAIT_UNTIL(fi_trywait(receiver->fabric, &fid, 1) == FI_SUCCESS);
	receiver->skip_polling = true;
	send_small();
	assert_returns(poll(&wait, 1, TEST_TIMEOUT_MS), 1);
	WAIT_UNTIL(fi_cntr_read(received) == 1);
}

Test(counter, cannot_be_closed_while_bound)
{
	assert_returns(fi_close(&sent->fid), -FI_EBUSY);
}

/* Counts one message, without reading the counter. */
static void receive_one(void)
{
	struct op *recv = post_recv(receiver, make_op(SMALL), ANY_SOURCE, 1, 0,
				    FI_COMPLETION);

	send_small();
	expect_success(recv);
}

Test(counter, setting_the_last_read_value_again_is_a_change)
{
	struct fid *fid = &received->fid;
	struct fid_poll *poll_set;
	void *context;

	MUST(fi_poll_open(receiver->domain, &(struct fi_poll_attr){},
			  &poll_set));
	MUST(fi_poll_add(poll_set, fid, 0));
	for (int i = 0; i < 3; i++) {
		receive_one();
		assert_returns(fi_poll(poll_set, &context, 1), 1);
		assert_returns(fi_poll(poll_set, &context, 1), 0);
		assert_returns(fi_trywait(receiver->fabric, &fid, 1),
			       -FI_EAGAIN);
		assert_returns(fi_cntr_read(received), 1);
		assert_returns(fi_trywait(receiver->fabric, &fid, 1), 0);
		MUST(fi_cntr_set(received, 0));
	}
	MUST(fi_close(&poll_set->fid));
}

Test(counter, an_error_after_a_lowered_error_count_ends_a_wait)
{
	MUST(fi_cntr_seterr(received, 5));
	assert_returns(fi_cntr_readerr(received), 5);
	MUST(fi_cntr_seterr(received, 4));
	MUST(fi_cntr_adderr(received, 1));
	assert_returns(fi_cntr_wait(received, 1, 0), -FI_EAVAIL);
	MUST(fi_cntr_seterr(received, 0));
	assert_returns(fi_cntr_wait(received, 1, 0), -FI_ETIMEDOUT);
}

Test(counter, a_poll_set_starves_no_member)
{
	struct fid_cntr *counters[2];
	struct fid_poll *poll_set;
	void *contexts[2];

	MUST(fi_poll_open(sender->domain, &(struct fi_poll_attr){}, &poll_set));
	for (size_t i = 0; i < 2; i++) {
		MUST(fi_cntr_open(sender->domain, &(struct fi_cntr_attr){},
				  &counters[i], (void *) &counters[i]));
		test_ep_adopt(sender, &counters[i]->fid);
		MUST(fi_poll_add(poll_set, &counters[i]->fid, 0));
	}
	for (size_t i = 0; i < 2; i++) {
		MUST(fi_cntr_add(counters[0], 1));
		MUST(fi_cntr_add(counters[1], 1));
		assert_returns(fi_poll(poll_set, &contexts[i], 1), 1);
	}
	cr_assert_neq(contexts[0], contexts[1]);
	MUST(fi_poll_del(poll_set, &counters[0]->fid, 0));
	assert_returns(fi_poll_del(poll_set, &counters[0]->fid, 0), -FI_ENOENT);
	MUST(fi_close(&poll_set->fid));
}

static ssize_t inject_variant(unsigned variant)
{
	struct fid_ep *ep = sender->ep;

	switch (variant) {
	case 0:
		return fi_inject(ep, "x", 1, forward.dest);
	case 1:
		return fi_injectdata(ep, "x", 1, 7, forward.dest);
	case 2:
		return fi_tinject(ep, "x", 1, forward.dest, 1);
	default:
		return fi_tinjectdata(ep, "x", 1, 7, forward.dest, 1);
	}
}

Test(counter, an_inject_counts_at_the_completion_level_in_op_flags)
{
	uint64_t flags = FI_TRANSMIT | FI_MATCH_COMPLETE;

	MUST(fi_control(&sender->ep->fid, FI_SETOPSFLAG, &flags));
	for (unsigned variant = 0; variant < 4; variant++) {
		struct op *recv = make_op(1);

		POST(inject_variant(variant));
		assert_returns(fi_cntr_read(sent), variant);
		POST(variant < 2 ? fi_recv(receiver->ep, recv->buf, 1, NULL,
					   ANY_SOURCE, recv) :
				   fi_trecv(receiver->ep, recv->buf, 1, NULL,
					    ANY_SOURCE, 1, 0, recv));
		WAIT_UNTIL(fi_cntr_read(sent) == variant + 1);
	}
}
