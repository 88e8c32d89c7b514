/*
 * All-to-all that first aggregates blocks within each host, so that a block
 * crosses the network in a large message, and at best only once.
 *
 * Every host has as many leaders as the smallest host has members. Leader i
 * serves the members whose index on the host is i modulo leader_count. It
 * collects its host's blocks for all the ranks that any leader i serves,
 * exchanges them with leader i of the other hosts, and distributes the result
 * to the ranks that it serves.
 */
#include "coll/algorithms.h"
#include "coll/exchange.h"

struct aggregator {
	struct ibres_exchange exchange; /* first */
	const uint32_t *start, *rank;
	uint32_t host_count, leader_count;
	uint32_t host, index; /* this member's host, and its index there */
};

static uint32_t count_members(const struct aggregator *aggregator,
			      uint32_t host)
{
	return aggregator->start[host + 1] - aggregator->start[host];
}

static uint32_t get_rank(const struct aggregator *aggregator, uint32_t host,
			 uint32_t index)
{
	return aggregator->rank[aggregator->start[host] + index];
}

/* The number of ranks on host that the leader with our index serves. */
static uint32_t count_served_ranks(const struct aggregator *aggregator,
				   uint32_t host)
{
	return howmany(count_members(aggregator, host) - aggregator->index,
		       aggregator->leader_count);
}

static uint32_t get_host_at(const struct aggregator *aggregator,
			    int64_t distance)
{
	return (aggregator->host + aggregator->host_count + distance) %
	       aggregator->host_count;
}

static uint32_t get_aggregate_peer(const struct ibres_exchange *exchange,
				   int64_t distance)
{
	const struct aggregator *aggregator =
		(const struct aggregator *) exchange;

	return get_rank(aggregator, get_host_at(aggregator, distance),
			aggregator->index);
}

/* One block for each pair of a source member and a served destination rank. */
static size_t get_aggregate_length(const struct ibres_exchange *exchange,
				   uint32_t distance, uint32_t covered)
{
	const struct aggregator *aggregator =
		(const struct aggregator *) exchange;

	return exchange->builder->call->size *
	       count_members(aggregator,
			     get_host_at(aggregator, -(int64_t) covered)) *
	       count_served_ranks(aggregator,
				  get_host_at(aggregator, distance - covered));
}

/* Adds our blocks for the ranks that leader_index serves, from our host on. */
static void add_blocks_for_leader(const struct aggregator *aggregator,
				  uint32_t leader_index)
{
	for (uint32_t distance = 0; distance < aggregator->host_count;
	     distance++) {
		uint32_t host = get_host_at(aggregator, distance);

		for (uint32_t i = leader_index;
		     i < count_members(aggregator, host);
		     i += aggregator->leader_count)
			ibres_build_add_block(aggregator->exchange.builder,
					      IBRES_INPUT,
					      get_rank(aggregator, host, i));
	}
}

/*
 * Receives a row from each local member, and transposes them into aggregates.
 */
static void collect_blocks(struct aggregator *aggregator)
{
	struct ibres_builder *builder = aggregator->exchange.builder;
	uint32_t local_count = count_members(aggregator, aggregator->host);
	size_t size = builder->call->size, served_count = 0;
	ibres_location rows, aggregates;

	for (uint32_t host = 0; host < aggregator->host_count; host++)
		served_count += count_served_ranks(aggregator, host);
	rows = ibres_build_scratch(builder, local_count * served_count * size);
	aggregates =
		ibres_build_scratch(builder, local_count * served_count * size);
	for (uint32_t i = 0; i < local_count; i++) {
		ibres_location row = rows + i * served_count * size;

		if (i != aggregator->index) {
			ibres_build_recv_into(
				builder,
				get_rank(aggregator, aggregator->host, i), row,
				served_count * size);
			continue;
		}
		add_blocks_for_leader(aggregator, aggregator->index);
		ibres_build_pack(builder, row);
	}
	ibres_build_wait(builder);
	for (size_t served = 0; served < served_count; served++) {
		for (uint32_t i = 0; i < local_count; i++)
			ibres_build_add_block(builder, rows,
					      i * served_count + served);
	}
	ibres_build_pack(builder, aggregates);
	for (uint32_t distance = 0; distance < aggregator->host_count;
	     distance++) {
		aggregator->exchange.locations[distance] = aggregates;
		aggregates += get_aggregate_length(&aggregator->exchange,
						   distance, 0);
	}
}

