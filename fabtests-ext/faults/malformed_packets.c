/* Sends malformed datagrams to this process's own endpoint on loopback. */
#include "commands.h"
#include "support/message.h"
#include "support/pattern.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <unistd.h>

#define SERVICE "7301"
#define DATAGRAM_MAX 1400

/* Datagrams between polls; few enough that the socket drops none. */
#define BURST 16

static struct route route;
static int udp_socket;
static uint16_t port;

static void open_target(void)
{
	struct sockaddr_in target = {
		.sin_family = AF_INET,
		.sin_port = port = htons(parse_count(SERVICE)),
		.sin_addr.s_addr = htonl(INADDR_LOOPBACK),
	};

	route = make_route(OPEN_ENDPOINT(0), OPEN_ENDPOINT(.service = SERVICE));
	udp_socket = socket(AF_INET, SOCK_DGRAM, 0);
	REQUIRE(udp_socket >= 0);
	REQUIRE(connect(udp_socket, (struct sockaddr *) &target,
			sizeof(target)) == 0);
}

static void send_datagram(const void *datagram, size_t size)
{
	static size_t sent;

	REQUIRE(send(udp_socket, datagram, size, 0) == (ssize_t) size);
	if (++sent % BURST == 0)
		transfer_and_verify(route, MEDIUM, sent);
}

static void check_endpoint_works(void)
{
	transfer_and_verify(route, LARGE, 0);
	expect_error(post_recv(route.receiver, make_op(0), ANY_SOURCE, 0,
			       ANY_TAG, FI_PEEK),
		     FI_ENOMSG);
	close(udp_socket);
}

void run_malformed_packets(char **arguments)
{
	size_t count = parse_count(arguments[0]);
	uint8_t datagram[DATAGRAM_MAX];

	open_target();
	for (size_t i = 0; i < count; i++) {
		pattern_fill(datagram, sizeof(datagram), i);
		send_datagram(datagram, 1 + i % sizeof(datagram));
	}
	check_endpoint_works();
}

struct sample {
	struct iphdr ip;
	struct udphdr udp;
	uint8_t payload[160];
};

/* Captures valid packets to the target, and sends every prefix of each. */
void run_truncated_packets(char **arguments)
{
	int raw_socket = socket(AF_INET, SOCK_RAW | SOCK_NONBLOCK, IPPROTO_UDP);
	struct sample samples[24];
	size_t sizes[ARRAY_SIZE(samples)], count = 0;
	ssize_t size;

	REQUIRE(raw_socket >= 0);
	open_target();
	transfer_and_verify(route, SMALL, 1);
	transfer_and_verify(route, MEDIUM, 2);
	transfer_and_verify(make_route(route.receiver, route.sender), LARGE, 3);
	while (count < ARRAY_SIZE(samples) &&
	       (size = recv(raw_socket, &samples[count], sizeof(*samples), 0)) >
		       0)
		if (samples[count].udp.dest == port)
			sizes[count++] =
				size - offsetof(struct sample, payload);
	close(raw_socket);
	REQUIRE(count > 0);

	for (size_t i = 0; i < count; i++)
		for (size_t length = 0; length < sizes[i]; length++)
			send_datagram(samples[i].payload, length);
	check_endpoint_works();
}
