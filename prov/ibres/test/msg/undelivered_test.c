#include "sim/pair.h"

SIM_SUITE(undelivered);

/* Sends messages of one frame, of several, and those that wait in the queue. */
static void send_to_paused_receiver(void)
{
	static const size_t lengths[] = {0, 8, 200, 900, 5000, 16000};
	unsigned delivered_count = sim_below(300),
		 lost_count = 1 + sim_below(100);
	size_t failed_count = 0;
	struct sim_op *sends[100];

	sim_pair_open((struct sim_options){
		.links = IBRES_VERBS | (sim_chance(50) ? IBRES_SHM : 0),
		.config.max_unexpected_bytes = sim_chance(20) ? 1 : 0});
	for (unsigned i = 0; i < delivered_count; i++)
		sim_transfer(sender, receiver, sim_pick(lengths));
	receiver->is_paused = true;
	for (unsigned i = 0; i < lost_count; i++) {
		uint64_t flags = (sim_chance(50) ? FI_INJECT : 0) |
				 (sim_chance(50) ? FI_TAGGED : 0) |
				 (sim_chance(20) ? FI_DELIVERY_COMPLETE : 0);

		sends[i] = sim_send(sender, receiver, sim_pick(lengths), flags);
	}
	sim_assert_eq(
		sim_wait(sim_send(sender, receiver, 8, FI_DELIVERY_COMPLETE)),
		ETIMEDOUT);
	for (unsigned i = 0; i < lost_count; i++)
		failed_count += !!sim_wait(sends[i]);
	sim_assert_eq(failed_count + sender->late_error_count, lost_count);
	sim_finish();
	sim_start();
}

Test(undelivered, each_lost_message_has_one_error)
{
	sim_for_each_seed(40, send_to_paused_receiver);
}

Test(undelivered, a_parked_inject_fails_when_its_receiver_closes)
{
	sim_pair_open((struct sim_options){.config.max_unexpected_bytes = 1});
	sim_send(sender, receiver, 8, FI_INJECT);
	sim_run();
	sim_send(sender, receiver, 8, FI_INJECT);
	sim_run_for(IBRES_MS);
	sim_close(receiver);
	sim_run();
	sim_assert_eq(sender->late_error_count, 1);
}

Test(undelivered, delivered_messages_have_no_error)
{
	sim_pair_open((struct sim_options){});
	sim_wait(sim_stream(sender, receiver, 10, 8));
	sim_close(receiver);
	sim_run();
	sim_assert_eq(sender->late_error_count, 0);
}

/* The first packet is lost, and the later ones are acknowledged selectively. */
static void time_out_behind_lost_packet(unsigned send_count, size_t length,
					uint64_t flags)
{
	sim_pair_open((struct sim_options){});
	sender_rail->drops[IBRES_PACKET_DATA] = 1;
	sim_send(sender, receiver, ONE_PACKET, FI_DELIVERY_COMPLETE);
	for (unsigned i = 0; i < send_count; i++)
		sim_send(sender, receiver, length,
			 i + 1 < send_count ? flags | FI_MORE : flags);
	sender_rail->drops_tx = true;
	sim_run();
}

Test(undelivered, a_selectively_acknowledged_send_has_one_error)
{
	time_out_behind_lost_packet(3, ONE_PACKET, FI_DELIVERY_COMPLETE);
	sim_assert_eq(sender->late_error_count, 0);
}

Test(undelivered, each_inject_in_a_selectively_acknowledged_packet_has_an_error)
{
	time_out_behind_lost_packet(10, 8, FI_INJECT);
	sim_assert_eq(sender->late_error_count, 10);
}
