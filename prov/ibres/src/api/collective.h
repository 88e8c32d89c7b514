/* fi_collective(3). */
#ifndef IBRES_API_COLLECTIVE_H
#define IBRES_API_COLLECTIVE_H

#include "ep.h"
#include <rdma/fi_collective.h>

struct ibres_mc_member {
	fi_addr_t address;
	uint32_t rank;
};

/* The application's handle of a group. node.key is its fi_addr_t. */
struct ibres_mc {
	struct fid_mc fid;
	struct ibres_hash_node node;
	struct ibres_ep *ep;
	struct ibres_group *group; /* NULL if we are not a member */
	bool is_joined;
	uint32_t count, rank;
	struct ibres_mc_member members[]; /* sorted by address */
};

/* collective_join.c */

int ibres_ep_join(struct fid_ep *ep, const void *address, uint64_t flags,
		  struct fid_mc **fid, void *context);

/* Returns false if address is not a member's. */
bool ibres_mc_find_rank(const struct ibres_mc *mc, fi_addr_t address,
			uint32_t *rank);

/* collective.c */

extern struct fi_ops_collective *const ibres_collective_ops;
extern struct fi_ibres_ops_collective ibres_collective_extension_ops;

int ibres_query_collective(struct fid_domain *domain,
			   enum fi_collective_op collective,
			   struct fi_collective_attr *attr, uint64_t flags);

#endif
