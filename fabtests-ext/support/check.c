#include "check.h"

#include <errno.h>
#include <rdma/fi_errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static void (*failure_handler)(const char *message);

void set_failure_handler(void (*handler)(const char *message))
{
	failure_handler = handler;
}

void fail(const char *format, ...)
{
	char message[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	if (failure_handler)
		failure_handler(message);
	/* One write, because several processes may share the log. */
	dprintf(STDERR_FILENO, "%s: %s\n", program_invocation_short_name,
		message);
	/* exit() would wait for the provider to flush its endpoints. */
	_exit(EXIT_FAILURE);
}

void fail_call(ssize_t error, const char *call)
{
	fail("%s: %s", call, fi_strerror((int) -error));
}

void *must_allocate(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	REQUIRE(memory);
	return memory;
}

size_t parse_count(const char *text)
{
	char *end;
	size_t count = strtoul(text, &end, 10);

	if (end == text || *end)
		fail("\"%s\" is not a number", text);
	return count;
}

double get_time_s(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double) now.tv_sec + (double) now.tv_nsec / 1e9;
}

void check_wait_timeout(double *start_time, const char *condition)
{
	if (*start_time == 0)
		*start_time = get_time_s();
	else if (get_time_s() - *start_time > TEST_TIMEOUT_S)
		fail("timed out after %d s waiting for %s", TEST_TIMEOUT_S,
		     condition);
}
