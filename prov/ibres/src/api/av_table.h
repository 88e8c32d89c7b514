/*
 * The addresses in an address vector, by index. A named table is stored in a
 * file that the processes of one user share.
 *
 * Locking: writers hold the domain's lock. Endpoints read under their own
 * locks, so each call also takes the table's mutex.
 */
#ifndef IBRES_AV_TABLE_H
#define IBRES_AV_TABLE_H

#include "base/optional_mutex.h"
#include "link/address.h"
#include <rdma/fabric.h>

#define IBRES_MAX_ADDRESSES (1 << 28)

struct ibres_av_table {
	struct ibres_optional_mutex mutex;
	struct ibres_av_storage *storage; /* mapped; NULL while capacity is 0 */
	size_t capacity;
	int fd; /* negative unless it is named */
	char path[48];

	/* From address to slot; built only if FI_SOURCE needs it. */
	uint32_t *index; /* slot + 1, or 0; may be stale */
	size_t index_mask, index_load;
	/* The storage's counts when the index was last updated. */
	uint32_t indexed_extent, indexed_reuse_count;
};

static inline bool ibres_av_table_is_named(const struct ibres_av_table *table)
{
	return table->fd >= 0;
}

/*
 * is_read_only needs a name, and never creates the table. needs_mutex is false
 * if one lock covers all callers.
 */
int ibres_av_table_open(struct ibres_av_table *table, const char *name,
			bool is_read_only, bool needs_mutex);
void ibres_av_table_close(struct ibres_av_table *table);

/* Insertions and removals go between these, which exclude other processes. */
void ibres_av_table_begin_write(struct ibres_av_table *table);
void ibres_av_table_end_write(struct ibres_av_table *table);

/* Uses the lowest free index. */
int ibres_av_table_insert(struct ibres_av_table *table,
			  const struct ibres_addr *addr, fi_addr_t *index);
int ibres_av_table_remove(struct ibres_av_table *table, fi_addr_t index);

/* Returns an upper bound on the indices in use. */
size_t ibres_av_table_get_extent(struct ibres_av_table *table);

/* Returns false if the index is free. addr may be NULL. */
bool ibres_av_table_get(struct ibres_av_table *table, fi_addr_t index,
			struct ibres_addr *addr);

/* Returns an index that matches this full address, or FI_ADDR_NOTAVAIL. */
fi_addr_t ibres_av_table_find(struct ibres_av_table *table,
			      const struct ibres_addr *addr);

#endif
