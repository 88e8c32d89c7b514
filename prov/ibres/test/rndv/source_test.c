#include "core/frame.h"
#include "sim/pair.h"

SIM_PAIR_SUITE(rndv_source);

Test(rndv_source, an_early_fin_does_not_release_a_buffer_that_packets_refer_to)
{
	struct {
		struct ibres_header header;
		struct ibres_fin_frame fin;
	} packet;
	struct sim_op *send;

	/* The RTS arrives, and the DATA frames are lost. */
	sender_rail->drops[IBRES_PACKET_DATA] = UINT64_MAX << 1;
	sim_recv(receiver, sender, ONE_PACKET);
	send = sim_send(sender, receiver, ONE_PACKET, FI_MATCH_COMPLETE);
	sim_run_for(IBRES_MS);
	packet.header = sim_pair_header(receiver, IBRES_PACKET_DATA);
	packet.fin = (struct ibres_fin_frame){
		{IBRES_FRAME_FIN, 0, sizeof(packet.fin)},
		.error = FI_EACCES,
		.source_id = sender->worker.rndv.last_id,
	};
	sim_rail_inject(sender_rail, &packet, sizeof(packet));
	sim_run_for(IBRES_S);
	sim_assert(!send->done);
	sim_assert_eq(sim_stats(sender)->malformed, 0);
}
