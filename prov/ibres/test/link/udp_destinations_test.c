#include "link/udp/destinations.h"
#include <arpa/inet.h>
#include <criterion/criterion.h>

#define HOST_ID 1
#define OTHER_HOST_ID 2

static struct ibres_udp_host host = {
	.id = HOST_ID,
	.link_mtu = 9000,
	.can_send_ipv4 = true,
	.can_send_ipv6 = true,
};

static struct in6_addr parse_ip(const char *text)
{
	struct in6_addr ip = {.s6_addr = {[10] = 0xff, 0xff}};

	cr_assert(inet_pton(AF_INET, text, &ip.s6_addr32[3]) ||
		  inet_pton(AF_INET6, text, &ip));
	return ip;
}

/* The subnet is a /24, or for IPv6 a /64. */
static void add_local_ip(const char *text, uint32_t interface_index,
			 int link_mtu)
{
	struct ibres_local_ip *local = &host.ips.entries[host.ips.count++];

	*local = (struct ibres_local_ip){.ip = parse_ip(text),
					 .interface_index = interface_index,
					 .link_mtu = link_mtu};
	memset(&local->netmask, 0xff,
	       IN6_IS_ADDR_V4MAPPED(&local->ip) ? 15 : 8);
}

/* Spaces separate the addresses. The first advertised is the main one. */
static void check_ranking(uint32_t peer_host, const char *advertised,
			  const char *expected)
{
	struct ibres_rail_address destinations[IBRES_MAX_DESTINATIONS];
	char buffer[256], actual[256] = "", *remaining = buffer;
	struct ibres_addr peer = {.host = peer_host};
	size_t length = 0;
	int count;

	snprintf(buffer, sizeof(buffer), "%s", advertised);
	peer.ip = parse_ip(strsep(&remaining, " "));
	while (remaining) {
		struct in6_addr ip = parse_ip(strsep(&remaining, " "));

		cr_assert(ibres_ip_list_append(&peer.alternate_ips, &ip));
	}
	count = ibres_udp_rank_destinations(&host, &peer, &peer.alternate_ips,
					    destinations);
	for (int i = 0; i < count; i++)
		length += snprintf(actual + length, sizeof(actual) - length,
				   "%s%s", i ? " " : "",
				   ibres_ip_format(&destinations[i].ip).text);
	cr_assert_str_eq(actual, expected);
}

Test(udp_destinations, on_link_precedes_routed_and_a_duplicate_is_last)
{
	add_local_ip("10.0.0.1", 0, 1500);
	add_local_ip("172.17.0.1", 0, 1500);
	check_ranking(OTHER_HOST_ID, "172.17.0.1 192.0.2.2 10.0.0.2",
		      "10.0.0.2 192.0.2.2 172.17.0.1");
}

Test(udp_destinations, a_peer_on_this_host_has_one_destination)
{
	add_local_ip("10.0.0.1", 0, 1500);
	add_local_ip("172.17.0.1", 0, 1500);
	add_local_ip("fe80::1", 2, 1500);
	check_ranking(HOST_ID, "10.0.0.1 172.17.0.1 fe80::1", "10.0.0.1");
}

Test(udp_destinations, a_family_with_no_source_address_is_omitted)
{
	add_local_ip("fd00::1", 0, 1500);
	check_ranking(OTHER_HOST_ID, "10.0.0.2 fd01::2", "fd01::2");
	host.can_send_ipv6 = false;
	check_ranking(OTHER_HOST_ID, "10.0.0.2 fd01::2", "10.0.0.2");
	host.bound_interface_index = 2;
	check_ranking(OTHER_HOST_ID, "10.0.0.2 fd01::2", "");
}

Test(udp_destinations, a_link_local_address_is_tried_on_each_interface)
{
	add_local_ip("fe80::1", 2, 1500);
	add_local_ip("fe80::1", 70000, 1500);
	check_ranking(OTHER_HOST_ID, "127.0.0.1 fe80::2",
		      "fe80::2%2 fe80::2%70000 127.0.0.1");
}

Test(udp_destinations, the_mtu_is_that_of_the_link_and_family)
{
	struct in6_addr on_link = parse_ip("fd00::2"),
			routed = parse_ip("10.0.0.2");

	add_local_ip("fd00::1", 0, 1400);
	cr_assert_eq(ibres_udp_get_mtu(&host, &on_link), 1400 - 48);
	cr_assert_eq(ibres_udp_get_mtu(&host, &routed), 9000 - 28);
}

Test(udp_destinations, an_address_that_does_not_fit_is_skipped)
{
	struct in6_addr ips[IBRES_MAX_LISTED_IPS],
		main_ip = parse_ip("10.0.0.1");
	struct ibres_ip_list list = {};

	add_local_ip("10.0.0.1", 0, 1500);
	add_local_ip("2001:db8:1:2:3:4:5:6", 0, 1500);
	add_local_ip("fe80::1:2:3:4", 2, 1500);
	add_local_ip("10.0.1.1", 0, 1500);
	ibres_udp_append_alternate_ips(&host, &main_ip, &list);
	cr_assert_eq(ibres_ip_list_decode(&list, ips), 2);
	cr_assert(IN6_ARE_ADDR_EQUAL(&ips[0], &host.ips.entries[1].ip));
	cr_assert(IN6_ARE_ADDR_EQUAL(&ips[1], &host.ips.entries[3].ip));
}

Test(udp_destinations, a_routed_address_is_listed_before_others_are)
{
	struct in6_addr ips[IBRES_MAX_LISTED_IPS],
		main_ip = parse_ip("10.0.0.1");
	struct ibres_ip_list list = {};

	add_local_ip("2001:db8:1:2:3:4:5:6", 1, 1500);
	add_local_ip("10.0.1.1", 2, 1500);
	add_local_ip("fd00:7:8:9:a:b:c:d", 3, 1500);
	host.ips.entries[2].is_routed = true;
	ibres_udp_append_alternate_ips(&host, &main_ip, &list);
	cr_assert_eq(ibres_ip_list_decode(&list, ips), 2);
	cr_assert(IN6_ARE_ADDR_EQUAL(&ips[0], &host.ips.entries[1].ip));
	cr_assert(IN6_ARE_ADDR_EQUAL(&ips[1], &host.ips.entries[2].ip));
}

Test(udp_destinations, an_interface_with_a_listed_address_gets_no_broadcast)
{
	struct ibres_rail_address destination = {.ip = parse_ip("10.0.0.2")};

	add_local_ip("10.0.0.1", 2, 1500);
	add_local_ip("fe80::1", 2, 1500);
	add_local_ip("10.0.1.1", 3, 1500);
	for (int i = 0; i < host.ips.count; i++)
		cr_assert_eq(ibres_udp_needs_broadcast(&host,
						       &host.ips.entries[i],
						       &destination, 1),
			     i == 2);
}

Test(udp_destinations, decoding_stays_within_a_malformed_list)
{
	struct in6_addr ips[IBRES_MAX_LISTED_IPS];
	struct ibres_ip_list list;

	memset(&list, 0x02, sizeof(list));
	cr_assert_eq(ibres_ip_list_decode(&list, ips), IBRES_MAX_LISTED_IPS);
	memset(&list, 0xff, sizeof(list));
	cr_assert_eq(ibres_ip_list_decode(&list, ips), 1);
}
