#include "coll/reduce.h"

#include <complex.h>
#include <criterion/criterion.h>
#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#define MAX_ELEMENT_SIZE 32
#define COUNT 67 /* vectors of any width, and a remainder */
#define ROUNDS 20000

#define TYPES(X)                                                               \
	X(FI_INT8, int8_t)                                                     \
	X(FI_UINT8, uint8_t)                                                   \
	X(FI_INT16, int16_t)                                                   \
	X(FI_UINT16, uint16_t)                                                 \
	X(FI_INT32, int32_t)                                                   \
	X(FI_UINT32, uint32_t)                                                 \
	X(FI_INT64, int64_t)                                                   \
	X(FI_UINT64, uint64_t)                                                 \
	X(FI_INT128, __int128_t)                                               \
	X(FI_UINT128, __uint128_t)                                             \
	X(FI_FLOAT, float)                                                     \
	X(FI_DOUBLE, double)                                                   \
	X(FI_LONG_DOUBLE, long double)                                         \
	X(FI_FLOAT_COMPLEX, float complex)                                     \
	X(FI_DOUBLE_COMPLEX, double complex)                                   \
	X(FI_LONG_DOUBLE_COMPLEX, long double complex)

static void store_value(enum fi_datatype datatype, void *to, int value)
{
#define STORE(name, type)                                                      \
	if (datatype == (name))                                                \
		memcpy(to, &(type){value}, sizeof(type));
	TYPES(STORE)
}

static bool has_value(enum fi_datatype datatype, const void *at, int value)
{
#define HAS_VALUE(name, type)                                                  \
	if (datatype == (name)) {                                              \
		type actual;                                                   \
		memcpy(&actual, at, sizeof(actual));                           \
		return actual == (type) value;                                 \
	}
	TYPES(HAS_VALUE)
	return false;
}

static const struct example {
	enum fi_op op;
	int target, operand, compare, result;
} examples[] = {
	{FI_MIN, 6, 3, 0, 3},	      {FI_MIN, 3, 6, 0, 3},
	{FI_MAX, 6, 3, 0, 6},	      {FI_MAX, 3, 6, 0, 6},
	{FI_SUM, 6, 3, 0, 9},	      {FI_PROD, 6, 3, 0, 18},
	{IBRES_DIFF, 9, 3, 0, 6},     {FI_LOR, 0, 3, 0, 1},
	{FI_LOR, 0, 0, 0, 0},	      {FI_LAND, 4, 3, 0, 1},
	{FI_LAND, 4, 0, 0, 0},	      {FI_LXOR, 4, 3, 0, 0},
	{FI_LXOR, 4, 0, 0, 1},	      {FI_BOR, 6, 3, 0, 7},
	{FI_BAND, 6, 3, 0, 2},	      {FI_BXOR, 6, 3, 0, 5},
	{FI_ATOMIC_READ, 6, 3, 0, 6}, {FI_ATOMIC_WRITE, 6, 3, 0, 3},
	{FI_MSWAP, 12, 3, 6, 10},     {FI_CSWAP, 6, 3, 6, 3},
	{FI_CSWAP, 6, 3, 5, 6},	      {FI_CSWAP_NE, 6, 3, 6, 6},
	{FI_CSWAP_NE, 6, 3, 5, 3},    {FI_CSWAP_LE, 6, 3, 6, 3},
	{FI_CSWAP_LE, 6, 3, 7, 6},    {FI_CSWAP_LT, 6, 3, 6, 6},
	{FI_CSWAP_LT, 6, 3, 5, 3},    {FI_CSWAP_GE, 6, 3, 6, 3},
	{FI_CSWAP_GE, 6, 3, 5, 6},    {FI_CSWAP_GT, 6, 3, 6, 6},
	{FI_CSWAP_GT, 6, 3, 7, 3},
};

