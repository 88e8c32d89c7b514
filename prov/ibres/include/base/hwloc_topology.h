/* This host's processors and memory, as hwloc sees them. Needs no lock. */
#ifndef IBRES_BASE_HWLOC_TOPOLOGY_H
#define IBRES_BASE_HWLOC_TOPOLOGY_H

#include <hwloc.h>

/* Loaded at the first call, which takes milliseconds. NULL if that failed. */
hwloc_topology_t ibres_get_hwloc_topology(void);

#endif
