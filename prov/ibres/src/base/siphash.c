#include "base/siphash.h"

static uint64_t rotate_left(uint64_t value, int bit_count)
{
	return value << bit_count | value >> (64 - bit_count);
}

static void run_sip_rounds(uint64_t v[4], int count)
{
	while (count--) {
		v[0] += v[1];
		v[2] += v[3];
		v[1] = rotate_left(v[1], 13) ^ v[0];
		v[3] = rotate_left(v[3], 16) ^ v[2];
		v[0] = rotate_left(v[0], 32) + v[3];
		v[2] += v[1];
		v[1] = rotate_left(v[1], 17) ^ v[2];
		v[3] = rotate_left(v[3], 21) ^ v[0];
		v[2] = rotate_left(v[2], 32);
	}
}

uint64_t ibres_compute_siphash(uint64_t key0, uint64_t key1, uint64_t word)
{
	uint64_t v[4] = {key0 ^ 0x736f6d6570736575, key1 ^ 0x646f72616e646f6d,
			 key0 ^ 0x6c7967656e657261, key1 ^ 0x7465646279746573};
	uint64_t words[] = {word, (uint64_t) sizeof(word) << 56};

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		v[3] ^= words[i];
		run_sip_rounds(v, 2);
		v[0] ^= words[i];
	}
	v[2] ^= 0xff;
	run_sip_rounds(v, 4);
	return v[0] ^ v[1] ^ v[2] ^ v[3];
}
