#include "sim/pair.h"
#include "sim/window.h"

SIM_SUITE(rma_initiator);

Test(rma_initiator, without_rc_a_write_of_32_kib_is_eager)
{
	struct sim_window *window;

	sim_pair_open((struct sim_options){.mtu = 4096});
	window = sim_window_open(receiver, false);
	sim_assert_eq(
		sim_wait(sim_access(sender, window, IBRES_RMA_WRITE, 32 << 10)),
		0);
	sim_assert_eq(receiver_rail->sent[IBRES_PACKET_DATA], 1);
}
