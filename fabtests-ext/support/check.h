/* Assertions and timeouts that work with or without Criterion. */
#ifndef SUPPORT_CHECK_H
#define SUPPORT_CHECK_H

#include <sys/types.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define KiB ((size_t) 1 << 10)
#define MiB ((size_t) 1 << 20)

/*
 * Passes the message to the failure handler. If there is none or it returns,
 * prints "PROGRAM: message" and exits with status 1.
 */
[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char *format, ...);

void set_failure_handler(void (*handler)(const char *message));

#define REQUIRE(condition)                                                     \
	((condition) ? (void) 0 :                                              \
		       fail("%s:%d: assertion failed: %s", __FILE__, __LINE__, \
			    #condition))

/* Fails on a negative error code, and evaluates to any other result. */
#define MUST(call) must_succeed(call, #call)

[[noreturn]] void fail_call(ssize_t error, const char *call);

static inline ssize_t must_succeed(ssize_t result, const char *call)
{
	if (result < 0)
		fail_call(result, call);
	return result;
}

/* Like calloc(), but never returns NULL. */
void *must_allocate(size_t count, size_t size);

/* Fails unless text is a decimal number. */
size_t parse_count(const char *text);

/*
 * The timeout only turns a hang into a failure, so it allows for an emulated
 * machine under load. It is below the default FI_IBRES_PEER_TIMEOUT.
 */
#define TEST_TIMEOUT_S 90
#define TEST_TIMEOUT_MS (TEST_TIMEOUT_S * 1000)

/* CLOCK_MONOTONIC, in seconds. */
double get_time_s(void);

/* Evaluates step until condition holds, and fails after TEST_TIMEOUT_S. */
#define REPEAT_UNTIL(condition, step)                                          \
	for (double start_time = 0; !(condition); step)                        \
	check_wait_timeout(&start_time, #condition)

/* Sets *start_time if it is 0. Otherwise fails if the timeout has expired. */
void check_wait_timeout(double *start_time, const char *condition);

#endif
