/*
 * The simulated network: the tree of fat-tree.xml, with the default model's
 * latencies and rates. SimGrid runs one rank at a time, so nothing is locked.
 */
#ifndef BENCH_FAT_TREE_H
#define BENCH_FAT_TREE_H

#include "coll/model.h"

/* Called by one rank, before the other functions. */
void fat_tree_open(uint32_t ranks);

/* Called by each rank: records its host, and returns its locality. */
struct ibres_locality fat_tree_register_rank(uint32_t rank);

/*
 * If busy, other jobs use a seeded random fraction of each inter-switch link.
 */
void fat_tree_set_background(bool busy);

/*
 * The lower bound in seconds for a scatter, or for a gather if toward_root: the
 * latency of the longest route plus the transmission time of the most loaded
 * link.
 */
double fat_tree_get_lower_bound(uint32_t root, size_t size, bool toward_root);

#endif
