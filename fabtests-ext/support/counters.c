#include "counters.h"

#include "fi_ext_ibres.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_COUNTERS 256

static int saved_stderr;

uint64_t read_counter(struct test_ep *endpoint, const char *name)
{
	struct fi_ibres_counter counters[MAX_COUNTERS];
	struct fi_ibres_ops_counters *ops;
	bool is_found = false;
	uint64_t sum = 0;
	size_t count;

	MUST(fi_open_ops(&endpoint->ep->fid, FI_IBRES_OPS_COUNTERS, 0,
			 (void **) &ops, NULL));
	count = ops->read(endpoint->ep, counters, MAX_COUNTERS);
	REQUIRE(count <= MAX_COUNTERS);
	for (size_t i = 0; i < count; i++) {
		if (strcmp(counters[i].name, name) == 0) {
			sum += counters[i].value;
			is_found = true;
		}
	}
	if (!is_found)
		fail("the endpoint has no counter named %s", name);
	return sum;
}

void capture_start(void)
{
	int file = memfd_create("stderr", 0);

	saved_stderr = dup(STDERR_FILENO);
	REQUIRE(file >= 0 && saved_stderr >= 0);
	REQUIRE(dup2(file, STDERR_FILENO) >= 0);
	close(file);
}

const char *capture_stop(void)
{
	static char text[256 * KiB];
	ssize_t length = pread(STDERR_FILENO, text, sizeof(text) - 1, 0);

	dup2(saved_stderr, STDERR_FILENO);
	close(saved_stderr);
	REQUIRE(length >= 0);
	text[length] = '\0';
	return text;
}

const char *close_and_capture_stats(void)
{
	capture_start();
	close_all_endpoints();
	return capture_stop();
}

uint64_t sum_counter(const char *stats, const char *name)
{
	uint64_t sum = 0;
	char key[64];
	int length = snprintf(key, sizeof(key), " %s=", name);

	if (!strstr(stats, key))
		fail("no counter %s in:\n%s", name, stats);
	while ((stats = strstr(stats, key))) {
		stats += length;
		sum += strtoull(stats, NULL, 10);
	}
	return sum;
}
