/* What every layer uses. Errors are negative errno values, as FI_ codes are. */
#ifndef IBRES_BASE_H
#define IBRES_BASE_H

#include <bsd/sys/queue.h>
#include <errno.h>
#include <stdckdint.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sdt.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
	      "wire integers are little-endian and are never swapped");

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

/* Keeps a slow path's registers and stack out of the fast path that calls it */
#define IBRES_OUTLINE __attribute__((noinline))

/* Inlines all that an entry point calls, down to those slow paths. */
#define IBRES_FLATTEN __attribute__((flatten))

#define IBRES_PACKED __attribute__((packed, may_alias))

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

#ifndef container_of
#define container_of(pointer, type, field)                                     \
	((type *) ((char *) (pointer) - offsetof(type, field)))
#endif

/* Nanoseconds on the progress layer's clock, which never reads 0. */
typedef uint64_t ibres_time;

#define IBRES_US ((ibres_time) 1000)
#define IBRES_MS (1000 * IBRES_US)
#define IBRES_S (1000 * IBRES_MS)
#define IBRES_NEVER UINT64_MAX

/* Prints to stderr regardless of FI_LOG_LEVEL. */
#define ibres_report(format, ...)                                              \
	fprintf(stderr, "ibres: " format "\n" __VA_OPT__(, ) __VA_ARGS__)

/* Reports the first time only, for faults that repeat with each call. */
#define ibres_report_once(...)                                                 \
	do {                                                                   \
		static bool reported;                                          \
		if (!__atomic_test_and_set(&reported, __ATOMIC_RELAXED))       \
			ibres_report(__VA_ARGS__);                             \
	} while (0)

/* Spreads a key's entropy into the high bits. */
static inline uint64_t ibres_mix_key(uint64_t key)
{
	return key * 0x9e3779b97f4a7c15;
}

static inline uint64_t ibres_hash(uint64_t seed, const void *data, size_t size)
{
	const uint8_t *bytes = data;

	for (size_t i = 0; i < size; i++) {
		seed = ibres_mix_key(seed + bytes[i] + 1);
		seed ^= seed >> 32;
	}
	return seed;
}

#endif
