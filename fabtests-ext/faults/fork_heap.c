/* Transfers between heap buffers, frees them, and forks. */
#include "commands.h"
#include "support/message.h"
#include "support/pattern.h"
#include "support/process.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void transfer_between(struct route route, void *source, void *target)
{
	for (uint64_t seed = 0; seed < 3; seed++) {
		struct op *send = make_op(0), *recv = make_op(0);

		pattern_fill(source, LARGE, seed);
		POST(fi_recv(route.receiver->ep, target, LARGE, NULL,
			     ANY_SOURCE, recv));
		POST(fi_send(route.sender->ep, source, LARGE, NULL, route.dest,
			     send));
		expect_success(recv);
		expect_success(send);
		pattern_check(target, LARGE, seed);
	}
}

static void check_in_child(const void *buffer, size_t size)
{
	pid_t child = fork_child();

	if (!child) {
		pattern_check(buffer, size, 7);
		_exit(0);
	}
	expect_child_success(child);
}

void run_fork_heap(char **arguments)
{
	struct test_ep *sender = OPEN_ENDPOINT(0);
	struct route route = make_route(sender, OPEN_ENDPOINT(0));
	char *buffer;

	/* Keeps the buffers in the heap, and the heap's pages mapped. */
	mallopt(M_MMAP_THRESHOLD, 16 * MiB);
	mallopt(M_TRIM_THRESHOLD, 64 * MiB);
	buffer = must_allocate(2, LARGE);
	transfer_between(route, buffer, buffer + LARGE);
	free(buffer);
	buffer = must_allocate(2, LARGE);
	pattern_fill(buffer, 2 * LARGE, 7);
	check_in_child(buffer, 2 * LARGE);
	transfer_between(route, buffer, buffer + LARGE);
	free(buffer);

	/* MADV_DONTFORK on a part would have split this mapping. */
	buffer = mmap(NULL, 4 * MiB, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	REQUIRE(buffer != MAP_FAILED);
	pattern_fill(buffer, 4 * MiB, 7);
	transfer_between(route, buffer + MiB, buffer + 2 * MiB);
	REQUIRE(mremap(buffer, 4 * MiB, 8 * MiB, MREMAP_MAYMOVE) != MAP_FAILED);
}
