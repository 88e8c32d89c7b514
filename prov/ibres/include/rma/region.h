/*
 * Memory that peers may access by a key, through any endpoint of one domain.
 *
 * Locking: those endpoints may have different locks, so the table's mutex
 * covers the table and the mutable fields of its regions. It is taken after a
 * worker's lock. Outside the mutex, only a reference keeps a region valid. A
 * function that takes a worker needs that worker's lock, and touches no other
 * worker. The other functions need the domain's lock.
 */
#ifndef IBRES_RMA_REGION_H
#define IBRES_RMA_REGION_H

#include "base/hash_table.h"
#include "base/optional_mutex.h"
#include "core/completion.h"
#include "memory/device.h"

struct ibres_worker;

/* The owner zeroes it, and sets the fields before the blank line. */
struct ibres_region {
	struct ibres_hash_node node; /* by key */
	struct iovec iov[IBRES_IOV_LIMIT];
	size_t count;
	uint64_t length;
	uint64_t base_address;	       /* by which peers name its first byte */
	enum ibres_driver_type driver; /* whose addresses iov has, untagged */
	uint64_t access;	       /* FI_REMOTE_READ and FI_REMOTE_WRITE */
	uint64_t auth_secret;	       /* the required job_secret; 0 for any */
	/* Counts remote writes. It may be set at any time. */
	struct ibres_counter *_Atomic counter;

	bool is_mapping_checked;
	/* Two verified bits for each page; NULL unless all are mapped. */
	uint8_t *page_permissions;
	uint64_t last_resolve_count;
	uint64_t rndv_op_count;
	ibres_time next_export_time; /* no MR is exported before then */
	unsigned reference_count;    /* operations in progress, and leases */
	LIST_HEAD(, ibres_exported_mr) exported_mrs;
};

/* The memory of one operation, with a reference on each of its regions. */
struct ibres_resolved_segments {
	size_t length, iov_count, region_count;
	bool has_device_memory;
	struct ibres_region *regions[IBRES_MAX_SEGMENTS]; /* distinct */
	struct iovec iov[IBRES_MAX_SEGMENTS * IBRES_IOV_LIMIT];
};

struct ibres_region_table {
	struct ibres_hash_table table;
	struct ibres_optional_mutex mutex;
	ibres_time recheck_virtual_time; /* see region.c */
	uint64_t resolve_count; /* calls of ibres_rma_resolve_segments() */
};

/* The owner has zeroed it. is_shared: its workers may have different locks. */
void ibres_region_table_init(struct ibres_region_table *regions,
			     bool is_shared);
void ibres_region_table_cleanup(struct ibres_region_table *regions);

/* Returns false if the key is taken. */
bool ibres_region_add(struct ibres_region_table *regions,
		      struct ibres_region *region);

/* Whether any worker has a lease on the region, or an operation in progress. */
bool ibres_region_is_in_use(struct ibres_region_table *regions,
			    const struct ibres_region *region);

/*
 * These revoke the worker's leases on one region or on all, for example when a
 * counter is bound. No operation posted after the call uses those leases.
 */
void ibres_region_revoke_leases(struct ibres_worker *worker,
				struct ibres_region *region);
void ibres_rma_revoke_all_leases(struct ibres_worker *worker);

/* For a region whose mappings changed: rechecks each page at its next use. */
void ibres_region_reset_checks(struct ibres_region_table *regions,
			       struct ibres_region *region);

/*
 * To close a region, call these in order. Removing it frees the key. If it is
 * still in use, each worker requests the release of its leases and, after a
 * timeout, aborts the operations that still access the memory.
 */
void ibres_region_remove(struct ibres_region_table *regions,
			 struct ibres_region *region);
void ibres_region_request_release(struct ibres_worker *worker,
				  struct ibres_region *region);
void ibres_region_abort_accesses(struct ibres_worker *worker,
				 struct ibres_region *region);
void ibres_region_cleanup(struct ibres_region *region);

#endif
