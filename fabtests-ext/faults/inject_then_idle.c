/* A sender injects one message while the link is down, then idles or closes. */
#include "commands.h"
#include "support/sync_file.h"

#include <string.h>

/* The warm-up messages, if any, establish the connection first. */
void run_inject(char **arguments)
{
	struct test_ep *endpoint = open_and_publish("sender");
	struct route route = make_route_to(endpoint, "receiver");
	size_t warm_up_count = parse_count(arguments[0]);

	for (size_t tag = 0; tag < warm_up_count; tag++)
		expect_success(post_send(route, make_pattern_op(SMALL, tag),
					 tag, FI_DELIVERY_COMPLETE));
	sync_file_create("ready");
	sync_file_wait("link-down");
	inject_tagged(route, warm_up_count);
	sync_file_create("injected");
	if (strcmp(arguments[1], "sleep") == 0)
		sync_file_wait("received");
	test_ep_close(endpoint);
}

void run_receive(char **arguments)
{
	struct test_ep *endpoint = open_and_publish("receiver");
	size_t warm_up_count = parse_count(arguments[0]);

	for (size_t tag = 0; tag <= warm_up_count; tag++)
		expect_message(recv_tagged(endpoint, SMALL, tag), SMALL, tag);
	sync_file_create("received");
}
