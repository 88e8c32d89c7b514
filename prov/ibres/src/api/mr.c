/*
 * Memory regions. Transfers register local buffers on demand, so only a region
 * with remote access is entered in the domain's table.
 */
#include "ep.h"
#include "hmem.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define ANY_ACCESS                                                             \
	(FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_COLLECTIVE | REMOTE_ACCESS)

/* Added in libfabric 2.8. It only permits an optimization. */
#define IBRES_FI_MR_RELAXED_ORDERING (1ULL << 42)

#define MR_FLAGS (FI_RMA_EVENT | IBRES_FI_MR_RELAXED_ORDERING)
#define HMEM_FLAGS                                                             \
	(FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC | IBRES_FI_MR_DMABUF)

/* How long a close waits for leases and accesses before it aborts them. */
#define CLOSE_TIMEOUT (100 * IBRES_MS)

struct ibres_mr {
	struct fid_mr fid;
	struct ibres_domain *domain;
	struct ibres_cntr *cntr;
	struct ibres_mr *base; /* of a sub-MR */
	atomic_uint sub_mr_count;
	struct ibres_memory_desc desc;
	struct ibres_region region; /* in the table if access is set */
};

/* struct fi_mr_attr as of API 2.0, whichever headers this is built on. */
struct mr_attr_2_0 {
	union {
		const struct iovec *mr_iov;
		const struct ibres_mr_dmabuf *dmabuf;
	};
	size_t iov_count;
	uint64_t access, offset, requested_key;
	void *context;
	size_t auth_key_size;
	uint8_t *auth_key;
	enum fi_hmem_iface iface;
	uint64_t device;
	void *hmem_data;
	size_t page_size;
	struct fid_mr *base_mr;
	size_t sub_mr_cnt;
};

static_assert(offsetof(struct mr_attr_2_0, device) ==
	      offsetof(struct fi_mr_attr, device));
#if FI_MAJOR_VERSION >= 2
static_assert(offsetof(struct mr_attr_2_0, base_mr) ==
	      offsetof(struct fi_mr_attr, base_mr));
#endif

static struct ibres_mr *mr_of(struct fid *fid)
{
	return container_of(fid, struct ibres_mr, fid.fid);
}

static bool is_unused(void *argument)
{
	struct ibres_mr *mr = argument;

	return !ibres_region_is_in_use(&mr->domain->regions, &mr->region);
}

static void request_release(struct ibres_worker *worker, void *region)
{
	ibres_region_request_release(worker, region);
}

static void abort_accesses(struct ibres_worker *worker, void *region)
{
	ibres_region_abort_accesses(worker, region);
}

static void revoke_leases(struct ibres_worker *worker, void *region)
{
	ibres_region_revoke_leases(worker, region);
}

/* Most regions are unused, and then the number of endpoints does not matter. */
static void visit_workers_if_used(struct ibres_mr *mr,
				  ibres_worker_visitor *visit)
{
	if (!is_unused(mr))
		ibres_progress_visit_workers(&mr->domain->progress, visit,
					     &mr->region);
}

static void close_region(struct ibres_mr *mr)
{
	struct ibres_region_table *regions = &mr->domain->regions;
	struct ibres_progress *progress = &mr->domain->progress;

	ibres_domain_lock(mr->domain);

	ibres_region_remove(regions, &mr->region);
	visit_workers_if_used(mr, request_release);
	if (!is_unused(mr))
		ibres_progress_run_until(&progress->handle, is_unused, mr,
					 CLOSE_TIMEOUT);
	visit_workers_if_used(mr, abort_accesses);
	ibres_region_cleanup(&mr->region);
	ibres_progress_set_remote_mr(progress, regions->table.count);
	ibres_domain_unlock(mr->domain);
}

static void destroy_mr(struct fid *fid)
{
	struct ibres_mr *mr = mr_of(fid);

	if (mr->region.access)
		close_region(mr);
	ibres_memory_desc_cleanup(&mr->desc);
	free(mr);
}

