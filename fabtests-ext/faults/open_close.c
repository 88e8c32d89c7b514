/* Checks that opening, using and closing endpoints leaks nothing. */
#include "commands.h"
#include "support/message.h"
#include "support/process.h"

#include <stdio.h>
#include <unistd.h>

#define WARM_UP_CYCLES 20

/* Growth that malloc() may retain without a leak. */
#define MEMORY_SLACK MiB

struct resource_usage {
	size_t memory, descriptors, threads;
};

static void open_and_close(size_t count)
{
	while (count--) {
		struct test_ep *sender = OPEN_ENDPOINT(0);
		struct route route =
			make_route(sender, OPEN_ENDPOINT(.sibling = sender));

		alarm(TEST_TIMEOUT_S);
		transfer_and_verify(route, SMALL, 1);
		transfer_and_verify(route, LARGE, 2);
		close_all_endpoints();
		free_all_ops();
	}
}

/* A leaked queue pair would keep its device's descriptor open. */
static struct resource_usage get_resource_usage(void)
{
	struct resource_usage now = {
		get_memory_usage("Anonymous") + get_memory_usage("Pss_Shmem"),
		count_directory_entries("/proc/self/fd"),
		count_directory_entries("/proc/self/task")};

	printf("%zu KiB, %zu descriptors, %zu threads\n", now.memory / KiB,
	       now.descriptors, now.threads);
	return now;
}

void run_open_close(char **arguments)
{
	struct resource_usage before, after;

	open_and_close(WARM_UP_CYCLES);
	before = get_resource_usage();
	open_and_close(parse_count(arguments[0]));
	after = get_resource_usage();
	REQUIRE(after.memory <= before.memory + MEMORY_SLACK);
	REQUIRE(after.descriptors == before.descriptors);
	/* A joined thread stays in /proc/self/task briefly. */
	WAIT_UNTIL(count_directory_entries("/proc/self/task") <=
		   before.threads);
}
