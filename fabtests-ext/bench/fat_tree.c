#include "fat_tree.h"

#include <simgrid/host.h>
#include <simgrid/link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <xbt/dynar.h>

#define HOSTS_PER_LEAF 16
#define LEAVES_PER_POD 8
#define TAPER 2

/*
 * The largest fraction of an inter-switch link's bandwidth used by other jobs.
 */
#define MAX_BACKGROUND 0.75

struct link_state {
	double idle_bandwidth, bytes;
};

static sg_host_t *host_by_rank; /* by rank */
static uint32_t rank_count;
static struct link_state *link_states;

static struct link_state *get_link_state(sg_link_t link)
{
	return sg_link_get_data(link);
}

/* The caller frees the result. */
static xbt_dynar_t get_route(sg_host_t from, sg_host_t to)
{
	xbt_dynar_t route = xbt_dynar_new(sizeof(sg_link_t), NULL);

	sg_host_get_route(from, to, route);
	return route;
}

static sg_host_t get_host(unsigned number)
{
	char name[16];

	snprintf(name, sizeof(name), "n%u", number);
	return sg_host_by_name(name);
}

/*
 * A platform file has one bandwidth and latency for all links. This sets them
 * by tree level, along a route that must cross the top level.
 */
static void configure_route(sg_host_t from, sg_host_t to)
{
	const struct ibres_level_cost *costs =
		&ibres_default_model.levels[IBRES_LEVEL_SWITCH];
	const double widths[] = {1, (double) HOSTS_PER_LEAF / TAPER,
				 (double) HOSTS_PER_LEAF / TAPER *
					 LEAVES_PER_POD / TAPER};
	xbt_dynar_t route = get_route(from, to);
	unsigned last = xbt_dynar_length(route) - 1, hop;
	sg_link_t link;

	xbt_dynar_foreach(route, hop, link)
	{
		unsigned level = MIN(hop, last - hop);
		double lower_level_latency =
			level ? costs[level - 1].latency : 0;

		sg_link_set_latency(
			link,
			(costs[level].latency - lower_level_latency) / 2e9);
		sg_link_set_bandwidth(link,
				      widths[level] * 1e9 / costs->per_byte);
		if (level)
			get_link_state(link)->idle_bandwidth =
				sg_link_get_bandwidth(link);
	}
	xbt_dynar_free(&route);
}

void fat_tree_open(uint32_t ranks)
{
	sg_link_t *links = sg_link_list();
	unsigned hosts = sg_host_count();

	rank_count = ranks;
	host_by_rank = calloc(ranks, sizeof(sg_host_t));
	link_states = calloc(sg_link_count(), sizeof(*link_states));
	for (size_t i = 0; i < sg_link_count(); i++)
		sg_link_set_data(links[i], &link_states[i]);
	for (unsigned i = 0; i < hosts; i++)
		configure_route(get_host(i), get_host((i + hosts / 2) % hosts));
	free(links);
}

struct ibres_locality fat_tree_register_rank(uint32_t rank)
{
	struct ibres_locality place = {};
	uint32_t host = strtoul(sg_host_self_get_name() + 1, NULL, 10);

	host_by_rank[rank] = sg_host_self();
	place.node[IBRES_LEVEL_HOST] = host + 1;
	place.node[IBRES_LEVEL_SWITCH] = host / HOSTS_PER_LEAF + 1;
	place.node[IBRES_LEVEL_SWITCH + 1] =
		host / HOSTS_PER_LEAF / LEAVES_PER_POD + 1;
	return place;
}

void fat_tree_set_background(bool busy)
{
	unsigned short seed[3] = {1, 2, 3};
	sg_link_t *links = sg_link_list();

	for (size_t i = 0; i < sg_link_count(); i++) {
		double background_fraction =
			busy ? MAX_BACKGROUND * erand48(seed) : 0;

		if (link_states[i].idle_bandwidth)
			sg_link_set_bandwidth(
				links[i], link_states[i].idle_bandwidth *
						  (1 - background_fraction));
	}
	free(links);
}

double fat_tree_get_lower_bound(uint32_t root, size_t size, bool toward_root)
{
	double latency = 0, max_link_time = 0;

	for (size_t i = 0; i < sg_link_count(); i++)
		link_states[i].bytes = 0;
	for (uint32_t rank = 0; rank < rank_count; rank++) {
		sg_host_t from = host_by_rank[toward_root ? rank : root];
		sg_host_t to = host_by_rank[toward_root ? root : rank];
		xbt_dynar_t route;
		sg_link_t link;
		unsigned hop;

		if (from == to)
			continue;
		route = get_route(from, to);
		xbt_dynar_foreach(route, hop, link)
		{
			get_link_state(link)->bytes += (double) size;
			max_link_time =
				MAX(max_link_time,
				    get_link_state(link)->bytes /
					    sg_link_get_bandwidth(link));
		}
		xbt_dynar_free(&route);
		latency = MAX(latency, sg_host_get_route_latency(from, to));
	}
	return latency + max_link_time;
}
