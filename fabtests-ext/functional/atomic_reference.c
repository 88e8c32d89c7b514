/*
 * Every element is widened to one integer or one complex type. The samples are
 * such that floating-point results are exact from float upwards.
 */
#include "atomic_reference.h"

#include <complex.h>
#include <math.h>
#include <rdma/fi_atomic.h>
#include <string.h>

typedef unsigned __int128 bits;

enum kind {
	SIGNED,
	UNSIGNED,
	REAL,
	COMPLEX
};

static const struct {
	enum kind kind;
	size_t size;
	int mantissa_bits; /* of the formats that C lacks */
	unsigned overflow; /* their encoding after the largest finite one */
} types[DATATYPES] = {
	[FI_INT8] = {SIGNED, 1},
	[FI_UINT8] = {UNSIGNED, 1},
	[FI_INT16] = {SIGNED, 2},
	[FI_UINT16] = {UNSIGNED, 2},
	[FI_INT32] = {SIGNED, 4},
	[FI_UINT32] = {UNSIGNED, 4},
	[FI_INT64] = {SIGNED, 8},
	[FI_UINT64] = {UNSIGNED, 8},
	[FI_INT128] = {SIGNED, 16},
	[FI_UINT128] = {UNSIGNED, 16},
	[DATATYPE_FLOAT16] = {REAL, 2, 10, 0x7c00},
	[DATATYPE_BFLOAT16] = {REAL, 2, 7, 0x7f80},
	[DATATYPE_FLOAT8_E4M3] = {REAL, 1, 3, 0x7f},
	[DATATYPE_FLOAT8_E5M2] = {REAL, 1, 2, 0x7c},
	[FI_FLOAT] = {REAL, sizeof(float)},
	[FI_DOUBLE] = {REAL, sizeof(double)},
	[FI_LONG_DOUBLE] = {REAL, sizeof(long double)},
	[FI_FLOAT_COMPLEX] = {COMPLEX, sizeof(float complex)},
	[FI_DOUBLE_COMPLEX] = {COMPLEX, sizeof(double complex)},
	[FI_LONG_DOUBLE_COMPLEX] = {COMPLEX, sizeof(long double complex)},
};

/* The member that does not apply is 0. */
struct value {
	bits integer;
	long double complex number;
};

size_t reference_size(enum fi_datatype datatype)
{
	return types[datatype].size;
}

bool reference_valid(uint64_t family, enum fi_datatype datatype, enum fi_op op)
{
	bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR ||
		       op == FI_MSWAP;
	bool ordered = op == FI_MIN || op == FI_MAX ||
		       (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);

	if (datatype >= DATATYPES || op >= OP_COUNT ||
	    (op >= FI_CSWAP && op <= FI_MSWAP) !=
		    (family == FI_COMPARE_ATOMIC) ||
	    (op == FI_ATOMIC_READ && !family))
		return false;
	return !(bitwise && types[datatype].kind >= REAL) &&
	       !(ordered && types[datatype].kind == COMPLEX);
}

#define FLOATING_TYPES(X)                                                      \
	X(FI_FLOAT, float)                                                     \
	X(FI_DOUBLE, double)                                                   \
	X(FI_LONG_DOUBLE, long double)                                         \
	X(FI_FLOAT_COMPLEX, float complex)                                     \
	X(FI_DOUBLE_COMPLEX, double complex)                                   \
	X(FI_LONG_DOUBLE_COMPLEX, long double complex)

#define LOAD(name, type)                                                       \
	case name:                                                             \
		return (struct value){.number = *(const type *) element};
#define STORE(name, type)                                                      \
	case name:                                                             \
		*(type *) element = (type) value.number;                       \
		return;

/* Treats every encoding, without its sign bit, as a finite number. */
static long double decode_magnitude(enum fi_datatype datatype, unsigned encoded)
{
	int mantissa_bits = types[datatype].mantissa_bits;
	int bias = (1 << (8 * types[datatype].size - mantissa_bits - 2)) - 1;
	int exponent = encoded >> mantissa_bits;
	unsigned mantissa = encoded % (1U << mantissa_bits);

	return ldexpl(exponent ? mantissa + (1U << mantissa_bits) : mantissa,
		      (exponent ? exponent : 1) - bias - mantissa_bits);
}

static long double load_minifloat(enum fi_datatype datatype,
				  const void *element)
{
	unsigned sign = 1U << (8 * types[datatype].size - 1), encoded = 0;

	memcpy(&encoded, element, types[datatype].size);
	return (encoded & sign ? -1 : 1) *
	       decode_magnitude(datatype, encoded & ~sign);
}

