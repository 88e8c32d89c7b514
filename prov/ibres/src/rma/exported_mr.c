#include "exported_mr.h"
#include "base/log.h"
#include "memory/page_guard.h"
#include <inttypes.h>

/* An MR extends to the multiples of this offset around the requested range. */
#define MR_ALIGNMENT ((uint64_t) 64 << 20)

#define MAX_MR_COUNT 1024

/* Rate-limits registration when the working set exceeds the limits. */
#define EVICTION_INTERVAL (250 * IBRES_MS)

/* Rate-limit it when pages are often discarded, or cannot be registered. */
#define DELAY_AFTER_LOSS (100 * IBRES_MS)
#define DELAY_AFTER_FAILURE IBRES_S

static ibres_time get_time(const struct ibres_worker *worker)
{
	return worker->rc_pool.now;
}

static struct ibres_export_table *open_table(struct ibres_worker *worker)
{
	struct ibres_export_table *exports = malloc(sizeof(*exports));
	struct ibres_page_guard *guard =
		exports ? ibres_page_guard_open() : NULL;

	if (!guard) {
		free(exports);
		return NULL;
	}
	*exports = (struct ibres_export_table){
		.worker = worker,
		.regcaches = ibres_rc_get_regcaches(&worker->rc_pool),
		.guard = guard,
		.validity_word = ibres_page_guard_get_word(guard),
	};
	TAILQ_INIT(&exports->active_mrs);
	worker->rma.exports = exports;
	return exports;
}

static void close_table_if_unused(struct ibres_export_table *exports)
{
	if (exports->mr_count)
		return;
	exports->worker->rma.exports = NULL;
	ibres_buffer_close(&exports->word_buffer);
	ibres_page_guard_close(exports->guard);
	free(exports);
}

/* LOCAL_WRITE pins the page that the CPU writes, not a copy-on-write one. */
static bool register_validity_word(struct ibres_export_table *exports)
{
	return exports->word_buffer.iov ||
	       ibres_buffer_open(&exports->word_buffer, exports->regcaches,
				 &exports->validity_word,
				 exports->validity_word.iov_len,
				 IBRES_EXACT_RANGE | IBRES_LOCAL_WRITE |
					 IBRES_REMOTE_READ);
}

void ibres_grant_revoke(struct ibres_grant *grant)
{
	struct ibres_lease_frame frame = {
		{IBRES_FRAME_LEASE_REVOKE, 0, sizeof(frame)}, grant->id};

	if (grant->is_revoked)
		return;
	grant->is_revoked = true;
	ibres_tx_send_frame(grant->peer, &frame.frame);
	/* Closing a region waits for the reply. */
	ibres_transport_send_wakeup(grant->peer);
}

void ibres_exported_mr_revoke_grants(struct ibres_exported_mr *mr)
{
	struct ibres_grant *grant;

	LIST_FOREACH (grant, &mr->grants, mr_link)
		ibres_grant_revoke(grant);
}

/* The MR stays registered and guarded until its last grant is freed. */
static void retire_mr(struct ibres_exported_mr *mr)
{
	if (mr->is_retired)
		return;
	mr->is_retired = true;
	TAILQ_REMOVE(&mr->exports->active_mrs, mr, table_link);
	ibres_exported_mr_revoke_grants(mr);
}

void ibres_exported_mr_invalidate(struct ibres_exported_mr *mr)
{
	ibres_page_guard_invalidate(mr->exports->guard);
	retire_mr(mr);
}

static void remove_guard(struct ibres_exported_mr *mr)
{
	if (mr->guarded_range)
		ibres_page_guard_remove(mr->guarded_range);
	mr->guarded_range = NULL;
}

static void retire_unmapped_mr(struct ibres_exported_mr *mr)
{
	struct ibres_worker *worker = mr->exports->worker;

	ibres_exported_mr_invalidate(mr);
	remove_guard(mr);
	ibres_optional_mutex_lock(&worker->rma.regions->mutex);
	mr->region->next_export_time = get_time(worker) + DELAY_AFTER_LOSS;
	ibres_optional_mutex_unlock(&worker->rma.regions->mutex);
	ibres_region_reset_checks(worker->rma.regions, mr->region);
}

