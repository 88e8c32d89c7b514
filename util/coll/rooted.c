/*
 * Scatter, gather, broadcast and reduce along a tree, and the collectives that
 * consist of one pass toward rank 0 and one pass back.
 *
 * Scatter and gather treat the blocks as one byte stream, in slot order. Both
 * ends of every edge split it into chunks at the same offsets.
 */
#include "coll/algorithms.h"
#include "coll/tree.h"

#include <stdlib.h>

/* How many chunks of a reduction are posted ahead for each child. */
#define REDUCE_DEPTH 2

/* One member's position in the tree. */
struct member {
	struct ibres_builder *builder;
	struct ibres_tree tree;
	struct ibres_subtree subtree;
	uint32_t parent;
	bool is_root;
	struct ibres_subtree *children; /* the farthest first */
	uint32_t child_count;
};

/* Bytes of the stream. */
struct range {
	size_t start, end;
};

static uint32_t get_child_rank(const struct member *member, uint32_t child)
{
	return ibres_tree_get_rank(&member->tree,
				   member->children[child].leader);
}

static struct range get_range(const struct member *member,
			      struct ibres_subtree subtree)
{
	size_t size = member->builder->call->size;

	return (struct range){subtree.first * size, subtree.end * size};
}

static struct range intersect_ranges(struct range a, struct range b)
{
	size_t start = MAX(a.start, b.start), end = MIN(a.end, b.end);

	return (struct range){start, MAX(start, end)};
}

/*
 * Removes the next chunk from range. Blocks that fit in a chunk are not split.
 */
static bool consume_chunk(const struct member *member, struct range *range,
			  struct range *chunk)
{
	size_t size = member->builder->call->size, start = range->start, end;

	if (member->tree.is_flat) {
		end = range->end;
	} else if (size > IBRES_CHUNK_SIZE) {
		end = start + MIN(IBRES_CHUNK_SIZE, size - start % size);
	} else {
		size_t length = IBRES_CHUNK_SIZE / size * size;

		end = start - start % length + length;
	}
	range->start = MIN(end, range->end);
	*chunk = (struct range){start, range->start};
	return start < range->end;
}

/* Adds a chunk's segments in the root's buffer, which is in rank order. */
static void add_root_segments(const struct member *member,
			      ibres_location blocks, struct range chunk)
{
	size_t size = member->builder->call->size;

	for (size_t offset = chunk.start, length; offset < chunk.end;
	     offset += length) {
		uint32_t rank =
			ibres_tree_get_rank(&member->tree, offset / size);

		length = MIN(size - offset % size, chunk.end - offset);
		ibres_build_add_segment(member->builder,
					blocks + rank * size + offset % size,
					length);
	}
}

typedef void transfer_fn(struct ibres_builder *builder, uint32_t peer);

static void transfer_with_child(const struct member *member, uint32_t child,
				ibres_location blocks,
				transfer_fn *build_transfer)
{
	struct range remaining = get_range(member, member->children[child]),
		     chunk;

	while (consume_chunk(member, &remaining, &chunk)) {
		ibres_build_throttle(member->builder);
		add_root_segments(member, blocks, chunk);
		build_transfer(member->builder, get_child_rank(member, child));
	}
}

/*
 * Returns the location that offset 0 of the stream would have at a member other
 * than the root. Only the range of the member's subtree is backed by memory.
 */
static ibres_location allocate_stream(const struct member *member,
				      ibres_location leaf_buffer)
{
	struct range range = get_range(member, member->subtree);

	if (member->child_count)
		leaf_buffer = ibres_build_scratch(member->builder,
						  range.end - range.start);
	return leaf_buffer - range.start;
}

static struct range get_child_overlap(const struct member *member,
				      uint32_t child, struct range chunk)
{
	return intersect_ranges(chunk,
				get_range(member, member->children[child]));
}

static bool is_empty(struct range range)
{
	return range.start == range.end;
}

/* Transfers the part of a chunk that belongs to a child's subtree, if any. */
static void transfer_overlap(const struct member *member, uint32_t child,
			     ibres_location stream, struct range chunk,
			     transfer_fn *build_transfer)
{
	chunk = get_child_overlap(member, child, chunk);
	if (is_empty(chunk))
		return;
	ibres_build_add_segment(member->builder, stream + chunk.start,
				chunk.end - chunk.start);
	build_transfer(member->builder, get_child_rank(member, child));
}

