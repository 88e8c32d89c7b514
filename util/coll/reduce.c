#include "coll/reduce.h"

#include "coll/minifloat.h"
#include <pthread.h>
#include <stdint.h>
#include <string.h>

/* Elements too wide for the processor go through libatomic, by intent. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Watomic-alignment"
#endif

/*
 * Each operation is an expression in t, the target's element, v, the operand's,
 * and c, the compare buffer's. T is the type, and W one in which it wraps.
 */
/* clang-format off */
#define NUMBER_OPS(X, ...)						\
	X(FI_SUM,          (W) t + (W) v,	__VA_ARGS__)		\
	X(IBRES_DIFF,      (W) t - (W) v,	__VA_ARGS__)		\
	X(FI_PROD,         (W) t * (W) v,	__VA_ARGS__)		\
	X(FI_LOR,          t || v,		__VA_ARGS__)		\
	X(FI_LAND,         t && v,		__VA_ARGS__)		\
	X(FI_LXOR,         !t != !v,		__VA_ARGS__)		\
	X(FI_ATOMIC_WRITE, v,			__VA_ARGS__)		\
	X(FI_CSWAP,        c == t ? v : t,	__VA_ARGS__)		\
	X(FI_CSWAP_NE,     c != t ? v : t,	__VA_ARGS__)

#define REAL_OPS(X, ...)						\
	NUMBER_OPS(X, __VA_ARGS__)					\
	X(FI_MIN,          v < t ? v : t,	__VA_ARGS__)		\
	X(FI_MAX,          v > t ? v : t,	__VA_ARGS__)		\
	X(FI_CSWAP_LE,     c <= t ? v : t,	__VA_ARGS__)		\
	X(FI_CSWAP_LT,     c < t ? v : t,	__VA_ARGS__)		\
	X(FI_CSWAP_GE,     c >= t ? v : t,	__VA_ARGS__)		\
	X(FI_CSWAP_GT,     c > t ? v : t,	__VA_ARGS__)

#define INTEGER_OPS(X, ...)						\
	REAL_OPS(X, __VA_ARGS__)					\
	X(FI_BOR,          t | v,		__VA_ARGS__)		\
	X(FI_BAND,         t & v,		__VA_ARGS__)		\
	X(FI_BXOR,         t ^ v,		__VA_ARGS__)		\
	X(FI_MSWAP,        (v & c) | (t & ~c),	__VA_ARGS__)

#define DATATYPES(X)							\
	X(FI_INT8,    INTEGER_OPS, int8_t,      uint32_t)		\
	X(FI_UINT8,   INTEGER_OPS, uint8_t,     uint32_t)		\
	X(FI_INT16,   INTEGER_OPS, int16_t,     uint32_t)		\
	X(FI_UINT16,  INTEGER_OPS, uint16_t,    uint32_t)		\
	X(FI_INT32,   INTEGER_OPS, int32_t,     uint32_t)		\
	X(FI_UINT32,  INTEGER_OPS, uint32_t,    uint32_t)		\
	X(FI_INT64,   INTEGER_OPS, int64_t,     uint64_t)		\
	X(FI_UINT64,  INTEGER_OPS, uint64_t,    uint64_t)		\
	X(FI_INT128,  INTEGER_OPS, __int128_t,  __uint128_t)		\
	X(FI_UINT128, INTEGER_OPS, __uint128_t, __uint128_t)		\
	X(FI_FLOAT,               REAL_OPS,   float,                T)	\
	X(FI_DOUBLE,              REAL_OPS,   double,               T)	\
	X(FI_LONG_DOUBLE,         REAL_OPS,   long double,          T)	\
	X(FI_FLOAT_COMPLEX,       NUMBER_OPS, float _Complex,       T)	\
	X(FI_DOUBLE_COMPLEX,      NUMBER_OPS, double _Complex,      T)	\
	X(FI_LONG_DOUBLE_COMPLEX, NUMBER_OPS, long double _Complex, T)

