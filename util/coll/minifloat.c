#include "coll/minifloat.h"

#include <stdint.h>
#include <string.h>

#define BATCH_SIZE 64

#define DOUBLE_MANTISSA_BITS 52
#define DOUBLE_BIAS 1023
#define DOUBLE_INFINITY ((uint64_t) 0x7ff << DOUBLE_MANTISSA_BITS)

union double_bits {
	uint64_t bits;
	double value;
};

static int get_bias(struct ibres_minifloat format)
{
	return (1 << (format.exponent_bits - 1)) - 1;
}

/* The lowest encoding that is not finite. */
static uint32_t get_limit(struct ibres_minifloat format)
{
	return (1U << (format.exponent_bits + format.mantissa_bits)) -
	       (format.has_infinity ? 1U << format.mantissa_bits : 1);
}

static double get_power_of_two(int exponent)
{
	return (union double_bits){(uint64_t) (exponent + DOUBLE_BIAS)
				   << DOUBLE_MANTISSA_BITS}
		.value;
}

static double decode_element(struct ibres_minifloat format, uint32_t encoded)
{
	int width = format.exponent_bits + format.mantissa_bits;
	int bias = get_bias(format);
	uint32_t magnitude = encoded & ((1U << width) - 1);
	union double_bits result = {
		(uint64_t) magnitude
		<< (DOUBLE_MANTISSA_BITS - format.mantissa_bits)};

	if (magnitude >= get_limit(format))
		result.bits |= DOUBLE_INFINITY;
	else if (magnitude >> format.mantissa_bits)
		result.bits += (uint64_t) (DOUBLE_BIAS - bias)
			       << DOUBLE_MANTISSA_BITS;
	else
		result.value =
			magnitude *
			get_power_of_two(1 - bias - format.mantissa_bits);
	result.bits |= (uint64_t) (encoded >> width) << 63;
	return result.value;
}

/* Rounds to nearest, ties to even. Overflow gives infinity, or else NaN. */
static uint32_t encode_element(struct ibres_minifloat format, double value)
{
	const uint64_t implicit_bit = (uint64_t) 1 << DOUBLE_MANTISSA_BITS;
	uint64_t bits = (union double_bits){.value = value}.bits;
	uint32_t sign = (bits >> 63)
			<< (format.exponent_bits + format.mantissa_bits);
	uint32_t limit = get_limit(format);
	int shift = DOUBLE_MANTISSA_BITS - format.mantissa_bits;
	int exponent = (int) (bits >> DOUBLE_MANTISSA_BITS & 0x7ff) -
		       DOUBLE_BIAS + get_bias(format);
	uint64_t mantissa = bits & (implicit_bit - 1), magnitude;

	if ((bits & DOUBLE_INFINITY) == DOUBLE_INFINITY)
		return sign | limit | mantissa >> shift;
	if (exponent < -format.mantissa_bits)
		return sign;
	if (exponent < 1) {
		shift += 1 - exponent;
		exponent = 1;
	}
	/* The implicit bit and a rounding carry add to the exponent. */
	mantissa |= implicit_bit;
	mantissa += ((uint64_t) 1 << (shift - 1)) - 1 + (mantissa >> shift & 1);
	magnitude = ((uint64_t) (exponent - 1) << format.mantissa_bits) +
		    (mantissa >> shift);
	return sign | (magnitude < limit ? magnitude : limit);
}

static size_t get_element_size(struct ibres_minifloat format)
{
	return (1 + format.exponent_bits + format.mantissa_bits) / 8;
}

static void decode_batch(struct ibres_minifloat format, double *values,
			 const uint8_t *bytes, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		uint16_t encoded = bytes[i];

		if (get_element_size(format) == 2)
			memcpy(&encoded, bytes + 2 * i, 2);
		values[i] = decode_element(format, encoded);
	}
}

static void encode_batch(struct ibres_minifloat format, uint8_t *bytes,
			 const double *values, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		uint16_t encoded = encode_element(format, values[i]);

		if (get_element_size(format) == 2)
			memcpy(bytes + 2 * i, &encoded, 2);
		else
			bytes[i] = encoded;
	}
}

void ibres_minifloat_apply(struct ibres_minifloat format, ibres_kernel *kernel,
			   void *target, const void *operand,
			   const void *compare, size_t count)
{
	double targets[BATCH_SIZE], operands[BATCH_SIZE], compares[BATCH_SIZE];

	for (size_t done = 0; done < count; done += BATCH_SIZE) {
		size_t batch =
			count - done < BATCH_SIZE ? count - done : BATCH_SIZE;
		size_t offset = done * get_element_size(format);

		decode_batch(format, targets, (uint8_t *) target + offset,
			     batch);
		decode_batch(format, operands,
			     (const uint8_t *) operand + offset, batch);
		if (compare != operand)
			decode_batch(format, compares,
				     (const uint8_t *) compare + offset, batch);
		kernel(targets, operands,
		       compare == operand ? operands : compares, batch);
		encode_batch(format, (uint8_t *) target + offset, targets,
			     batch);
	}
}
