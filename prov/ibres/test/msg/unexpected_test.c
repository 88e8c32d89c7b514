#include "sim/pair.h"

#define LENGTH 1000
#define MAX_BYTES 20000
#define MAX_COUNT 200

SIM_SUITE(unexpected);

/* Each arrives before the next is sent. Returns how many were accepted. */
static unsigned send_messages(unsigned count, size_t length)
{
	unsigned sent = 0;

	while (sent < count && sim_try_send(sender, receiver,
					    (struct sim_spec){length, FI_TAGGED,
							      .tag = sent})) {
		sim_run_for(IBRES_MS);
		sent++;
	}
	return sent;
}

static struct sim_op *post_tagged_recv(unsigned tag)
{
	return sim_recv(receiver, sender, LENGTH, FI_TAGGED, tag);
}

Test(unexpected, past_the_payload_cap_any_message_can_still_match)
{
	sim_pair_open(
		(struct sim_options){.config.max_unexpected_bytes = MAX_BYTES});
	sim_assert_eq(send_messages(100, LENGTH), 100);
	sim_assert_eq(receiver->worker.msg.unexpected_count, 100);
	sim_assert(receiver->worker.msg.unexpected_bytes <= MAX_BYTES + LENGTH);
	for (unsigned tag = 100; tag--;)
		sim_assert_eq(sim_wait(post_tagged_recv(tag)), 0);
	sim_complete_all();
	sim_check(sim_send(sender, receiver, 8)->done, "it is still throttled");
}

static struct sim_op *try_inject(size_t length)
{
	sim_run_for(IBRES_MS);
	return sim_try_send(sender, receiver,
			    (struct sim_spec){.length = length,
					      .flags = FI_TAGGED | FI_INJECT});
}

static unsigned inject_until_refused(void)
{
	unsigned sent = 0;

	sim_pair_open((struct sim_options){.config.max_unexpected_bytes = 1,
					   .config.max_inject_buffered_bytes =
						   MAX_BYTES});
	while (sent < 100 && try_inject(LENGTH))
		sent++;
	sim_assert_eq(errno, EAGAIN);
	return sent;
}

Test(unexpected, the_copies_of_long_injects_are_capped)
{
	unsigned sent = inject_until_refused();

	sim_assert_eq(sent, 1 + MAX_BYTES / LENGTH);
	sim_assert(try_inject(8));
	for (unsigned i = 0; i <= sent; i++)
		post_tagged_recv(0);
	sim_complete_all();
	sim_assert_eq(sender->worker.msg.inject_buffered_bytes, 0);
}

Test(unexpected, an_inject_backlog_at_one_peer_does_not_stop_others)
{
	inject_until_refused();
	receiver = sim_open(0);
	sim_assert(try_inject(IBRES_MAX_INJECT_SIZE));
}

Test(unexpected, a_close_keeps_long_injects_for_a_receiver_that_lives)
{
	unsigned sent = inject_until_refused();

	sim_close(sender);
	sim_run_for(3 * SIM_TIMEOUT);
	while (sent--)
		post_tagged_recv(0);
	sim_complete_all();
	sim_assert_eq(sender->state, SIM_CLOSED);
}

static unsigned send_until_stopped(void)
{
	sim_pair_open(
		(struct sim_options){.config.max_unexpected_count = MAX_COUNT});
	sim_assert_eq(send_messages(2 * MAX_COUNT, 8), MAX_COUNT);
	sim_assert_eq(errno, EAGAIN);
	return MAX_COUNT;
}

/* Sends up to one message a millisecond. Returns how many were accepted. */
static unsigned send_for(ibres_time duration, size_t length)
{
	unsigned accepted_count = 0;

	for (ibres_time end = sim.now + duration; sim.now < end;) {
		if (try_inject(length)) {
			accepted_count++;
			continue;
		}
		/* A refused call polls. */
		sim_wake(sender);
		sim_run_for(9 * IBRES_MS);
	}
	return accepted_count;
}

/* Returns the most that *backlog was while the receiver took 50 a second. */
static size_t send_to_slow_receiver(const size_t *backlog, size_t length)
{
	size_t max_backlog = 0;

	for (int i = 0; i < 500; i++) {
		sim_recv(receiver, sender, length, FI_TAGGED,
			 .ignore = UINT64_MAX);
		send_for(20 * IBRES_MS, length);
		max_backlog = MAX(max_backlog, *backlog);
	}
	return max_backlog;
}

Test(unexpected, the_header_cap_holds_while_the_backlog_drains)
{
	send_until_stopped();
	sim_assert_eq(send_to_slow_receiver(
			      &receiver->worker.msg.unexpected_count, 8),
		      MAX_COUNT);
	sim_assert(sender->worker.msg.sent_count > MAX_COUNT + 400);
}

