/*
 * All-to-all for large blocks: each is sent once, directly to its destination.
 */
#include "coll/algorithms.h"

void ibres_build_pairwise(struct ibres_builder *builder)
{
	const struct ibres_topology *topology = builder->call->topology;
	uint32_t count = topology->count;
	uint32_t position = topology->position[builder->rank];

	for (uint32_t distance = 1; distance < count; distance++) {
		uint32_t from =
			topology->rank[(position + count - distance) % count];
		uint32_t to = topology->rank[(position + distance) % count];

		ibres_build_throttle(builder);
		ibres_build_add_block(builder, IBRES_INPUT, to);
		ibres_build_send(builder, to);
		ibres_build_add_block(builder, IBRES_OUTPUT, from);
		ibres_build_recv(builder, from);
	}
	ibres_build_add_block(builder, IBRES_INPUT, builder->rank);
	ibres_build_pack(builder, ibres_locate_block(builder, IBRES_OUTPUT,
						     builder->rank));
}

double ibres_cost_pairwise(const struct ibres_call *call,
			   struct ibres_plan plan)
{
	const struct ibres_topology *topology = call->topology;
	double ranks_per_host = ibres_get_ranks_per_host(topology);

	return ibres_round_cost(call->model, ibres_topology_height(topology),
				ranks_per_host *
					(1 - ranks_per_host / topology->count),
				topology->count - 1, call->size);
}
