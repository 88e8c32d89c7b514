/*
 * The algorithm that uses the hosts' shared segments. It runs every collective
 * within one host. Across hosts it runs barrier, broadcast and the reductions
 * of a whole vector: the first members of each host, its leaders, take one
 * slice each, and run another algorithm with the leaders of the other hosts.
 */
#include "coll/algorithms.h"
#include "coll/host.h"

#include <stdlib.h>

/* More leaders spread the reduction, and use more of a host's adapters. */
#define MAX_LEADER_COUNT 16
#define MIN_LEADER_LENGTH (32 << 10)

/*
 * A payload is reduced while it is in the cache, and a long message only after
 * it has passed through memory. The model has one rate for both.
 */
#define REDUCTION_COST_FACTOR 0.67

static bool is_whole_vector_call(const struct ibres_call *call)
{
	return call->collective == FI_BARRIER ||
	       call->collective == FI_BROADCAST ||
	       call->collective == FI_REDUCE ||
	       call->collective == FI_ALLREDUCE;
}

bool ibres_can_share(const struct ibres_call *call)
{
	return call->model->limits.has_segments && call->topology->count > 1 &&
	       (call->topology->node_count[IBRES_LEVEL_HOST] == 1 ||
		(call->topology->hosts && is_whole_vector_call(call)));
}

static uint32_t count_leaders(const struct ibres_call *call)
{
	size_t count = MIN(call->size / MIN_LEADER_LENGTH, MAX_LEADER_COUNT);

	if (call->collective != FI_ALLREDUCE || count <= 1)
		return 1;
	return MIN(count, ibres_topology_get_min_host_size(call->topology));
}

/* The call among one leader of each host. model receives its cost model. */
static struct ibres_call make_leader_call(const struct ibres_call *call,
					  size_t length,
					  struct ibres_model *model)
{
	const struct ibres_topology *topology = call->topology;
	struct ibres_call leader_call = *call;
	uint32_t leader_count = count_leaders(call);

	*model = *call->model;
	model->limits.has_segments = false;
	for (int level = IBRES_LEVEL_SWITCH; level < IBRES_LEVELS; level++)
		model->levels[level].per_byte *= leader_count;
	leader_call.model = model;
	leader_call.topology = topology->hosts;
	leader_call.root = topology->locality[topology->position[call->root]]
				   .node[IBRES_LEVEL_HOST];
	leader_call.size = length;
	return leader_call;
}

static void build_among_leaders(const struct ibres_host *host,
				ibres_location input, ibres_location output,
				size_t length)
{
	const struct ibres_call *call = host->builder->call;
	const struct ibres_topology *topology = call->topology;
	struct ibres_model model;
	struct ibres_call leader_call = make_leader_call(call, length, &model);
	uint32_t *ranks = calloc(topology->hosts->count, sizeof(*ranks));
	bool has_root = ibres_has_root(call->collective);

	host->builder->failed |= !ranks;
	if (!ranks)
		return;
	for (uint32_t i = 0; i < topology->hosts->count; i++)
		ranks[i] = topology->rank[topology->start[IBRES_LEVEL_HOST][i] +
					  (has_root ? 0 : host->index)];
	if (has_root)
		ranks[leader_call.root] = call->root;
	ibres_build_nested(
		host->builder,
		&(struct ibres_nested_call){
			&leader_call,
			ibres_plan_choose(&leader_call, (struct ibres_plan){}),
			host->number, ranks, input, output});
	free(ranks);
}

/* Returns the index of the root if it is on this host, and otherwise 0. */
static uint32_t get_leader_index(const struct ibres_host *host)
{
	const struct ibres_call *call = host->builder->call;
	uint32_t index =
		call->topology->position[call->root] - host->first_position;

	return ibres_has_root(call->collective) && index < host->member_count ?
		       index :
		       0;
}

