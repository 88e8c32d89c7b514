/* Two processes send each other a checked stream of mixed sizes. */
#include "commands.h"
#include "support/sync_file.h"

#define WINDOW 16

/* All messages have one tag, so only their order decides the matching. */
#define TAG 1

static size_t get_message_size(size_t index, size_t first_size)
{
	size_t hash = index * 2654435761U >> 8;

	/* Up to 256 KiB, with as many below 512 B as above. */
	return index ? hash % ((size_t) 2 << index % 18) : first_size;
}

void run_exchange(char **arguments)
{
	struct test_ep *endpoint = open_and_publish(arguments[0]);
	struct route route = make_route_to(endpoint, arguments[1]);
	size_t count = parse_count(arguments[2]);
	size_t first_size = parse_count(arguments[3]);
	struct op *sends[WINDOW], *recvs[WINDOW];

	for (size_t i = 0; i < count + WINDOW; i++) {
		size_t slot = i % WINDOW,
		       size = get_message_size(i, first_size);

		if (i >= WINDOW) {
			expect_message(recvs[slot], recvs[slot]->size,
				       i - WINDOW);
			expect_success(sends[slot]);
			op_free_buffer(recvs[slot]);
			op_free_buffer(sends[slot]);
		}
		if (i < count) {
			recvs[slot] = recv_tagged(endpoint, size, TAG);
			sends[slot] = post_send(route, make_pattern_op(size, i),
						TAG, 0);
		}
	}
}