static void check_example(const struct example *e, enum fi_datatype datatype,
			  size_t misalignment)
{
	alignas(64) char memory[5][COUNT * MAX_ELEMENT_SIZE + MAX_ELEMENT_SIZE];
	char *target = memory[0] + misalignment,
	     *reduced = memory[1] + misalignment;
	char *operand = memory[2] + 1, *compare = memory[3] + 1;
	char *previous = memory[4] + 1;
	size_t size = ibres_datatype_size(datatype), end = COUNT * size;
	bool compares = e->op >= FI_CSWAP && e->op <= FI_MSWAP,
	     is_correct = true;

	for (size_t at = 0; at < end; at += size) {
		store_value(datatype, target + at, e->target);
		store_value(datatype, reduced + at, e->target);
		store_value(datatype, operand + at, e->operand);
		store_value(datatype, compare + at, e->compare);
	}
	target[end] = reduced[end] = previous[end] = 'x';
	ibres_apply_atomically(e->op, datatype, target, operand,
			       compares ? compare : NULL, previous, COUNT);
	if (!compares)
		ibres_reduce(e->op, datatype, reduced, operand, COUNT);

	for (size_t at = 0; at < end; at += size)
		is_correct &= has_value(datatype, target + at, e->result) &&
			      has_value(datatype, previous + at, e->target) &&
			      (compares ||
			       has_value(datatype, reduced + at, e->result));
	cr_assert(is_correct && target[end] == 'x' && reduced[end] == 'x' &&
			  previous[end] == 'x',
		  "op %d, datatype %d, misalignment %zu", e->op, datatype,
		  misalignment);
}

Test(reduce, every_valid_pair_matches_fi_atomic)
{
	for (size_t i = 0; i < sizeof(examples) / sizeof(*examples); i++)
		for (int datatype = 0; datatype <= FI_UINT128; datatype++)
			if (ibres_op_is_valid(examples[i].op, datatype)) {
				check_example(&examples[i], datatype, 0);
				check_example(&examples[i], datatype, 3);
			}
}

Test(reduce, validity_follows_the_kind_of_number)
{
	int valid = 0;

	for (int op = -1; op <= FI_NOOP; op++)
		for (int datatype = -1; datatype <= FI_VOID; datatype++)
			valid += ibres_op_is_valid(op, datatype);
	cr_assert_eq(valid, 10 * 20 + 7 * 16 + 3 * 10);
	cr_assert_not(ibres_op_is_valid(FI_BOR, FI_DOUBLE));
	cr_assert_not(ibres_op_is_valid(FI_MIN, FI_FLOAT_COMPLEX));
	cr_assert_eq(ibres_datatype_size(FI_VOID), 0);
}

Test(reduce, signs_wrapping_and_imaginary_parts_count)
{
	int8_t least = 1;
	int64_t sum = INT64_MAX;
	uint16_t product = UINT16_MAX;
	double complex turned = I;

	ibres_reduce(FI_MIN, FI_INT8, &least, &(int8_t){-1}, 1);
	ibres_reduce(FI_SUM, FI_INT64, &sum, &(int64_t){1}, 1);
	ibres_reduce(FI_PROD, FI_UINT16, &product, &(uint16_t){UINT16_MAX}, 1);
	ibres_reduce(FI_PROD, FI_DOUBLE_COMPLEX, &turned, &(double complex){I},
		     1);
	cr_assert(least == -1 && sum == INT64_MIN && product == 1);
	cr_assert(turned == -1);
}

/* Compares every operand with a seeded sample, against the compiler's type. */
#define CHECK_AGAINST(type, datatype, op, operator)                            \
	for (uint32_t i = 0; i < 4 << 16; i++) {                               \
		union {                                                        \
			uint16_t bits;                                         \
			type value;                                            \
		} target = {i}, operand = {(i * 2654435761U) >> 16}, expected; \
                                                                               \
		expected.value =                                               \
			(type) ((double) target.value operator(double)         \
					operand.value);                        \
		ibres_reduce(op, datatype, &target, &operand, 1);              \
		if (target.bits != expected.bits &&                            \
		    !(isnan((double) target.value) &&                          \
		      isnan((double) expected.value)))                         \
			cr_assert_fail("op %d, sample %u: %#x, expected %#x",  \
				       op, i, target.bits, expected.bits);     \
	}

Test(reduce, sixteen_bit_floats_round_like_the_compiler)
{
#if defined(__FLT16_MAX__) && defined(__BFLT16_MAX__)
	CHECK_AGAINST(_Float16, IBRES_FLOAT16, FI_SUM, +)
	CHECK_AGAINST(_Float16, IBRES_FLOAT16, FI_PROD, *)
	CHECK_AGAINST(__bf16, IBRES_BFLOAT16, IBRES_DIFF, -)
	CHECK_AGAINST(__bf16, IBRES_BFLOAT16, FI_PROD, *)
#else
	cr_skip_test("the compiler lacks _Float16 or __bf16");
#endif
}

