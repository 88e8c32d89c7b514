#include "seed.h"
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <unistd.h>

/* Seeds run slowly under sanitizers, and on one thread have no races to find.
 */
#if defined(__SANITIZE_THREAD__)
#define SEED_DIVISOR 10
#elif defined(__SANITIZE_ADDRESS__)
#define SEED_DIVISOR 2
#else
#define SEED_DIVISOR 1
#endif

static uint64_t state;
static char replay[64];

void sim_seed(uint64_t seed)
{
	state = ibres_hash(0, &seed, sizeof(seed));
}

uint64_t sim_random(void)
{
	uint64_t mixed = ibres_mix_key(++state);

	mixed = ibres_mix_key(mixed ^ mixed >> 31);
	return mixed ^ mixed >> 29;
}

static void print_replay(void)
{
	(void) !write(STDERR_FILENO, replay, strlen(replay));
}

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>

static void print_seed_on_crash(void)
{
	__sanitizer_set_death_callback(print_replay);
}
#else
static void handle_crash(int signal)
{
	print_replay();
	raise(signal);
}

static void print_seed_on_crash(void)
{
	struct sigaction action = {.sa_handler = handle_crash,
				   .sa_flags = SA_RESETHAND};

	sigaction(SIGSEGV, &action, NULL);
	sigaction(SIGABRT, &action, NULL);
	sigaction(SIGALRM, &action, NULL);
}
#endif

void sim_for_each_seed(uint64_t count, void (*run)(void))
{
	const char *setting = getenv("IBRES_SEEDS");
	uint64_t first = 1, last = howmany(count, SEED_DIVISOR);
	char *end;

	if (setting) {
		first = last = strtoull(setting, &end, 10);
		if (*end == '-')
			last = strtoull(end + 1, &end, 10);
		sim_check(first && first <= last && !*end,
			  "IBRES_SEEDS must be N or FIRST-LAST, from 1");
	}
	print_seed_on_crash();
	for (uint64_t seed = first; seed <= last; seed++) {
		snprintf(replay, sizeof(replay),
			 "\nreplay with IBRES_SEEDS=%" PRIu64 "\n", seed);
		sim_seed(seed);
		run();
	}
	replay[0] = '\0';
}

void sim_fail(const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	cr_assert_fail("%s%s", text, replay);
	abort();
}
