/* The NUMA locality of an adapter. Needs no lock. */
#ifndef IBRES_VERBS_NUMA_H
#define IBRES_VERBS_NUMA_H

#include <infiniband/verbs.h>

/*
 * True if the device is local to the calling CPU, or its locality is unknown.
 */
bool ibres_device_is_numa_local(const struct ibv_device *device);

/* 0 if the device is local, else the NUMA distance from the calling CPU. */
uint8_t ibres_device_get_distance(const struct ibv_device *device);

/* Prefers the device's NUMA node for the pages not yet faulted in. */
void ibres_device_set_preferred_node(const struct ibv_device *device,
				     void *start, size_t length);

#endif
