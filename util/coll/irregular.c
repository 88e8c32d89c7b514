/*
 * Collectives whose blocks differ in length.
 *
 * Long blocks go directly to their destinations, in topology order. Short ones
 * are padded to one length, so that any regular algorithm can aggregate them
 * along the topology. If no member knows every length, that first takes a sum
 * of the members' summaries.
 */
#include "coll/algorithms.h"

/* Bounds the scratch memory of one padded buffer. */
#define MAX_PADDED_BYTES (4 << 20)

/* Size class i holds lengths up to this, shifted left by i. */
#define MIN_CLASS_LENGTH ((size_t) 4)

bool ibres_find_sent_block(const struct ibres_call *call, uint32_t rank,
			   uint32_t destination, struct ibres_block *block)
{
	const struct ibres_layout *layout = call->layout;

	*block = layout->input ? layout->input[destination] :
				 (struct ibres_block){0, layout->own_length};
	return destination != rank &&
	       (call->collective != FI_SCATTER || rank == call->root) &&
	       (call->collective != FI_GATHER || destination == call->root);
}

bool ibres_find_received_block(const struct ibres_call *call, uint32_t rank,
			       uint32_t source, struct ibres_block *block)
{
	const struct ibres_layout *layout = call->layout;

	*block = layout->output ? layout->output[source] :
				  (struct ibres_block){0, layout->own_length};
	return source != rank &&
	       (call->collective != FI_SCATTER || source == call->root) &&
	       (call->collective != FI_GATHER || rank == call->root);
}

void ibres_build_own_block(struct ibres_builder *builder)
{
	const struct ibres_call *call = builder->call;
	struct ibres_block from, to;

	if (ibres_has_root(call->collective) && builder->rank != call->root)
		return;
	ibres_find_sent_block(call, builder->rank, builder->rank, &from);
	ibres_find_received_block(call, builder->rank, builder->rank, &to);
	ibres_build_copy(builder, IBRES_OUTPUT + to.offset,
			 IBRES_INPUT + from.offset,
			 MIN(from.length, to.length));
}

/* Empty blocks are omitted, so a sparse exchange sends few messages. */
static void build_direct(struct ibres_builder *builder)
{
	const struct ibres_call *call = builder->call;
	const uint32_t *ranks = call->topology->rank;
	uint32_t count = call->topology->count, rank = builder->rank;
	uint32_t position = call->topology->position[rank];
	struct ibres_block block;

	for (uint32_t distance = 1; distance < count; distance++) {
		uint32_t from = ranks[(position + count - distance) % count];
		uint32_t to = ranks[(position + distance) % count];

		ibres_build_throttle(builder);
		if (ibres_find_sent_block(call, rank, to, &block) &&
		    block.length)
			ibres_build_send_from(builder, to,
					      IBRES_INPUT + block.offset,
					      block.length);
		if (ibres_find_received_block(call, rank, from, &block) &&
		    block.length)
			ibres_build_recv_into(builder, from,
					      IBRES_OUTPUT + block.offset,
					      block.length);
	}
	ibres_build_own_block(builder);
}

struct ibres_summary ibres_summarize_blocks(const struct ibres_call *call,
					    uint32_t rank)
{
	struct ibres_summary summary = {};
	struct ibres_block block;

	for (uint32_t other = 0; other < call->topology->count; other++) {
		size_t class = 0;

		if (ibres_find_received_block(call, rank, other, &block))
			summary.received_bytes += block.length;
		if (!ibres_find_sent_block(call, rank, other, &block) ||
		    !block.length)
			continue;
		while (class < IBRES_SIZE_CLASSES - 1 &&
		       block.length > MIN_CLASS_LENGTH << class)
			class++;
		summary.sent_bytes += block.length;
		summary.class_counts[class]++;
	}
	return summary;
}

/* Of all the blocks of a call. */
struct totals {
	size_t max_length, byte_count;
	double density; /* the fraction of blocks that are sent */
};