/* The storage type, and the fields of a struct ibres_minifloat. */
#define MINIFLOATS(X)							\
	X(IBRES_FLOAT16,     REAL_OPS, uint16_t, 5, 10, true)		\
	X(IBRES_BFLOAT16,    REAL_OPS, uint16_t, 8, 7,  true)		\
	X(IBRES_FLOAT8_E4M3, REAL_OPS, uint8_t,  4, 3,  false)		\
	X(IBRES_FLOAT8_E5M2, REAL_OPS, uint8_t,  5, 2,  true)
/* clang-format on */

#define DEFINE_KERNEL(op, expression, datatype, type, wrapping)                \
	static void op##_##datatype(                                           \
		void *restrict target, const void *restrict operand,           \
		const void *restrict compare, size_t count)                    \
	{                                                                      \
		typedef type T __attribute__((aligned(1), may_alias));         \
		typedef wrapping W [[maybe_unused]];                           \
                                                                               \
		for (size_t i = 0; i < count; i++) {                           \
			T t = ((T *) target)[i];                               \
			T v = ((const T *) operand)[i];                        \
			T c = ((const T *) compare)[i];                        \
                                                                               \
			(void) t, (void) c;                                    \
			((T *) target)[i] = (T) (expression);                  \
		}                                                              \
	}
#define DEFINE_KERNELS(datatype, OPS, type, wrapping)                          \
	OPS(DEFINE_KERNEL, datatype, type, wrapping)

DATATYPES(DEFINE_KERNELS)

#define DEFINE_MINIFLOAT_KERNEL(op, expression, datatype, ...)                 \
	static void op##_##datatype(                                           \
		void *restrict target, const void *restrict operand,           \
		const void *restrict compare, size_t count)                    \
	{                                                                      \
		ibres_minifloat_apply((struct ibres_minifloat){__VA_ARGS__},   \
				      op##_FI_DOUBLE, target, operand,         \
				      compare, count);                         \
	}
#define DEFINE_MINIFLOAT_KERNELS(datatype, OPS, type, ...)                     \
	OPS(DEFINE_MINIFLOAT_KERNEL, datatype, __VA_ARGS__)

MINIFLOATS(DEFINE_MINIFLOAT_KERNELS)

/* These loops are bound by memory, so AVX-512 would only lower the clock. */
#ifdef __x86_64__
#define VECTOR_TARGET gnu::target("avx2")
#define HAS_VECTOR_TARGET __builtin_cpu_supports("avx2")
#else
#define VECTOR_TARGET
#define HAS_VECTOR_TARGET true
#endif

/* An element of output may be the same element of left, but no other. */
#ifdef __clang__
#define ASSUME_INDEPENDENT
#else
#define ASSUME_INDEPENDENT _Pragma("GCC ivdep")
#endif

typedef void vector_kernel(void *output, const void *left, const void *right,
			   size_t count);

#define DEFINE_VECTOR_KERNEL(op, expression, datatype, type, wrapping)         \
	[[maybe_unused, VECTOR_TARGET]] static void vector_##op##_##datatype(  \
		void *output, const void *left, const void *right,             \
		size_t count)                                                  \
	{                                                                      \
		typedef type T __attribute__((aligned(1), may_alias));         \
		typedef wrapping W [[maybe_unused]];                           \
                                                                               \
		ASSUME_INDEPENDENT                                             \
		for (size_t i = 0; i < count; i++) {                           \
			T t = ((const T *) left)[i];                           \
			T v = ((const T *) right)[i], c = v;                   \
                                                                               \
			(void) t, (void) c;                                    \
			((T *) output)[i] = (T) (expression);                  \
		}                                                              \
	}
#define DEFINE_VECTOR_KERNELS(datatype, OPS, type, wrapping)                   \
	OPS(DEFINE_VECTOR_KERNEL, datatype, type, wrapping)

DATATYPES(DEFINE_VECTOR_KERNELS)

