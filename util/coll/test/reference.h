/* The reference results of the collectives, computed directly. */
#ifndef IBRES_COLL_REFERENCE_H
#define IBRES_COLL_REFERENCE_H

#include <rdma/fi_domain.h>

/* Vectors are of 32-bit words, and reductions are sums. */
static inline uint32_t reference_input(uint32_t rank, size_t index)
{
	uint64_t mixed = ((uint64_t) rank << 40 ^ index) * 0x9e3779b97f4a7c15;

	return (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9 >> 32;
}

static inline uint32_t reference_sum(uint32_t members, size_t index)
{
	uint32_t sum = 0;

	for (uint32_t rank = 0; rank < members; rank++)
		sum += reference_input(rank, index);
	return sum;
}

struct reference {
	enum fi_collective_op collective;
	uint32_t members, root;
	size_t words; /* in a block */
};

static inline uint32_t reference_output(const struct reference *call,
					uint32_t rank, size_t index)
{
	uint32_t members = call->members;
	size_t words = call->words;

	switch (call->collective) {
	case FI_BROADCAST:
		return reference_input(call->root, index);
	case FI_SCATTER:
		return reference_input(call->root, rank * words + index);
	case FI_GATHER:
	case FI_ALLGATHER:
		return reference_input(index / words, index % words);
	case FI_ALLTOALL:
		return reference_input(index / words,
				       rank * words + index % words);
	case FI_REDUCE_SCATTER:
		return reference_sum(members, rank * words + index);
	default:
		return reference_sum(members, index);
	}
}

#endif
