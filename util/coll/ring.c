/*
 * The ring algorithms, for long vectors. Each rank owns a slice, and the slices
 * circulate in position order, so that only one stream enters and leaves each
 * host.
 */
#include "coll/algorithms.h"

static bool slices_are_blocks(const struct ibres_call *call)
{
	return call->collective == FI_ALLGATHER ||
	       call->collective == FI_REDUCE_SCATTER;
}

static struct ibres_block get_slice(const struct ibres_call *call,
				    uint32_t rank)
{
	size_t element_count = call->size / call->element_size;
	size_t quotient = element_count / call->topology->count;
	size_t remainder = element_count % call->topology->count;

	if (slices_are_blocks(call))
		return ibres_get_block(call, rank);
	return (struct ibres_block){
		(rank * quotient + MIN(rank, remainder)) * call->element_size,
		(quotient + (rank < remainder)) * call->element_size};
}

static size_t get_max_slice_length(const struct ibres_call *call)
{
	size_t length = get_slice(call, 0).length;

	for (uint32_t rank = 1; call->layout && rank < call->topology->count;
	     rank++)
		length = MAX(length, get_slice(call, rank).length);
	return length;
}

/* Returns the rank that is distance positions before ours in the ring. */
static uint32_t get_predecessor(const struct ibres_builder *builder,
				uint32_t distance)
{
	const struct ibres_topology *topology = builder->call->topology;

	return topology->rank[(topology->position[builder->rank] +
			       topology->count - distance) %
			      topology->count];
}

static void shift_slices(struct ibres_builder *builder, ibres_location out,
			 size_t out_length, ibres_location in, size_t in_length)
{
	uint32_t count = builder->call->topology->count;

	ibres_build_recv_into(builder, get_predecessor(builder, 1), in,
			      in_length);
	ibres_build_send_from(builder, get_predecessor(builder, count - 1), out,
			      out_length);
	ibres_build_wait(builder);
}

/* Leaves the sum of this rank's slice at result. */
static void reduce_slices(struct ibres_builder *builder, ibres_location result)
{
	const struct ibres_call *call = builder->call;
	uint32_t count = call->topology->count;
	size_t max_length = count > 2 ? get_max_slice_length(call) : 0;
	ibres_location staging = ibres_build_scratch(builder, 2 * max_length);
	struct ibres_block out = get_slice(call, get_predecessor(builder, 1));
	ibres_location sum = IBRES_INPUT + out.offset;

	for (uint32_t distance = 2; distance <= count; distance++) {
		struct ibres_block in =
			get_slice(call, get_predecessor(builder, distance));
		ibres_location next =
			distance == count ? result :
					    staging + distance % 2 * max_length;

		shift_slices(builder, sum, out.length, next, in.length);
		ibres_build_reduce(builder, next, IBRES_INPUT + in.offset,
				   in.length);
		sum = next;
		out = in;
	}
	ibres_build_copy(builder, result, sum, out.length);
}

/* Nothing is sent to a broadcast's root, whose buffer may be read-only. */
static size_t get_recv_length(const struct ibres_call *call, uint32_t rank,
			      struct ibres_block slice)
{
	return call->collective == FI_BROADCAST && rank == call->root ?
		       0 :
		       slice.length;
}

static void allgather_slices(struct ibres_builder *builder)
{
	const struct ibres_call *call = builder->call;
	uint32_t next = get_predecessor(builder, call->topology->count - 1);

	for (uint32_t distance = 1; distance < call->topology->count;
	     distance++) {
		struct ibres_block out =
			get_slice(call, get_predecessor(builder, distance - 1));
		struct ibres_block in =
			get_slice(call, get_predecessor(builder, distance));

		shift_slices(builder, IBRES_OUTPUT + out.offset,
			     get_recv_length(call, next, out),
			     IBRES_OUTPUT + in.offset,
			     get_recv_length(call, builder->rank, in));
	}
}

static void transfer_root_slices(struct ibres_builder *builder,
				 void (*build_transfer)(struct ibres_builder *,
							uint32_t,
							ibres_location, size_t))
{
	for (uint32_t distance = 1; distance < builder->call->topology->count;
	     distance++) {
		uint32_t rank = get_predecessor(builder, distance);
		struct ibres_block slice = get_slice(builder->call, rank);

		ibres_build_throttle(builder);
		build_transfer(builder, rank, IBRES_OUTPUT + slice.offset,
			       slice.length);
	}
}

void ibres_build_ring(struct ibres_builder *builder)
{
	const struct ibres_call *call = builder->call;
	struct ibres_block own = get_slice(call, builder->rank);
	ibres_location own_location = IBRES_OUTPUT + own.offset;
	bool is_root = builder->rank == call->root;

	switch (call->collective) {
	case FI_REDUCE_SCATTER:
		reduce_slices(builder, IBRES_OUTPUT);
		return;
	case FI_REDUCE:
		if (!is_root)
			own_location = ibres_build_scratch(builder, own.length);
		reduce_slices(builder, own_location);
		if (is_root)
			transfer_root_slices(builder, ibres_build_recv_into);
		else
			ibres_build_send_from(builder, call->root, own_location,
					      own.length);
		return;
	case FI_BROADCAST:
		if (is_root)
			transfer_root_slices(builder, ibres_build_send_from);
		else
			ibres_build_recv_into(builder, call->root, own_location,
					      own.length);
		ibres_build_wait(builder);
		break;
	case FI_ALLGATHER:
		ibres_build_copy(builder, own_location, IBRES_INPUT,
				 own.length);
		break;
	default:
		reduce_slices(builder, own_location);
	}
	allgather_slices(builder);
}

double ibres_cost_ring(const struct ibres_call *call, struct ibres_plan plan)
{
	enum ibres_level level = ibres_topology_height(call->topology);
	size_t length = get_max_slice_length(call);
	double contention = call->model->levels[level].contention;
	double round =
		ibres_round_cost(call->model, level, 1 / contention, 1, length);

	if (!slices_are_blocks(call))
		round *= 2;
	if (call->collective != FI_ALLGATHER &&
	    call->collective != FI_BROADCAST)
		round += ibres_copy_cost(call->model, length, 1);
	return round * (call->topology->count - 1);
}
