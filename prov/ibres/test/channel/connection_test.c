#include "sim/pair.h"

#define RENDEZVOUS_LENGTH (256 << 10)

SIM_PAIR_SUITE(epochs);

static void time_out_sender(void)
{
	ibres_time start = sim.now;

	sim_set_links_down(receiver, true);
	sim_assert_eq(sim_wait(sim_send(sender, receiver, 8,
					.flags = FI_TRANSMIT_COMPLETE)),
		      ETIMEDOUT);
	sim_assert(sim.now - start >= SIM_TIMEOUT);
	sim_assert(sim.now - start < SIM_TIMEOUT + IBRES_S);
	sim_set_links_down(receiver, false);
}

Test(epochs, an_unacked_send_fails_at_the_timeout)
{
	time_out_sender();
	sim_assert(strstr(sim_reports(), "FI_IBRES_PEER_TIMEOUT"));
	sim_check_idle(sender);
}

Test(epochs, a_new_epoch_fails_the_peers_pending_operations)
{
	struct sim_op *old_recv = sim_recv(receiver, sender, 8), *new_recv;

	time_out_sender();
	new_recv = sim_recv(receiver, NULL, 8);
	sim_send(sender, receiver, 8);
	sim_assert_eq(sim_wait(new_recv), 0);
	sim_assert_eq(old_recv->error, ECONNABORTED);
	sim_transfer(receiver, sender, RENDEZVOUS_LENGTH);
}

Test(epochs, a_stale_packet_is_counted_and_resets_its_sender)
{
	time_out_sender();
	sim_assert_eq(sim_wait(sim_send(receiver, sender, 8,
					.flags = FI_TRANSMIT_COMPLETE)),
		      ECONNABORTED);
	sim_assert_eq(sim_stats(sender)->stale, 1);
	sim_assert_eq(sender->worker.msg.unexpected_count, 0);
	sim_transfer(receiver, sender, 8);
}

Test(epochs, may_wrap)
{
	forward_channel->epoch = reverse_channel->epoch = UINT16_MAX;
	time_out_sender();
	sim_send(sender, receiver, 8);
	sim_assert_eq(sim_wait(sim_recv(receiver, NULL, 8)), 0);
	sim_assert_eq(reverse_channel->epoch, 0);
}

Test(epochs, a_peer_that_acks_keepalives_does_not_time_out)
{
	sim_send(sender, receiver, RENDEZVOUS_LENGTH);
	sim_run_for(3 * SIM_TIMEOUT);
	sim_recv(receiver, sender, RENDEZVOUS_LENGTH);
	sim_complete_all();
}

SIM_PAIR_SUITE(closing);

Test(closing, takes_one_round_trip)
{
	sim_close(sender);
	sim_run_for(3 * sim.faults.latency);
	sim_assert_eq(sender->state, SIM_CLOSED);
}

Test(closing, drains_a_dropped_inject)
{
	sim_recv(receiver, sender, 8);
	sender_rail->drops[IBRES_PACKET_DATA] = 7;
	sim_send(sender, receiver, 8, .flags = FI_INJECT);
	sim_close(sender);
	sim_complete_all();
	sim_assert_eq(sender->state, SIM_CLOSED);
}

Test(closing, disconnect_repeats_the_last_ack)
{
	sim_recv(receiver, sender, 8);
	receiver_rail->drops[IBRES_PACKET_ACK] = UINT64_MAX;
	receiver_rail->drops[IBRES_PACKET_DISCONNECT] = 3;
	sim_send(sender, receiver, 8, .flags = FI_TRANSMIT_COMPLETE);
	sim_run_for(2 * sim.faults.latency);
	sim_close(receiver);
	sim_complete_all();
}

Test(closing, a_send_fails_after_the_peer_disconnects)
{
	sim_close(receiver);
	sim_run();
	sim_assert(!sim_try_send(sender, receiver, (struct sim_spec){}));
	sim_assert_eq(errno, ECONNRESET);
}

Test(closing, ends_within_a_second_if_the_peer_is_dead)
{
	sim_kill(receiver);
	sim_close(sender);
	sim_run_for(IBRES_S);
	sim_assert_eq(sender->state, SIM_CLOSED);
}

Test(closing, port_unreachable_fails_a_send_immediately)
{
	struct sim_op *send;

	sim_pair_open((struct sim_options){.links = IBRES_UDP});
	sim.faults.sends_port_unreachable = true;
	sim_kill(receiver);
	send = sim_send(sender, receiver, RENDEZVOUS_LENGTH);
	sim_run_for(IBRES_MS);
	sim_assert_eq(send->error, ECONNRESET);
}
