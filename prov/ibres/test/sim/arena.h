/*
 * The application's buffers. None is reused, and memory around them and after
 * release is poisoned, so out-of-bounds and late accesses are detected.
 */
#ifndef SIM_ARENA_H
#define SIM_ARENA_H

#include "seed.h"
#include <sys/uio.h>

/* What a buffer holds until it is written. */
#define SIM_POISON 0xdd

struct iovec sim_arena_allocate(size_t length);
void sim_arena_release(struct iovec buffer);

/* Whether the range lies in a buffer that has not been released. */
bool sim_arena_is_live(const void *start, size_t length);
bool sim_arena_contains(const void *address);

bool sim_is_poison(const void *start, size_t length);

/* Once all are released: checks that nothing has written since. */
void sim_arena_reset(void);

#endif