/* The compiler discards the kernels that this omits. */
#define NAME_VECTOR_KERNEL(op, expression, datatype, type)                     \
	[op] = (op) <= FI_BXOR && sizeof(type) <= 8 ?                          \
		       vector_##op##_##datatype :                              \
		       NULL,
#define NAME_VECTOR_KERNELS(datatype, OPS, type, ...)                          \
	[datatype] = {OPS(NAME_VECTOR_KERNEL, datatype, type)},

static vector_kernel *const
	vector_kernels[IBRES_DATATYPE_COUNT][IBRES_OP_COUNT] = {
		DATATYPES(NAME_VECTOR_KERNELS)};

#define NAME_KERNEL(op, expression, datatype) [op] = op##_##datatype,
#define DESCRIBE(datatype, OPS, type, ...)                                     \
	[datatype] = {sizeof(type), {OPS(NAME_KERNEL, datatype)}},

static const struct {
	size_t size;
	ibres_kernel *kernels[IBRES_OP_COUNT];
} datatypes[IBRES_DATATYPE_COUNT] = {DATATYPES(DESCRIBE) MINIFLOATS(DESCRIBE)};

size_t ibres_datatype_size(enum fi_datatype datatype)
{
	return (unsigned) datatype < IBRES_DATATYPE_COUNT ?
		       datatypes[datatype].size :
		       0;
}

bool ibres_op_is_valid(enum fi_op op, enum fi_datatype datatype)
{
	if (!ibres_datatype_size(datatype) || (unsigned) op >= IBRES_OP_COUNT)
		return false;
	return op == FI_ATOMIC_READ || datatypes[datatype].kernels[op];
}

void ibres_reduce(enum fi_op op, enum fi_datatype datatype, void *inout,
		  const void *in, size_t count)
{
	if (op != FI_ATOMIC_READ)
		datatypes[datatype].kernels[op](inout, in, in, count);
}

void ibres_combine(enum fi_op op, enum fi_datatype datatype, void *output,
		   const void *left, const void *right, size_t length)
{
	vector_kernel *kernel = vector_kernels[datatype][op];
	/* Every size is a power of two, and a division would be slow. */
	size_t count = length >> __builtin_ctzl(datatypes[datatype].size);

	if (kernel && HAS_VECTOR_TARGET) {
		kernel(output, left, right, count);
		return;
	}
	if (output != left)
		memcpy(output, left, length);
	ibres_reduce(op, datatype, output, right, count);
}

union element {
	uint8_t of1;
	uint16_t of2;
	uint32_t of4;
	uint64_t of8;
	__uint128_t of16;
	struct wide {
		__uint128_t halves[2];
	} of32;
};

#define SIZES(X) X(1) X(2) X(4) X(8) X(16) X(32)