static int mr_close(struct fid *fid)
{
	struct ibres_mr *mr = mr_of(fid);
	struct ibres_cntr *cntr = mr->cntr;
	struct ibres_mr *base = mr->base;

	if (mr->sub_mr_count)
		return -FI_EBUSY;
	ibres_domain_close_object(mr->domain, fid, destroy_mr);
	if (cntr)
		cntr->base.reference_count--;
	if (base)
		base->sub_mr_count--;
	return 0;
}

/* A region is accessible through every endpoint of its domain. */
static int bind_endpoint(const struct ibres_mr *mr, struct fid *ep,
			 uint64_t flags)
{
	if (flags)
		return -FI_EBADFLAGS;
	if (container_of(ep, struct fid_ep, fid)->rma != ibres_rma_ops)
		return -FI_EINVAL;
	return ibres_context_of(ep)->domain == mr->domain ? 0 : -FI_EDOMAIN;
}

static int bind_counter(struct ibres_mr *mr, struct ibres_cntr *cntr,
			uint64_t flags)
{
	if (mr->cntr)
		return -FI_EINVAL;
	if (flags != FI_REMOTE_WRITE)
		return -FI_EBADFLAGS;
	if (cntr->base.domain != mr->domain)
		return -FI_EDOMAIN;
	mr->cntr = cntr;
	cntr->base.reference_count++;
	mr->region.counter = &cntr->counter;
	/* Accesses under the existing leases would not be counted. */
	visit_workers_if_used(mr, revoke_leases);
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ibres_mr *mr = mr_of(fid);
	int ret;

	if (other && other->fclass == FI_CLASS_EP)
		return bind_endpoint(mr, other, flags);
	if (!ibres_fid_is(other, FI_CLASS_CNTR))
		return -FI_EINVAL;
	ibres_domain_lock(mr->domain);
	ret = bind_counter(mr, ibres_cntr_of(other), flags);
	ibres_domain_unlock(mr->domain);
	return ret;
}

/* A raw key is the bytes of the key. */
static int get_raw_attr(const struct ibres_mr *mr,
			const struct fi_mr_raw_attr *attr)
{
	size_t capacity;

	if (!attr || !attr->key_size)
		return -FI_EINVAL;
	if (attr->flags)
		return -FI_EBADFLAGS;
	capacity = *attr->key_size;
	*attr->key_size = sizeof(mr->fid.key);
	if (capacity < sizeof(mr->fid.key))
		return -FI_ETOOSMALL;
	if (!attr->raw_key || !attr->base_addr)
		return -FI_EINVAL;
	memcpy(attr->raw_key, &mr->fid.key, sizeof(mr->fid.key));
	*attr->base_addr = mr->region.base_address;
	return 0;
}

static int map_raw_key(const struct fi_mr_map_raw *map)
{
	if (!map || !map->raw_key || !map->key ||
	    map->key_size != sizeof(*map->key))
		return -FI_EINVAL;
	if (map->flags)
		return -FI_EBADFLAGS;
	memcpy(map->key, map->raw_key, sizeof(*map->key));
	return 0;
}

int ibres_mr_control_domain(struct fid *domain, int command, void *argument)
{
	if (command == FI_MAP_RAW_MR)
		return map_raw_key(argument);
	return command == FI_UNMAP_KEY ? 0 : -FI_ENOSYS;
}

/* It covers the whole region, whichever ranges are named. */
static int refresh_region(struct ibres_mr *mr,
			  const struct fi_mr_modify *modify)
{
	if (modify && modify->flags)
		return -FI_EBADFLAGS;
	ibres_domain_lock(mr->domain);
	ibres_region_reset_checks(&mr->domain->regions, &mr->region);
	visit_workers_if_used(mr, revoke_leases);
	ibres_domain_unlock(mr->domain);
	return 0;
}

