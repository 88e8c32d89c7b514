#include "arena.h"
#include <sanitizer/asan_interface.h>

#define ARENA_BYTES ((size_t) 160 << 20)
#define GRANULE 32

static alignas(4096) char arena[ARENA_BYTES];
static size_t used;

/* For each granule, where the live buffer that covers it ends; or 0. */
static uint32_t live_until[ARENA_BYTES / GRANULE];

static void set_liveness(struct iovec buffer, bool live)
{
	size_t start = (char *) buffer.iov_base - arena;
	size_t end = start + buffer.iov_len;

	for (; start < end; start += GRANULE)
		live_until[start / GRANULE] = live ? end : 0;
}

struct iovec sim_arena_allocate(size_t length)
{
	size_t with_gap = roundup(length + 1, GRANULE);
	struct iovec buffer = {arena + used, length};

	sim_assert(with_gap <= ARENA_BYTES - used);
	used += with_gap;
	memset(buffer.iov_base, SIM_POISON, with_gap);
	ASAN_POISON_MEMORY_REGION((char *) buffer.iov_base + length,
				  with_gap - length);
	set_liveness(buffer, true);
	return buffer;
}

void sim_arena_release(struct iovec buffer)
{
	memset(buffer.iov_base, SIM_POISON, buffer.iov_len);
	ASAN_POISON_MEMORY_REGION(buffer.iov_base, buffer.iov_len);
	set_liveness(buffer, false);
}

bool sim_arena_contains(const void *address)
{
	return (uintptr_t) address - (uintptr_t) arena < ARENA_BYTES;
}

bool sim_arena_is_live(const void *start, size_t length)
{
	size_t offset = (uintptr_t) start - (uintptr_t) arena;

	return sim_arena_contains(start) &&
	       offset + length <= live_until[offset / GRANULE];
}

bool sim_is_poison(const void *start, size_t length)
{
	const uint8_t *bytes = start;

	return !length || (bytes[0] == SIM_POISON &&
			   !memcmp(bytes, bytes + 1, length - 1));
}

void sim_arena_reset(void)
{
	ASAN_UNPOISON_MEMORY_REGION(arena, used);
	sim_check(sim_is_poison(arena, used),
		  "a write missed its buffer, or came after the completion");
	used = 0;
}
