/* Discovers this process's locality, for the collectives' topology. */
#include "coll/topology/discovery.h"
#include "links.h"
#include <unistd.h>

int ibres_discover_locality(const struct ibres_settings *settings,
			    const struct ibres_links *links,
			    struct ibres_locality *locality)
{
	const char *configured_name = settings->host_name[0] ?
					      settings->host_name :
					      getenv("SLURMD_NODENAME");
	char system_name[HOST_NAME_MAX + 1] = "";
	struct ibres_topology_error error;

	locality->node[IBRES_LEVEL_HOST] = links->self.addr.host;
	locality->node[IBRES_LEVEL_TOP] = 1; /* marks it as discovered */
	ibres_discover_cpu_binding(locality);
	if (!settings->topology[0]) {
		ibres_discover_from_slurm_environment(locality);
		return 0;
	}
	gethostname(system_name, sizeof(system_name) - 1);
	if (!ibres_discover_from_file(
		    locality, settings->topology,
		    configured_name ? configured_name : system_name, &error))
		return 0;
	ibres_report("FI_IBRES_TOPOLOGY: %s", error.text);
	return -EINVAL;
}