/* Finds the nearest encoding by bisection; a tie goes to the even one. */
static void store_minifloat(enum fi_datatype datatype, void *element,
			    long double number)
{
	unsigned low = 0, high = types[datatype].overflow;

	while (low < high) {
		unsigned middle = (low + high) / 2;
		long double boundary =
			(decode_magnitude(datatype, middle) +
			 decode_magnitude(datatype, middle + 1)) /
			2;

		if (fabsl(number) < boundary ||
		    (fabsl(number) == boundary && middle % 2 == 0))
			high = middle;
		else
			low = middle + 1;
	}
	low |= (unsigned) (number < 0) << (8 * types[datatype].size - 1);
	memcpy(element, &low, types[datatype].size);
}

/* Integers are little-endian, and keep their order when loaded. */
static struct value load(enum fi_datatype datatype, const void *element)
{
	size_t size = types[datatype].size;
	struct value value = {};

	if (types[datatype].mantissa_bits)
		return (struct value){
			.number = load_minifloat(datatype, element)};
	switch (datatype) {
		FLOATING_TYPES(LOAD)
	default:
		if (types[datatype].kind == SIGNED &&
		    ((const int8_t *) element)[size - 1] < 0)
			value.integer = ~(bits) 0;
		memcpy(&value.integer, element, size);
		return value;
	}
}

static void store(enum fi_datatype datatype, void *element, struct value value)
{
	switch (datatype) {
		FLOATING_TYPES(STORE)
	default:
		if (types[datatype].mantissa_bits)
			store_minifloat(datatype, element,
					creall(value.number));
		else
			memcpy(element, &value.integer, types[datatype].size);
	}
}

void reference_sample(enum fi_datatype datatype, size_t index, void *element)
{
	bits top = (bits) 1 << (8 * types[datatype].size - 1) % 128;
	const struct value samples[SAMPLES] = {
		{0, 0},
		{1, 1},
		{~(bits) 0, -1 + 2 * I},
		{top, 0.5 * I},
		{top - 1, -1 - 2 * I},
		{0x5a, 90.25},
	};

	store(datatype, element, samples[index % SAMPLES]);
}

static bool is_equal(struct value a, struct value b)
{
	return a.integer == b.integer && a.number == b.number;
}

static bool is_less(enum kind kind, struct value a, struct value b)
{
	if (kind == SIGNED)
		return (__int128) a.integer < (__int128) b.integer;
	return a.integer < b.integer || creall(a.number) < creall(b.number);
}

static bool is_nonzero(struct value value)
{
	return !is_equal(value, (struct value){});
}

static struct value make_boolean(bool value)
{
	return (struct value){value, value};
}

static struct value combine(enum kind kind, enum fi_op op, struct value old,
			    struct value new, struct value compare)
{
	switch ((int) op) {
	case OP_DIFF:
		return (struct value){old.integer - new.integer,
				      old.number - new.number};
	case FI_MIN:
		return is_less(kind, new, old) ? new : old;
	case FI_MAX:
		return is_less(kind, old, new) ? new : old;
	case FI_SUM:
		return (struct value){old.integer + new.integer,
				      old.number + new.number};
	case FI_PROD:
		return (struct value){old.integer * new.integer,
				      old.number * new.number};
	case FI_LOR:
		return make_boolean(is_nonzero(old) || is_nonzero(new));
	case FI_LAND:
		return make_boolean(is_nonzero(old) && is_nonzero(new));
	case FI_LXOR:
		return make_boolean(is_nonzero(old) != is_nonzero(new));
	case FI_BOR:
		return (struct value){.integer = old.integer | new.integer};
	case FI_BAND:
		return (struct value){.integer = old.integer & new.integer};
	case FI_BXOR:
		return (struct value){.integer = old.integer ^ new.integer};
	case FI_ATOMIC_WRITE:
		return new;
	case FI_CSWAP:
		return is_equal(compare, old) ? new : old;
	case FI_CSWAP_NE:
		return is_equal(compare, old) ? old : new;
	case FI_CSWAP_LE:
		return is_less(kind, old, compare) ? old : new;
	case FI_CSWAP_LT:
		return is_less(kind, compare, old) ? new : old;
	case FI_CSWAP_GE:
		return is_less(kind, compare, old) ? old : new;
	case FI_CSWAP_GT:
		return is_less(kind, old, compare) ? new : old;
	case FI_MSWAP:
		return (struct value){.integer =
					      (new.integer & compare.integer) |
					      (old.integer & ~compare.integer)};
	default:
		return old;
	}
}

void reference_apply(enum fi_datatype datatype, enum fi_op op, void *target,
		     const void *operand, const void *compare)
{
	store(datatype, target,
	      combine(types[datatype].kind, op, load(datatype, target),
		      load(datatype, operand), load(datatype, compare)));
}

bool reference_equal(enum fi_datatype datatype, const void *a, const void *b)
{
	return is_equal(load(datatype, a), load(datatype, b));
}