static void build_with_one_leader(const struct ibres_host *host)
{
	enum fi_collective_op collective = host->builder->call->collective;
	size_t size = host->builder->call->size;
	uint32_t leader = get_leader_index(host);
	ibres_location sum = 0;

	if (collective != FI_BROADCAST) {
		sum = ibres_build_scratch(host->builder,
					  host->index == leader ? size : 0);
		ibres_host_reduce(host, leader, IBRES_INPUT, sum, size);
	}
	if (host->index == leader)
		build_among_leaders(host, sum, IBRES_OUTPUT, size);
	if (collective != FI_REDUCE)
		ibres_host_broadcast(host, leader, IBRES_OUTPUT, size);
}

/* slices has an entry for each member of the host. */
static void build_with_leaders(const struct ibres_host *host,
			       struct ibres_block *slices)
{
	const struct ibres_call *call = host->builder->call;
	const struct ibres_block *own = &slices[host->index];
	ibres_location sum;

	ibres_divide_into_slices(slices, host->member_count,
				 count_leaders(call), call->size);
	sum = ibres_build_scratch(host->builder, own->length);
	ibres_host_reduce_scatter(
		host, (struct ibres_host_blocks){IBRES_INPUT, slices}, sum);
	if (own->length)
		build_among_leaders(host, sum, IBRES_OUTPUT + own->offset,
				    own->length);
	ibres_host_gather(host, IBRES_ALL_MEMBERS, IBRES_OUTPUT + own->offset,
			  (struct ibres_host_blocks){IBRES_OUTPUT, slices});
}

/*
 * For a call in which only the two ends know a block's length. The writer
 * publishes each length, with the block if that is short, and sends the rest as
 * messages.
 */
static void build_irregular_exchange(const struct ibres_host *host)
{
	struct ibres_builder *builder = host->builder;
	const struct ibres_call *call = builder->call;
	bool is_gather = call->collective == FI_GATHER;
	size_t stride =
		ibres_get_piece_length(is_gather ? 1 : host->member_count);
	struct ibres_block block;

	for (uint32_t i = 0; i < host->member_count; i++) {
		if (ibres_find_sent_block(call, builder->rank,
					  ibres_host_get_rank(host, i), &block))
			ibres_build_add_published_block(
				builder, IBRES_INPUT + block.offset,
				block.length, stride);
	}
	ibres_build_publish_blocks(
		builder, is_gather ? get_leader_index(host) : IBRES_ALL_READERS,
		stride);
	for (uint32_t i = 1; i < host->member_count; i++) {
		uint32_t rank = ibres_host_get_rank(
			host, (host->index + i) % host->member_count);

		if (ibres_find_sent_block(call, builder->rank, rank, &block) &&
		    !ibres_fits_stride(block.length, stride))
			ibres_build_send_from(builder, rank,
					      IBRES_INPUT + block.offset,
					      block.length);
	}
	for (uint32_t i = 0; i < host->member_count; i++) {
		uint32_t rank = ibres_host_get_rank(host, i);
		uint32_t number =
			is_gather ? 0 : host->index - (i < host->index);

		if (ibres_find_received_block(call, builder->rank, rank,
					      &block))
			ibres_build_recv_block(
				builder, rank,
				(struct ibres_shared_operand){.member = i,
							      .offset = number *
									stride,
							      .stride = stride},
				IBRES_OUTPUT + block.offset, block.length);
	}
	ibres_build_end_round(builder);
	ibres_build_own_block(builder);
}

/* blocks has an entry for each member of the host. */
static void build_with_blocks(const struct ibres_host *host,
			      struct ibres_block *blocks, uint32_t root)
{
	const struct ibres_call *call = host->builder->call;
	struct ibres_host_blocks input = {IBRES_INPUT, blocks},
				 output = {IBRES_OUTPUT, blocks};

