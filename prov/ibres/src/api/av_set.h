/* Ordered sets of an address vector's indices, under the domain's lock. */
#ifndef IBRES_AV_SET_H
#define IBRES_AV_SET_H

#include "av.h"
#include <rdma/fi_collective.h>

struct ibres_av_set {
	struct fid_av_set fid;
	struct ibres_av *av;
	uint64_t key;	    /* a hash of comm_key */
	fi_addr_t *members; /* FI_ADDR_NOTAVAIL where one was removed */
	size_t count, capacity;
	size_t removed_count;
	uint32_t *positions; /* by index: 1 + its position in members, or 0 */
	size_t position_count;
};

int ibres_av_set_open(struct fid_av *av, struct fi_av_set_attr *attr,
		      struct fid_av_set **fid, void *context);

/*
 * Returns NULL unless fid is an AV set of av. The result is compacted: it has
 * no removed members. Call it without the lock.
 */
const struct ibres_av_set *ibres_av_set_get(const struct ibres_av *av,
					    const struct fid_av_set *fid);

#endif