Test(reduce, eight_bit_floats_follow_the_ocp_formats)
{
	static const struct {
		enum fi_datatype datatype;
		enum fi_op op;
		uint8_t target, operand, expected;
	} cases[] = {
		{IBRES_FLOAT8_E4M3, FI_SUM, 0x38, 0x40, 0x44},	/* 1 + 2 */
		{IBRES_FLOAT8_E4M3, FI_SUM, 0x76, 0x76, 0x7e},	/* 224 + 224 */
		{IBRES_FLOAT8_E4M3, FI_SUM, 0x7e, 0x7e, 0x7f},	/* NaN */
		{IBRES_FLOAT8_E4M3, FI_SUM, 0x07, 0x01, 0x08},	/* subnormals */
		{IBRES_FLOAT8_E4M3, FI_MIN, 0x38, 0xc0, 0xc0},	/* -2 */
		{IBRES_FLOAT8_E5M2, FI_PROD, 0x40, 0x42, 0x46}, /* 2 * 3 */
		{IBRES_FLOAT8_E5M2, FI_SUM, 0x48, 0x3c,
		 0x48}, /* 8 + 1: a tie */
		{IBRES_FLOAT8_E5M2, FI_SUM, 0x7b, 0x7b, 0x7c}, /* infinity */
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		uint8_t target = cases[i].target;

		ibres_apply_atomically(cases[i].op, cases[i].datatype, &target,
				       &cases[i].operand, NULL, NULL, 1);
		cr_assert_eq(target, cases[i].expected, "case %zu", i);
	}
}

Test(reduce, writing_a_small_float_preserves_every_bit)
{
	for (int datatype = IBRES_FLOAT16; datatype < IBRES_DATATYPE_COUNT;
	     datatype++) {
		size_t size = ibres_datatype_size(datatype);

		for (uint32_t bits = 0; bits < 1U << 8 * size; bits++) {
			uint32_t target = 0;

			ibres_apply_atomically(FI_ATOMIC_WRITE, datatype,
					       &target, &bits, NULL, NULL, 1);
			if (target != bits)
				cr_assert_fail("datatype %d: %#x became %#x",
					       datatype, bits, target);
		}
	}
}

Test(reduce, reading_does_not_write)
{
	char *page =
		mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char previous[MAX_ELEMENT_SIZE];

	for (int datatype = 0; datatype <= FI_UINT128; datatype++)
		for (int misalignment = 0; misalignment < 2; misalignment++) {
			store_value(datatype, previous, 1);
			ibres_apply_atomically(FI_ATOMIC_READ, datatype,
					       page + misalignment, NULL, NULL,
					       previous, 1);
			cr_assert(has_value(datatype, previous, 0));
		}
	munmap(page, 4096);
}

static struct {
	alignas(64) char lines[128];
	uint32_t word;
	__uint128_t pair;
} contended;

static void *add_ones(void *natively)
{
	for (int i = 0; i < ROUNDS; i++) {
		ibres_apply_atomically(FI_SUM, FI_UINT64, contended.lines + 61,
				       &(uint64_t){1}, NULL, NULL, 1);
		if (natively) {
			__atomic_add_fetch(&contended.word, 1,
					   __ATOMIC_RELAXED);
			__atomic_add_fetch(&contended.pair, 1,
					   __ATOMIC_RELAXED);
			continue;
		}
		ibres_apply_atomically(FI_SUM, FI_UINT32, &contended.word,
				       &(uint32_t){1}, NULL, NULL, 1);
		ibres_apply_atomically(FI_SUM, FI_UINT128, &contended.pair,
				       &(__uint128_t){1}, NULL, NULL, 1);
	}
	return NULL;
}

Test(reduce, no_update_is_lost_to_another_thread)
{
	pthread_t other;

	cr_assert_eq(pthread_create(&other, NULL, add_ones, &contended), 0);
	add_ones(NULL);
	pthread_join(other, NULL);
	cr_assert(contended.word == 2 * ROUNDS && contended.pair == 2 * ROUNDS);
	cr_assert(has_value(FI_UINT64, contended.lines + 61, 2 * ROUNDS));
}
