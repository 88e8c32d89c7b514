/* One operation: its context, its buffer and its completion. */
#ifndef SUPPORT_OP_H
#define SUPPORT_OP_H

#include <rdma/fi_eq.h>
#include <stdatomic.h>

struct op {
	struct fi_context2 context;
	uint8_t *buf;
	size_t size;
	atomic_bool done;
	struct fi_cq_err_entry result;
	fi_addr_t source;
	struct op *next;
};

/*
 * Operations stay allocated until free_all_ops(), so that a duplicate
 * completion is detected. make_op() fills buf with a fixed byte.
 */
struct op *make_op(size_t size);
struct op *make_pattern_op(size_t size, uint64_t seed);
void free_all_ops(void);

/* Frees the buffer of a completed operation early. */
void op_free_buffer(struct op *op);

/* Stores a completion in its op. Fails if the op has completed before. */
void op_complete(const struct fi_cq_err_entry *result, fi_addr_t source);

/* Fails if make_op()'s buffer or guard bytes changed from offset onwards. */
void op_check_unwritten(const struct op *op, size_t offset);

#endif
