/*
 * Estimates one pass over a tree, starting from the root. A gather is a scatter
 * with time reversed, so they cost the same.
 */
#include "coll/algorithms.h"
#include "coll/tree.h"

/* A flat tree's messages collide at random on the links between switches. */
#define COLLISION_FACTOR 1.05

struct pass {
	const struct ibres_call *call;
	struct ibres_tree tree;
	size_t length; /* of a block if is_scatter, else of the vector */
	bool is_scatter, is_reduce;
};

/* The number of segments that length bytes occupy in the root's buffer. */
static size_t count_root_segments(const struct pass *pass, size_t length)
{
	const struct ibres_topology *topology = pass->tree.topology;

	if (pass->tree.is_flat || !pass->is_scatter)
		return 1;
	return howmany(howmany(length, pass->length) * topology->segment_count,
		       topology->count);
}

/*
 * All subtrees of one size send at the same time. In a flat tree their leaders
 * may share an adapter, and are numerous enough to congest the switches.
 */
static double estimate_slowdown(const struct pass *pass, enum ibres_level level,
				uint32_t leader, uint32_t member_count)
{
	const struct ibres_topology *topology = pass->tree.topology;
	uint64_t stride = (uint64_t) pass->tree.radix * member_count;
	double sender_count = (double) topology->count / stride,
	       local_sender_count = 0;

	if (!pass->tree.is_flat)
		return 1;
	for (uint64_t rank = leader % stride; rank < topology->count;
	     rank += stride)
		local_sender_count +=
			ibres_topology_distance(topology, leader, rank) <=
			IBRES_LEVEL_HOST;
	return COLLISION_FACTOR *
	       MAX(local_sender_count,
		   sender_count / topology->node_count[IBRES_LEVEL_HOST] *
			   pass->call->model->levels[level].contention);
}

/*
 * Returns the time from the leader's receiving its last chunk until its whole
 * subtree has. That chunk is the given fraction of the bytes; the rest has been
 * forwarded by then.
 */
static double estimate_subtree(const struct pass *pass,
			       struct ibres_subtree subtree, double fraction,
			       bool is_root)
{
	const struct ibres_model *model = pass->call->model;
	struct ibres_child_iterator children = {.tree = &pass->tree,
						.remaining = subtree};
	double cpu = 0, wire = 0, finish = 0, child_cost = 0, slowdown = 0;
	uint32_t previous_member_count = 0;
	struct ibres_subtree child;

	while (ibres_child_iterator_next(&children, &child)) {
		uint32_t member_count = child.end - child.first;
		enum ibres_level level = ibres_topology_distance(
			pass->tree.topology,
			ibres_tree_get_rank(&pass->tree, subtree.leader),
			ibres_tree_get_rank(&pass->tree, child.leader));
		size_t total_length =
			pass->length * (pass->is_scatter ? member_count : 1);
		size_t chunk = pass->tree.is_flat ?
				       total_length :
				       MIN(total_length, IBRES_CHUNK_SIZE);
		double bytes = fraction * total_length;
		double chunk_count = chunk ? MAX(1, bytes / chunk) : 1;
		double transfer_time = bytes * model->levels[level].per_byte;
		double message_cpu = ibres_cpu_cost(model, level, chunk),
		       packing = 0, arrival;

		if (is_root)
			packing = ibres_segments_cost(
				model, level, chunk,
				count_root_segments(pass, chunk));
		if (member_count != previous_member_count) {
			child_cost = estimate_subtree(
				pass, child, fraction / chunk_count, false);
			slowdown = 0;
		}
		previous_member_count = member_count;
		if (level > IBRES_LEVEL_HOST) {
			if (!slowdown)
				slowdown = estimate_slowdown(pass, level,
							     subtree.leader,
							     member_count);
			wire = MAX(wire, cpu + message_cpu + packing) +
			       transfer_time * slowdown;
			arrival = wire;
		} else {
			arrival = cpu + (ibres_is_eager(model, level, chunk) ?
						 0 :
						 transfer_time);
		}
		cpu += chunk_count * (message_cpu + packing);
		if (pass->is_reduce)
			cpu += ibres_copy_cost(model, bytes, 1);
		finish = MAX(finish,
			     MAX(arrival, cpu) + message_cpu + child_cost +
				     ibres_latency_cost(model, level, chunk));
	}
	return finish;
}

/* A gather's last window arrives all at once, and is only then unpacked. */
static double estimate_last_unpack(const struct pass *pass)
{
	const struct ibres_topology *topology = pass->tree.topology;
	size_t length = MIN(pass->length * topology->count, IBRES_WINDOW_BYTES);
	size_t chunk = MIN(length, IBRES_CHUNK_SIZE);

	return (double) length / 2 / chunk *
	       ibres_segments_cost(pass->call->model,
				   ibres_topology_height(topology), chunk,
				   count_root_segments(pass, chunk));
}

static double estimate_pass(struct pass pass, enum fi_collective_op collective,
			    size_t length)
{
	pass.length = length;
	pass.is_scatter = collective == FI_SCATTER || collective == FI_GATHER;
	pass.is_reduce = collective == FI_REDUCE;
	if (pass.is_scatter && !length)
		return 0;
	return estimate_subtree(
		       &pass,
		       ibres_tree_get_root_subtree(&pass.tree, pass.call->root),
		       1, true) +
	       (collective == FI_GATHER ? estimate_last_unpack(&pass) : 0);
}

double ibres_cost_on_tree(const struct ibres_call *call, struct ibres_plan plan)
{
	struct pass pass = {.call = call,
			    .tree = ibres_tree_from_plan(call, plan)};
	size_t size = call->size, total = size * call->topology->count;

	switch (call->collective) {
	case FI_ALLGATHER:
		return estimate_pass(pass, FI_GATHER, size) +
		       estimate_pass(pass, FI_BROADCAST, total);
	case FI_REDUCE_SCATTER:
		return estimate_pass(pass, FI_REDUCE, total) +
		       estimate_pass(pass, FI_SCATTER, size);
	case FI_BARRIER:
	case FI_ALLREDUCE:
		return estimate_pass(pass, FI_REDUCE, size) +
		       estimate_pass(pass, FI_BROADCAST, size);
	default:
		return estimate_pass(pass, call->collective, size);
	}
}
