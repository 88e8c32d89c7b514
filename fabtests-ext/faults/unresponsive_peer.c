/* A client whose peer, the victim, is killed or stopped. */
#include "commands.h"
#include "support/sync_file.h"

#include <string.h>

enum tag {
	PING,
	EAGER_BEFORE_FAULT,	 /* reaches the client in full */
	RENDEZVOUS_BEFORE_FAULT, /* only its RTS reaches the client */
	UNMATCHED,		 /* the victim never sends or receives it */
};

#define NEVER_BUFFERED (40 * MiB)
#define SENDS_AFTER_FAULT 50

/* Echoes each ping to the client, until the driver creates "finish". */
void run_echo(char **arguments)
{
	struct test_ep *endpoint = open_and_publish(arguments[0]);
	struct route route = make_route_to(endpoint, "client");

	if (strcmp(arguments[0], "victim") == 0) {
		inject_tagged(route, EAGER_BEFORE_FAULT);
		post_send(route, make_op(NEVER_BUFFERED),
			  RENDEZVOUS_BEFORE_FAULT, 0);
	}
	for (;;) {
		struct op *ping = recv_tagged(endpoint, LARGE, PING);

		WAIT_UNTIL(ping->done || sync_file_exists("finish"));
		if (!ping->done)
			return;
		expect_message(ping, ping->result.len, PING);
		op_free_buffer(ping);
		send_tagged(route, ping->result.len, PING);
	}
}

static void expect_echo(struct route route, size_t size)
{
	expect_message(
		post_recv(route.sender, make_op(size), route.dest, PING, 0, 0),
		size, PING);
}

static void exchange_pings(struct route route)
{
	for (size_t i = 0; i < 3; i++) {
		struct op *send = send_tagged(route, get_mixed_size(i), PING);

		expect_echo(route, get_mixed_size(i));
		expect_success(send);
	}
}

/* Returns NULL if the call fails because the peer is known to be dead. */
static struct op *send_after_fault(struct route route, size_t size)
{
	struct op *op = make_op(size);
	struct iovec iov = {op->buf, size};
	struct fi_msg_tagged msg = {&iov,      NULL, 1,	 route.dest,
				    UNMATCHED, 0,    op, 0};
	ssize_t ret;

	WAIT_UNTIL((ret = fi_tsendmsg(route.sender->ep, &msg,
				      FI_DELIVERY_COMPLETE)) != -FI_EAGAIN);
	return ret ? NULL : op;
}

/* Each operation with the victim fails exactly once; all others succeed. */
void run_expect_peer_failure(char **arguments)
{
	struct test_ep *endpoint = open_and_publish("client");
	struct route victim = make_route_to(endpoint, "victim");
	struct route survivor = make_route_to(endpoint, "survivor");
	struct op *failing_ops[5 + SENDS_AFTER_FAULT], *undirected;
	size_t count = 0;

	for (size_t i = 0; i < 3; i++)
		failing_ops[count++] =
			post_send(victim, make_op(get_mixed_size(i)), UNMATCHED,
				  FI_MATCH_COMPLETE);
	failing_ops[count++] = post_recv(endpoint, make_op(SMALL), victim.dest,
					 UNMATCHED, 0, 0);
	undirected = recv_tagged(endpoint, SMALL, UNMATCHED);
	exchange_pings(victim);
	exchange_pings(survivor);
	sync_file_create("ready");
	sync_file_wait("fault-injected");

	fi_cancel(&endpoint->ep->fid, failing_ops[0]);
	for (size_t i = 0; i < SENDS_AFTER_FAULT; i++)
		if ((failing_ops[count] =
			     send_after_fault(victim, get_mixed_size(i))))
			count++;
	exchange_pings(survivor);
	for (size_t i = 0; i < count; i++)
		expect_failure(failing_ops[i]);
	expect_message(recv_tagged(endpoint, SMALL, EAGER_BEFORE_FAULT), SMALL,
		       EAGER_BEFORE_FAULT);
	expect_failure(
		recv_tagged(endpoint, NEVER_BUFFERED, RENDEZVOUS_BEFORE_FAULT));
	exchange_pings(survivor);
	REQUIRE(!undirected->done);
	sync_file_create("failure-detected");

	if (strcmp(arguments[0], "stopped") == 0) {
		sync_file_wait("resumed");
		exchange_pings(victim);
	}
}

/* The victim resumes within FI_IBRES_PEER_TIMEOUT, so nothing fails. */
void run_expect_peer_resume(char **arguments)
{
	struct route victim =
		make_route_to(open_and_publish("client"), "victim");
	struct op *sends[10];

	exchange_pings(victim);
	sync_file_create("ready");
	sync_file_wait("fault-injected");
	for (size_t i = 0; i < ARRAY_SIZE(sends); i++)
		sends[i] = post_send(victim,
				     make_pattern_op(get_mixed_size(i), PING),
				     PING, FI_DELIVERY_COMPLETE);
	sync_file_create("posted");
	for (size_t i = 0; i < ARRAY_SIZE(sends); i++) {
		expect_echo(victim, get_mixed_size(i));
		expect_success(sends[i]);
	}
}