static void add_blocks_from_host(const struct aggregator *aggregator,
				 uint32_t host)
{
	for (uint32_t i = 0; i < count_members(aggregator, host); i++)
		ibres_build_add_block(aggregator->exchange.builder,
				      IBRES_OUTPUT,
				      get_rank(aggregator, host, i));
}

static void distribute_blocks(const struct aggregator *aggregator)
{
	struct ibres_builder *builder = aggregator->exchange.builder;
	const ibres_location *locations = aggregator->exchange.locations;

	for (uint32_t served = 1;
	     served < count_served_ranks(aggregator, aggregator->host);
	     served++) {
		for (int64_t d = 0; d < aggregator->host_count; d++) {
			size_t length =
				count_members(aggregator,
					      get_host_at(aggregator, -d)) *
				builder->call->size;

			ibres_build_add_segment(builder,
						locations[d] + served * length,
						length);
		}
		ibres_build_send(
			builder,
			get_rank(aggregator, aggregator->host,
				 aggregator->index +
					 served * aggregator->leader_count));
	}
	for (int64_t d = 0; d < aggregator->host_count; d++) {
		add_blocks_from_host(aggregator, get_host_at(aggregator, -d));
		ibres_build_unpack(builder, locations[d]);
	}
}

void ibres_build_aggregated(struct ibres_builder *builder)
{
	const struct ibres_topology *topology = builder->call->topology;
	uint32_t position = topology->position[builder->rank];
	uint32_t host_count = topology->node_count[IBRES_LEVEL_HOST],
		 own_leader_index;
	struct aggregator aggregator = {
		.exchange = {builder, host_count, NULL, get_aggregate_peer,
			     get_aggregate_length, NULL},
		.start = topology->start[IBRES_LEVEL_HOST],
		.rank = topology->rank,
		.host_count = host_count,
		.leader_count = ibres_topology_get_min_host_size(topology),
		.host = topology->locality[position].node[IBRES_LEVEL_HOST],
	};

	aggregator.index = position - aggregator.start[aggregator.host];
	own_leader_index = aggregator.index % aggregator.leader_count;
	for (uint32_t i = own_leader_index == aggregator.index;
	     i < aggregator.leader_count; i++) {
		uint32_t leader_index =
			(own_leader_index + i) % aggregator.leader_count;

		add_blocks_for_leader(&aggregator, leader_index);
		ibres_build_send(builder, get_rank(&aggregator, aggregator.host,
						   leader_index));
	}
	if (own_leader_index != aggregator.index) {
		for (int64_t d = 0; d < host_count; d++)
			add_blocks_from_host(&aggregator,
					     get_host_at(&aggregator, -d));
		ibres_build_recv(builder, get_rank(&aggregator, aggregator.host,
						   own_leader_index));
	} else if (ibres_exchange_init(&aggregator.exchange)) {
		collect_blocks(&aggregator);
		ibres_exchange_build(&aggregator.exchange);
		distribute_blocks(&aggregator);
		ibres_exchange_cleanup(&aggregator.exchange);
	}
}

double ibres_cost_aggregated(const struct ibres_call *call,
			     struct ibres_plan plan)
{
	const struct ibres_topology *topology = call->topology;
	double ranks_per_host = ibres_get_ranks_per_host(topology),
	       leader_count = ibres_topology_get_min_host_size(topology);
	double ranks_per_leader = ranks_per_host / leader_count;
	double blocks = ranks_per_leader * topology->count;

	return 3 * ibres_copy_cost(call->model, blocks * call->size, blocks) +
	       ibres_round_cost(call->model, IBRES_LEVEL_HOST, 1,
				ranks_per_host + ranks_per_leader - 1,
				topology->count / leader_count * call->size) +
	       ibres_exchange_cost(
		       call, plan.radix, topology->node_count[IBRES_LEVEL_HOST],
		       (size_t) (ranks_per_host * ranks_per_leader) *
			       call->size,
		       leader_count);
}