/* max_length is SIZE_MAX if the blocks must not be padded. */
static struct totals get_summary_totals(const struct ibres_call *call)
{
	const struct ibres_summary *summary = &call->layout->summary;
	double count = call->topology->count;
	double scale = call->collective == FI_ALLTOALL ? count : 1;
	struct totals totals = {SIZE_MAX, summary->sent_bytes / scale, 0};

	/* Padding would overwrite the unused end of a longer receive block. */
	if (summary->sent_bytes != summary->received_bytes ||
	    summary->class_counts[IBRES_SIZE_CLASSES - 1])
		return totals;
	for (int i = 0; i < IBRES_SIZE_CLASSES; i++) {
		if (summary->class_counts[i])
			totals.max_length = MIN_CLASS_LENGTH << i;
		totals.density +=
			summary->class_counts[i] / scale / (count - 1);
	}
	return totals;
}

static struct totals get_totals(const struct ibres_call *call)
{
	struct totals totals = {.density = 1};

	if (ibres_has_private_lengths(call))
		return get_summary_totals(call);
	for (uint32_t rank = 0; rank < call->topology->count; rank++) {
		size_t length = ibres_get_block(call, rank).length;

		totals.max_length = MAX(totals.max_length, length);
		totals.byte_count += length;
	}
	return totals;
}

static struct ibres_call make_regular_call(const struct ibres_call *call,
					   size_t size)
{
	struct ibres_call regular = *call;

	regular.layout = NULL;
	regular.size = size;
	return regular;
}

/* Padding must not be reduced, so a reduce-scatter becomes an allreduce. */
static struct ibres_call make_padded_call(const struct ibres_call *call,
					  struct totals totals)
{
	struct ibres_call padded = make_regular_call(call, totals.max_length);

	if (call->collective == FI_REDUCE_SCATTER) {
		padded.collective = FI_ALLREDUCE;
		padded.size = totals.byte_count;
	}
	return padded;
}

static struct ibres_plan get_direct_plan(const struct ibres_call *call)
{
	if (!ibres_has_private_lengths(call))
		return (struct ibres_plan){.algorithm = IBRES_RING};
	return (struct ibres_plan){
		.algorithm = call->collective == FI_ALLTOALL ? IBRES_PAIRWISE :
							       IBRES_LINEAR};
}

static bool is_shared(const struct ibres_call *call, struct ibres_plan plan)
{
	return plan.algorithm == IBRES_SHARED && ibres_can_share(call);
}

/* The cost of a padded plan includes extra_cost. */
static struct ibres_plan choose_by_totals(const struct ibres_call *call,
					  struct ibres_plan requested,
					  struct totals totals,
					  double extra_cost)
{
	uint32_t count = call->topology->count;
	struct ibres_plan direct = get_direct_plan(call), plan;
	struct ibres_call padded = make_padded_call(call, totals);
	struct ibres_call average = make_regular_call(
		call,
		roundup(howmany(totals.byte_count, count), call->element_size));

	if (!totals.byte_count || totals.max_length > MAX_PADDED_BYTES / count)
		return direct;
	plan = ibres_plan_choose(&padded, requested);
	if (requested.algorithm == plan.algorithm)
		return plan;
	extra_cost += ibres_copy_cost(call->model, totals.byte_count, count);
	return ibres_plan_estimate(&padded, plan) + extra_cost <
			       ibres_plan_estimate(&average, direct) *
				       totals.density ?
		       plan :
		       direct;
}

/* Returns whether the segment of the group's only host is the best choice. */
static bool should_share(const struct ibres_call *call,
			 struct ibres_plan requested)
{
	struct ibres_call regular =
		make_regular_call(call, ibres_has_private_lengths(call) ?
						0 :
						get_totals(call).max_length);

