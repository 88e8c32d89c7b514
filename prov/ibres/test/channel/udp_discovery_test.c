/* test_networks.py tests the rest, on real sockets. */
#include "sim/pair.h"

#define JUMBO_MTU (9000 - 28)

SIM_SUITE(udp_discovery);

static size_t max_packet_length;

/* An empty datagram is dropped as malformed. */
static void drop_long_packet(struct sim_rail *from, struct sim_packet *packet)
{
	if (from->rail.link == IBRES_UDP && packet->length > max_packet_length)
		packet->length = 0;
}

static void check_mtu_is_found(unsigned links, size_t switch_mtu,
			       uint16_t expected_mtu)
{
	ibres_time start;

	sim_pair_open((struct sim_options){
		.links = links, .mtu = 4096, .udp_mtu = JUMBO_MTU});
	sender_rail->is_link_down = links & IBRES_VERBS;
	max_packet_length = switch_mtu - 28;
	sim.tap = drop_long_packet;
	start = sim.now;
	sim_assert_eq(sim_wait(sim_stream(sender, receiver, 10, 20000)), 0);
	sim_assert(sim.now - start < 3 * IBRES_S);
	sim_assert_eq(forward_channel->path.to.mtu, expected_mtu);
	sim_complete_all();
}

Test(udp_discovery, finds_the_largest_common_mtu_that_works)
{
	check_mtu_is_found(IBRES_UDP, 1500, 1500 - 28);
	check_mtu_is_found(IBRES_UDP, 1450, 1400 - 28);
	check_mtu_is_found(IBRES_UDP, 1000, 576 - 28);
}

Test(udp_discovery, finds_the_mtu_after_a_failover_from_verbs)
{
	check_mtu_is_found(IBRES_VERBS | IBRES_UDP, 1500, 1500 - 28);
}

Test(udp_discovery, raises_the_mtu_when_the_path_allows)
{
	static const uint16_t switch_mtus[] = {1500, 9000};

	check_mtu_is_found(IBRES_UDP, 1000, 576 - 28);
	for (size_t i = 0; i < ARRAY_SIZE(switch_mtus); i++) {
		max_packet_length = switch_mtus[i] - 28;
		for (int j = 0; j < 40; j++) {
			sim_transfer(sender, receiver, 20000);
			sim_run_for(250 * IBRES_MS);
		}
		sim_assert_eq(forward_channel->path.to.mtu, max_packet_length);
	}
	sim_assert(!forward_channel->pending_probes);
}

Test(udp_discovery, loss_and_a_stopped_peer_do_not_lower_the_mtu)
{
	sim_pair_open(
		(struct sim_options){.links = IBRES_UDP, .udp_mtu = JUMBO_MTU});
	sim.faults.loss_percent = 20;
	receiver->is_paused = true;
	sim_stream(sender, receiver, 500, 8000);
	sim_run_for(5 * IBRES_S);
	receiver->is_paused = false;
	sim_complete_all();
	sim_assert_eq(forward_channel->path.to.mtu, JUMBO_MTU);
}

/* The simulation routes by port, so port 0 stands for a wrong IP address. */
static int list_wrong_then_alternate(
	const struct ibres_rail *rail, const struct ibres_addr *peer,
	const struct ibres_ip_list *alternate_ips,
	struct ibres_rail_address destinations[static IBRES_MAX_DESTINATIONS])
{
	destinations[0] = destinations[1] = ibres_addr_get_udp_address(peer);
	destinations[0].port = 0;
	return ibres_ip_list_is_empty(alternate_ips) ? 1 : 2;
}

Test(udp_discovery, an_idle_verbs_peer_fails_over_to_an_address_from_a_probe)
{
	static struct ibres_rail_ops udp_ops;
	struct sim_options options = {.links = IBRES_VERBS | IBRES_UDP,
				      .config.max_resident_peers = 1};
	struct sim_node *a = sim_open_with(options),
			*b = sim_open_with(options);

	udp_ops = *a->rails[1]->rail.ops;
	udp_ops.list_destinations = list_wrong_then_alternate;
	a->rails[1]->rail.ops = &udp_ops;
	sim_assert(ibres_ip_list_append(&b->rails[1]->rail.alternate_ips,
					&b->self.addr.ip));
	sim_transfer(a, b, 8);
	sim_transfer(a, sim_open_with(options), 8);
	for (int i = 0; i < 8; i++) {
		sim_wake(a);
		sim_run_for(250 * IBRES_MS);
	}
	sim_assert(!ibres_channel_set_find(&a->worker.channels,
					   b->self.addr.incarnation));
	a->rails[0]->is_link_down = true;
	sim_assert_eq(sim_wait(sim_stream(a, b, 1, 8)), 0);
	sim_assert(ibres_channel_uses_link(sim_channel(a, b), IBRES_UDP));
}
