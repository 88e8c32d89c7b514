#include "collectives.h"

#include "communicator.h"
#include "datatype.h"
#include <limits.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>

/* Returns false if the MPI must run the collective. */
static bool init_operation(struct operation *operation,
			   enum fi_collective_op collective,
			   struct target target)
{
	/* A join blocks, so a nonblocking call cannot start one. */
	struct group *group = target.request ? find_joined_group(target.comm) :
					       find_group(target.comm);
	static const struct operation empty_operation;

	if (!group || target.root < 0 || target.root >= get_group_size(group))
		return false;
	*operation = empty_operation;
	operation->target = target;
	operation->group = group;
	operation->call.arguments.collective = collective;
	operation->call.arguments.datatype = FI_UINT8;
	return true;
}

static void set_operand(struct operand *operand, struct buffer buffer,
			int block_count)
{
	operand->buffer = buffer;
	operand->block_count = block_count;
}

static int run_data_movement(struct operation *operation, bool packs_input)
{
	struct fi_ibres_collective *arguments = &operation->call.arguments;
	const struct operand *in = &operation->input, *out = &operation->output;

	if (!prepare_operand(&operation->input, packs_input) ||
	    !prepare_operand(&operation->output, false))
		return fail_operation(operation, -FI_ENOMEM);
	arguments->buf = in->bytes;
	arguments->buf_blocks = in->blocks;
	arguments->result =
		arguments->collective == FI_BROADCAST && in->block_count ?
			in->bytes :
			out->bytes;
	arguments->result_blocks = out->blocks;
	for (int i = 0; in->blocks && i < in->block_count; i++)
		operation->byte_count += in->blocks[i].length;
	for (int i = 0; out->blocks && i < out->block_count; i++)
		operation->byte_count += out->blocks[i].length;
	return run_operation(operation);
}

static int run_regular(struct operation *operation)
{
	struct operand *in = &operation->input, *out = &operation->output;
	MPI_Count size =
		get_byte_count(in->block_count ? in->buffer : out->buffer);

	if (size <= 0 || size > INT_MAX ||
	    (in->block_count && out->block_count &&
	     get_byte_count(out->buffer) != size))
		return USE_NATIVE_MPI;
	operation->call.arguments.count = operation->byte_count = size;
	return run_data_movement(operation, false);
}

/* Only some ranks know the lengths, so none may fall back because of them. */
static int run_irregular(struct operation *operation, bool packs_input)
{
	const struct operand *in = &operation->input, *out = &operation->output;
	const struct operand *single = in->buffer.vector ? out : in;

	if (!is_operand_valid(in) || !is_operand_valid(out))
		return USE_NATIVE_MPI;
	if (!single->buffer.vector && single->block_count)
		operation->byte_count = get_byte_count(single->buffer);
	operation->call.arguments.count = operation->byte_count;
	operation->call.flags = FI_IBRES_IRREGULAR;
	return run_data_movement(operation, packs_input);
}

int run_barrier(struct target target)
{
	struct operation operation;

	return init_operation(&operation, FI_BARRIER, target) ?
		       run_operation(&operation) :
		       USE_NATIVE_MPI;
}

int run_broadcast(struct buffer buffer, struct target target)
{
	struct operation operation;

	if (!init_operation(&operation, FI_BROADCAST, target))
		return USE_NATIVE_MPI;
	set_operand(get_group_rank(operation.group) == target.root ?
			    &operation.input :
			    &operation.output,
		    buffer, 1);
	return run_regular(&operation);
}

/* The root's own block is copied onto itself, which the provider omits. */
static int run_scatter_in_place(struct operation *operation)
{
	struct operand *in = &operation->input;
	MPI_Count size = get_byte_count(in->buffer);

	if (size <= 0 || size > INT_MAX)
		return USE_NATIVE_MPI;
	if (!prepare_operand(in, false))
		return fail_operation(operation, -FI_ENOMEM);
	operation->call.arguments.count = operation->byte_count = size;
	operation->call.arguments.buf = in->bytes;
	operation->call.arguments.result =
		(char *) in->bytes + operation->target.root * size;
	return run_operation(operation);
}

int run_exchange(enum fi_collective_op collective, struct buffer in,
		 struct buffer out, struct target target)
{
	bool is_irregular = in.vector || out.vector;
	bool is_in_place =
		(collective == FI_SCATTER ? out.data : in.data) == MPI_IN_PLACE;
	struct operation operation;
	int rank, size, root_block_count;

	if (!init_operation(&operation, collective, target))
		return USE_NATIVE_MPI;
	rank = get_group_rank(operation.group);
	size = get_group_size(operation.group);
	root_block_count = rank == target.root ? size : 0;
	if (collective == FI_SCATTER) {
		is_in_place &= rank == target.root;
		set_operand(&operation.input, in, root_block_count);
		set_operand(&operation.output, out, !is_in_place);
		if (is_in_place && !is_irregular)
			return run_scatter_in_place(&operation);
	} else if (collective == FI_ALLTOALL) {
		set_operand(&operation.input, is_in_place ? out : in, size);
		set_operand(&operation.output, out, size);
	} else {
		set_operand(&operation.output, out,
			    collective == FI_GATHER ? root_block_count : size);
		if (is_in_place && (!operation.output.block_count ||
				    !is_operand_valid(&operation.output)))
			return USE_NATIVE_MPI;
		set_operand(&operation.input,
			    is_in_place ? get_block(out, rank) : in, 1);
	}
	return is_irregular ?
		       run_irregular(&operation,
				     is_in_place && collective == FI_ALLTOALL) :
		       run_regular(&operation);
}

static int run_irregular_reduction(struct operation *operation,
				   struct buffer out)
{
	int member_count = get_group_size(operation->group);
	struct fi_ibres_block *blocks;
	size_t offset = 0;

	for (int i = 0; i < member_count; i++) {
		if (!out.vector->counts || get_vector_count(out.vector, i) < 0)
			return USE_NATIVE_MPI;
	}
	blocks = operation->input.blocks =
		calloc((unsigned) member_count, sizeof(*blocks));
	if (!blocks)
		return fail_operation(operation, -FI_ENOMEM);
	for (int i = 0; i < member_count; i++) {
		out.count = get_vector_count(out.vector, i);
		blocks[i] =
			(struct fi_ibres_block){offset, get_byte_count(out)};
		offset += blocks[i].length;
	}
	operation->call.arguments.count =
		get_vector_count(out.vector, get_group_rank(operation->group));
	operation->call.arguments.buf_blocks = blocks;
	operation->call.flags = FI_IBRES_IRREGULAR;
	operation->byte_count = offset;
	return run_operation(operation);
}

int run_reduction(enum fi_collective_op collective, const void *input,
		  struct buffer out, MPI_Op op, struct target target)
{
	struct operation operation;
	struct fi_ibres_collective *arguments = &operation.call.arguments;

	if ((!out.vector && out.count <= 0) ||
	    !init_operation(&operation, collective, target) ||
	    !translate_reduction(out.type, op, arguments))
		return USE_NATIVE_MPI;
	arguments->buf = input == MPI_IN_PLACE ? out.data : input;
	arguments->result = out.data;
	if (out.vector)
		return run_irregular_reduction(&operation, out);
	arguments->count = out.count;
	if (target.request)
		operation.byte_count = get_byte_count(out);
	return run_operation(&operation);
}