static void build_scatter(const struct member *member, ibres_location blocks)
{
	struct ibres_builder *builder = member->builder;
	struct range own_range = get_range(member, member->subtree), remaining,
		     chunk;
	uint32_t dependency_count = builder->schedule.step_count;
	size_t size = builder->call->size;
	ibres_location stream;

	if (member->is_root) {
		for (uint32_t i = 0; i < member->child_count; i++)
			transfer_with_child(member, i, blocks,
					    ibres_build_send);
		ibres_build_copy(builder, IBRES_OUTPUT,
				 blocks + builder->rank * size, size);
		return;
	}
	stream = allocate_stream(member, IBRES_OUTPUT);
	for (remaining = own_range; consume_chunk(member, &remaining, &chunk);)
		ibres_build_recv_into(builder, member->parent,
				      stream + chunk.start,
				      chunk.end - chunk.start);
	for (remaining = own_range;
	     consume_chunk(member, &remaining, &chunk);) {
		ibres_build_wait_for(builder, ++dependency_count);
		for (uint32_t i = 0; i < member->child_count; i++) {
			if (member->tree.is_flat)
				ibres_build_throttle(builder);
			transfer_overlap(member, i, stream, chunk,
					 ibres_build_send);
		}
	}
	ibres_build_copy(builder, IBRES_OUTPUT, stream + own_range.start, size);
}

static void build_gather(const struct member *member)
{
	struct ibres_builder *builder = member->builder;
	struct range own_range = get_range(member, member->subtree), remaining,
		     chunk;
	size_t size = builder->call->size;
	ibres_location stream;
	uint32_t dependency_count;

	if (member->is_root) {
		for (uint32_t i = member->child_count; i--;)
			transfer_with_child(member, i, IBRES_OUTPUT,
					    ibres_build_recv);
		ibres_build_copy(builder, IBRES_OUTPUT + builder->rank * size,
				 IBRES_INPUT, size);
		return;
	}
	stream = allocate_stream(member, IBRES_INPUT);
	ibres_build_copy(builder, stream + own_range.start, IBRES_INPUT, size);
	dependency_count = builder->schedule.step_count;
	/*
	 * Post all receives first, or each would depend on the earlier sends.
	 */
	for (remaining = own_range;
	     consume_chunk(member, &remaining, &chunk);) {
		for (uint32_t i = member->child_count; i--;)
			transfer_overlap(member, i, stream, chunk,
					 ibres_build_recv);
	}
	for (remaining = own_range;
	     consume_chunk(member, &remaining, &chunk);) {
		for (uint32_t i = 0; i < member->child_count; i++)
			dependency_count +=
				!is_empty(get_child_overlap(member, i, chunk));
		ibres_build_wait_for(builder, dependency_count);
		ibres_build_send_from(builder, member->parent,
				      stream + chunk.start,
				      chunk.end - chunk.start);
	}
}

/* There is always at least one chunk, because a barrier sends an empty one. */
static size_t count_chunks(const struct member *member, size_t length)
{
	return member->tree.is_flat ? 1 :
				      MAX(1, howmany(length, IBRES_CHUNK_SIZE));
}

static size_t get_chunk_length(const struct member *member, size_t length,
			       size_t index)
{
	return member->tree.is_flat ?
		       length :
		       MIN(IBRES_CHUNK_SIZE, length - index * IBRES_CHUNK_SIZE);
}

static void build_broadcast(const struct member *member, size_t length)
{
	struct ibres_builder *builder = member->builder;
	size_t chunk_count = count_chunks(member, length);
	uint32_t dependency_count = builder->schedule.step_count;

	for (size_t c = 0; c < chunk_count && !member->is_root; c++)
		ibres_build_recv_into(builder, member->parent,
				      IBRES_OUTPUT + c * IBRES_CHUNK_SIZE,
				      get_chunk_length(member, length, c));
	for (size_t c = 0; c < chunk_count; c++) {
		if (!member->is_root)
			ibres_build_wait_for(builder, ++dependency_count);
		for (uint32_t i = 0; i < member->child_count; i++) {
			if (member->is_root || chunk_count == 1)
				ibres_build_throttle(builder);
			ibres_build_send_from(
				builder, get_child_rank(member, i),
				IBRES_OUTPUT + c * IBRES_CHUNK_SIZE,
				get_chunk_length(member, length, c));
		}
	}
}

