/* Shows how collectives would group the given hosts under a topology file. */
#include "coll/topology/discovery.h"

#include <stdio.h>
#include <stdlib.h>

static void print_hosts(const struct ibres_topology *topology,
			const struct ibres_locality *localities, char **hosts)
{
	for (uint32_t position = 0; position < topology->count; position++) {
		uint32_t index = topology->rank[position];

		for (int level = (int) ibres_topology_height(topology) - 1;
		     level >= IBRES_LEVEL_SWITCH; level--)
			printf("%u.", topology->locality[position].node[level]);
		printf("%s%s\n", hosts[index],
		       localities[index].node[IBRES_LEVEL_SWITCH] ?
			       "" :
			       " (not in the file)");
	}
}

/* Returns NULL, or an error message. */
static const char *show_topology(const char *path, char **hosts,
				 uint32_t host_count,
				 struct ibres_locality *localities)
{
	static struct ibres_topology_error error;
	struct ibres_topology topology;

	for (uint32_t i = 0; i < host_count; i++) {
		localities[i].node[IBRES_LEVEL_HOST] = i;
		if (ibres_discover_from_file(&localities[i], path, hosts[i],
					     &error))
			return error.text;
	}
	if (ibres_topology_init(&topology, localities, host_count))
		return "out of memory";
	print_hosts(&topology, localities, hosts);
	ibres_topology_cleanup(&topology);
	return NULL;
}

int main(int argc, char **argv)
{
	struct ibres_locality *localities;
	const char *error_message;

	if (argc < 3) {
		fputs("Usage: ibres_topology FILE HOST...\n"
		      "Prints each host after the indices of the switches above it.\n"
		      "FILE is Slurm's topology.conf or topology.yaml, or the output of ibnetdiscover.\n",
		      stderr);
		return 2;
	}
	localities = calloc(argc - 2, sizeof(*localities));
	error_message = localities ? show_topology(argv[1], argv + 2, argc - 2,
						   localities) :
				     "out of memory";
	free(localities);
	if (error_message)
		fprintf(stderr, "ibres_topology: %s\n", error_message);
	return !!error_message;
}
