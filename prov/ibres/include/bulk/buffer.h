/* An iovec array registered for RDMA. The worker's lock covers every call. */
#ifndef IBRES_BULK_BUFFER_H
#define IBRES_BULK_BUFFER_H

#include "link/rail.h"
#include "memory/iov.h"

/* One contiguous segment, as sent to the peer that will read or write it. */
struct ibres_rma_iov {
	uint64_t address;
	uint64_t length;
	uint32_t rkeys[IBRES_MAX_STRIPE_RAILS]; /* of the rails in rail_mask */
	uint16_t rail_mask;
} IBRES_PACKED;

/* Returns 0 if the segment has no rkey for that rail. */
static inline uint32_t
ibres_rma_iov_get_rkey(const struct ibres_rma_iov *rma_iov, unsigned rail_index)
{
	unsigned mask = rma_iov->rail_mask;

	/* Each pass clears the lowest bit of the mask. */
	for (int i = 0; i < IBRES_MAX_STRIPE_RAILS; i++, mask &= mask - 1) {
		if ((mask & -mask) == 1U << rail_index)
			return rma_iov->rkeys[i];
	}
	return 0;
}

/* One MR cache for each rail, or NULL for a rail that is not used. */
struct ibres_regcache_set {
	struct ibres_regcache *by_adapter[IBRES_MAX_ADAPTERS];
};

static inline int
ibres_regcache_set_count(const struct ibres_regcache_set *regcaches)
{
	int count = 0;

	for (int i = 0; i < IBRES_MAX_ADAPTERS; i++)
		count += !!regcaches->by_adapter[i];
	return count;
}

/* The first length bytes of iov, which must stay valid until the close. */
struct ibres_buffer {
	const struct iovec *iov; /* NULL unless it is open */
	size_t length, count;
	struct ibres_regcache_set regcaches;
	/* Indexed by iovec entry, then by rail. */
	struct ibres_registration *(*registrations)[IBRES_MAX_ADAPTERS];
};

/*
 * Registers the memory in each of regcaches that accepts it. Returns false,
 * with the buffer closed, if there was at least one and all of them failed.
 */
bool ibres_buffer_open(struct ibres_buffer *buffer,
		       struct ibres_regcache_set regcaches,
		       const struct iovec *iov, size_t length, unsigned access);
void ibres_buffer_close(struct ibres_buffer *buffer);

/*
 * Fills rma_iov with buffer->count entries. They have the rkeys of the first
 * IBRES_MAX_STRIPE_RAILS rails that are in regcaches and have a registration.
 */
void ibres_buffer_describe_rails(const struct ibres_buffer *buffer,
				 const struct ibres_regcache_set *regcaches,
				 struct ibres_rma_iov *rma_iov);

static inline void ibres_buffer_describe(const struct ibres_buffer *buffer,
					 struct ibres_rma_iov *rma_iov)
{
	ibres_buffer_describe_rails(buffer, &buffer->regcaches, rma_iov);
}

static inline size_t
ibres_buffer_get_rma_iov_size(const struct ibres_buffer *buffer)
{
	return buffer->iov ? buffer->count * sizeof(struct ibres_rma_iov) : 0;
}

#endif
