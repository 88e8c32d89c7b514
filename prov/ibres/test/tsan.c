/*
 * Lets Criterion start under ThreadSanitizer. Its sandbox maps memory at 32 TiB
 * plus rand_r() times 16 MiB, and the sanitizer allows almost none of that
 * range. These answers land in a part that it allows, just below the program.
 * scripts/test links this into every Criterion program of that build, so tests
 * must take their own random numbers from elsewhere.
 */
#include <stdlib.h>

#if defined(__SANITIZE_THREAD__) && defined(__x86_64__)

#define SANDBOX_BASE 0x200000000000
#define ALLOWED_BASE 0x550000000000
#define STEP (16 << 20)
#define PLACES 4096

int rand_r(unsigned *seed)
{
	return (ALLOWED_BASE - SANDBOX_BASE) / STEP + ++*seed % PLACES;
}

#endif
