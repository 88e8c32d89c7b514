/*
 * The arithmetic of fi_atomic(3). It serves both the collectives' reductions
 * and the provider's RMA atomics. Integers wrap. Buffers may be unaligned. All
 * functions are thread-safe.
 */
#ifndef IBRES_COLL_REDUCE_H
#define IBRES_COLL_REDUCE_H

#include <rdma/fi_domain.h>
#include <stddef.h>

/* libfabric 2's additions, which the headers of 1.17 lack. */
static constexpr int IBRES_FLOAT16 = FI_UINT128 + 1;
static constexpr int IBRES_BFLOAT16 = FI_UINT128 + 2;
static constexpr int IBRES_FLOAT8_E4M3 = FI_UINT128 + 3;
static constexpr int IBRES_FLOAT8_E5M2 = FI_UINT128 + 4;
#define IBRES_DATATYPE_COUNT (FI_UINT128 + 5)
#define IBRES_DIFF (FI_MSWAP + 1)
#define IBRES_OP_COUNT (FI_MSWAP + 2)

/* Returns 0 for a value that names no datatype. */
size_t ibres_datatype_size(enum fi_datatype datatype);

/* The functions below take only pairs that this accepts. */
bool ibres_op_is_valid(enum fi_op op, enum fi_datatype datatype);

/* inout[i] = inout[i] op in[i], for an op that takes no compare buffer. */
void ibres_reduce(enum fi_op op, enum fi_datatype datatype, void *inout,
		  const void *in, size_t count);

/*
 * output[i] = left[i] op right[i] over length bytes, for an op up to FI_BXOR.
 * output may be left, and overlaps nothing else. It uses the processor's widest
 * suitable vector instructions.
 */
void ibres_combine(enum fi_op op, enum fi_datatype datatype, void *output,
		   const void *left, const void *right, size_t length);

/*
 * Applies op to each element of target, and saves the old values in previous.
 * operand and compare may be NULL if op does not use them; previous may always
 * be NULL. FI_ATOMIC_READ works on read-only memory.
 *
 * Each element's update is atomic with respect to C's atomics. If it is less
 * aligned than they require, it is atomic only with respect to this function,
 * within the process.
 */
void ibres_apply_atomically(enum fi_op op, enum fi_datatype datatype,
			    void *target, const void *operand,
			    const void *compare, void *previous, size_t count);

#endif
