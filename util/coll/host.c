#include "coll/host.h"
#include "coll/tree.h"

#include <stdlib.h>

/* The members that read each other's flags directly. */
#define RADIX 8

/* A payload stays in the first-level cache between its two copies. */
#define MAX_PIECE_LENGTH ((size_t) 32 << 10)

/* A reader starts once the first piece is written, so short ones end sooner. */
#define MIN_PIPELINE_PIECE ((size_t) 4 << 10)
#define PIPELINE_DEPTH 8

/* A shorter slice of a reduction costs more in flags than it saves. */
#define MIN_SLICE_LENGTH 512

struct ibres_host ibres_host_from_builder(struct ibres_builder *builder)
{
	const struct ibres_topology *topology = builder->call->topology;
	uint32_t position = topology->position[builder->rank];
	uint32_t number = topology->locality[position].node[IBRES_LEVEL_HOST];
	const uint32_t *start = &topology->start[IBRES_LEVEL_HOST][number];

	return (struct ibres_host){builder, number, start[0],
				   start[1] - start[0], position - start[0]};
}

static struct ibres_block get_piece(struct ibres_block block, size_t offset,
				    size_t max_length)
{
	offset = MIN(offset, block.length);
	return (struct ibres_block){block.offset + offset,
				    MIN(max_length, block.length - offset)};
}

void ibres_divide_into_slices(struct ibres_block *blocks, uint32_t member_count,
			      uint32_t slice_count, size_t length)
{
	size_t slice_length =
		roundup(MAX(howmany(length, slice_count), MIN_SLICE_LENGTH),
			IBRES_CACHE_LINE);

	for (uint32_t i = 0; i < member_count; i++)
		blocks[i] = get_piece((struct ibres_block){0, length},
				      i * slice_length, slice_length);
}

size_t ibres_get_piece_length(uint32_t member_count)
{
	size_t length = IBRES_SEGMENT_MAX_PAYLOAD / MAX(member_count - 1, 1);

	return MIN(length - length % IBRES_CACHE_LINE, MAX_PIECE_LENGTH);
}

static size_t get_pipeline_piece_length(size_t length)
{
	return MIN(roundup(MAX(length / PIPELINE_DEPTH, MIN_PIPELINE_PIECE),
			   IBRES_CACHE_LINE),
		   MAX_PIECE_LENGTH);
}

static size_t get_max_length(const struct ibres_host *host,
			     const struct ibres_block *blocks)
{
	size_t length = 0;

	for (uint32_t i = 0; i < host->member_count; i++)
		length = MAX(length, blocks[i].length);
	return length;
}

static void publish_from(const struct ibres_host *host, uint32_t reader,
			 ibres_location start, size_t length)
{
	ibres_build_add_segment(host->builder, start, length);
	ibres_build_publish(host->builder, reader);
}

void ibres_host_broadcast(const struct ibres_host *host, uint32_t root,
			  ibres_location buffer, size_t length)
{
	size_t piece_length = get_pipeline_piece_length(length), offset = 0;

	if (host->member_count == 1)
		return;
	do {
		size_t piece = MIN(piece_length, length - offset);

		if (host->index == root)
			publish_from(host, IBRES_ALL_READERS, buffer + offset,
				     piece);
		else
			ibres_build_fetch(host->builder, root, 0,
					  buffer + offset, piece);
		ibres_build_end_round(host->builder);
		offset += piece;
	} while (offset < length);
}

/* One piece of a reduction along the tree. */
struct tree_reduction {
	const struct ibres_host *host;
	struct ibres_tree tree;
	ibres_location input, sum;
	size_t length;
};

/* The parts into which the tree divides a subtree, in position order. */
struct parts {
	struct ibres_subtree parts[RADIX];
	uint32_t count, own; /* own contains this member */
};

static struct parts get_parts(const struct tree_reduction *reduction,
			      struct ibres_subtree subtree)
{
	const struct ibres_host *host = reduction->host;
	struct parts parts = {};

	parts.count = ibres_tree_split(&reduction->tree, subtree, parts.parts);
	while (parts.parts[parts.own].end <= host->first_position + host->index)
		parts.own++;
	return parts;
}

static uint32_t get_leader_index(const struct ibres_host *host,
				 struct ibres_subtree subtree)
{
	return subtree.leader - host->first_position;
}

/* At the subtree's leader, returns the location of the subtree's sum. */
static ibres_location reduce_subtree(const struct tree_reduction *reduction,
				     struct ibres_subtree subtree)
{
	const struct ibres_host *host = reduction->host;
	uint32_t leader = get_leader_index(host, subtree);
	struct parts parts;
	ibres_location sum;

	if (subtree.end - subtree.first == 1)
		return reduction->input;
	parts = get_parts(reduction, subtree);
	sum = reduce_subtree(reduction, parts.parts[parts.own]);
	for (uint32_t i = 0; i < parts.count; i++) {
		uint32_t child = get_leader_index(host, parts.parts[i]);

		if (child != leader && host->index == child)
			publish_from(host, leader, sum, reduction->length);
		if (child == leader || host->index != leader)
			continue;
		ibres_build_fetch_reduce(host->builder, child, 0,
					 reduction->sum, sum,
					 reduction->length);
		sum = reduction->sum;
	}
	return sum;
}

