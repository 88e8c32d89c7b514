/* With many peers, idle ones are reduced to compact records transparently. */
#include "support/counters.h"
#include "support/fixture.h"

#include <stdio.h>

#define PEER_COUNT 80

SUITE(idle);

Test(idle, peers_are_restored_from_their_records)
{
	struct test_ep *server, *first;
	struct route out[PEER_COUNT], in[PEER_COUNT];
	struct op *directed_recv;

	if (is_link("shm"))
		cr_skip_test("idle shm peers are not reduced to records");
	server = OPEN_ENDPOINT(.caps = FI_SOURCE | FI_DIRECTED_RECV);
	first = OPEN_ENDPOINT(0);
	for (int i = 0; i < PEER_COUNT; i++) {
		struct test_ep *peer =
			i ? OPEN_ENDPOINT(.sibling = first) : first;

		out[i] = make_route(server, peer);
		in[i] = make_route(peer, server);
		transfer_and_verify(out[i], SMALL, i);
	}
	/* One peer has a directed receive, and one an unexpected message. */
	directed_recv = post_recv(server, make_op(SMALL), out[0].dest,
				  PEER_COUNT, 0, 0);
	expect_success(send_tagged(in[1], SMALL, PEER_COUNT + 1));
	WAIT_UNTIL(read_counter(server, "dormant") > 0);

	expect_success(send_tagged(in[0], SMALL, PEER_COUNT));
	expect_message(directed_recv, SMALL, PEER_COUNT);
	expect_message(post_recv(server, make_op(SMALL), out[1].dest,
				 PEER_COUNT + 1, 0, 0),
		       SMALL, PEER_COUNT + 1);
	for (int i = 0; i < PEER_COUNT; i++) {
		struct op *recv = recv_tagged(server, SMALL, i);

		if (i % 2)
			transfer_and_verify(out[i], MEDIUM, i);
		expect_success(send_tagged(in[i], SMALL, i));
		expect_message(recv, SMALL, i);
		cr_assert_eq(recv->source, out[i].dest);
	}
}

Test(idle, closed_peers_named_by_port_are_freed)
{
	struct test_ep *server = OPEN_ENDPOINT(0);

	for (int i = 0; i < PEER_COUNT; i++) {
		struct route route = {.sender = server};
		struct op *unmatched;
		char service[16];

		snprintf(service, sizeof(service), "%d", 7600 + i);
		route.receiver = OPEN_ENDPOINT(.service = service);
		assert_returns(fi_av_insertsvc(server->av, LOOPBACK, service,
					       &route.dest, 0, NULL),
			       1);
		transfer_and_verify(route, SMALL, i);
		/* Its failure shows that the server has detected the close. */
		unmatched = post_send(route, make_op(SMALL), PEER_COUNT,
				      FI_MATCH_COMPLETE);
		test_ep_close(route.receiver);
		expect_failure(unmatched);
	}
	WAIT_UNTIL(read_counter(server, "dormant") > 0);
	for (fi_addr_t index = 0; index < PEER_COUNT; index++) {
		ssize_t status;

		WAIT_UNTIL((status = fi_tinject(server->ep, "x", 1, index,
						1)) != -FI_EAGAIN);
		assert_returns(status, -FI_ECONNRESET);
	}
}
