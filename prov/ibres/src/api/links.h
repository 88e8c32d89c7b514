/* The open links of one endpoint, and its address on them. */
#ifndef IBRES_LINKS_H
#define IBRES_LINKS_H

#include "settings.h"

struct ibres_links {
	struct ibres_identity self;
	struct ibres_rail *rails[IBRES_MAX_RAILS]; /* best first */
	int rail_count;
	struct ibres_shm *shm;
	struct ibres_tuning tuning; /* the settings', adjusted to the devices */
};

/* Listens at source's IP address and port. Reports any failure. */
int ibres_links_open(struct ibres_links *links,
		     const struct ibres_settings *settings,
		     const struct ibres_addr *source);
void ibres_links_close(struct ibres_links *links);

/* In topology.c. It may read files, and it reports its own errors. */
int ibres_discover_locality(const struct ibres_settings *settings,
			    const struct ibres_links *links,
			    struct ibres_locality *locality);

#endif
