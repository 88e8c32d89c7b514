#include "coll/topology.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Returns the highest level at which a and b differ, or -1. */
static int find_differing_level(const struct ibres_locality *a,
				const struct ibres_locality *b)
{
	int level = IBRES_LEVEL_TOP;

	while (level >= 0 && a->node[level] == b->node[level])
		level--;
	return level;
}

static int compare_localities(const void *left, const void *right)
{
	const struct ibres_locality *a = left, *b = right;
	int level = find_differing_level(a, b);

	if (level < 0)
		return 0;
	return a->node[level] < b->node[level] ? -1 : 1;
}

/* Sorting by these ids keeps the ranks in order wherever the tree allows. */
static void assign_lowest_rank_ids(struct ibres_locality *sorted,
				   uint32_t count, int level)
{
	for (uint32_t first = 0, end; first < count; first = end) {
		uint32_t lowest = sorted[first].node[IBRES_LEVEL_MEMBER];

		for (end = first + 1;
		     end < count &&
		     find_differing_level(&sorted[first], &sorted[end]) < level;
		     end++)
			lowest = MIN(lowest,
				     sorted[end].node[IBRES_LEVEL_MEMBER]);
		for (uint32_t i = first; i < end; i++)
			sorted[i].node[level] = lowest;
	}
}

static int number_nodes(struct ibres_topology *topology, int level)
{
	uint32_t *start = malloc((topology->count + 1) * sizeof(*start));
	uint32_t node_count = 0, previous_id = UINT32_MAX;

	if (!start)
		return -ENOMEM;
	for (uint32_t i = 0; i < topology->count; i++) {
		uint32_t *node = &topology->locality[i].node[level];

		if (*node != previous_id)
			start[node_count++] = i;
		previous_id = *node;
		*node = node_count - 1;
	}
	start[node_count] = topology->count;
	topology->start[level] = start;
	topology->node_count[level] = node_count;
	return 0;
}

static int init_host_topology(struct ibres_topology *topology)
{
	uint32_t host_count = topology->node_count[IBRES_LEVEL_HOST];
	struct ibres_locality *localities;
	int ret = -ENOMEM;

	if (host_count == 1 || host_count == topology->count)
		return 0;
	localities = calloc(host_count, sizeof(*localities));
	topology->hosts = calloc(1, sizeof(*topology->hosts));
	for (uint32_t i = 0; localities && i < host_count; i++)
		localities[i] =
			topology->locality[topology->start[IBRES_LEVEL_HOST]
							  [i]];
	if (localities && topology->hosts)
		ret = ibres_topology_init(topology->hosts, localities,
					  host_count);
	free(localities);
	return ret;
}

int ibres_topology_init(struct ibres_topology *topology,
			const struct ibres_locality *localities, uint32_t count)
{
	struct ibres_locality *sorted = malloc(count * sizeof(*sorted));

	*topology = (struct ibres_topology){
		.count = count,
		.rank = malloc(count * sizeof(uint32_t)),
		.position = malloc(count * sizeof(uint32_t)),
		.locality = sorted,
	};
	if (!sorted || !topology->rank || !topology->position)
		goto no_memory;

	for (uint32_t rank = 0; rank < count; rank++) {
		sorted[rank] = localities[rank];
		sorted[rank].node[IBRES_LEVEL_MEMBER] = rank;
		sorted[rank].node[IBRES_LEVEL_TOP] = 0;
	}
	qsort(sorted, count, sizeof(*sorted), compare_localities);
	for (int level = IBRES_LEVEL_NUMA; level < IBRES_LEVEL_TOP; level++)
		assign_lowest_rank_ids(sorted, count, level);
	qsort(sorted, count, sizeof(*sorted), compare_localities);

	for (uint32_t i = 0; i < count; i++) {
		uint32_t rank = sorted[i].node[IBRES_LEVEL_MEMBER];

		topology->segment_count +=
			!i || rank != topology->rank[i - 1] + 1;
		topology->rank[i] = rank;
		topology->position[rank] = i;
	}
	for (int level = 0; level < IBRES_LEVELS; level++) {
		if (number_nodes(topology, level))
			goto no_memory;
	}
	if (!init_host_topology(topology))
		return 0;

no_memory:
	ibres_topology_cleanup(topology);
	return -ENOMEM;
}

void ibres_topology_cleanup(struct ibres_topology *topology)
{
	if (topology->hosts)
		ibres_topology_cleanup(topology->hosts);
	free(topology->hosts);
	free(topology->rank);
	free(topology->position);
	free(topology->locality);
	for (int level = 0; level < IBRES_LEVELS; level++)
		free(topology->start[level]);
	*topology = (struct ibres_topology){};
}

enum ibres_level ibres_topology_distance(const struct ibres_topology *topology,
					 uint32_t rank, uint32_t other)
{
	return 1 + find_differing_level(
			   &topology->locality[topology->position[rank]],
			   &topology->locality[topology->position[other]]);
}

enum ibres_level ibres_topology_height(const struct ibres_topology *topology)
{
	return 1 +
	       find_differing_level(&topology->locality[0],
				    &topology->locality[topology->count - 1]);
}

uint32_t ibres_topology_get_min_host_size(const struct ibres_topology *topology)
{
	const uint32_t *start = topology->start[IBRES_LEVEL_HOST];
	uint32_t size = topology->count;

	for (uint32_t i = 0; i < topology->node_count[IBRES_LEVEL_HOST]; i++)
		size = MIN(size, start[i + 1] - start[i]);
	return size;
}