static void invalidate_all_mrs(struct ibres_export_table *exports)
{
	ibres_page_guard_invalidate(exports->guard);
	while (!TAILQ_EMPTY(&exports->active_mrs))
		retire_mr(TAILQ_FIRST(&exports->active_mrs));
}

void ibres_exported_mr_close(struct ibres_exported_mr *mr)
{
	struct ibres_export_table *exports = mr->exports;

	retire_mr(mr);
	remove_guard(mr);
	LIST_REMOVE(mr, region_link);
	ibres_buffer_close(&mr->buffer);
	exports->worker->rma.leased_bytes -= mr->memory.iov_len;
	exports->mr_count--;
	free(mr);
	close_table_if_unused(exports);
}

static bool register_mr(struct ibres_exported_mr *mr)
{
	struct ibres_export_table *exports = mr->exports;
	uint64_t access_flags =
		ibres_get_lease_access(exports->worker, mr->region);
	unsigned mr_access = IBRES_EXACT_RANGE;

	if (access_flags & FI_REMOTE_READ)
		mr_access |= IBRES_REMOTE_READ;
	if (access_flags & FI_REMOTE_WRITE)
		mr_access |= IBRES_REMOTE_WRITE | IBRES_LOCAL_WRITE;
	return register_validity_word(exports) &&
	       ibres_buffer_open(&mr->buffer, exports->regcaches, &mr->memory,
				 mr->memory.iov_len, mr_access);
}

/* Returns NULL if the memory cannot be guarded or registered. */
static struct ibres_exported_mr *open_mr(struct ibres_export_table *exports,
					 struct ibres_region *region,
					 struct ibres_region_range extent)
{
	struct ibres_exported_mr *mr = malloc(sizeof(*mr));

	if (!mr)
		return NULL;
	*mr = (struct ibres_exported_mr){
		.exports = exports,
		.region = region,
		.extent = extent,
		.memory = ibres_iov_get_segment(region->iov, extent.start,
						extent.end - extent.start),
	};
	mr->guarded_range =
		ibres_page_guard_add(exports->guard, mr->memory, mr);
	if (!mr->guarded_range || !register_mr(mr)) {
		remove_guard(mr);
		free(mr);
		return NULL;
	}
	TAILQ_INSERT_TAIL(&exports->active_mrs, mr, table_link);
	LIST_INSERT_HEAD(&region->exported_mrs, mr, region_link);
	exports->worker->rma.leased_bytes += mr->memory.iov_len;
	exports->mr_count++;
	return mr;
}

static bool is_active_in(const struct ibres_exported_mr *mr,
			 const struct ibres_worker *worker)
{
	/* In this order: another worker's lock covers its is_retired. */
	return mr->exports->worker == worker && !mr->is_retired;
}

/* A new MR overlaps the existing ones only within range. */
static struct ibres_region_range
get_mr_bounds(const struct ibres_worker *worker,
	      const struct ibres_region *region,
	      struct ibres_region_range range)
{
	struct ibres_region_range bounds = {
		range.start - range.start % MR_ALIGNMENT,
		MIN(roundup(range.end, MR_ALIGNMENT), region->length)};
	const struct ibres_exported_mr *mr;

	LIST_FOREACH (mr, &region->exported_mrs, region_link) {
		if (!is_active_in(mr, worker))
			continue;
		if (mr->extent.start <= range.start)
			bounds.start = MAX(bounds.start,
					   MIN(mr->extent.end, range.start));
		else if (mr->extent.end >= range.end)
			bounds.end = MIN(bounds.end,
					 MAX(mr->extent.start, range.end));
	}
	return bounds;
}

bool ibres_exports_acquire_eviction_token(struct ibres_worker *worker)
{
	if (get_time(worker) < worker->rma.next_eviction_time)
		return false;
	worker->rma.next_eviction_time = get_time(worker) + EVICTION_INTERVAL;
	return true;
}

/*
 * Returns whether a new MR of length bytes is within the limits. If not, it may
 * retire the oldest MRs, since the target cannot see which are in use.
 */