	for (uint32_t i = 0; i < host->member_count; i++)
		blocks[i] = ibres_get_block(call, ibres_host_get_rank(host, i));
	if (call->collective == FI_REDUCE_SCATTER) {
		ibres_host_reduce_scatter(host, input, IBRES_OUTPUT);
	} else if (call->collective == FI_GATHER ||
		   call->collective == FI_ALLGATHER) {
		ibres_host_gather(host, root, IBRES_INPUT, output);
	} else {
		if (call->collective == FI_SCATTER)
			output.buffer -= blocks[root].offset;
		ibres_host_scatter(host, root, input, output);
	}
}

void ibres_build_shared(struct ibres_builder *builder)
{
	const struct ibres_call *call = builder->call;
	struct ibres_host host = ibres_host_from_builder(builder);
	bool is_one_host = host.member_count == call->topology->count;
	uint32_t root = ibres_has_root(call->collective) ?
				get_leader_index(&host) :
				IBRES_ALL_MEMBERS;
	struct ibres_block *blocks = calloc(host.member_count, sizeof(*blocks));

	builder->schedule.allows_in_place = is_whole_vector_call(call);
	if (!blocks)
		builder->failed = true;
	else if (!is_one_host && count_leaders(call) > 1)
		build_with_leaders(&host, blocks);
	else if (!is_one_host)
		build_with_one_leader(&host);
	else if (call->collective == FI_BROADCAST)
		ibres_host_broadcast(&host, root, IBRES_OUTPUT, call->size);
	else if (is_whole_vector_call(call))
		ibres_host_reduce(&host, root, IBRES_INPUT, IBRES_OUTPUT,
				  call->size);
	else if (ibres_has_private_lengths(call))
		build_irregular_exchange(&host);
	else
		build_with_blocks(&host, blocks, root);
	free(blocks);
}

/* Like the other algorithms' estimates, it omits a member's own block. */
static double estimate_within_host(const struct ibres_call *call,
				   uint32_t member_count)
{
	const struct ibres_model *model = call->model;
	double other_count = member_count - 1, size = call->size;
	double flag_cost = ibres_flag_cost(model, other_count);
	double exchange_cost =
		flag_cost * howmany(call->size,
				    ibres_get_piece_length(member_count)) +
		ibres_copy_cost(model, 2 * size * other_count, 0);
	double reduce_cost =
		ibres_cost_host_reduce(model, member_count, call->size);

	switch (call->collective) {
	case FI_BROADCAST:
		return ibres_flag_cost(model, 1) +
		       ibres_copy_cost(model, size, 0);
	case FI_SCATTER:
	case FI_GATHER:
	case FI_ALLGATHER:
		return flag_cost +
		       ibres_copy_cost(model, size * member_count, 0);
	case FI_ALLTOALL:
		return exchange_cost;
	case FI_REDUCE_SCATTER:
		return REDUCTION_COST_FACTOR * exchange_cost;
	case FI_REDUCE:
		/* The leaves' copies overlap the root's reduction. */
		return REDUCTION_COST_FACTOR *
		       (reduce_cost - ibres_copy_cost(model, size, 0));
	default:
		return REDUCTION_COST_FACTOR * reduce_cost;
	}
}

double ibres_cost_shared(const struct ibres_call *call, struct ibres_plan plan)
{
	const struct ibres_topology *topology = call->topology;
	uint32_t host_count = topology->node_count[IBRES_LEVEL_HOST];
	double cost = estimate_within_host(
		call, howmany(topology->count, host_count));
	struct ibres_call leader_call;
	struct ibres_model model;

	if (host_count == 1)
		return cost;
	leader_call = make_leader_call(
		call,
		roundup(call->size / count_leaders(call), call->element_size),
		&model);
	if (!ibres_has_root(call->collective))
		cost += ibres_flag_cost(&model, 1);
	return cost +
	       ibres_plan_estimate(
		       &leader_call,
		       ibres_plan_choose(&leader_call, (struct ibres_plan){}));
}
