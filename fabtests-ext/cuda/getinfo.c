/*
 * With IBRES_TEST_CUDA_ALL_MEMORY, the preloaded driver makes any program ask
 * for FI_HMEM without FI_MR_HMEM. The provider then asks about each buffer, is
 * told that it is on the device, and faults if it accesses it directly.
 */
#include "driver.h"
#include <dlfcn.h>
#include <rdma/fabric.h>

int fi_getinfo(uint32_t version, const char *node, const char *service,
	       uint64_t flags, const struct fi_info *hints,
	       struct fi_info **info)
{
	void *library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD);
	typeof(fi_getinfo) *get_info = dlsym(library, "fi_getinfo");
	struct fi_info copy;
	int ret;

	if (!hints || !hints->caps || !cuda_is_all_memory_on_device())
		return get_info(version, node, service, flags, hints, info);
	copy = *hints;
	copy.caps |= FI_HMEM;
	ret = get_info(version, node, service, flags, &copy, info);
	/* Every rank then prefers its first adapter. */
	if (!ret) {
		((typeof(fi_freeinfo) *) dlsym(library, "fi_freeinfo"))(
			(*info)->next);
		(*info)->next = NULL;
	}
	return ret;
}
