#include "pattern.h"

#include "check.h"

#include <inttypes.h>
#include <string.h>

#define WORD_SIZE sizeof(uint64_t)

static uint64_t get_word(size_t offset, uint64_t seed)
{
	uint64_t word =
		(seed * 0x100000001b3 + offset + 1) * 0x9e3779b97f4a7c15;

	return word ^ word >> 32;
}

void pattern_fill(void *buf, size_t size, uint64_t seed)
{
	char *bytes = buf;
	size_t offset;
	uint64_t word;

	for (offset = 0; offset + WORD_SIZE <= size; offset += WORD_SIZE) {
		word = get_word(offset, seed);
		memcpy(bytes + offset, &word, WORD_SIZE);
	}
	word = get_word(offset, seed);
	memcpy(bytes + offset, &word, size - offset);
}

void pattern_check(const void *buf, size_t size, uint64_t seed)
{
	const char *bytes = buf;
	size_t offset;
	uint64_t word;

	for (offset = 0; offset + WORD_SIZE <= size; offset += WORD_SIZE) {
		memcpy(&word, bytes + offset, WORD_SIZE);
		if (word != get_word(offset, seed))
			break;
	}
	word = get_word(offset, seed);
	if (offset + WORD_SIZE <= size ||
	    memcmp(bytes + offset, &word, size - offset) != 0)
		fail("message %" PRIu64 " of %zu bytes is wrong at offset %zu",
		     seed, size, offset);
}