/* The offset in scratch for a chunk from any child but the nearest. */
static size_t get_staging_offset(const struct member *member, size_t length,
				 size_t chunk, uint32_t child)
{
	return (chunk % REDUCE_DEPTH * (member->child_count - 1) + child) *
	       get_chunk_length(member, length, 0);
}

/*
 * Chunks are reduced in a fixed order, whatever order they arrive in, so the
 * result's bits depend only on the tree. The nearest child's chunk is received
 * directly into sum and the local input is added to it, which saves a copy.
 */
static void build_reduce(const struct member *member, ibres_location sum,
			 size_t length)
{
	struct ibres_builder *builder = member->builder;
	size_t chunk_count = count_chunks(member, length);
	uint32_t nearest = MAX(member->child_count, 1) - 1;
	size_t row_length = get_chunk_length(member, length, 0) * nearest;
	ibres_location staging = ibres_build_scratch(
		builder, row_length * MIN(chunk_count, REDUCE_DEPTH));
	uint32_t first_step[REDUCE_DEPTH];

	if (!member->is_root)
		sum = member->child_count ?
			      ibres_build_scratch(builder, length) :
			      IBRES_INPUT;
	else if (!member->child_count)
		ibres_build_copy(builder, sum, IBRES_INPUT, length);
	for (size_t c = 0, posted = 0; c < chunk_count; c++) {
		size_t offset = c * IBRES_CHUNK_SIZE;
		size_t chunk = get_chunk_length(member, length, c);
		uint32_t dependency_count;

		for (; posted < MIN(chunk_count, c + REDUCE_DEPTH); posted++) {
			first_step[posted % REDUCE_DEPTH] =
				builder->schedule.step_count;
			for (uint32_t i = member->child_count; i--;)
				ibres_build_recv_into(
					builder, get_child_rank(member, i),
					i == nearest ?
						sum + posted * IBRES_CHUNK_SIZE :
						staging + get_staging_offset(
								  member,
								  length,
								  posted, i),
					get_chunk_length(member, length,
							 posted));
		}
		dependency_count = first_step[c % REDUCE_DEPTH];
		for (uint32_t i = member->child_count; i--;) {
			ibres_build_wait_for(builder, ++dependency_count);
			ibres_build_reduce(
				builder, sum + offset,
				i == nearest ?
					IBRES_INPUT + offset :
					staging + get_staging_offset(
							  member, length, c, i),
				chunk);
		}
		if (!member->is_root)
			ibres_build_send_from(builder, member->parent,
					      sum + offset, chunk);
	}
}

static void build_collective(const struct member *member)
{
	struct ibres_builder *builder = member->builder;
	size_t size = builder->call->size;
	size_t total = size * member->tree.topology->count;
	ibres_location sums;

	switch (builder->call->collective) {
	case FI_SCATTER:
		build_scatter(member, IBRES_INPUT);
		break;
	case FI_GATHER:
		build_gather(member);
		break;
	case FI_BROADCAST:
		build_broadcast(member, size);
		break;
	case FI_REDUCE:
		build_reduce(member, IBRES_OUTPUT, size);
		break;
	case FI_ALLGATHER:
		build_gather(member);
		ibres_build_wait(builder);
		build_broadcast(member, total);
		break;
	case FI_REDUCE_SCATTER:
		sums = ibres_build_scratch(builder,
					   member->is_root ? total : 0);
		build_reduce(member, sums, total);
		build_scatter(member, sums);
		break;
	default:
		build_reduce(member, IBRES_OUTPUT, size);
		build_broadcast(member, size);
	}
}

void ibres_build_on_tree(struct ibres_builder *builder)
{
	struct member member = {
		.builder = builder,
		.tree = ibres_tree_from_plan(builder->call, builder->plan),
		.is_root = builder->rank == builder->call->root,
	};
	struct ibres_child_iterator children = {.tree = &member.tree};

	member.subtree = children.remaining =
		ibres_tree_find_subtree(&member.tree, builder->call->root,
					builder->rank, &member.parent);
	member.children = malloc((member.subtree.end - member.subtree.first) *
				 sizeof(*member.children));
	if (!member.children) {
		builder->failed = true;
		return;
	}
	while (ibres_child_iterator_next(&children,
					 &member.children[member.child_count]))
		member.child_count++;
	build_collective(&member);
	free(member.children);
}
