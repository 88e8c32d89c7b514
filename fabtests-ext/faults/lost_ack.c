/*
 * The ack of the last message is lost, and the receiver then idles or closes.
 */
#include "commands.h"
#include "support/sync_file.h"

#include <string.h>

enum tag {
	FIRST_MESSAGE,
	LAST_MESSAGE,
};

static struct op *send_for_delivery(struct route route, enum tag tag)
{
	return post_send(route, make_pattern_op(SMALL, tag), tag,
			 FI_DELIVERY_COMPLETE);
}

/* If the receiver has closed, the sender cannot confirm delivery. */
void run_wait_for_ack(char **arguments)
{
	struct route route =
		make_route_to(open_and_publish("sender"), "receiver");
	struct op *send;

	expect_success(send_for_delivery(route, FIRST_MESSAGE));
	sync_file_create("ready");
	sync_file_wait("link-down");
	send = send_for_delivery(route, LAST_MESSAGE);
	if (strcmp(arguments[0], "sleep") == 0)
		expect_success(send);
	else
		expect_failure(send);
	sync_file_create("completed");
}

void run_receive_then_idle(char **arguments)
{
	struct test_ep *endpoint = open_and_publish("receiver");

	for (enum tag tag = FIRST_MESSAGE; tag <= LAST_MESSAGE; tag++)
		expect_message(recv_tagged(endpoint, SMALL, tag), SMALL, tag);
	sync_file_create("received");
	if (strcmp(arguments[0], "sleep") == 0)
		sync_file_wait("completed");
}
