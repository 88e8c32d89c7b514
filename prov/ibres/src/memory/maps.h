/*
 * This process's mappings (VMAs), from /proc/self/maps. Nothing here allocates
 * memory. One thread at a time uses an ibres_maps.
 */
#ifndef IBRES_MEMORY_MAPS_H
#define IBRES_MEMORY_MAPS_H

#include "uffd.h"

#define IBRES_MAPS_CACHE_SIZE 8

struct ibres_mapping {
	struct ibres_range span;
	bool is_anonymous; /* it has no inode, and so is private too */
};

/* The owner zeroes it, and sets fd to an open maps file. */
struct ibres_maps {
	int fd;
	off_t offset; /* in the file, of the end of the buffered text */
	size_t index, length;
	char buffer[4096];

	/* Mappings of files, which are looked up again for each transfer. */
	struct {
		struct ibres_range span;
		unsigned hits_left;
	} file_cache[IBRES_MAPS_CACHE_SIZE];
	unsigned file_count;
};

/* Iterates over the mappings in address order. False after the last. */
void ibres_maps_rewind(struct ibres_maps *maps);
bool ibres_maps_read_next(struct ibres_maps *maps,
			  struct ibres_mapping *mapping);

/*
 * Sets *span to the anonymous mapping that contains address, or returns false.
 * Before Linux 6.11 it must parse the file. *span then includes the adjacent
 * anonymous mappings below and some of those above, and it may briefly return
 * false for an address at which a file was mapped earlier. It ends any
 * iteration.
 */
bool ibres_maps_find_anonymous(struct ibres_maps *maps, uintptr_t address,
			       struct ibres_range *span);

/* Whether the process has over half of vm.max_map_count mappings. */
bool ibres_maps_are_scarce(struct ibres_maps *maps);

#endif
