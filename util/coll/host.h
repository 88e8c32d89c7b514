/*
 * Collectives among the members of one host, through their shared segment.
 * Members are numbered by index, in position order. All call these functions
 * with the same lengths, so that they count the same rounds.
 */
#ifndef IBRES_COLL_HOST_H
#define IBRES_COLL_HOST_H

#include "coll/builder.h"
#include "coll/segment.h"

/* In place of the index of a root. */
#define IBRES_ALL_MEMBERS IBRES_ALL_READERS

struct ibres_host {
	struct ibres_builder *builder;
	uint32_t number; /* among the hosts */
	uint32_t first_position, member_count;
	uint32_t index; /* of this member */
};

/* A buffer that is divided into one block for each member. */
struct ibres_host_blocks {
	ibres_location buffer;
	const struct ibres_block *blocks; /* by index */
};

struct ibres_host ibres_host_from_builder(struct ibres_builder *builder);

static inline uint32_t ibres_host_get_rank(const struct ibres_host *host,
					   uint32_t index)
{
	return host->builder->call->topology
		->rank[host->first_position + index];
}

/* Divides length bytes among the first slice_count of member_count members. */
void ibres_divide_into_slices(struct ibres_block *blocks, uint32_t member_count,
			      uint32_t slice_count, size_t length);

/* How many bytes a member can publish for each of the others in one round. */
size_t ibres_get_piece_length(uint32_t member_count);

void ibres_host_broadcast(const struct ibres_host *host, uint32_t root,
			  ibres_location buffer, size_t length);

/* With a length of 0 and no root, this is a barrier. input may be output. */
void ibres_host_reduce(const struct ibres_host *host, uint32_t root,
		       ibres_location input, ibres_location output,
		       size_t length);

/* Like ibres_host_reduce(), but leaves each member's block at its output. */
void ibres_host_reduce_scatter(const struct ibres_host *host,
			       struct ibres_host_blocks input,
			       ibres_location output);

void ibres_host_gather(const struct ibres_host *host, uint32_t root,
		       ibres_location input, struct ibres_host_blocks output);

/*
 * With a root, this is a scatter, and only the root's block of output is used.
 * Otherwise it is an all-to-all. All blocks have one length.
 */
void ibres_host_scatter(const struct ibres_host *host, uint32_t root,
			struct ibres_host_blocks input,
			struct ibres_host_blocks output);

/* The duration of ibres_host_reduce() among member_count members. */
double ibres_cost_host_reduce(const struct ibres_model *model,
			      uint32_t member_count, size_t length);

#endif
