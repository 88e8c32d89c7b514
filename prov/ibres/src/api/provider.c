/* The entry point, and the fabric. */
#include "provider.h"
#include "base/log.h"
#include "stats_file.h"
#include <dlfcn.h>

static int fabric_close(struct fid *fid)
{
	struct ibres_fabric *fabric =
		container_of(fid, struct ibres_fabric, fid.fid);

	if (fabric->reference_count)
		return -FI_EBUSY;
	free(fabric);
	return 0;
}

IBRES_DEFINE_STATIC_OPS(struct fi_ops, fabric_fid_ops) = {{
	.close = fabric_close,
}};

IBRES_DEFINE_STATIC_OPS(struct fi_ops_fabric, fabric_ops) = {{
	.domain = ibres_domain_open,
	.eq_open = ibres_eq_open,
	.trywait = ibres_trywait,
}};

/* libfabric calls dlclose() at exit, while other threads may run our code. */
static void prevent_unload(void)
{
	Dl_info library;

	if (dladdr(ibres_nosys_ops, &library))
		dlopen(library.dli_fname,
		       RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

static int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid,
		       void *context)
{
	struct ibres_fabric *fabric;

	if (attr->name && strcmp(attr->name, IBRES_NAME) != 0)
		return -FI_ENODATA;
	fabric = calloc(1, sizeof(*fabric));
	if (!fabric)
		return -FI_ENOMEM;
	prevent_unload();
	fabric->fid.fid =
		(struct fid){FI_CLASS_FABRIC, context, fabric_fid_ops};
	fabric->fid.ops = fabric_ops;
	*fid = &fabric->fid;
	return 0;
}

/* Other threads may still be in our calls, so this frees nothing. */
static void provider_cleanup(void)
{
	ibres_progress_unload();
	ibres_stats_files_flush();
}

static struct fi_provider ibres_provider = {
	.version = IBRES_PROVIDER_VERSION,
	.name = IBRES_NAME,
	.getinfo = ibres_getinfo,
	.fabric = fabric_open,
	.cleanup = provider_cleanup,
};

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void);

struct fi_provider *fi_prov_ini(void)
{
	/*
	 * libfabric hides a provider from callers of a later API version. This
	 * one uses only what the oldest headers define, and rejects unknown
	 * flags.
	 */
	ibres_provider.fi_version = fi_version();
	ibres_logger =
		(struct ibres_logger){&ibres_provider, fi_log_enabled, fi_log};
	ibres_settings_define(&ibres_provider);
	return &ibres_provider;
}