/*
 * The leaders of the top parts all compute the result, in the same order, which
 * saves a hop. The other members copy it from the leader of their part.
 */
static void allreduce_subtree(const struct tree_reduction *reduction,
			      struct ibres_subtree subtree)
{
	const struct ibres_host *host = reduction->host;
	struct ibres_builder *builder = host->builder;
	struct parts parts = get_parts(reduction, subtree);
	struct ibres_subtree own = parts.parts[parts.own];
	uint32_t leader = get_leader_index(host, own);
	ibres_location sum = reduce_subtree(reduction, own);

	if (host->index == leader)
		publish_from(host, IBRES_ALL_READERS, sum, reduction->length);
	for (uint32_t i = 0; i < parts.count && host->index == leader; i++)
		ibres_build_fetch_reduce(
			builder, get_leader_index(host, parts.parts[i]), 0,
			reduction->sum, i ? reduction->sum : 0,
			reduction->length);
	if (parts.count == host->member_count)
		return;
	ibres_build_end_round(builder);
	if (host->index != leader)
		ibres_build_fetch(builder, leader, 0, reduction->sum,
				  reduction->length);
	else if (own.end - own.first > 1)
		publish_from(host, IBRES_ALL_READERS, reduction->sum,
			     reduction->length);
}

static void reduce_on_tree(const struct ibres_host *host, uint32_t root,
			   ibres_location input, ibres_location output,
			   size_t length)
{
	bool has_root = root != IBRES_ALL_MEMBERS;
	bool has_output = !has_root || root == host->index;
	size_t piece_length =
		has_root ? get_pipeline_piece_length(length) : MAX_PIECE_LENGTH;
	struct ibres_subtree all = {
		host->first_position, host->first_position + host->member_count,
		host->first_position + (has_root ? root : 0)};
	/* A few members gain nothing from leaders, wherever they run. */
	struct tree_reduction reduction = {
		.host = host,
		.tree = {host->builder->call->topology, false,
			 host->member_count > RADIX ? ~0U : 0, RADIX, RADIX},
		.sum = ibres_build_scratch(
			host->builder,
			has_output ? 0 : MIN(length, piece_length))};
	size_t offset = 0;

	do {
		reduction.input = input + offset;
		reduction.length = MIN(piece_length, length - offset);
		if (has_output)
			reduction.sum = output + offset;
		if (has_root)
			reduce_subtree(&reduction, all);
		else
			allreduce_subtree(&reduction, all);
		ibres_build_end_round(host->builder);
		offset += reduction.length;
	} while (offset < length);
}

/* The bytes from offset on of every block, up to length. */
struct window {
	size_t offset, length;
};

static struct ibres_block get_member_piece(struct ibres_host_blocks blocks,
					   uint32_t index, struct window window)
{
	struct ibres_block piece =
		get_piece(blocks.blocks[index], window.offset, window.length);

	piece.offset += blocks.buffer;
	return piece;
}

/* Publishes a piece of the block of each other member. */
static void publish_pieces(const struct ibres_host *host,
			   struct ibres_host_blocks input, struct window window)
{
	for (uint32_t i = 0; i < host->member_count; i++) {
		struct ibres_block piece = get_member_piece(input, i, window);

		if (i != host->index)
			ibres_build_add_segment(host->builder, piece.offset,
						piece.length);
	}
	ibres_build_publish(host->builder, IBRES_ALL_READERS);
}

static void reduce_scatter_window(const struct ibres_host *host,
				  struct ibres_host_blocks input,
				  ibres_location output, struct window window)
{
	struct ibres_block own = get_member_piece(input, host->index, window);
	ibres_location left = own.offset;
	size_t preceding_length = 0;

	publish_pieces(host, input, window);
	for (uint32_t i = 0; i < host->index; i++)
		preceding_length += get_member_piece(input, i, window).length;
	for (uint32_t i = 0; i < host->member_count && own.length; i++) {
		size_t omitted_length =
			i < host->index ?
				get_member_piece(input, i, window).length :
				0;

		if (i == host->index)
			continue;
		ibres_build_fetch_reduce(host->builder, i,
					 preceding_length - omitted_length,
					 output, left, own.length);
		left = output;
	}
	ibres_build_end_round(host->builder);
}

void ibres_host_reduce_scatter(const struct ibres_host *host,
			       struct ibres_host_blocks input,
			       ibres_location output)
{
	struct window window = {0, ibres_get_piece_length(host->member_count)};
	size_t max_length = get_max_length(host, input.blocks);

	if (host->member_count == 1)
		ibres_build_copy(host->builder, output,
				 input.buffer + input.blocks->offset,
				 max_length);
	for (; host->member_count > 1 && window.offset < max_length;
	     window.offset += window.length)
		reduce_scatter_window(host, input, output + window.offset,
				      window);
}

