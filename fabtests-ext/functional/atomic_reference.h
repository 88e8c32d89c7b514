/* Atomic operations as fi_atomic(3) defines them, one element at a time. */
#ifndef FUNCTIONAL_ATOMIC_REFERENCE_H
#define FUNCTIONAL_ATOMIC_REFERENCE_H

#include <rdma/fi_domain.h>

/* libfabric 2's additions, which 1.17's headers lack. */
enum {
	DATATYPE_FLOAT16 = 16,
	DATATYPE_BFLOAT16,
	DATATYPE_FLOAT8_E4M3,
	DATATYPE_FLOAT8_E5M2,
};
#define DATATYPES 20
#define OP_DIFF 19
#define OP_COUNT 20

#define SAMPLES 6

size_t reference_size(enum fi_datatype datatype);

/* The family is 0, FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC. */
bool reference_valid(uint64_t family, enum fi_datatype datatype, enum fi_op op);

/* Stores one of the sample values, leaving any padding as it was. */
void reference_sample(enum fi_datatype datatype, size_t index, void *element);

void reference_apply(enum fi_datatype datatype, enum fi_op op, void *target,
		     const void *operand, const void *compare);

bool reference_equal(enum fi_datatype datatype, const void *a, const void *b);

#endif
