#include "provider_check.h"

#include <dlfcn.h>
#include <limits.h>
#include <rdma/fabric.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char message[2 * PATH_MAX];

static bool is_provider_listed(void *libfabric)
{
	auto get_info = (typeof(fi_getinfo) *) dlsym(libfabric, "fi_getinfo");
	auto free_info =
		(typeof(fi_freeinfo) *) dlsym(libfabric, "fi_freeinfo");
	struct fi_info *providers;
	bool is_listed = false;

	/* With this flag, the result does not depend on devices or settings. */
	if (!get_info || !free_info ||
	    get_info(FI_VERSION(1, 17), NULL, NULL, FI_PROV_ATTR_ONLY, NULL,
		     &providers))
		return false;
	for (struct fi_info *info = providers; info; info = info->next)
		is_listed |= !strcmp(info->fabric_attr->prov_name, "ibres");
	free_info(providers);
	return is_listed;
}

static bool find_provider_file(const char *directories, char path[PATH_MAX])
{
	while (*(directories += strspn(directories, ":@+"))) {
		int length = strcspn(directories, ":");

		snprintf(path, PATH_MAX, "%.*s/" PROVIDER_FILE, length,
			 directories);
		if (!access(path, F_OK))
			return true;
		directories += length;
	}
	return false;
}

static void describe_load_failure(const char *path)
{
	/* libfabric has already tried to load the user's path. */
	/* NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint) */
	void *library = dlopen(path, RTLD_NOW);

	snprintf(message, sizeof(message),
		 "libfabric cannot load ibres from FI_PROVIDER_PATH: %s",
		 library ? "set FI_LOG_LEVEL=info to see why" : dlerror());
}

const char *check_provider_loads(void)
{
	const char *directories;
	char path[PATH_MAX];
	void *libfabric;

	setenv("FI_PROVIDER", "ibres", 1);
	directories = getenv("FI_PROVIDER_PATH");
	/* Not linked: some of its dependencies install signal handlers. */
	libfabric = dlopen("libfabric.so.1", RTLD_NOW);
	if (!libfabric)
		snprintf(message, sizeof(message), "cannot load libfabric: %s",
			 dlerror());
	else if (is_provider_listed(libfabric))
		return NULL;
	else if (!directories || !find_provider_file(directories, path))
		snprintf(
			message, sizeof(message),
			"libfabric does not find " PROVIDER_FILE
			", and FI_PROVIDER_PATH is %s; set it to %s, or load the ibres module",
			directories && *directories ? directories : "not set",
			PROVIDER_DIRECTORY);
	else
		describe_load_failure(path);
	return message;
}
