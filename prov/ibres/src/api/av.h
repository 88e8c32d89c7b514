/*
 * Address vectors. With FI_AV_MAP as with FI_AV_TABLE, an fi_addr_t is an
 * index. The domain's lock covers all but the table, which has its own mutex.
 */
#ifndef IBRES_AV_H
#define IBRES_AV_H

#include "av_table.h"
#include "provider.h"

struct ibres_av {
	struct fid_av fid;
	struct ibres_domain *domain;
	struct ibres_av_table table;
	LIST_HEAD(, ibres_ep) endpoints;
	atomic_uint sets;
	struct ibres_eq *eq;
	uint64_t flags;
	fi_addr_t *map; /* the map_addr of a named AV */

	/* By index. table.mutex covers them. */
	fi_addr_t *user_ids;
	size_t user_id_capacity;
};

int ibres_av_open(struct fid_domain *domain, struct fi_av_attr *attr,
		  struct fid_av **fid, void *context);

/* av_user_id.c. The first two need the domain's lock. */

int ibres_av_set_user_id(struct ibres_av *av, fi_addr_t index, fi_addr_t id);
void ibres_av_clear_user_id(struct ibres_av *av, fi_addr_t index);

/* What completions report as the source for an index. */
fi_addr_t ibres_av_get_source_addr(struct ibres_av *av, fi_addr_t index);

#endif
