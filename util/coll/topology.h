/*
 * A group's members as the leaves of a tree of NUMA nodes, packages, hosts and
 * switches. A depth-first traversal gives each member a position, so that every
 * node covers one contiguous range of positions, however the ranks are mapped.
 */
#ifndef IBRES_COLL_TOPOLOGY_H
#define IBRES_COLL_TOPOLOGY_H

#include <stdint.h>

enum ibres_level {
	IBRES_LEVEL_MEMBER,
	IBRES_LEVEL_NUMA,
	IBRES_LEVEL_PACKAGE,
	IBRES_LEVEL_HOST,
	IBRES_LEVEL_SWITCH, /* the lowest of IBRES_SWITCH_LEVELS */
	IBRES_LEVEL_TOP = IBRES_LEVEL_SWITCH + 3,
	IBRES_LEVELS,
};

#define IBRES_SWITCH_LEVELS (IBRES_LEVEL_TOP - IBRES_LEVEL_SWITCH)

/*
 * A process's position in the tree: by level, an id that distinguishes its node
 * from that node's siblings. 0 means unknown.
 */
struct ibres_locality {
	uint32_t node[IBRES_LEVELS];
};

struct ibres_topology {
	uint32_t count;
	uint32_t *rank;	    /* by position */
	uint32_t *position; /* by rank */
	/* By position. At each level, nodes are numbered from 0 in order. */
	struct ibres_locality *locality;
	/* By node: its first position. A final entry holds count. */
	uint32_t *start[IBRES_LEVELS];
	uint32_t node_count[IBRES_LEVELS];
	/* The number of ranges of positions whose ranks are consecutive. */
	uint32_t segment_count;
	/*
	 * The tree whose members are the hosts, ranked by node number. NULL if
	 * there is one host, or if no host has several members.
	 */
	struct ibres_topology *hosts;
};

/* localities is indexed by rank, and count > 0. Returns 0 or -ENOMEM. */
int ibres_topology_init(struct ibres_topology *topology,
			const struct ibres_locality *localities,
			uint32_t count);
void ibres_topology_cleanup(struct ibres_topology *topology);

/* The lowest level at which one node contains both ranks. */
enum ibres_level ibres_topology_distance(const struct ibres_topology *topology,
					 uint32_t rank, uint32_t other);

/* The lowest level at which one node contains all ranks. */
enum ibres_level ibres_topology_height(const struct ibres_topology *topology);

/* The number of members on the host that has the fewest. */
uint32_t
ibres_topology_get_min_host_size(const struct ibres_topology *topology);

#endif
