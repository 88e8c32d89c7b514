/* Seeded random numbers, and assertions that print the seed for a replay. */
#ifndef SIM_SEED_H
#define SIM_SEED_H

#include "base.h"
#include <criterion/criterion.h>

void sim_seed(uint64_t seed);

/*
 * Runs seeds 1 to count, fewer under a sanitizer, or those in IBRES_SEEDS:
 * "7", or "1-50000".
 */
void sim_for_each_seed(uint64_t count, void (*run)(void));

uint64_t sim_random(void);

static inline uint64_t sim_below(uint64_t limit)
{
	return limit ? sim_random() % limit : 0;
}

static inline bool sim_chance(unsigned percent)
{
	return percent && sim_below(100) < percent;
}

#define sim_pick(array) ((array)[sim_below(ARRAY_SIZE(array))])

[[noreturn]] void sim_fail(const char *format, ...)
	__attribute__((format(printf, 1, 2)));

#define sim_check(condition, ...)                                              \
	((condition) ? (void) 0 : sim_fail(__VA_ARGS__))

/* For conditions that explain themselves. */
#define sim_assert(condition)                                                  \
	sim_check(condition, "%s:%d: %s", __FILE__, __LINE__, #condition)

#define sim_assert_eq(actual, expected)                                        \
	sim_compare(actual, expected, #actual, __FILE__, __LINE__)

static inline void sim_compare(long long actual, long long expected,
			       const char *name, const char *file, int line)
{
	sim_check(actual == expected, "%s:%d: %s is %lld, not %lld", file, line,
		  name, actual, expected);
}

#endif
