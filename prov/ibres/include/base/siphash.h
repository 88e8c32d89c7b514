/* SipHash-2-4, for public values that must not reveal their key. */
#ifndef IBRES_BASE_SIPHASH_H
#define IBRES_BASE_SIPHASH_H

#include "base.h"

/* Hashes the eight little-endian bytes of word under the key (key0, key1). */
uint64_t ibres_compute_siphash(uint64_t key0, uint64_t key1, uint64_t word);

#endif
