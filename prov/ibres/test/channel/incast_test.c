#include "sim/pair.h"

SIM_SUITE(incast);

#define SENDER_COUNT 48

static struct sim_node *incast_receiver, *senders[SENDER_COUNT];

static bool is_pacing_requested(void)
{
	return incast_receiver->worker.channels.incast.pacing_delay_ns;
}

static void start_incast(struct sim_options options)
{
	sim.faults.ns_per_byte = 8;
	sim.faults.switch_buffer = 16 << 10;
	incast_receiver = sim_open_with(options);
	for (int i = 0; i < SENDER_COUNT; i++) {
		senders[i] = sim_open_with(options);
		sim_stream(senders[i], incast_receiver, 100, ONE_PACKET);
	}
	while (!is_pacing_requested())
		sim_assert(sim_step(IBRES_NEVER));
}

Test(incast, pacing_ends_with_the_incast)
{
	start_incast((struct sim_options){});
	sim_complete_all();
	sim_stream(senders[0], incast_receiver, 100, ONE_PACKET);
	sim_complete_all();
	sim_assert(!is_pacing_requested());
}

Test(incast, paced_senders_fail_over)
{
	start_incast(
		(struct sim_options){.adapters = 2, .udp_for_control = true});
	sim_run_for(IBRES_MS);
	incast_receiver->rails[0]->is_link_down = true;
	sim_complete_all();
}

Test(incast, a_few_lossy_senders_are_not_paced)
{
	incast_receiver = sim_open(0);
	sim.faults.loss_percent = 30;
	for (int i = 0; i < 8; i++)
		sim_stream(sim_open(0), incast_receiver, 200, ONE_PACKET);
	while (sim_step(IBRES_NEVER))
		sim_assert(!is_pacing_requested());
	sim_complete_all();
}
