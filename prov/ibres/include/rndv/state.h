/* The rendezvous protocol's members of struct ibres_worker and ibres_peer. */
#ifndef IBRES_RNDV_STATE_H
#define IBRES_RNDV_STATE_H

#include "base/hash_table.h"

struct ibres_rndv_state {
	struct ibres_hash_table sources, sinks; /* by ID */
	uint64_t last_id; /* IDs start at 1 and are never reused */
};

struct ibres_rndv_peer {
	LIST_HEAD(, ibres_rndv_sink) sinks;
};

#endif
