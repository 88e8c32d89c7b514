#include "channel/ack.h"
#include "sim/pair.h"

SIM_PAIR_SUITE(recovery);

static const struct ibres_channel_tuning *const tuning =
	&ibres_default_tuning.channel;

Test(recovery, retransmits_nothing_without_loss)
{
	sim_stream(sender, receiver, 500, ONE_PACKET);
	sim_complete_all();
	sim_assert_eq(sender_rail->sent[IBRES_PACKET_DATA], 500);
}

Test(recovery, retransmits_only_the_gaps_in_a_sack)
{
	sender_rail->drops[IBRES_PACKET_DATA] = 1 << 2 | 1 << 5;
	sim_stream(sender, receiver, 12, ONE_PACKET);
	sim_complete_all();
	sim_assert_eq(sim_stats(sender)->retransmissions, 2);
	sim_assert_eq(sim_stats(receiver)->duplicates, 0);
}

Test(recovery, detects_a_gap_before_the_pto)
{
	ibres_time start = sim.now;

	sender_rail->drops[IBRES_PACKET_DATA] = 1;
	sim_assert_eq(sim_wait(sim_stream(sender, receiver, 3, ONE_PACKET)), 0);
	sim_assert(sim.now - start < tuning->min_pto);
}

Test(recovery, tolerates_slight_reordering)
{
	sender_rail->extra_latency = sim.faults.latency / 4;
	sim_stream(sender, receiver, 1, ONE_PACKET);
	sender_rail->extra_latency = 0;
	sim_stream(sender, receiver, 3, ONE_PACKET);
	sim_complete_all();
	sim_assert_eq(sim_stats(sender)->retransmissions, 0);
}

Test(recovery, the_pto_retransmits_a_single_inject)
{
	struct sim_op *recv = sim_recv(receiver, sender, 8);
	ibres_time start = sim.now;

	sender_rail->drops[IBRES_PACKET_DATA] = 1;
	sim_assert(sim_send(sender, receiver, 8, .flags = FI_INJECT)->done);
	sim_complete_all();
	sim_assert_eq(sim_stats(sender)->retransmissions, 1);
	sim_assert(recv->done_at - start > tuning->ack_delay);
	sim_assert(recv->done_at - start < 2 * IBRES_MS);
}

Test(recovery, a_lost_ack_costs_one_duplicate)
{
	receiver_rail->drops[IBRES_PACKET_ACK] = 1;
	sim_transfer(sender, receiver, 8);
	sim_assert_eq(sim_stats(receiver)->duplicates, 1);
	sim_check_idle(sender);
}

Test(recovery, the_pto_backs_off_and_does_not_reduce_cwnd)
{
	receiver->is_paused = true;
	sim_stream(sender, receiver, 1, 8);
	sim_run_for(10 * IBRES_S);
	sim_assert(sim_stats(sender)->retransmissions >=
		   10 * IBRES_S / tuning->max_pto);
	sim_assert(sim_stats(sender)->retransmissions < 40);
	receiver->is_paused = false;
	sim_complete_all();
	sim_assert_eq(forward_channel->path_state.recovery.congestion.cwnd,
		      tuning->initial_cwnd);
}

/* Some packets are in flight and some unsent when the ack arrives. */
static void check_ack_is_ignored(uint32_t ack_offset)
{
	struct ibres_header ack = sim_pair_header(receiver, IBRES_PACKET_ACK);
	size_t unacked_count;

	receiver->is_paused = true;
	sim_stream(sender, receiver, 2 * tuning->initial_cwnd, ONE_PACKET);
	unacked_count = sender->worker.channels.unacked_count;
	ack.ack += ack_offset;
	sim_rail_inject(sender_rail, &ack, sizeof(ack));
	sim_run_for(sim.faults.latency);
	sim_assert_eq(sender->worker.channels.unacked_count, unacked_count);
	sim_assert_eq(sender_rail->sent[IBRES_PACKET_DATA],
		      tuning->initial_cwnd);
	receiver->is_paused = false;
	sim_complete_all();
}

Test(recovery, ignores_an_old_ack)
{
	check_ack_is_ignored(-1);
}

Test(recovery, counts_an_ack_of_an_unsent_packet_as_stale)
{
	check_ack_is_ignored(tuning->initial_cwnd + 1);
	sim_assert_eq(sim_stats(sender)->stale, 1);
}

/* Returns the state after an ack of one packet, or of none, by either path. */
static struct ibres_recovery apply_ack(bool is_fast, bool has_packet,
				       uint16_t cwnd,
				       uint16_t packet_number_age)
{
	struct ibres_recovery *recovery = &forward_channel->path_state.recovery,
			      result;
	struct ibres_header header;

	sim_transfer(sender, receiver, 8);
	sim_run_for(IBRES_MS);
	if (has_packet)
		sim_stream(sender, receiver, 1, 8);
	sim_assert_eq(recovery->in_flight, has_packet);
	header = sim_pair_header(receiver, IBRES_PACKET_DATA);
	header.ack = forward_channel->tx.next_seq;
	header.last_rx_packet_number = recovery->last_sent - packet_number_age;
	recovery->largest_acked = recovery->last_sent - 1;
	recovery->pto_count = 3;
	ibres_congestion_init(&recovery->congestion, cwnd);
	recovery->congestion.random_loss_score = 10;
	sim_assert(
		is_fast ? ibres_ack_process_fast(forward_channel, &header) :
			  ibres_ack_process(forward_channel, &header, NULL, 0));
	sim_assert(!ibres_channel_has_unacked_data(forward_channel));
	result = *recovery;
	sim_complete_all();
	return result;
}

Test(recovery, fast_and_slow_ack_paths_give_the_same_state)
{
	for (unsigned i = 0; i < 12; i++) {
		uint16_t cwnd = i & 2 ? IBRES_MIN_CWND : tuning->initial_cwnd;
		struct ibres_recovery fast =
			apply_ack(true, i & 1, cwnd, i / 4);
		struct ibres_recovery slow =
			apply_ack(false, i & 1, cwnd, i / 4);

		sim_assert_eq(fast.congestion.random_loss_score,
			      slow.congestion.random_loss_score);
		sim_assert_eq(fast.congestion.cwnd, slow.congestion.cwnd);
		sim_assert_eq(fast.pto_count, slow.pto_count);
		sim_assert_eq(fast.last_sent - fast.largest_acked,
			      slow.last_sent - slow.largest_acked);
		sim_assert_eq(fast.in_flight, 0);
	}
}

Test(recovery, sequence_and_packet_numbers_may_wrap)
{
	struct ibres_recovery *recovery = &forward_channel->path_state.recovery;

	forward_channel->tx.acked = forward_channel->tx.next_seq =
		UINT32_MAX - 50;
	reverse_channel->rx.expected = forward_channel->tx.next_seq;
	recovery->last_sent = recovery->largest_acked = UINT16_MAX - 50;
	reverse_channel->path_state.last_rx_packet_number = recovery->last_sent;
	sim.faults.loss_percent = 20;
	sim_stream(sender, receiver, 100, ONE_PACKET);
	sim_complete_all();
	sim_assert_eq(reverse_channel->rx.expected, 49);
}