	if (!ibres_can_share(call))
		return false;
	if (requested.algorithm || !regular.size)
		return !requested.algorithm || is_shared(call, requested);
	return is_shared(call, ibres_plan_choose(&regular, requested));
}

struct ibres_plan ibres_choose_irregular(const struct ibres_call *call,
					 struct ibres_plan requested)
{
	if (should_share(call, requested))
		return (struct ibres_plan){.algorithm = IBRES_SHARED};
	return choose_by_totals(call, requested, get_totals(call), 0);
}

bool ibres_needs_summary(const struct ibres_call *call,
			 struct ibres_plan requested)
{
	struct totals shortest = {MIN_CLASS_LENGTH,
				  MIN_CLASS_LENGTH * call->topology->count, 1};
	struct ibres_call sum = {
		.topology = call->topology,
		.model = call->model,
		.collective = FI_ALLREDUCE,
		.size = sizeof(struct ibres_summary),
		.element_size = sizeof(uint64_t),
	};
	struct ibres_call bytes = *call;
	double sum_cost;

	if (!ibres_has_private_lengths(call) || should_share(call, requested))
		return false;
	/* The answer must not depend on the root or on the datatype. */
	bytes.root = 0;
	bytes.element_size = 1;
	sum_cost = ibres_plan_estimate(
		&sum, ibres_plan_choose(&sum, (struct ibres_plan){}));
	return choose_by_totals(&bytes, requested, shortest, sum_cost)
		       .algorithm != get_direct_plan(call).algorithm;
}

static void build_padded(struct ibres_builder *builder)
{
	const struct ibres_call *call = builder->call;
	struct ibres_call padded = make_padded_call(call, get_totals(call));
	uint32_t rank = builder->rank, count = call->topology->count;
	struct ibres_nested_call nested = {
		&padded,
		builder->plan,
		rank,
		NULL,
		ibres_build_scratch(builder, ibres_input_size(&padded, rank)),
		ibres_build_scratch(builder, ibres_output_size(&padded, rank))};
	struct ibres_block block;

	for (uint32_t i = 0; i < count; i++) {
		if (!ibres_find_sent_block(call, rank, i, &block))
			continue;
		ibres_build_copy(builder,
				 nested.input + (call->layout->input ?
							 i * padded.size :
							 0),
				 IBRES_INPUT + block.offset, block.length);
		if (!call->layout->input)
			break;
	}
	ibres_build_nested(builder, &nested);
	for (uint32_t i = 0; i < count; i++) {
		if (ibres_find_received_block(call, rank, i, &block))
			ibres_build_copy(builder, IBRES_OUTPUT + block.offset,
					 nested.output +
						 (call->layout->output ?
							  i * padded.size :
							  0),
					 MIN(block.length, padded.size));
	}
	ibres_build_own_block(builder);
}

/* The input's blocks are adjacent, from offset 0. */
static void build_by_allreduce(struct ibres_builder *builder)
{
	const struct ibres_call *call = builder->call;
	struct ibres_call sum = make_padded_call(call, get_totals(call));
	struct ibres_block own = ibres_get_block(call, builder->rank);
	ibres_location output = ibres_build_scratch(builder, sum.size);

	ibres_build_nested(builder, &(struct ibres_nested_call){
					    &sum, builder->plan, builder->rank,
					    NULL, IBRES_INPUT, output});
	ibres_build_copy(builder, IBRES_OUTPUT, output + own.offset,
			 own.length);
}

void ibres_build_irregular(struct ibres_builder *builder)
{
	const struct ibres_call *call = builder->call;
	bool is_direct =
		builder->plan.algorithm == get_direct_plan(call).algorithm;

	if (is_shared(call, builder->plan))
		ibres_build_shared(builder);
	else if (is_direct && ibres_has_private_lengths(call))
		build_direct(builder);
	else if (is_direct)
		ibres_build_ring(builder);
	else if (call->collective == FI_REDUCE_SCATTER)
		build_by_allreduce(builder);
	else
		build_padded(builder);
}
