/* Admission control: authorization keys, job keys and incarnations. */
#include "support/fixture.h"

#include <stdlib.h>

SUITE(admission);

/* For a sender that will get no response. */
static struct test_ep *open_with_short_timeout(const char *auth_key)
{
	struct test_ep *endpoint;

	setenv("FI_IBRES_PEER_TIMEOUT", "1", 1);
	endpoint = OPEN_ENDPOINT(.auth_key = auth_key);
	unsetenv("FI_IBRES_PEER_TIMEOUT");
	return endpoint;
}

/* The send fails, at the call or later, and is never received. */
static void assert_rejected(struct route route)
{
	struct op *recv = recv_tagged(route.receiver, SMALL, 1);
	struct op *send = make_pattern_op(SMALL, 1);
	struct iovec iov = {send->buf, SMALL};
	struct fi_msg_tagged msg = {&iov, NULL, 1, route.dest, 1, 0, send, 0};
	ssize_t ret;

	WAIT_UNTIL((ret = fi_tsendmsg(route.sender->ep, &msg,
				      FI_DELIVERY_COMPLETE)) != -FI_EAGAIN);
	if (!ret)
		expect_failure(send);
	cr_assert(!recv->done);
}

Test(admission, an_auth_key_rejects_peers_without_it)
{
	OPEN_PAIR(.auth_key = "first key");
	assert_rejected(
		make_route(open_with_short_timeout("second key"), receiver));
	transfer_and_verify(forward, LARGE, 2);
}

Test(admission, a_job_key_rejects_peers_without_it)
{
	setenv("FI_IBRES_JOB_KEY", "job 1", 1);
	OPEN_PAIR(0);
	unsetenv("FI_IBRES_JOB_KEY");
	assert_rejected(make_route(open_with_short_timeout(NULL), receiver));
	transfer_and_verify(forward, LARGE, 2);
}

static struct route make_service_route(struct test_ep *client,
				       const char *service)
{
	struct route route = {client, receiver, 0};

	MUST(fi_av_insertsvc(client->av, LOOPBACK, service, &route.dest, 0,
			     NULL));
	return route;
}

Test(admission, an_auth_key_protects_a_named_service)
{
	receiver = OPEN_ENDPOINT(.service = "7201", .auth_key = "first key");
	assert_rejected(
		make_service_route(open_with_short_timeout(NULL), "7201"));
	transfer_and_verify(
		make_service_route(OPEN_ENDPOINT(.auth_key = "first key"),
				   "7201"),
		SMALL, 2);
}

Test(admission, an_endpoint_without_a_service_ignores_address_resolution)
{
	setenv("FI_IBRES_PORT_RANGE", "7202-7202", 1);
	receiver = OPEN_ENDPOINT(0);
	unsetenv("FI_IBRES_PORT_RANGE");
	assert_rejected(
		make_service_route(open_with_short_timeout(NULL), "7202"));
}

Test(admission, a_stale_name_does_not_reach_the_ports_next_owner)
{
	struct route route = make_route(open_with_short_timeout(NULL),
					OPEN_ENDPOINT(.service = "7203"));

	test_ep_close(route.receiver);
	route.receiver = OPEN_ENDPOINT(.service = "7203");
	assert_rejected(route);
}
