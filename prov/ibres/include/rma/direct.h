/*
 * Direct operations: short reads and writes under a lease, each posted as RDMA
 * in the call. The worker's lock covers every call that does not say otherwise.
 */
#ifndef IBRES_RMA_DIRECT_H
#define IBRES_RMA_DIRECT_H

#include "core/frame.h"
#include "core/peer.h"

struct ibres_direct_access {
	void *buffer; /* in host memory, of segment.length bytes */
	struct ibres_rma_segment segment;
	uint64_t flags; /* libfabric's */
	void *context;
	bool is_write;
};

/* Whether ibres_direct_post() could succeed. It needs no lock. */
static inline bool ibres_direct_is_possible(const struct ibres_worker *worker,
					    size_t length, uint64_t flags)
{
	return atomic_load_explicit(&worker->rma.lease_count,
				    memory_order_relaxed) &&
	       length && length <= IBRES_MAX_DIRECT_LENGTH &&
	       !(flags & (FI_FENCE | FI_REMOTE_CQ_DATA));
}

/*
 * Returns 0 or IBRES_USE_SLOW_PATH. For about one round trip, while it
 * validates an idle lease, it returns -FI_EAGAIN: poll, and call it again.
 */
int ibres_direct_post(struct ibres_peer *peer,
		      const struct ibres_direct_access *access);

#endif
