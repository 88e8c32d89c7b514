/* The FI_IBRES_ variables. fi_ibres(7) describes them. */
#ifndef IBRES_SETTINGS_H
#define IBRES_SETTINGS_H

#include "base/tcp_contact.h"
#include "coll/collective.h"
#include "link/udp.h"
#include "link/verbs.h"
#include <net/if.h>

enum ibres_hmem_setting {
	IBRES_HMEM_AUTO, /* offered if a driver loads */
	IBRES_HMEM_ON,
	IBRES_HMEM_OFF,
};

struct ibres_settings {
	unsigned links;
	bool require_verbs;
	bool stats;
	char stats_directory[PATH_MAX];		  /* empty for none */
	char stats_collector[IBRES_CONTACT_SIZE]; /* empty for none */
	char iface[IF_NAMESIZE];		  /* empty: from the routes */
	uint16_t first_port, last_port;
	uint64_t job_secret; /* a hash of the key; 0 for none */
	enum ibres_hmem_setting hmem;
	struct ibres_verbs_options verbs;
	struct ibres_worker_config worker;
	struct ibres_tuning tuning;
	char host_name[256];	 /* empty: gethostname() */
	char topology[PATH_MAX]; /* empty: from Slurm's environment */
	struct ibres_collective_options collectives;
};

struct fi_provider;

/* Call it once libfabric is initialized, and before ibres_settings_read(). */
void ibres_settings_define(struct fi_provider *provider);

/* Returns 0, -FI_ENOMEM, or -FI_EINVAL after reporting an invalid value. */
int ibres_settings_read(struct ibres_settings *settings);

static inline const char *
ibres_settings_iface(const struct ibres_settings *settings)
{
	return settings->iface[0] ? settings->iface : NULL;
}

/* The same for FI_IBRES_JOB_KEY and for an auth_key of the same bytes. */
static inline uint64_t ibres_job_secret(const void *key, size_t size)
{
	return ibres_hash(0, key, size);
}

#endif
