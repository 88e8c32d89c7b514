/*
 * Each algorithm has a function that builds one member's schedule, and one that
 * estimates the duration of the whole collective in nanoseconds.
 */
#ifndef IBRES_COLL_ALGORITHMS_H
#define IBRES_COLL_ALGORITHMS_H

#include "coll/builder.h"

/* rooted.c, rooted_cost.c */
void ibres_build_on_tree(struct ibres_builder *builder);
double ibres_cost_on_tree(const struct ibres_call *call,
			  struct ibres_plan plan);

/* ring.c */
void ibres_build_ring(struct ibres_builder *builder);
double ibres_cost_ring(const struct ibres_call *call, struct ibres_plan plan);

/* doubling.c */
void ibres_build_doubling(struct ibres_builder *builder);
double ibres_cost_doubling(const struct ibres_call *call,
			   struct ibres_plan plan);

/* bruck.c */
void ibres_build_bruck_rotated(struct ibres_builder *builder);
void ibres_build_bruck_indexed(struct ibres_builder *builder);
void ibres_build_bruck_runs(struct ibres_builder *builder);
double ibres_cost_bruck(const struct ibres_call *call, struct ibres_plan plan);

/* aggregated.c */
void ibres_build_aggregated(struct ibres_builder *builder);
double ibres_cost_aggregated(const struct ibres_call *call,
			     struct ibres_plan plan);

/* pairwise.c */
void ibres_build_pairwise(struct ibres_builder *builder);
double ibres_cost_pairwise(const struct ibres_call *call,
			   struct ibres_plan plan);

/* shared.c */
bool ibres_can_share(const struct ibres_call *call);
void ibres_build_shared(struct ibres_builder *builder);
double ibres_cost_shared(const struct ibres_call *call, struct ibres_plan plan);

/* irregular.c */
struct ibres_plan ibres_choose_irregular(const struct ibres_call *call,
					 struct ibres_plan requested);
void ibres_build_irregular(struct ibres_builder *builder);

/* These set *block, and return whether it moves between the two ranks. */
bool ibres_find_sent_block(const struct ibres_call *call, uint32_t rank,
			   uint32_t destination, struct ibres_block *block);
bool ibres_find_received_block(const struct ibres_call *call, uint32_t rank,
			       uint32_t source, struct ibres_block *block);

/* Copies the block that this member sends to itself, if any. */
void ibres_build_own_block(struct ibres_builder *builder);

/* The average number of members that share a host's adapter. */
static inline double
ibres_get_ranks_per_host(const struct ibres_topology *topology)
{
	return (double) topology->count /
	       topology->node_count[IBRES_LEVEL_HOST];
}

#endif
