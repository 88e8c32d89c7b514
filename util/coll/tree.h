/*
 * The communication tree of the rooted collectives.
 *
 * A subtree is a range of slots with a leader. The leader splits it at the
 * highest topology level that divides it. The first member of every other part
 * becomes its child, and it continues with its own part. Where a level has more
 * nodes than the radix, a part consists of several nodes.
 */
#ifndef IBRES_COLL_TREE_H
#define IBRES_COLL_TREE_H

#include "coll/plan.h"

/* Longer messages are pipelined in chunks, which leaders forward on arrival. */
#define IBRES_CHUNK_SIZE ((size_t) 256 << 10)

struct ibres_tree {
	const struct ibres_topology *topology;
	/* Slots are ranks instead of positions, and there is no pipelining. */
	bool is_flat;
	unsigned level_mask; /* the levels that have leaders */
	uint32_t radix, host_radix;
};

struct ibres_subtree {
	uint32_t first, end, leader;
};

/*
 * Iterates over a leader's children, the farthest first. Initialize tree and
 * remaining, and zero the other fields.
 */
struct ibres_child_iterator {
	const struct ibres_tree *tree;
	struct ibres_subtree remaining;
	struct ibres_split {
		struct ibres_subtree whole;
		enum ibres_level level;
		uint32_t first_node, end_node, nodes_per_part;
	} split;
	uint32_t next_node;
};

struct ibres_tree ibres_tree_from_plan(const struct ibres_call *call,
				       struct ibres_plan plan);

static inline uint32_t ibres_tree_get_rank(const struct ibres_tree *tree,
					   uint32_t slot)
{
	return tree->is_flat ? slot : tree->topology->rank[slot];
}

struct ibres_subtree ibres_tree_get_root_subtree(const struct ibres_tree *tree,
						 uint32_t root);

/* Returns the subtree that rank leads. The root is its own parent. */
struct ibres_subtree ibres_tree_find_subtree(const struct ibres_tree *tree,
					     uint32_t root, uint32_t rank,
					     uint32_t *parent);

/*
 * Fills parts with the first division of a subtree of several members, in slot
 * order. Returns their count, which is at most the radix.
 */
uint32_t ibres_tree_split(const struct ibres_tree *tree,
			  struct ibres_subtree subtree,
			  struct ibres_subtree *parts);

bool ibres_child_iterator_next(struct ibres_child_iterator *iterator,
			       struct ibres_subtree *child);

#endif
