#include "base/hwloc_topology.h"
#include <pthread.h>

static hwloc_topology_t topology;

static void load_topology(void)
{
	if (hwloc_topology_init(&topology))
		return;
	hwloc_topology_set_flags(topology,
				 HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
	/* Reading each cache and core would take most of the time. */
	hwloc_topology_set_all_types_filter(topology,
					    HWLOC_TYPE_FILTER_KEEP_NONE);
	hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PACKAGE,
				       HWLOC_TYPE_FILTER_KEEP_ALL);
	/* Groups tell apart the NUMA nodes of one package. */
	hwloc_topology_set_type_filter(topology, HWLOC_OBJ_GROUP,
				       HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
	if (hwloc_topology_load(topology)) {
		hwloc_topology_destroy(topology);
		topology = NULL;
	}
}

hwloc_topology_t ibres_get_hwloc_topology(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load_topology);
	return topology;
}
