/*
 * Topology discovery: fills the levels of a process's locality from hwloc, from
 * Slurm's environment or from a file. Each function leaves the levels that it
 * cannot determine unchanged. Any thread may call.
 */
#ifndef IBRES_COLL_TOPOLOGY_DISCOVERY_H
#define IBRES_COLL_TOPOLOGY_DISCOVERY_H

#include "coll/topology.h"

/* Printable text that gives the file, the line and the cause. */
struct ibres_topology_error {
	char text[512];
};

/* Sets the NUMA node and the package, if the thread is bound within one. */
void ibres_discover_cpu_binding(struct ibres_locality *locality);

/* Sets the switch levels from SLURM_TOPOLOGY_ADDR, if it is set. */
void ibres_discover_from_slurm_environment(struct ibres_locality *locality);

/*
 * Sets the switch levels, if the file lists host_name. The file is Slurm's
 * topology.conf or topology.yaml, or the output of ibnetdiscover with or
 * without -p. Returns 0, or a negative errno after filling error.
 */
int ibres_discover_from_file(struct ibres_locality *locality, const char *path,
			     const char *host_name,
			     struct ibres_topology_error *error);

#endif