static void gather_window(const struct ibres_host *host, uint32_t root,
			  ibres_location input, struct ibres_host_blocks output,
			  struct window window)
{
	struct ibres_block own = get_member_piece(output, host->index, window);
	bool is_reader = root == IBRES_ALL_MEMBERS || root == host->index;

	if (root != host->index && own.length)
		publish_from(host, root, input, own.length);
	if (is_reader)
		ibres_build_copy(host->builder, own.offset, input, own.length);
	for (uint32_t i = 0; i < host->member_count && is_reader; i++) {
		struct ibres_block piece = get_member_piece(output, i, window);

		if (i != host->index && piece.length)
			ibres_build_fetch(host->builder, i, 0, piece.offset,
					  piece.length);
	}
	ibres_build_end_round(host->builder);
}

void ibres_host_gather(const struct ibres_host *host, uint32_t root,
		       ibres_location input, struct ibres_host_blocks output)
{
	size_t max_length = get_max_length(host, output.blocks);
	struct window window = {0, MAX_PIECE_LENGTH};

	if (host->member_count == 1)
		ibres_build_copy(host->builder,
				 output.buffer + output.blocks->offset, input,
				 max_length);
	for (; host->member_count > 1 && window.offset < max_length;
	     window.offset += window.length)
		gather_window(host, root, input + window.offset, output,
			      window);
}

void ibres_host_scatter(const struct ibres_host *host, uint32_t root,
			struct ibres_host_blocks input,
			struct ibres_host_blocks output)
{
	struct window window = {0, ibres_get_piece_length(host->member_count)};

	for (; window.offset < input.blocks->length;
	     window.offset += window.length) {
		if (root == IBRES_ALL_MEMBERS || root == host->index) {
			struct ibres_block own =
				get_member_piece(input, host->index, window);

			publish_pieces(host, input, window);
			ibres_build_copy(
				host->builder,
				get_member_piece(output, host->index, window)
					.offset,
				own.offset, own.length);
		}
		for (uint32_t i = 0; i < host->member_count; i++) {
			struct ibres_block piece =
				get_member_piece(output, i, window);

			if (i != host->index &&
			    (root == IBRES_ALL_MEMBERS || root == i))
				ibres_build_fetch(
					host->builder, i,
					(host->index - (i < host->index)) *
						piece.length,
					piece.offset, piece.length);
		}
		ibres_build_end_round(host->builder);
	}
}

/* Each member reduces one slice of every chunk, while that is in its cache. */
static void reduce_in_slices(const struct ibres_host *host, uint32_t root,
			     ibres_location input, ibres_location output,
			     size_t length)
{
	uint32_t count = host->member_count;
	struct window window = {
		0, MAX(ibres_get_piece_length(count), MIN_SLICE_LENGTH)};
	size_t max_chunk = MIN(ibres_get_piece_length(count) * count,
			       IBRES_SEGMENT_MAX_PAYLOAD);
	bool has_output = root == IBRES_ALL_MEMBERS || root == host->index;
	ibres_location sum = ibres_build_scratch(
		host->builder, has_output ? 0 : window.length);
	struct ibres_block *slices = calloc(count, sizeof(*slices));

	host->builder->failed |= !slices;
	for (size_t offset = 0; slices && offset < length;
	     offset += max_chunk) {
		ibres_divide_into_slices(slices, count, count,
					 MIN(max_chunk, length - offset));
		if (has_output)
			sum = output + offset + slices[host->index].offset;
		reduce_scatter_window(
			host,
			(struct ibres_host_blocks){input + offset, slices}, sum,
			window);
		gather_window(
			host, root, sum,
			(struct ibres_host_blocks){output + offset, slices},
			window);
	}
	free(slices);
}

static double estimate_tree_reduction(const struct ibres_model *model,
				      uint32_t member_count, size_t length)
{
	double cost = 0;

	for (uint32_t count = member_count; count > 1;
	     count = howmany(count, RADIX))
		cost += ibres_flag_cost(model, MIN(count, RADIX) - 1) +
			ibres_copy_cost(model, length * MIN(count, RADIX), 0);
	return cost;
}

static double estimate_sliced_reduction(const struct ibres_model *model,
					uint32_t member_count, size_t length)
{
	return 2 * ibres_flag_cost(model, member_count - 1) +
	       ibres_copy_cost(model,
			       2 * length + MAX(length, MIN_SLICE_LENGTH *
								member_count),
			       0);
}

double ibres_cost_host_reduce(const struct ibres_model *model,
			      uint32_t member_count, size_t length)
{
	return MIN(estimate_tree_reduction(model, member_count, length),
		   estimate_sliced_reduction(model, member_count, length));
}

void ibres_host_reduce(const struct ibres_host *host, uint32_t root,
		       ibres_location input, ibres_location output,
		       size_t length)
{
	const struct ibres_model *model = host->builder->call->model;
	uint32_t count = host->member_count;

	if (count == 1)
		ibres_build_copy(host->builder, output, input, length);
	else if (estimate_tree_reduction(model, count, length) <=
		 estimate_sliced_reduction(model, count, length))
		reduce_on_tree(host, root, input, output, length);
	else
		reduce_in_slices(host, root, input, output, length);
}
