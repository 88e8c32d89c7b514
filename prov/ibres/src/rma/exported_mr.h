/*
 * An exported MR is a run of resident pages in a region, registered for remote
 * access and watched by a page guard. Each lease is a grant on one of them.
 * The locking rules of rma/region.h apply.
 */
#ifndef IBRES_RMA_EXPORTED_MR_H
#define IBRES_RMA_EXPORTED_MR_H

#include "internal.h"

/* One worker's exported MRs. It exists while there are any. */
struct ibres_export_table {
	struct ibres_worker *worker;
	struct ibres_regcache_set regcaches; /* at the time of opening */
	struct ibres_page_guard *guard;
	struct iovec validity_word;
	struct ibres_buffer word_buffer;
	TAILQ_HEAD(, ibres_exported_mr) active_mrs; /* oldest first */
	size_t mr_count;			    /* retired ones included */
};

/* It exists while it has grants. A retired one gets no new grants. */
struct ibres_exported_mr {
	TAILQ_ENTRY(ibres_exported_mr) table_link;
	LIST_ENTRY(ibres_exported_mr) region_link;
	struct ibres_export_table *exports;
	struct ibres_region *region;
	struct ibres_region_range extent;
	struct iovec memory;
	struct ibres_buffer buffer;
	struct ibres_guarded_range *guarded_range; /* NULL once unmapped */
	bool is_retired;
	LIST_HEAD(, ibres_grant) grants;
};

struct ibres_grant {
	LIST_ENTRY(ibres_grant) mr_link, peer_link;
	struct ibres_exported_mr *mr;
	struct ibres_peer *peer;
	uint64_t id, sequence;
	bool is_revoked;
};

static inline uint64_t ibres_get_lease_access(const struct ibres_worker *worker,
					      const struct ibres_region *region)
{
	return region->access & worker->rma.remote_caps;
}

static inline bool ibres_exported_mr_covers(const struct ibres_exported_mr *mr,
					    const struct ibres_region *region,
					    struct ibres_region_range range)
{
	return mr->region == region && mr->extent.start <= range.start &&
	       range.end <= mr->extent.end;
}

/*
 * Finds or creates an MR that covers range. The caller must add a grant, or
 * close it if it has none. Returns NULL at a limit, or if registration fails.
 */
struct ibres_exported_mr *
ibres_exported_mr_get(struct ibres_worker *worker, struct ibres_region *region,
		      struct ibres_region_range range);
void ibres_exported_mr_close(struct ibres_exported_mr *mr);

/* Reads the sequence, or retires the MR and returns false if it lost pages. */
bool ibres_exported_mr_verify(struct ibres_exported_mr *mr, uint64_t *sequence);

/* These send LEASE_REVOKE, once for each grant. */
void ibres_grant_revoke(struct ibres_grant *grant);
void ibres_exported_mr_revoke_grants(struct ibres_exported_mr *mr);

/* Also retires the MR, and makes its leases fail validation at once. */
void ibres_exported_mr_invalidate(struct ibres_exported_mr *mr);

/* Returns false, and invalidates every MR, if a rail has been recovered. */
bool ibres_exports_check_rails(struct ibres_worker *worker);

/* Whether the rate limit on evictions allows one now. */
bool ibres_exports_acquire_eviction_token(struct ibres_worker *worker);

#endif
