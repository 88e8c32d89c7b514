#include "numa.h"

#include "base/hwloc_topology.h"
#include <hwloc/linux.h>
#include <limits.h>
#include <sched.h>

/*
 * Returns the device's CPU set, which the caller frees; NULL if it is unknown
 * or includes the calling CPU. hwloc_ibv_get_device_cpuset() would need the
 * topology, which is slow to load.
 */
static hwloc_cpuset_t get_cpuset_if_remote(const struct ibv_device *device)
{
	hwloc_cpuset_t cpuset = hwloc_bitmap_alloc();
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/device/local_cpus",
		 device->ibdev_path);
	if (cpuset && !hwloc_linux_read_path_as_cpumask(path, cpuset) &&
	    !hwloc_bitmap_iszero(cpuset) &&
	    !hwloc_bitmap_isset(cpuset, sched_getcpu()))
		return cpuset;
	hwloc_bitmap_free(cpuset);
	return NULL;
}

bool ibres_device_is_numa_local(const struct ibv_device *device)
{
	hwloc_cpuset_t cpuset = get_cpuset_if_remote(device);
	bool is_local = !cpuset;

	hwloc_bitmap_free(cpuset);
	return is_local;
}

/* Returns the number at that index in a file, or -1. */
static long read_number(const char *path, long index)
{
	FILE *file = fopen(path, "re");
	char word[16] = "-1";

	if (!file)
		return -1;
	while (index >= 0 && fscanf(file, "%15s", word) == 1)
		index--;
	fclose(file);
	return index < 0 ? strtol(word, NULL, 10) : -1;
}

uint8_t ibres_device_get_distance(const struct ibv_device *device)
{
	char path[PATH_MAX];
	unsigned cpu_node = 0;
	long device_node;

	if (ibres_device_is_numa_local(device))
		return 0;
	snprintf(path, sizeof(path), "%s/device/numa_node", device->ibdev_path);
	device_node = read_number(path, 0);
	getcpu(NULL, &cpu_node);
	snprintf(path, sizeof(path), "/sys/devices/system/node/node%u/distance",
		 cpu_node);
	/* An unknown distance becomes the largest. */
	return (uint8_t) read_number(path, device_node);
}

/* The default first-touch policy already suits a local device. */
void ibres_device_set_preferred_node(const struct ibv_device *device,
				     void *start, size_t length)
{
	hwloc_cpuset_t cpuset = get_cpuset_if_remote(device);
	hwloc_topology_t topology = cpuset ? ibres_get_hwloc_topology() : NULL;

	if (topology)
		hwloc_set_area_membind(topology, start, length, cpuset,
				       HWLOC_MEMBIND_BIND, 0);
	hwloc_bitmap_free(cpuset);
}
