/* ibres_info --check: tests every pair of two hosts' rails with path probes. */
#include "channel/channel.h"
#include "channel/path_probe.h"
#include "info.h"
#include "progress/progress.h"
#include <arpa/inet.h>
#include <err.h>
#include <netdb.h>
#include <unistd.h>

#define PROBE_COUNT 20
#define PEER_TIMEOUT (5 * IBRES_S)
#define SERVER_LIFETIME (600 * IBRES_S)
#define MAX_CLIENTS 1024

static struct ibres_links links;
static struct ibres_channel_set net;

/* Our probes carry this timestamp, which no probe of the channel's has. */
#define TIMESTAMP_MARKER 1
static unsigned response_counts[IBRES_MAX_RAILS][IBRES_MAX_RAILS];

static struct ibres_channel *accept_client(struct ibres_channel_set *unused,
					   const struct ibres_addr *addr)
{
	static struct ibres_channel channels[MAX_CLIENTS];
	struct ibres_channel *channel = &channels[net.channels.count];

	return net.channels.count < MAX_CLIENTS &&
			       !ibres_channel_init(channel, &net, addr) ?
		       channel :
		       NULL;
}

static void count_response(void *context, const void *datagram, size_t length)
{
	const struct ibres_header *header = datagram;
	struct ibres_path_probe response;

	ibres_channel_set_receive(context, datagram, length);
	if (length < IBRES_HEADROOM + sizeof(response) ||
	    (header->kind & IBRES_PACKET_TYPE_MASK) !=
		    IBRES_PACKET_PATH_RESPONSE)
		return;
	memcpy(&response, (const char *) datagram + IBRES_HEADROOM,
	       sizeof(response));
	if (response.sent_at == TIMESTAMP_MARKER &&
	    response.to < IBRES_MAX_RAILS && response.from < IBRES_MAX_RAILS)
		response_counts[response.to][response.from]++;
}

static size_t ignore_frames(void *channel, const void *frames, size_t length)
{
	return length;
}

static void ignore_reset(struct ibres_channel *channel, int error)
{
}

static void ignore_rail(struct ibres_channel_set *unused,
			struct ibres_rail *rail)
{
}

static void open_channels(const struct ibres_settings *settings,
			  const struct ibres_addr *destination, uint16_t port)
{
	static const struct ibres_channel_listener listener = {
		.accept_peer = accept_client,
		.datagram_received = count_response,
		.received = ignore_frames,
		.reset = ignore_reset,
		.disconnect_rail = ignore_rail,
	};
	struct ibres_addr source = {};

	if (destination || settings->iface[0])
		ibres_udp_choose_ip(
			ibres_settings_iface(settings),
			!destination || ibres_addr_is_ipv4(destination) ?
				AF_INET :
				AF_INET6,
			destination, &source);
	else
		ibres_addr_from_sockaddr(
			&source, &(struct sockaddr_in){.sin_family = AF_INET});
	source.port = port;
	if (ibres_links_open(&links, settings, &source))
		exit(EXIT_FAILURE);
	ibres_channel_set_init(&net, &listener, &links.self, links.rails,
			       links.rail_count, &links.tuning, PEER_TIMEOUT);
	net.is_listening = port;
}

/* Runs no channel timers, so the channels send no packets of their own. */
static void poll_for(ibres_time duration)
{
	ibres_time now = ibres_read_clock();

	for (ibres_time end = now + duration; now < end;
	     now = ibres_read_clock()) {
		if (!ibres_channel_set_poll_all_rails(&net, now))
			usleep(200);
	}
}

int serve_probes(const struct ibres_settings *settings, uint16_t port)
{
	open_channels(settings, NULL, port);
	printf("answering at %s\n", ibres_addr_format(&links.self.addr).text);
	fflush(stdout);
	poll_for(SERVER_LIFETIME);
	return EXIT_SUCCESS;
}

static struct ibres_channel *
connect_to_server(const struct ibres_settings *settings, const char *host,
		  uint16_t port)
{
	struct addrinfo *found,
		hints = {.ai_family = AF_INET, .ai_socktype = SOCK_DGRAM};
	int ret = getaddrinfo(host, NULL, &hints, &found);
	struct ibres_channel *channel;
	struct ibres_addr addr;

	if (ret)
		errx(EXIT_FAILURE, "%s: %s", host, gai_strerror(ret));
	ibres_addr_from_sockaddr(&addr, found->ai_addr);
	freeaddrinfo(found);
	addr.port = port;
	open_channels(settings, &addr, 0);
	while ((ret = ibres_resolve_address(&net, &addr, ibres_read_clock())) ==
	       -EAGAIN)
		poll_for(IBRES_MS);
	channel = ret ? NULL : accept_client(&net, &addr);
	if (!channel)
		errx(EXIT_FAILURE,
		     "no response from %s; run ibres_info --serve there with the same job key, and allow UDP in the firewall",
		     ibres_addr_format(&addr).text);
	return channel;
}

/* Returns whether the pair lost nothing. */
static bool check_rail_pair(struct ibres_channel *channel,
			    struct ibres_rail *rail, unsigned remote_rail_index)
{
	struct ibres_path path =
		ibres_path_make(channel, rail, remote_rail_index);
	unsigned *count = &response_counts[rail->index][remote_rail_index];
	char address[INET6_ADDRSTRLEN];

	if (!path.rail)
		return false;
	/* Both ends first have to resolve the other's address. */
	for (int i = 0; i < 100 && !*count; i++) {
		ibres_path_probe_send(
			channel, rail, remote_rail_index,
			(struct ibres_path_probe){.sent_at = TIMESTAMP_MARKER},
			IBRES_PACKET_PATH_CHALLENGE, false);
		poll_for(10 * IBRES_MS);
	}
	poll_for(50 * IBRES_MS);
	*count = 0;
	for (int i = 0; i < PROBE_COUNT; i++) {
		ibres_path_probe_send(
			channel, rail, remote_rail_index,
			(struct ibres_path_probe){.sent_at = TIMESTAMP_MARKER},
			IBRES_PACKET_PATH_CHALLENGE, true);
		poll_for(2 * IBRES_MS);
	}
	for (int i = 0; i < 100 && *count < PROBE_COUNT; i++)
		poll_for(10 * IBRES_MS);
	printf("%s to %s: %u of %d packets of %u bytes answered\n", rail->name,
	       inet_ntop(AF_INET6, path.to.gid, address, sizeof(address)),
	       *count, PROBE_COUNT, path.to.mtu);
	return *count >= PROBE_COUNT;
}

int check_pairs(const struct ibres_settings *settings, const char *host,
		uint16_t port)
{
	struct ibres_channel *channel = connect_to_server(settings, host, port);
	int adapter_count = links.rail_count - 1;
	/*
	 * The UDP responses also carry the addresses of the server's adapters.
	 */
	bool is_healthy = check_rail_pair(channel, links.rails[adapter_count],
					  IBRES_UDP_RAIL);

	/* Ports that are down come last. */
	for (int i = 0; i < adapter_count && links.rails[i]->address.mtu; i++) {
		bool has_healthy_path = false;

		for (unsigned remote_rail_index = 0;
		     remote_rail_index < IBRES_MAX_ADAPTERS;
		     remote_rail_index++)
			has_healthy_path |= check_rail_pair(
				channel, links.rails[i], remote_rail_index);
		if (!has_healthy_path)
			printf("%s has no loss-free path to the server; check its cable, routes, partition and the switches' MTU\n",
			       links.rails[i]->name);
		is_healthy &= has_healthy_path;
	}
	return is_healthy ? EXIT_SUCCESS : EXIT_FAILURE;
}
