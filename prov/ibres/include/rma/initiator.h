/*
 * Posting RMA and atomic operations. Each completes once the target has applied
 * it. The worker's lock covers posting.
 */
#ifndef IBRES_RMA_INITIATOR_H
#define IBRES_RMA_INITIATOR_H

#include "core/frame.h"
#include "core/peer.h"
#include <rdma/fi_domain.h>

/* The maximum length of one atomic operation at the target. */
#define IBRES_MAX_ATOMIC_SIZE (16 << 10)

enum ibres_rma_opcode {
	IBRES_RMA_WRITE,
	IBRES_RMA_READ,
	IBRES_RMA_ATOMIC, /* an atomic that fetches nothing */
	IBRES_RMA_FETCH_ATOMIC,
};

/* The entry counts of the arrays in struct ibres_rma_op. */
struct ibres_rma_list_counts {
	size_t sources, results, segments;
};

/* The caller fills it in. Each array's total length must suit the opcode. */
struct ibres_rma_op {
	enum ibres_rma_opcode opcode;
	uint8_t op, datatype;
	uint64_t flags, data;
	void *context;
	size_t length;	      /* at the target */
	size_t source_length; /* an atomic's operands, then compare values */
	struct iovec *sources, *results;
	struct ibres_rma_segment *segments;
	struct ibres_rma_list_counts counts;
};

/* Allocates the operation with its arrays. Returns NULL without memory. */
struct ibres_rma_op *ibres_rma_op_allocate(struct ibres_rma_list_counts counts,
					   uint64_t flags);

/* Returns as ibres_post_send(). After an error, the caller must free it. */
int ibres_rma_op_post(struct ibres_peer *peer, struct ibres_rma_op *rma_op);
void ibres_rma_op_free(struct ibres_rma_op *rma_op);

static inline bool ibres_rma_opcode_fetches(enum ibres_rma_opcode opcode)
{
	return opcode == IBRES_RMA_READ || opcode == IBRES_RMA_FETCH_ATOMIC;
}

static inline uint64_t ibres_rma_opcode_get_class(enum ibres_rma_opcode opcode)
{
	return opcode < IBRES_RMA_ATOMIC ? FI_RMA : FI_ATOMIC;
}

/* How many buffers of the operation's length an atomic op reads. */
static inline size_t ibres_count_atomic_operands(enum fi_op op)
{
	if (op == FI_ATOMIC_READ)
		return 0;
	return op >= FI_CSWAP && op <= FI_MSWAP ? 2 : 1;
}

/*
 * Whether it modifies the target's memory. op is ignored unless it is atomic.
 */
static inline bool ibres_rma_opcode_modifies(enum ibres_rma_opcode opcode,
					     enum fi_op op)
{
	return opcode != IBRES_RMA_READ &&
	       (opcode != IBRES_RMA_FETCH_ATOMIC || op != FI_ATOMIC_READ);
}

#endif
