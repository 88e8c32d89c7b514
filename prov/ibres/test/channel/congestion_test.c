#include "sim/pair.h"

SIM_PAIR_SUITE(congestion);

static const struct ibres_channel_tuning *const tuning =
	&ibres_default_tuning.channel;

Test(congestion, a_burst_stops_at_cwnd)
{
	sim_stream(sender, receiver, 100, ONE_PACKET);
	sim_assert_eq(sender_rail->sent[IBRES_PACKET_DATA],
		      tuning->initial_cwnd);
	sim_complete_all();
}

Test(congestion, a_long_stream_grows_cwnd_to_its_maximum)
{
	sim_stream(sender, receiver, 1000, ONE_PACKET);
	sim_complete_all();
	sim_assert_eq(forward_channel->path_state.recovery.congestion.cwnd,
		      IBRES_WINDOW);
}

Test(congestion, an_application_limited_sender_keeps_its_cwnd)
{
	for (int i = 0; i < 50; i++)
		sim_transfer(sender, receiver, ONE_PACKET);
	sim_assert_eq(forward_channel->path_state.recovery.congestion.cwnd,
		      tuning->initial_cwnd);
}

Test(congestion, losses_in_one_window_reduce_cwnd_once)
{
	sender_rail->drops[IBRES_PACKET_DATA] = 1 << 0 | 1 << 3;
	sim_stream(sender, receiver, 6, ONE_PACKET);
	sim_complete_all();
	sim_assert_eq(forward_channel->path_state.recovery.congestion.cwnd,
		      tuning->initial_cwnd * 7 / 10);
}

Test(congestion, incast_keeps_the_port_busy)
{
	enum {
		SENDER_COUNT = 16,
		MESSAGE_COUNT = 500,
		PACKET_COUNT = SENDER_COUNT * MESSAGE_COUNT
	};
	ibres_time start = sim.now;

	sim.faults.ns_per_byte = 8;
	sim.faults.switch_buffer = 64 << 10;
	for (int i = 0; i < SENDER_COUNT; i++)
		sim_stream(sim_open(0), receiver, MESSAGE_COUNT, ONE_PACKET);
	while (receiver->pending_count)
		sim_assert(sim_step(IBRES_NEVER));
	sim_assert(sim.overflow_count && sim.overflow_count < PACKET_COUNT / 5);
	sim_assert(sim.now - start <
		   PACKET_COUNT * ONE_PACKET * sim.faults.ns_per_byte * 5 / 4);
	sim_complete_all();
}
