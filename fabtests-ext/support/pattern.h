/* Seeded data that reveals a wrong offset or a wrong message. */
#ifndef SUPPORT_PATTERN_H
#define SUPPORT_PATTERN_H

#include <stddef.h>
#include <stdint.h>

void pattern_fill(void *buf, size_t size, uint64_t seed);

/* Fails unless buf holds what pattern_fill() writes for size and seed. */
void pattern_check(const void *buf, size_t size, uint64_t seed);

#endif
