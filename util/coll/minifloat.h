/*
 * Floating-point formats of 8 and 16 bits, for which C has no portable type.
 * Arithmetic in double and one conversion back gives the correctly rounded
 * result. Decoding and then encoding preserves every bit, NaN payloads too.
 */
#ifndef IBRES_COLL_MINIFLOAT_H
#define IBRES_COLL_MINIFLOAT_H

#include <stddef.h>

struct ibres_minifloat {
	int exponent_bits, mantissa_bits;
	/* Without infinity, the only NaN has all bits set, as in OCP's E4M3. */
	bool has_infinity;
};

/* Applies one operation to count elements, which need not be aligned. */
typedef void ibres_kernel(void *restrict target, const void *restrict operand,
			  const void *restrict compare, size_t count);

/* Runs a kernel for doubles over elements of that format. */
void ibres_minifloat_apply(struct ibres_minifloat format, ibres_kernel *kernel,
			   void *target, const void *operand,
			   const void *compare, size_t count);

#endif
