/* Transfers progress while the application makes no calls. */
#include "support/fixture.h"

SUITE(progress);

static void send_to_idle_receiver(void)
{
	receiver->skip_polling = true;
	FOR_EACH_PROTOCOL(size) {
		struct op *recv = recv_tagged(receiver, size, 1);

		expect_success(post_send(forward, make_pattern_op(size, 1), 1,
					 FI_DELIVERY_COMPLETE));
		receiver->skip_polling = false;
		expect_message(recv, size, 1);
		receiver->skip_polling = true;
	}
}

Test(progress, automatic_delivers_to_a_receiver_that_does_not_poll)
{
	OPEN_PAIR(.progress = FI_PROGRESS_AUTO);
	send_to_idle_receiver();
}

Test(progress, manual_delivers_to_a_receiver_that_does_not_poll)
{
	OPEN_PAIR(.progress = FI_PROGRESS_MANUAL);
	send_to_idle_receiver();
}

Test(progress, a_sender_that_does_not_poll_completes_each_protocol)
{
	OPEN_PAIR(0);
	sender->skip_polling = true;
	FOR_EACH_PROTOCOL(size) {
		send_tagged(forward, size, 1);
		expect_message(recv_tagged(receiver, size, 1), size, 1);
	}
}

Test(progress, a_sender_that_does_not_poll_completes_a_burst)
{
	const uint64_t count = 2000;

	OPEN_PAIR(0);
	sender->skip_polling = true;
	for (uint64_t tag = 0; tag < count; tag++)
		inject_tagged(forward, tag);
	for (uint64_t tag = 0; tag < count; tag++)
		expect_message(recv_tagged(receiver, SMALL, tag), SMALL, tag);
}

Test(progress, a_sender_that_does_not_poll_flushes_fi_more_sends)
{
	OPEN_PAIR(0);
	transfer_and_verify(forward, SMALL, 1);
	sender->skip_polling = true;
	post_send(forward, make_pattern_op(SMALL, 2), 2, FI_MORE);
	expect_message(recv_tagged(receiver, SMALL, 2), SMALL, 2);
}

/*
 * Polls the receiver once. Returns whether a message that is sent afterwards is
 * delivered before the next poll is due.
 */
static bool is_delivered_between_polls(void)
{
	/* Shorter than the tick that the progress thread backs off to. */
	const double poll_interval = 0.02;
	struct op *send;
	double next_poll_time;

	receiver->skip_polling = false;
	poll_endpoints();
	receiver->skip_polling = true;
	next_poll_time = get_time_s() + poll_interval;
	send = post_send(forward, make_pattern_op(SMALL, 1), 1,
			 FI_DELIVERY_COMPLETE);
	WAIT_UNTIL(get_time_s() >= next_poll_time);
	return send->done;
}

Test(progress, infrequent_polls_do_not_suppress_the_progress_thread)
{
	unsigned delivered_count = 0;

	OPEN_PAIR(0);
	transfer_and_verify(forward, SMALL, 1);
	for (double end = get_time_s() + 0.3; get_time_s() < end;)
		poll_endpoints();
	REPEAT_UNTIL(delivered_count == 10,
		     delivered_count += is_delivered_between_polls());
}
