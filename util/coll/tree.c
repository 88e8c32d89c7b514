#include "coll/tree.h"

#include <sys/param.h>

struct ibres_tree ibres_tree_from_plan(const struct ibres_call *call,
				       struct ibres_plan plan)
{
	struct ibres_tree tree = {call->topology, false, 0, plan.radix,
				  plan.host_radix};

	switch (plan.algorithm) {
	case IBRES_LINEAR:
		tree.radix = tree.host_radix = UINT32_MAX;
		break;
	case IBRES_BINOMIAL:
		tree.is_flat = true;
		tree.radix = tree.host_radix = 2;
		break;
	case IBRES_KNOMIAL:
		tree.is_flat = true;
		tree.host_radix = tree.radix;
		break;
	case IBRES_HOSTS:
		tree.level_mask = 1U << IBRES_LEVEL_HOST;
		break;
	default:
		tree.level_mask = ~0U;
	}
	return tree;
}

static uint32_t get_slot(const struct ibres_tree *tree, uint32_t rank)
{
	return tree->is_flat ? rank : tree->topology->position[rank];
}

/* The subtree must have at least two members. */
static struct ibres_split split_subtree(const struct ibres_tree *tree,
					struct ibres_subtree subtree)
{
	const uint32_t *first = tree->topology->locality[subtree.first].node;
	const uint32_t *last = tree->topology->locality[subtree.end - 1].node;
	int level = IBRES_LEVEL_TOP;
	uint64_t radix, nodes_per_part = 1;

	while (level && (!(tree->level_mask >> level & 1) ||
			 first[level] == last[level]))
		level--;
	radix = level < IBRES_LEVEL_HOST ? tree->host_radix : tree->radix;
	while (nodes_per_part * radix <= last[level] - first[level])
		nodes_per_part *= radix;
	return (struct ibres_split){subtree, level, first[level],
				    last[level] + 1, nodes_per_part};
}

/* Returns the part that contains node. */
static struct ibres_subtree get_part(const struct ibres_tree *tree,
				     const struct ibres_split *split,
				     uint32_t node)
{
	const uint32_t *start = tree->topology->start[split->level];
	uint32_t first =
		node - (node - split->first_node) % split->nodes_per_part;
	struct ibres_subtree part = {
		start[first],
		start[MIN(first + split->nodes_per_part, split->end_node)],
		split->whole.leader};

	if (part.leader < part.first || part.leader >= part.end)
		part.leader = part.first;
	return part;
}

uint32_t ibres_tree_split(const struct ibres_tree *tree,
			  struct ibres_subtree subtree,
			  struct ibres_subtree *parts)
{
	struct ibres_split split = split_subtree(tree, subtree);
	uint32_t count = 0;

	for (uint32_t node = split.first_node; node < split.end_node;
	     node += split.nodes_per_part)
		parts[count++] = get_part(tree, &split, node);
	return count;
}

struct ibres_subtree ibres_tree_get_root_subtree(const struct ibres_tree *tree,
						 uint32_t root)
{
	return (struct ibres_subtree){0, tree->topology->count,
				      get_slot(tree, root)};
}

struct ibres_subtree ibres_tree_find_subtree(const struct ibres_tree *tree,
					     uint32_t root, uint32_t rank,
					     uint32_t *parent)
{
	struct ibres_subtree subtree = ibres_tree_get_root_subtree(tree, root);
	uint32_t slot = get_slot(tree, rank);

	*parent = root;
	while (subtree.leader != slot) {
		struct ibres_split split = split_subtree(tree, subtree);

		*parent = ibres_tree_get_rank(tree, subtree.leader);
		subtree = get_part(
			tree, &split,
			tree->topology->locality[slot].node[split.level]);
	}
	return subtree;
}

bool ibres_child_iterator_next(struct ibres_child_iterator *iterator,
			       struct ibres_subtree *child)
{
	struct ibres_split *split = &iterator->split;

	for (;;) {
		if (iterator->next_node >= split->end_node) {
			if (iterator->remaining.end -
				    iterator->remaining.first <
			    2)
				return false;
			*split = split_subtree(iterator->tree,
					       iterator->remaining);
			iterator->next_node = split->first_node;
		}
		*child = get_part(iterator->tree, split, iterator->next_node);
		iterator->next_node += split->nodes_per_part;
		if (child->leader != split->whole.leader)
			return true;
		iterator->remaining = *child;
	}
}
