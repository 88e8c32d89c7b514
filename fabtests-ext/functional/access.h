/* Registers memory at the receiver, and posts RMA from the sender. */
#ifndef FUNCTIONAL_ACCESS_H
#define FUNCTIONAL_ACCESS_H

#include "support/fixture.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#define ONE_SIDED (FI_RMA | FI_ATOMIC | FI_RMA_EVENT)
#define READ_WRITE (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define MAX_SEGMENTS 256

/* Uses all 8 bytes, and sets the top bit as MPICH's keys do. */
#define KEY 0x8877665544332211

/* The sender is the origin, and the receiver the target. */
void set_up_rma_pair(void);
#define RMA_SUITE(name)                                                        \
	TestSuite(name, .init = set_up_rma_pair, .fini = tear_down_test)

/* A region at the receiver, which the caller closes. */
struct fid_mr *open_region(void *buf, size_t size, uint64_t key,
			   uint64_t access_flags);

/* Registers memory's buffer until the receiver closes. Returns memory. */
struct op *expose_memory(struct op *memory, uint64_t key,
			 uint64_t access_flags);

/*
 * One side of an operation: size bytes in segments with gaps between them. The
 * last segment may be shorter. If segment is 0, the bytes are contiguous.
 */
struct layout {
	size_t size, segment;
};

size_t get_layout_span(struct layout layout);

/* A buffer with the seed's pattern in its segments, and unwritten gaps. */
struct op *make_strided_op(struct layout layout, uint64_t seed);
void op_check_strided(const struct op *op, struct layout layout, uint64_t seed);

/* A zero layout means the whole of the operation's buffer, contiguous. */
struct rma_attr {
	uint64_t key, offset, flags;
	struct layout local, remote;
};

/* Posts from the sender. direction is FI_READ or FI_WRITE. Returns op. */
struct op *post_rma(uint64_t direction, struct op *op, struct rma_attr access);
#define READ(op, ...) post_rma(FI_READ, op, (struct rma_attr) {__VA_ARGS__})
#define WRITE(op, ...) post_rma(FI_WRITE, op, (struct rma_attr) {__VA_ARGS__})

/* Adds op's bytes to the target's. Fetches into result unless it is NULL. */
struct op *post_atomic_add(struct op *op, struct op *result,
			   struct rma_attr access);

/* Reads several times, so that a connection and a lease can be set up. */
void warm_up(uint64_t key, uint64_t offset);

#endif