static int mr_control(struct fid *fid, int command, void *argument)
{
	if (command == FI_REFRESH)
		return refresh_region(mr_of(fid), argument);
	if (command == FI_GET_RAW_MR)
		return get_raw_attr(mr_of(fid), argument);
	return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

IBRES_DEFINE_STATIC_OPS(struct fi_ops, mr_fid_ops) = {{
	.close = mr_close,
	.bind = mr_bind,
	.control = mr_control,
}};

/* Returns false if a range or the total length overflows. */
static bool copy_iov(struct ibres_region *region, const struct iovec *iov,
		     size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (iov[i].iov_len >
			    UINTPTR_MAX - (uintptr_t) iov[i].iov_base ||
		    ckd_add(&region->length, region->length, iov[i].iov_len))
			return false;
		region->iov[region->count++] = iov[i];
	}
	return true;
}

/* The range may span adjacent entries of the region, in any order. */
static bool contains_range(const struct ibres_region *region,
			   struct iovec range)
{
	uintptr_t start = (uintptr_t) range.iov_base;
	uintptr_t end = start + range.iov_len;

	for (size_t i = 0; start < end && i < region->count;) {
		uintptr_t entry_start = (uintptr_t) region->iov[i].iov_base;

		if (start - entry_start < region->iov[i].iov_len) {
			start = entry_start + region->iov[i].iov_len;
			i = 0;
		} else {
			i++;
		}
	}
	return start >= end;
}

/* A sub-MR has its own key and access flags, and keeps its base open. */
static int attach_to_base(struct ibres_mr *mr, struct fid_mr *base_fid)
{
	struct ibres_mr *base = mr_of(&base_fid->fid);

	if (!ibres_fid_is(&base_fid->fid, FI_CLASS_MR))
		return -FI_EINVAL;
	if (base->domain != mr->domain)
		return -FI_EDOMAIN;
	for (size_t i = 0; i < mr->region.count; i++) {
		if (!contains_range(&base->region, mr->region.iov[i]))
			return -FI_EINVAL;
	}
	mr->base = base;
	base->sub_mr_count++;
	return 0;
}

static int open_region(struct ibres_mr *mr, uint64_t access)
{
	struct ibres_region *region = &mr->region;
	struct ibres_domain *domain = mr->domain;

	ibres_domain_lock(domain);
	region->access = access;
	if (ibres_region_add(&domain->regions, region))
		ibres_progress_set_remote_mr(&domain->progress, true);
	else
		region->access = 0;
	ibres_domain_unlock(domain);
	return region->access ? 0 : -FI_ENOKEY;
}

/*
 * fi_mr(3) has iface and device ignored without FI_HMEM, and makes page_size
 * and sub_mr_cnt hints.
 */
static int check_attr(const struct ibres_domain *domain,
		      const struct mr_attr_2_0 *attr, uint64_t flags)
{
	if (flags & ~(MR_FLAGS | (domain->hmem_mode ? HMEM_FLAGS : 0)))
		return -FI_EBADFLAGS;
	if (flags & IBRES_FI_MR_DMABUF &&
	    (attr->iov_count > 1 || attr->base_mr))
		return -FI_EINVAL;
	if (!attr->mr_iov || !attr->iov_count ||
	    attr->iov_count > IBRES_IOV_LIMIT || attr->access & ~ANY_ACCESS ||
	    attr->offset || attr->hmem_data ||
	    attr->auth_key_size > IBRES_MAX_AUTH_KEY ||
	    (attr->auth_key_size && !attr->auth_key))
		return -FI_EINVAL;
	return 0;
}

/* Sets the region's ranges, and the kind of memory that they are in. */
static int set_memory(struct ibres_mr *mr, const struct mr_attr_2_0 *attr,
		      uint64_t flags)
{
	const struct iovec *iov = attr->mr_iov;
	struct iovec range;
	int ret;

	if (flags & IBRES_FI_MR_DMABUF) {
		ret = ibres_memory_desc_init_dmabuf(&mr->desc, mr->domain,
						    attr->iface, attr->dmabuf,
						    &range);
		iov = &range;
	} else {
		ret = ibres_memory_desc_init(&mr->desc, mr->domain, attr->iface,
					     *iov);
	}
	mr->region.driver = mr->desc.driver;
	if (mr->domain->uses_virtual_addresses)
		mr->region.base_address =
			(uintptr_t) (mr->desc.driver_address ?
					     mr->desc.user_range :
					     *iov)
				.iov_base;
	if (!ret && !copy_iov(&mr->region, iov, attr->iov_count))
		ret = -FI_EINVAL;
	return ret;
}

