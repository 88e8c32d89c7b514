/* Many endpoints connect to one server at the same time. */
#include "commands.h"
#include "support/sync_file.h"

#include <stdlib.h>

enum tag {
	REQUEST, /* holds the client's address */
	REPLY,	 /* is large enough to need an RC connection */
};

void run_accept_clients(char **arguments)
{
	struct test_ep *endpoint = open_and_publish("server");
	size_t count = parse_count(arguments[0]);
	struct op **replies = must_allocate(count, sizeof(struct op *));

	for (size_t i = 0; i < count; i++) {
		struct op *request =
			recv_tagged(endpoint, endpoint->name_size, REQUEST);
		struct route route = {.sender = endpoint};

		expect_success(request);
		route.dest = test_ep_insert_name(endpoint, request->buf);
		replies[i] = send_tagged(route, LARGE, REPLY);
	}
	for (size_t i = 0; i < count; i++)
		expect_success(replies[i]);
	free(replies);
}

/* Creates the file NAME once every client has sent its request. */
void run_connect_clients(char **arguments)
{
	size_t count = parse_count(arguments[1]);
	struct op **replies = must_allocate(count, sizeof(struct op *));
	struct test_ep *first = OPEN_ENDPOINT(0);
	fi_addr_t server = make_route_to(first, "server").dest;

	for (size_t i = 0; i < count; i++) {
		struct test_ep *endpoint =
			i ? OPEN_ENDPOINT(.sibling = first) : first;

		replies[i] = recv_tagged(endpoint, LARGE, REPLY);
		POST(fi_tinject(endpoint->ep, endpoint->name,
				endpoint->name_size, server, REQUEST));
	}
	sync_file_create(arguments[0]);
	for (size_t i = 0; i < count; i++)
		expect_message(replies[i], LARGE, REPLY);
	free(replies);
}