static bool reserve_capacity(struct ibres_worker *worker, uint64_t length)
{
	struct ibres_export_table *exports = worker->rma.exports;
	uint64_t total = worker->rma.leased_bytes + length;
	struct ibres_exported_mr *oldest;
	size_t mr_count = exports ? exports->mr_count : 0;

	if (total <= IBRES_MAX_LEASED_BYTES && mr_count < MAX_MR_COUNT)
		return true;
	ibres_log_info(FI_LOG_MR,
		       "lease of %" PRIu64 " bytes refused: %" PRIu64
		       " of %" PRIu64 " bytes and %zu of %d MRs are in use",
		       length, worker->rma.leased_bytes, IBRES_MAX_LEASED_BYTES,
		       mr_count, MAX_MR_COUNT);
	if (length > IBRES_MAX_LEASED_BYTES ||
	    !ibres_exports_acquire_eviction_token(worker))
		return false;
	while ((oldest = TAILQ_FIRST(&exports->active_mrs))) {
		total -= oldest->memory.iov_len;
		retire_mr(oldest);
		if (total <= IBRES_MAX_LEASED_BYTES)
			break;
	}
	return false;
}

static struct ibres_exported_mr *create_mr(struct ibres_worker *worker,
					   struct ibres_region *region,
					   struct ibres_region_range range)
{
	struct ibres_region_range extent = get_mr_bounds(worker, region, range);
	struct ibres_export_table *exports = worker->rma.exports;
	struct ibres_exported_mr *mr = NULL;

	if (get_time(worker) < region->next_export_time ||
	    !reserve_capacity(worker, extent.end - extent.start) ||
	    !ibres_region_clip_to_resident(region, range, &extent))
		return NULL;
	if (!exports)
		exports = open_table(worker);
	if (exports) {
		mr = open_mr(exports, region, extent);
		/* The memory around range may not be private and anonymous. */
		if (!mr && memcmp(&extent, &range, sizeof(extent)) != 0)
			mr = open_mr(exports, region, range);
		close_table_if_unused(exports);
	}
	if (!mr)
		region->next_export_time =
			get_time(worker) + DELAY_AFTER_FAILURE;
	return mr;
}

static struct ibres_exported_mr *find_mr(const struct ibres_worker *worker,
					 const struct ibres_region *region,
					 struct ibres_region_range range)
{
	struct ibres_exported_mr *mr;

	LIST_FOREACH (mr, &region->exported_mrs, region_link) {
		if (is_active_in(mr, worker) &&
		    ibres_exported_mr_covers(mr, region, range))
			break;
	}
	return mr;
}

struct ibres_exported_mr *ibres_exported_mr_get(struct ibres_worker *worker,
						struct ibres_region *region,
						struct ibres_region_range range)
{
	struct ibres_exported_mr *mr = find_mr(worker, region, range);

	return mr ? mr : create_mr(worker, region, range);
}

bool ibres_exported_mr_verify(struct ibres_exported_mr *mr, uint64_t *sequence)
{
	if (ibres_page_guard_verify(mr->guarded_range, sequence))
		return true;
	retire_unmapped_mr(mr);
	return false;
}

bool ibres_exports_check_rails(struct ibres_worker *worker)
{
	struct ibres_regcache_set regcaches =
		ibres_rc_get_regcaches(&worker->rc_pool);
	struct ibres_export_table *exports = worker->rma.exports;

	if (!exports ||
	    !memcmp(&regcaches, &exports->regcaches, sizeof(regcaches)))
		return true;
	invalidate_all_mrs(exports);
	return false;
}

void ibres_grants_revoke_invalid(struct ibres_worker *worker)
{
	struct ibres_export_table *exports = worker->rma.exports;
	struct ibres_exported_mr *mr;

	while (exports && (mr = ibres_page_guard_find_lost(exports->guard)))
		retire_unmapped_mr(mr);
}

void ibres_rma_revoke_all_leases(struct ibres_worker *worker)
{
	if (!worker->rma.exports)
		return;
	invalidate_all_mrs(worker->rma.exports);
	ibres_page_guard_wait_for_grace(worker->rma.exports->guard);
}