static int register_memory(struct fid *domain_fid,
			   const struct mr_attr_2_0 *attr, uint64_t flags,
			   struct fid_mr **fid)
{
	struct ibres_domain *domain =
		container_of(domain_fid, struct ibres_domain, fid.fid);
	struct ibres_mr *mr;
	uint64_t key;
	int ret = fid ? check_attr(domain, attr, flags) : -FI_EINVAL;

	if (ret)
		return ret;
	mr = malloc(sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;
	key = domain->chooses_keys ? ++domain->last_key : attr->requested_key;
	*mr = (struct ibres_mr){
		.fid = {{FI_CLASS_MR, attr->context, mr_fid_ops},
			&mr->desc,
			key},
		.domain = domain,
		.region.node.key = key,
		.region.auth_secret = domain->auth_secret,
	};
	if (attr->auth_key_size)
		mr->region.auth_secret =
			ibres_job_secret(attr->auth_key, attr->auth_key_size);
	domain->reference_count++;
	ret = set_memory(mr, attr, flags);
	if (!ret && attr->base_mr)
		ret = attach_to_base(mr, attr->base_mr);
	if (!ret && attr->access & REMOTE_ACCESS)
		ret = open_region(mr, attr->access & REMOTE_ACCESS);
	if (!ret && domain->async_registration)
		ret = ibres_eq_report(domain->eq, FI_MR_COMPLETE, &mr->fid.fid,
				      attr->context, 0, 0);
	if (ret)
		mr_close(&mr->fid.fid);
	else
		*fid = &mr->fid;
	return ret;
}

static int mr_regv(struct fid *domain, const struct iovec *iov, size_t count,
		   uint64_t access, uint64_t offset, uint64_t key,
		   uint64_t flags, struct fid_mr **fid, void *context)
{
	struct mr_attr_2_0 attr = {.mr_iov = iov,
				   .iov_count = count,
				   .access = access,
				   .offset = offset,
				   .requested_key = key,
				   .context = context};

	return register_memory(domain, &attr, flags, fid);
}

static int mr_reg(struct fid *domain, const void *buffer, size_t length,
		  uint64_t access, uint64_t offset, uint64_t key,
		  uint64_t flags, struct fid_mr **fid, void *context)
{
	struct iovec iov = {(void *) buffer, length};

	return mr_regv(domain, &iov, 1, access, offset, key, flags, fid,
		       context);
}

/* How many bytes of fi_mr_attr matter to a caller of that API version. */
static size_t get_attr_size(const struct ibres_domain *domain)
{
	uint32_t api_version = domain->fabric->fid.api_version;

	if (FI_VERSION_GE(api_version, FI_VERSION(2, 0)))
		return sizeof(struct mr_attr_2_0);
	if (domain->hmem_mode)
		return offsetof(struct mr_attr_2_0, hmem_data);
	return FI_VERSION_GE(api_version, FI_VERSION(1, 5)) ?
		       offsetof(struct mr_attr_2_0, iface) :
		       offsetof(struct mr_attr_2_0, auth_key_size);
}

static int mr_regattr(struct fid *domain_fid, const struct fi_mr_attr *attr,
		      uint64_t flags, struct fid_mr **fid)
{
	struct ibres_domain *domain =
		container_of(domain_fid, struct ibres_domain, fid.fid);
	struct mr_attr_2_0 full_attr = {};

	if (!attr)
		return -FI_EINVAL;
	memcpy(&full_attr, attr, get_attr_size(domain));
	return register_memory(domain_fid, &full_attr, flags, fid);
}

IBRES_DEFINE_OPS(struct fi_ops_mr, ibres_mr_ops) = {{
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
}};