/* Hidden from ThreadSanitizer, which treats the vector load as non-atomic. */
__attribute__((no_sanitize("thread"))) static void
load_element(void *target, size_t size, union element *value)
{
#ifdef __x86_64__
	/* libatomic may load these by a compare-and-swap, which is a write. */
	if (size == 16) {
		typedef char vector __attribute__((vector_size(16), may_alias));

		*(vector *) value = *(volatile vector *) target;
		return;
	}
#endif
#define LOAD(n)                                                                \
	case n:                                                                \
		__atomic_load((typeof(value->of##n) *) target, &value->of##n,  \
			      __ATOMIC_SEQ_CST);                               \
		break;
	switch (size) {
		SIZES(LOAD)
	}
}

/* On failure, expected receives the target's current value. */
static bool compare_and_swap(void *target, size_t size, union element *expected,
			     union element *desired)
{
#define SWAP(n)                                                                \
	case n:                                                                \
		return __atomic_compare_exchange(                              \
			(typeof(desired->of##n) *) target, &expected->of##n,   \
			&desired->of##n, false, __ATOMIC_SEQ_CST,              \
			__ATOMIC_SEQ_CST);
	switch (size) {
		SIZES(SWAP)
	}
	return true;
}

static void apply_aligned(ibres_kernel *apply, size_t size, void *target,
			  const void *operand, const void *compare,
			  union element *before)
{
	union element after;

	load_element(target, size, before);
	if (!apply)
		return;
	do {
		memcpy(&after, before, size);
		apply(&after, operand, compare, 1);
	} while (!compare_and_swap(target, size, before, &after));
}

/* A locked instruction across two cache lines stalls the host, or traps. */
static void apply_misaligned(ibres_kernel *apply, size_t size, void *target,
			     const void *operand, const void *compare,
			     union element *before)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

	pthread_mutex_lock(&lock);
	memcpy(before, target, size);
	if (apply)
		apply(target, operand, compare, 1);
	pthread_mutex_unlock(&lock);
}

/* The commonest operations need no loop. Returns false for the others. */
static bool apply_natively(enum fi_op op, bool is_integer, size_t size,
			   void *target, const void *operand,
			   union element *before)
{
	union element value;

	if (op != FI_ATOMIC_WRITE && (op != FI_SUM || !is_integer))
		return false;
	memcpy(&value, operand, size);
#define NATIVE(n)                                                              \
	case n:                                                                \
		before->of##n =                                                \
			op == FI_SUM ?                                         \
				__atomic_fetch_add(                            \
					(typeof(value.of##n) *) target,        \
					value.of##n, __ATOMIC_SEQ_CST) :       \
				__atomic_exchange_n(                           \
					(typeof(value.of##n) *) target,        \
					value.of##n, __ATOMIC_SEQ_CST);        \
		return true;
	switch (size) {
		NATIVE(4)
		NATIVE(8)
	}
	return false;
}

/*
 * A locked instruction waits for every earlier store, which is slow if another
 * core has the line. So previous values are written this many at a time.
 */
#define BATCH_BYTES 2048

struct atomic_arguments {
	enum fi_op op;
	enum fi_datatype datatype;
	char *target, *previous;
	const char *operand, *compare;
	size_t count;
};

/* With the size a constant, no copy is a call. */
__attribute__((always_inline)) static inline void
apply_each(ibres_kernel *apply, size_t size, struct atomic_arguments v)
{
	size_t alignment = size < 16 ? size : 16;
	bool is_aligned = !((uintptr_t) v.target & (alignment - 1));
	union element before = {};
	char batch[BATCH_BYTES];

	for (size_t offset = 0; offset < v.count * size; offset += size) {
		if (!is_aligned)
			apply_misaligned(apply, size, v.target + offset,
					 v.operand + offset, v.compare + offset,
					 &before);
		else if (!apply_natively(v.op, v.datatype <= FI_UINT64, size,
					 v.target + offset, v.operand + offset,
					 &before))
			apply_aligned(apply, size, v.target + offset,
				      v.operand + offset, v.compare + offset,
				      &before);
		memcpy(batch + offset % BATCH_BYTES, &before, size);
		if (v.previous && (!((offset + size) % BATCH_BYTES) ||
				   offset + size == v.count * size))
			memcpy(v.previous + offset - offset % BATCH_BYTES,
			       batch, offset % BATCH_BYTES + size);
	}
}

__attribute__((flatten)) void
ibres_apply_atomically(enum fi_op op, enum fi_datatype datatype, void *target,
		       const void *operand, const void *compare, void *previous,
		       size_t count)
{
	struct atomic_arguments v = {op,      datatype, target, previous,
				     operand, compare,	count};

	/*
	 * The kernels need valid pointers even for operands that they ignore.
	 */
	if (op == FI_ATOMIC_READ)
		v.operand = target;
	if (op < FI_CSWAP || op > FI_MSWAP)
		v.compare = v.operand;
#define APPLY_EACH(n)                                                          \
	case n:                                                                \
		apply_each(datatypes[datatype].kernels[op], n, v);             \
		break;
	switch (datatypes[datatype].size) {
		SIZES(APPLY_EACH)
	}
}
