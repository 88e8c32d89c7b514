/* Many processes on one host, each of which sends to all the others. */
#include "commands.h"
#include "support/message.h"
#include "support/process.h"
#include "support/process_group.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define POLL_INTERVAL_US 50000

/* With far more processes than cores, polling would starve those with work. */
static void wait_with_sleep(struct op *op)
{
	poll_endpoints();
	REPEAT_UNTIL(op->done, (usleep(POLL_INTERVAL_US), poll_endpoints()));
}

static void exchange_with_all(const struct route *routes, size_t count,
			      size_t size, uint64_t tag)
{
	struct op *last = NULL;

	REQUIRE(count > 0);
	for (size_t i = 0; i < count; i++)
		last = send_tagged(routes[i], size, tag);
	for (size_t i = 0; i < count; i++) {
		struct op *recv = post_recv(routes[i].sender, make_op(size),
					    routes[i].dest, tag, 0, 0);

		wait_with_sleep(recv);
		expect_message(recv, size, tag);
		op_free_buffer(recv);
	}
	wait_with_sleep(last);
	expect_success(last);
}

/* The first route leads to the next rank, and the last to this one. */
static struct route *make_routes(struct test_ep *endpoint, size_t count)
{
	struct route *routes = must_allocate(count, sizeof(*routes));
	size_t name_size = endpoint->name_size;
	char *names = must_allocate(count, name_size);

	process_allgather(endpoint->name, name_size, names);
	for (size_t i = 0; i < count; i++) {
		size_t rank = (process_rank + 1 + i) % count;

		routes[i].sender = endpoint;
		routes[i].dest =
			test_ep_insert_name(endpoint, names + rank * name_size);
	}
	free(names);
	return routes;
}

/* Each rank prints its proportional share of the shared memory in use. */
void run_all_to_all(char **arguments)
{
	size_t count = parse_count(arguments[0]);
	struct route *routes;

	/* libfabric is slow to initialize, so do that before the fork. */
	fi_freeinfo(get_provider_info(API_VERSION, allocate_hints()));
	process_group_fork((int) count);
	routes = make_routes(OPEN_ENDPOINT(0), count);
	exchange_with_all(routes, count, 2 * KiB, 1);
	printf("shared_bytes=%zu\n", get_memory_usage("Pss_Shmem"));
	fflush(stdout);
	/* A rank that exited now would increase the others' Pss_Shmem. */
	exchange_with_all(routes, count, SMALL, 2);
	free(routes);
}
