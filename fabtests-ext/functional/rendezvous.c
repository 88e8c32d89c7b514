/* The rendezvous protocol that large messages use, shown by the counters. */
#include "support/counters.h"
#include "support/fixture.h"

#include <stdlib.h>

SUITE(rendezvous);

#define MIN_ROUNDS 8

static void transfer_both_ways(uint64_t tag)
{
	struct op *send = send_tagged(reverse, LARGE, tag);

	transfer_and_verify(forward, MiB + tag, tag);
	expect_message(recv_tagged(sender, MiB, tag), LARGE, tag);
	expect_success(send);
}

static void transfer_with_setting(const char *variable, const char *value)
{
	setenv(variable, value, 1);
	OPEN_PAIR(0);
	for (uint64_t tag = 0; tag < MIN_ROUNDS; tag++)
		transfer_both_ways(tag);
}

static uint64_t get_direct_bytes(void)
{
	return read_pair_counter("read_bytes") +
	       read_pair_counter("write_bytes");
}

/*
 * Messages are copied for as long as the RC connection is being set up, and
 * always on udp.
 */
static void expect_direct_transfer(void)
{
	if (is_link("udp"))
		assert_returns(get_direct_bytes(), 0);
	else
		REPEAT_UNTIL(get_direct_bytes() > 0, transfer_both_ways(0));
}

Test(rendezvous, automatic)
{
	transfer_with_setting("FI_IBRES_RENDEZVOUS", "auto");
	expect_direct_transfer();
}

Test(rendezvous, by_read)
{
	transfer_with_setting("FI_IBRES_RENDEZVOUS", "read");
	expect_direct_transfer();
	assert_returns(read_pair_counter("write_bytes"), 0);
}

Test(rendezvous, by_write)
{
	transfer_with_setting("FI_IBRES_RENDEZVOUS", "write");
	expect_direct_transfer();
	assert_returns(read_pair_counter("read_bytes"), 0);
}

Test(rendezvous, by_copy)
{
	transfer_with_setting("FI_IBRES_RENDEZVOUS", "copy");
	assert_returns(get_direct_bytes(), 0);
}

Test(rendezvous, between_peers_that_prefer_different_modes)
{
	static const char *const modes[] = {"read", "write", "copy"};
	struct test_ep *endpoints[ARRAY_SIZE(modes)];

	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		setenv("FI_IBRES_RENDEZVOUS", modes[i], 1);
		endpoints[i] = OPEN_ENDPOINT(0);
	}
	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		set_pair(endpoints[i], endpoints[(i + 1) % ARRAY_SIZE(modes)]);
		for (uint64_t tag = 0; tag < 2; tag++) {
			transfer_and_verify(forward, LARGE, tag);
			transfer_and_verify(reverse, LARGE, tag);
		}
	}
}

static void skip_unless_verbs(void)
{
	if (!is_link("verbs"))
		cr_skip_test("only the verbs link has an RC pool");
}

Test(rendezvous, without_rc)
{
	skip_unless_verbs();
	transfer_with_setting("FI_IBRES_MAX_RC", "0");
	assert_returns(get_direct_bytes(), 0);
}

static void transfer_to_each(const struct route *routes, size_t count)
{
	for (size_t i = 0; i < count; i++)
		for (uint64_t tag = 0; tag < 3; tag++)
			transfer_and_verify(routes[i], LARGE, tag);
}

Test(rendezvous, with_more_peers_than_the_rc_pool_holds)
{
	struct route routes[4];
	struct op *recvs[ARRAY_SIZE(routes)];

	skip_unless_verbs();
	setenv("FI_IBRES_MAX_RC", "2", 1);
	sender = OPEN_ENDPOINT(0);
	for (size_t i = 0; i < ARRAY_SIZE(routes); i++)
		routes[i] = make_route(sender, OPEN_ENDPOINT(0));
	/* Sequentially, until an idle connection is evicted. */
	transfer_to_each(routes, ARRAY_SIZE(routes));
	REPEAT_UNTIL(read_counter(sender, "evictions") > 0,
		     transfer_to_each(routes, ARRAY_SIZE(routes)));
	/* Then over evicted connections again, and concurrently. */
	transfer_to_each(routes, ARRAY_SIZE(routes));
	for (size_t i = 0; i < ARRAY_SIZE(routes); i++) {
		recvs[i] = recv_tagged(routes[i].receiver, MiB, i);
		send_tagged(routes[i], MiB, i);
	}
	for (size_t i = 0; i < ARRAY_SIZE(routes); i++)
		expect_message(recvs[i], MiB, i);
}
