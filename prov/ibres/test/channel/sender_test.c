#include "sim/pair.h"

SIM_PAIR_SUITE(coalescing);

static const struct ibres_channel_tuning *const tuning =
	&ibres_default_tuning.channel;

Test(coalescing, a_single_message_is_sent_within_the_call)
{
	sim_stream(sender, receiver, 1, 8);
	sim_assert_eq(sender_rail->sent[IBRES_PACKET_DATA], 1);
}

Test(coalescing, a_burst_shares_packets_and_waits_on_no_timer)
{
	ibres_time start = sim.now;

	sim_assert_eq(sim_wait(sim_stream(sender, receiver, 200, 8)), 0);
	sim_assert(sender_rail->sent[IBRES_PACKET_DATA] <= 12);
	sim_assert(sim.now - start < tuning->min_pto);
	sim_complete_all();
}

Test(coalescing, fi_more_delays_a_message_until_the_next)
{
	sim_recv(receiver, sender, 8);
	sim_send(sender, receiver, 8, .flags = FI_MORE);
	sim_assert_eq(sender_rail->sent[IBRES_PACKET_DATA], 0);
	sim_stream(sender, receiver, 1, 8);
	sim_complete_all();
	sim_assert_eq(sender_rail->sent[IBRES_PACKET_DATA], 1);
}

Test(coalescing, fi_more_with_no_further_send_is_flushed)
{
	sim_recv(receiver, sender, 8);
	sim_send(sender, receiver, 8, .flags = FI_MORE);
	sim_complete_all();
}

Test(coalescing, a_send_to_another_peer_uncorks)
{
	sim_send(sender, receiver, 8, .flags = FI_MORE);
	sim_send(sender, sim_open(0), 8);
	sim_assert_eq(sender_rail->sent[IBRES_PACKET_DATA], 2);
}

Test(coalescing, replies_piggyback_acks)
{
	for (int i = 0; i < 100; i++) {
		sim_assert_eq(sim_wait(sim_stream(sender, receiver, 1, 8)), 0);
		sim_assert_eq(sim_wait(sim_stream(receiver, sender, 1, 8)), 0);
	}
	sim_assert_eq(sender_rail->sent[IBRES_PACKET_ACK], 0);
	sim_assert_eq(receiver_rail->sent[IBRES_PACKET_ACK], 0);
}

/* Each side sends before its previous message is acknowledged. */
Test(coalescing, simultaneous_multi_packet_messages_piggyback_acks)
{
	enum {
		ROUND_COUNT = 100,
		PACKET_COUNT = 3
	};

	for (int i = 0; i < ROUND_COUNT; i++) {
		struct sim_op *forward_recv = sim_stream(
			sender, receiver, 1, PACKET_COUNT * ONE_PACKET);
		struct sim_op *reverse_recv = sim_stream(
			receiver, sender, 1, PACKET_COUNT * ONE_PACKET);

		sim_assert_eq(sim_wait(forward_recv), 0);
		sim_assert_eq(sim_wait(reverse_recv), 0);
	}
	sim_assert_eq(sender_rail->sent[IBRES_PACKET_DATA],
		      ROUND_COUNT * PACKET_COUNT);
	sim_assert(sender_rail->sent[IBRES_PACKET_ACK] <= ROUND_COUNT / 8);
}

Test(coalescing, a_short_message_does_not_wait_for_a_delayed_ack)
{
	sim_stream(sender, receiver, 1, 5 * ONE_PACKET);
	sim_assert_eq(sender_rail->sent[IBRES_PACKET_DATA], 5);
	sim_stream(sender, receiver, 1, 8);
	sim_assert_eq(sender_rail->sent[IBRES_PACKET_DATA], 6);
	sim_complete_all();
}

Test(coalescing, a_full_rail_only_delays)
{
	sender_rail->is_send_queue_full = true;
	sim_stream(sender, receiver, 3, 8);
	sim_run_for(IBRES_MS);
	sender_rail->is_send_queue_full = false;
	sim_complete_all();
	sim_assert_eq(sim_stats(sender)->retransmissions, 0);
}
