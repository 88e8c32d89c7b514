#include "channel/resolve.h"
#include "sim/ops.h"

SIM_SUITE(resolve);

static int resolve_server(uint64_t job_secret, bool is_listening)
{
	struct sim_node *server = sim_open(.links = IBRES_UDP);
	struct sim_node *client =
		sim_open(.links = IBRES_UDP, .job_secret = job_secret);
	struct ibres_addr addr = {.port = server->self.addr.port,
				  .ip = server->self.addr.ip};
	int ret;

	server->worker.channels.is_listening = is_listening;
	client->rails[0]->drops[IBRES_PACKET_RESOLVE_REQUEST] = 1;
	server->rails[0]->drops[IBRES_PACKET_RESOLVE_REPLY] = 1;
	while ((ret = ibres_resolve_address(&client->worker.channels, &addr,
					    sim.now)) == -EAGAIN)
		sim_run_for(10 * IBRES_MS);
	sim_assert_eq(addr.incarnation,
		      ret ? 0 : server->self.addr.incarnation);
	sim_assert_eq(server->worker.channels.channels.count, 0);
	return ret;
}

Test(resolve, completes_an_address_despite_loss)
{
	sim_assert_eq(resolve_server(0, true), 0);
}

Test(resolve, only_a_listening_endpoint_replies)
{
	sim_assert_eq(resolve_server(0, false), -ETIMEDOUT);
}

Test(resolve, a_wrong_job_key_gets_no_reply)
{
	sim_assert_eq(resolve_server(1, true), -ETIMEDOUT);
}

/* Returns the time until resolution fails for a server that never replies. */
static ibres_time measure_short_timeout(bool is_unreachable)
{
	struct sim_node *server = sim_open(.links = IBRES_UDP);
	struct sim_node *client = sim_open(.links = IBRES_UDP);
	struct ibres_channel_set *set = &client->worker.channels;
	struct ibres_addr addr = {.port = server->self.addr.port,
				  .ip = server->self.addr.ip};
	ibres_time start = sim.now;
	int ret;

	while ((ret = ibres_resolve_address_with_timeout(set, &addr,
							 sim.now)) == -EAGAIN) {
		if (is_unreachable)
			ibres_resolve_handle_unreachable(
				set,
				&(struct ibres_header){
					.kind = IBRES_PACKET_RESOLVE_REQUEST |
						IBRES_PACKET_HAS_SRC_ADDR,
					.seq = set->last_query_id,
					.key = ibres_compute_tx_key(set->self,
								    0),
				});
		sim_run_for(10 * IBRES_MS);
	}
	sim_assert_eq(ret, -ECONNRESET);
	return sim.now - start;
}

Test(resolve, the_short_timeout_is_a_second_or_an_icmp_error)
{
	sim_assert_eq(measure_short_timeout(false), IBRES_S);
	sim_assert_eq(measure_short_timeout(true), 10 * IBRES_MS);
}
