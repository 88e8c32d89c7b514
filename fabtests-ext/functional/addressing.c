/*
 * Addressing an endpoint by IP address and port. Each test uses its own ports.
 */
#include "support/fixture.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

SUITE(addressing);

static unsigned get_port(const struct test_ep *endpoint)
{
	struct sockaddr_in name;

	assert_returns(endpoint->name_size, sizeof(name));
	memcpy(&name, endpoint->name, sizeof(name));
	assert_returns(name.sin_family, AF_INET);
	return ntohs(name.sin_port);
}

/* As in fabtests, the server inserts its client after the first message. */
static void exchange_messages(struct route to_server)
{
	struct test_ep *client = to_server.sender, *server = to_server.receiver;
	struct op *reply =
		post_recv(client, make_op(LARGE), to_server.dest, 2, 0, 0);

	transfer_and_verify(to_server, SMALL, 1);
	send_tagged(make_route(server, client), LARGE, 2);
	expect_message(reply, LARGE, 2);
	assert_returns(reply->source, to_server.dest);
	transfer_and_verify(to_server, LARGE, 3);
}

Test(addressing, by_the_destination_from_getinfo)
{
	struct route route = {OPEN_ENDPOINT(0),
			      OPEN_ENDPOINT(.service = "7101"), 0};
	struct fi_info *hints = allocate_hints(), *info;

	MUST(fi_getinfo(API_VERSION, LOOPBACK, "7101", 0, hints, &info));
	assert_returns(info->dest_addrlen, route.sender->name_size);
	route.dest = test_ep_insert_name(route.sender, info->dest_addr);
	fi_freeinfo(info);
	fi_freeinfo(hints);
	exchange_messages(route);
}

Test(addressing, by_node_and_service)
{
	struct route route = {OPEN_ENDPOINT(0),
			      OPEN_ENDPOINT(.service = "7102"), 0};

	assert_returns(fi_av_insertsvc(route.sender->av, LOOPBACK, "7102",
				       &route.dest, 0, NULL),
		       1);
	exchange_messages(route);
}

Test(addressing, by_sockaddr)
{
	struct test_ep *server =
		OPEN_ENDPOINT(.addr_format = FI_SOCKADDR_IN, .service = "7103");

	assert_returns(get_port(server), 7103);
	exchange_messages(make_route(
		OPEN_ENDPOINT(.addr_format = FI_SOCKADDR_IN), server));
}

Test(addressing, a_client_may_start_before_its_server)
{
	struct route route = {.sender = OPEN_ENDPOINT(0)};

	MUST(fi_av_insertsvc(route.sender->av, LOOPBACK, "7104", &route.dest, 0,
			     NULL));
	assert_returns(fi_tinject(route.sender->ep, "x", 1, route.dest, 9),
		       -FI_EAGAIN);
	route.receiver = OPEN_ENDPOINT(.service = "7104");
	exchange_messages(route);
}

Test(addressing, a_port_in_use_is_refused)
{
	struct test_ep *endpoint = OPEN_ENDPOINT(.service = "7105");
	struct fid_ep *ep;
	int ret = fi_endpoint(endpoint->domain, endpoint->info, &ep, NULL);

	/* The socket may be bound at either step. */
	if (!ret) {
		MUST(fi_ep_bind(ep, &endpoint->av->fid, 0));
		MUST(fi_ep_bind(ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV));
		ret = fi_enable(ep);
		MUST(fi_close(&ep->fid));
	}
	assert_returns(ret, -FI_EADDRINUSE);
}

Test(addressing, ports_come_from_the_allowed_range)
{
	setenv("FI_IBRES_PORT_RANGE", "7110-7111", 1);
	OPEN_PAIR(.addr_format = FI_SOCKADDR_IN);
	cr_assert(get_port(sender) == 7110 || get_port(sender) == 7111);
	assert_returns(get_port(sender) + get_port(receiver), 7110 + 7111);
}

Test(addressing, by_sockaddr_of_either_family)
{
	const uint32_t sockaddr_ip = 17; /* FI_SOCKADDR_IP, in libfabric 2 */
	struct test_ep *server =
		OPEN_ENDPOINT(.addr_format = sockaddr_ip, .service = "7106");

	assert_returns(get_port(server), 7106);
	exchange_messages(
		make_route(OPEN_ENDPOINT(.addr_format = sockaddr_ip), server));
}

Test(addressing, by_the_string_from_straddr)
{
	struct route route = {OPEN_ENDPOINT(0),
			      OPEN_ENDPOINT(.service = "7107"), 0};
	char uri[128];
	size_t size = sizeof(uri);

	fi_av_straddr(route.receiver->av, route.receiver->name, uri, &size);
	assert_returns(fi_av_insertsvc(route.sender->av, uri, NULL, &route.dest,
				       0, NULL),
		       1);
	exchange_messages(route);
}
