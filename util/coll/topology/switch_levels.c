/*
 * Derives the switch levels of a locality from the switch graph.
 *
 * In a fat tree a leaf has several parents, so one ancestor cannot identify a
 * level. Instead each switch gets a height, and a host's node at level h is the
 * connected component of its leaf among the switches of height h or less.
 */
#include "coll/topology/network.h"

#include <string.h>
#include <sys/param.h>

/* A greater height in a tree means a cycle. It also bounds each search. */
#define MAX_HEIGHT 32

/* A switch's radius is the hop count within which it reaches 7/8 of the hosts.
 */
#define SAMPLE_COUNT 64
#define RADIUS_SAMPLE_COUNT (SAMPLE_COUNT * 7 / 8)

/* Without BlockSizes, Slurm groups 1, 2, 4, 8 and 16 base blocks. */
#define DEFAULT_BLOCK_LEVELS 0x1f

/* As in Slurm, a switch is one above its highest child. */
static int compute_tree_heights(struct ibres_network *network)
{
	for (bool is_changed = true; is_changed;) {
		is_changed = false;
		for (auto link = network->links; link; link = link->next) {
			struct ibres_switch *parent = link->ends[0];

			if (parent->height > link->ends[1]->height)
				continue;
			parent->height = link->ends[1]->height + 1;
			is_changed = true;
			if (parent->height <= MAX_HEIGHT)
				continue;
			network->source = parent->first_reference;
			return ibres_network_fail(
				network,
				"the children of switch \"%.60s\" form a cycle, or are more than %d levels deep",
				parent->name, MAX_HEIGHT);
		}
	}
	return 0;
}

/* Gives each of SAMPLE_COUNT evenly spaced hosts a bit in its switch's samples.
 */
static void sample_hosts(struct ibres_network *network)
{
	uint64_t total_count = 0, host_count = 0, sample = 0;

	for (auto s = network->switches; s; s = s->next)
		total_count += s->host_count;
	for (auto s = network->switches; s; s = s->next) {
		host_count += s->host_count;
		while (sample * total_count < host_count * SAMPLE_COUNT)
			s->samples |= UINT64_C(1) << sample++;
		s->next_samples = s->samples;
	}
}

/*
 * Sets each switch's radius, by one breadth-first search from all the samples.
 * Returns the median, over all hosts, of the radius of the host's switch.
 */
static unsigned compute_radii(struct ibres_network *network)
{
	unsigned median = 0;

	sample_hosts(network);
	for (unsigned hop_count = 0; hop_count < MAX_HEIGHT; hop_count++) {
		int64_t majority = 0; /* of the hosts whose radius is greater */

		for (auto s = network->switches; s; s = s->next) {
			s->samples = s->next_samples;
			if (__builtin_popcountll(s->samples) <
			    RADIUS_SAMPLE_COUNT) {
				s->radius++;
				majority += s->host_count;
			} else {
				majority -= s->host_count;
			}
		}
		median += majority > 0;
		for (auto link = network->links; link; link = link->next) {
			link->ends[0]->next_samples |= link->ends[1]->samples;
			link->ends[1]->next_samples |= link->ends[0]->samples;
		}
	}
	return median;
}

/*
 * ibnetdiscover does not say which end of a link is the parent, so a height is
 * the distance from the nearest leaf. Login, storage and management hosts are
 * often attached at or next to the core, which must not lower its height. Their
 * switches have less than the median radius, so they do not count as leaves.
 */
static void compute_fabric_heights(struct ibres_network *network)
{
	unsigned median_radius = compute_radii(network);

	for (auto s = network->switches; s; s = s->next)
		s->height = s->host_count && s->radius >= median_radius ?
				    0 :
				    IBRES_SWITCH_LEVELS;
	for (unsigned height = 1; height < IBRES_SWITCH_LEVELS; height++) {
		for (auto link = network->links; link; link = link->next) {
			for (int i = 0; i < 2; i++) {
				struct ibres_switch *s = link->ends[i],
						    *neighbor = link->ends[!i];

				s->height =
					MIN(s->height, neighbor->height + 1);
				s->is_transit |= neighbor->radius > s->radius;
			}
		}
	}
	/* A leaf on the core belongs below the core, not above it. */
	for (auto s = network->switches; s; s = s->next) {
		if (s->host_count && !s->is_transit)
			s->height = 0;
	}
}

static struct ibres_switch *find_set(struct ibres_switch *s)
{
	while (s->set_parent) {
		if (s->set_parent->set_parent)
			s->set_parent = s->set_parent->set_parent;
		s = s->set_parent;
	}
	return s;
}

static void merge_components(struct ibres_network *network, unsigned max_height)
{
	for (auto link = network->links; link; link = link->next) {
		struct ibres_switch *a = find_set(link->ends[0]),
				    *b = find_set(link->ends[1]);

		if (a != b && MAX(link->ends[0]->height,
				  link->ends[1]->height) <= max_height)
			a->set_parent = b;
	}
}

/* The lowest hash of the component's names, which every member agrees on. */
static uint32_t get_component_id(struct ibres_network *network,
				 struct ibres_switch *member)
{
	const struct ibres_switch *set = find_set(member);
	uint32_t id = UINT32_MAX;

	for (auto s = network->switches; s; s = s->next) {
		if (find_set(s) == set)
			id = MIN(id, ibres_hash_name(s->name, strlen(s->name)));
	}
	return id;
}

static void assign_components(struct ibres_network *network, uint32_t *levels)
{
	for (unsigned height = 0; height < IBRES_SWITCH_LEVELS; height++) {
		if (height)
			merge_components(network, height);
		levels[height] = get_component_id(network, network->match.leaf);
	}
}

/* A larger block consists of base blocks that are consecutive in the file. */
static void assign_blocks(const struct ibres_network *network, uint32_t *levels)
{
	uint32_t remaining = network->block_levels ?: DEFAULT_BLOCK_LEVELS;

	for (int i = 0; i < IBRES_SWITCH_LEVELS && remaining; i++) {
		levels[i] = 1 + (network->match.leaf->index >>
				 __builtin_ctz(remaining));
		remaining &= remaining - 1;
	}
}

int ibres_network_assign_levels(struct ibres_network *network,
				struct ibres_locality *locality)
{
	uint32_t *levels = &locality->node[IBRES_LEVEL_SWITCH];
	int ret = network->kind == IBRES_NETWORK_TREE ?
			  compute_tree_heights(network) :
			  0;

	if (ret || !network->match.leaf)
		return ret;
	switch (network->kind) {
	case IBRES_NETWORK_FABRIC:
		compute_fabric_heights(network);
		[[fallthrough]];
	case IBRES_NETWORK_TREE:
		assign_components(network, levels);
		break;
	case IBRES_NETWORK_BLOCK:
		assign_blocks(network, levels);
		break;
	default:
		levels[0] = 1 + network->match.leaf->index;
	}
	return 0;
}