Test(unexpected, the_inject_cap_holds_while_the_backlog_drains)
{
	inject_until_refused();
	sim_assert_eq(
		send_to_slow_receiver(&sender->worker.msg.inject_buffered_bytes,
				      LENGTH),
		MAX_BYTES);
	sim_assert(sender->worker.msg.sent_count > 400);
}

/* Sending continues, at a small fraction of the rate offered, then fails. */
static void check_soft_limit(size_t length, unsigned cap_count)
{
	unsigned accepted_count = send_for(10 * IBRES_S, length);

	sim_assert(accepted_count >= 50 && accepted_count <= 250);
	accepted_count += send_for(200 * IBRES_S, length);
	sim_assert_eq((cap_count + accepted_count) / cap_count,
		      IBRES_HARD_LIMIT_FACTOR);
	sim_assert(!try_inject(length));
	sim_assert_eq(errno, ENOBUFS);
	sim_assert(strstr(sim_reports(), "which is the limit"));

	for (unsigned i = 0; i < cap_count + accepted_count; i++)
		sim_recv(receiver, sender, length, FI_TAGGED,
			 .ignore = UINT64_MAX);
	sim_run_for(IBRES_S);
	sim_wake(sender);
	sim_wake(receiver);
	sim_assert(try_inject(length));
}

Test(unexpected, the_header_cap_slows_a_sender_that_the_receiver_waits_for)
{
	send_until_stopped();
	check_soft_limit(8, MAX_COUNT);
	sim_assert_eq(receiver->worker.msg.unexpected_limit.value, MAX_COUNT);
}

Test(unexpected, the_inject_cap_slows_a_sender_that_the_receiver_waits_for)
{
	inject_until_refused();
	check_soft_limit(LENGTH, MAX_BYTES / LENGTH);
	sim_assert_eq(sender->worker.msg.inject_limit.value, MAX_BYTES);
}

Test(unexpected, a_fence_does_not_wait_for_injects_to_match)
{
	sim_pair_open((struct sim_options){.config.max_unexpected_bytes = 1});
	for (int i = 0; i < 10; i++)
		sim_assert(try_inject(8));
	sim_send(sender, receiver, 8, FI_TAGGED | FI_FENCE, .tag = 1);
	sim_assert_eq(sim_wait(post_tagged_recv(1)), 0);
}

Test(unexpected, a_peer_with_few_messages_is_not_stopped_for_one_with_many)
{
	send_until_stopped();
	sender = sim_open(0);
	sim_assert_eq(send_messages(10, 8), 10);
}

Test(unexpected, a_peer_that_dies_does_not_leave_us_stopped)
{
	send_until_stopped();
	sim_kill(receiver);
	sim_run();
	sim_assert_eq(send_messages(1, 8), 1);
}

Test(unexpected, a_close_outlasts_the_timeout_while_sends_progress)
{
	sim.faults.latency = 10 * IBRES_MS;
	sim_pair_open((struct sim_options){.config.timeout = IBRES_S / 4,
					   .mtu = IBRES_MIN_MTU});
	for (int i = 0; i < 200; i++)
		sim_send(sender, receiver, IBRES_MAX_INJECT_SIZE, FI_INJECT);
	sim_close(sender);
	sim_run();
	sim_assert_eq(receiver->worker.msg.unexpected_bytes,
		      200 * IBRES_MAX_INJECT_SIZE);
}

Test(unexpected, messages_outlive_their_sender)
{
	sim_pair_open((struct sim_options){});
	send_messages(1, LENGTH);
	sim_close(sender);
	sim_run();
	post_tagged_recv(0);
	sim_complete_all();
}

static bool find_sender(const struct sim_node *node)
{
	struct ibres_addr addr = {.ip = node->self.addr.ip,
				  .port = node->self.addr.port};

	return ibres_unexpected_find_sender(&receiver->match_context, &addr) &&
	       addr.incarnation == node->self.addr.incarnation;
}

Test(unexpected, a_sender_is_found_by_ip_and_port_while_it_has_messages)
{
	sim_pair_open((struct sim_options){.links = IBRES_UDP});
	for (int round = 0; round < 2; round++) {
		sim_assert(!find_sender(sender));
		sim_assert_eq(send_messages(2, 8), 2);
		sim_assert(!find_sender(receiver));
		for (unsigned tag = 0; tag < 2; tag++) {
			sim_assert(find_sender(sender));
			post_tagged_recv(tag);
		}
	}
	sim_assert_eq(receiver->match_context.senders.count, 0);
}
