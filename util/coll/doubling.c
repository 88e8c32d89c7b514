/* Recursive doubling, for short vectors: log2(count) rounds. */
#include "coll/algorithms.h"

static void add_output_blocks(struct ibres_builder *builder, uint32_t first,
			      uint32_t block_count)
{
	uint32_t count = builder->call->topology->count;
	uint32_t before_wrap = MIN(block_count, count - first);
	size_t size = builder->call->size;

	ibres_build_add_segment(builder, IBRES_OUTPUT + first * size,
				before_wrap * size);
	ibres_build_add_segment(builder, IBRES_OUTPUT,
				(block_count - before_wrap) * size);
}

/* With empty blocks, this is the dissemination barrier. */
static void build_allgather(struct ibres_builder *builder)
{
	uint32_t count = builder->call->topology->count, rank = builder->rank;

	ibres_build_copy(builder,
			 ibres_locate_block(builder, IBRES_OUTPUT, rank),
			 IBRES_INPUT, builder->call->size);
	for (uint32_t distance = 1; distance < count; distance *= 2) {
		uint32_t block_count = MIN(distance, count - distance);
		uint32_t source = (rank + distance) % count;

		add_output_blocks(builder, rank, block_count);
		ibres_build_send(builder, (rank + count - distance) % count);
		add_output_blocks(builder, source, block_count);
		ibres_build_recv(builder, source);
		ibres_build_wait(builder);
	}
}

static uint32_t round_down_to_power_of_two(uint32_t count)
{
	return 1U << (31 - __builtin_clz(count));
}

/*
 * The first members combine in pairs, leaving a power of two of participants.
 * Both partners in a round use the lower one's data as the first operand,
 * because the order affects NaNs and signed zeros.
 */
static void build_allreduce(struct ibres_builder *builder)
{
	const struct ibres_topology *topology = builder->call->topology;
	uint32_t participant_count =
		round_down_to_power_of_two(topology->count);
	uint32_t pair_count = topology->count - participant_count;
	uint32_t position = topology->position[builder->rank];
	bool is_paired = position < 2 * pair_count;
	uint32_t index = is_paired ? position / 2 : position - pair_count;
	uint32_t pair_rank =
		topology->rank[is_paired ? position ^ 1 : position];
	size_t size = builder->call->size;
	ibres_location sum = IBRES_OUTPUT, other;

	if (is_paired && position % 2) {
		ibres_build_send_from(builder, pair_rank, IBRES_INPUT, size);
		ibres_build_recv_into(builder, pair_rank, IBRES_OUTPUT, size);
		return;
	}
	other = ibres_build_scratch(builder, size);
	ibres_build_copy(builder, sum, IBRES_INPUT, size);
	if (is_paired) {
		ibres_build_recv_into(builder, pair_rank, other, size);
		ibres_build_wait(builder);
		ibres_build_reduce(builder, sum, other, size);
	}
	for (uint32_t bit = 1; bit < participant_count; bit *= 2) {
		uint32_t partner = index ^ bit;
		uint32_t rank =
			topology->rank[partner + MIN(partner, pair_count)];

		ibres_build_send_from(builder, rank, sum, size);
		ibres_build_recv_into(builder, rank, other, size);
		ibres_build_wait(builder);
		if (partner < index) {
			ibres_location lower = other;

			other = sum;
			sum = lower;
		}
		ibres_build_reduce(builder, sum, other, size);
	}
	if (is_paired)
		ibres_build_send_from(builder, pair_rank, sum, size);
	ibres_build_copy(builder, IBRES_OUTPUT, sum, size);
}

void ibres_build_doubling(struct ibres_builder *builder)
{
	if (builder->call->collective == FI_ALLREDUCE)
		build_allreduce(builder);
	else
		build_allgather(builder);
}

double ibres_cost_doubling(const struct ibres_call *call,
			   struct ibres_plan plan)
{
	const struct ibres_topology *topology = call->topology;
	const struct ibres_model *model = call->model;
	uint32_t count = topology->count;
	double ranks_per_host = ibres_get_ranks_per_host(topology), cost = 0;

	for (uint32_t distance = 1; distance < count; distance *= 2) {
		enum ibres_level level = ibres_topology_height(topology);
		size_t length = call->size;

		if (call->collective == FI_ALLREDUCE) {
			level = ibres_topology_distance(
				topology, topology->rank[0],
				topology->rank[distance]);
			cost += ibres_copy_cost(model, length, 1);
		} else {
			length *= MIN(distance, count - distance);
		}
		cost += ibres_round_cost(model, level, ranks_per_host, 1,
					 length);
	}
	if (call->collective == FI_ALLREDUCE && !powerof2(count))
		cost += ibres_round_cost(
			model,
			ibres_topology_distance(topology, topology->rank[0],
						topology->rank[1]),
			1, 1, call->size);
	return cost;
}
