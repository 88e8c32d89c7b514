/* The domain, which has the progress thread and the region table. */
#include "av.h"
#include "collective.h"
#include "hmem.h"
#include "nic.h"

int ibres_domain_close_object(struct ibres_domain *domain, struct fid *fid,
			      void (*destroy)(struct fid *fid))
{
	if (!domain->progress.is_inherited)
		destroy(fid);
	domain->reference_count--;
	return 0;
}

static int domain_close(struct fid *fid)
{
	struct ibres_domain *domain =
		container_of(fid, struct ibres_domain, fid.fid);

	if (domain->reference_count)
		return -FI_EBUSY;
	ibres_progress_close(&domain->progress);
	ibres_region_table_cleanup(&domain->regions);
	ibres_eq_unbind(domain->eq);
	domain->fabric->reference_count--;
	free(domain);
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *eq, uint64_t flags)
{
	struct ibres_domain *domain =
		container_of(fid, struct ibres_domain, fid.fid);
	int ret;

	if (flags & ~IBRES_FI_REG_MR)
		return -FI_EBADFLAGS;
	ibres_domain_lock(domain);
	ret = ibres_eq_bind(&domain->eq, eq);
	if (!ret)
		domain->async_registration = flags & IBRES_FI_REG_MR;
	ibres_domain_unlock(domain);
	return ret;
}

IBRES_DEFINE_STATIC_OPS(struct fi_ops, domain_fid_ops) = {{
	.close = domain_close,
	.bind = domain_bind,
	.control = ibres_mr_control_domain,
}};

IBRES_DEFINE_STATIC_OPS(struct fi_ops_domain, domain_ops) = {{
	.av_open = ibres_av_open,
	.cq_open = ibres_cq_open,
	.endpoint = ibres_ep_open,
	.cntr_open = ibres_cntr_open,
	.poll_open = ibres_poll_open,
	.stx_ctx = ibres_stx_open,
	.srx_ctx = ibres_srx_open,
	.query_atomic = ibres_query_atomic,
	.query_collective = ibres_query_collective,
}};

static void apply_mr_mode(struct ibres_domain *domain, int mode)
{
	if ((mode & ~FI_MR_LOCAL) == IBRES_FI_MR_BASIC)
		mode = FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
	domain->chooses_keys = mode & FI_MR_PROV_KEY;
	domain->uses_virtual_addresses = mode & FI_MR_VIRT_ADDR;
	if (domain->caps & FI_HMEM)
		domain->hmem_mode = mode & FI_MR_HMEM ? IBRES_HMEM_BY_DESC :
							IBRES_HMEM_BY_QUERY;
}

int ibres_domain_open(struct fid_fabric *fabric_fid, struct fi_info *info,
		      struct fid_domain **fid, void *context)
{
	struct ibres_fabric *fabric =
		container_of(fabric_fid, struct ibres_fabric, fid);
	const struct fi_domain_attr *attr = info ? info->domain_attr : NULL;
	struct ibres_domain *domain;
	int ret;

	if (!attr || ibres_check_info(fabric, info))
		return -FI_EINVAL;
	domain = aligned_alloc(alignof(struct ibres_domain), sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	memset(domain, 0, sizeof(*domain));
	ret = ibres_settings_read(&domain->settings);
	if (!ret)
		ret = ibres_settings_apply_domain_name(&domain->settings,
						       attr->name);
	if (!ret && info->caps & FI_HMEM &&
	    !ibres_hmem_is_available(&domain->settings))
		ret = -FI_EINVAL;
	if (!ret)
		ret = ibres_progress_open(&domain->progress,
					  &domain->settings.tuning,
					  attr->threading == FI_THREAD_DOMAIN);
	if (ret) {
		free(domain);
		return ret;
	}
	if (attr->auth_key && attr->auth_key_size)
		domain->settings.job_secret = domain->auth_secret =
			ibres_job_secret(attr->auth_key, attr->auth_key_size);
	domain->progress.is_control_serialized =
		attr->control_progress == IBRES_FI_PROGRESS_CONTROL_UNIFIED ||
		attr->data_progress == IBRES_FI_PROGRESS_CONTROL_UNIFIED;
	domain->caps = ibres_complete_caps(info->caps);
	apply_mr_mode(domain, attr->mr_mode);
	domain->addr_format = info->addr_format;
	domain->tclass = attr->tclass;
	ibres_region_table_init(&domain->regions,
				!domain->progress.is_serialized);
	domain->fabric = fabric;
	domain->fabric->reference_count++;
	domain->fid =
		(struct fid_domain){{FI_CLASS_DOMAIN, context, domain_fid_ops},
				    domain_ops,
				    ibres_mr_ops};
	ibres_complete_fid(domain->fid_words);
	*fid = &domain->fid;
	return 0;
}
