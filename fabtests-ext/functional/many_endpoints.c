/* A domain with more endpoints than each poll visits. */
#include "support/fixture.h"

#define SIBLING_COUNT 12

SUITE(many_endpoints);

static struct test_ep *siblings[SIBLING_COUNT];

static void open_siblings(size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!siblings[i])
			siblings[i] = OPEN_ENDPOINT(.sibling = siblings[0]);
	}
}

static void poll_until_idle(void)
{
	for (double end = get_time_s() + 0.05; get_time_s() < end;)
		poll_endpoints();
}

Test(many_endpoints, idle_endpoints_send_and_receive)
{
	open_siblings(SIBLING_COUNT);
	for (size_t i = 0; i < SIBLING_COUNT; i += 2) {
		struct route route = make_route(siblings[i + 1], siblings[i]);

		FOR_EACH_PROTOCOL(size) {
			struct op *send;

			poll_until_idle();
			transfer_and_verify(route, size, 1);
			send = send_tagged(route, size, 2);
			poll_until_idle();
			expect_message(recv_tagged(route.receiver, size, 2),
				       size, 2);
			expect_success(send);
		}
	}
}

Test(many_endpoints, idle_endpoints_progress_without_polling)
{
	struct test_ep *remote = OPEN_ENDPOINT(0);

	open_siblings(SIBLING_COUNT);
	poll_until_idle();
	for (size_t i = 0; i < SIBLING_COUNT; i++)
		siblings[i]->skip_polling = true;
	for (size_t i = 0; i < SIBLING_COUNT; i++)
		expect_success(post_send(make_route(remote, siblings[i]),
					 make_pattern_op(SMALL, 1), 1,
					 FI_DELIVERY_COMPLETE));
}

Test(many_endpoints, an_idle_endpoint_is_polled_after_the_others_close)
{
	struct test_ep *remote = OPEN_ENDPOINT(0), *last;
	struct fi_cq_tagged_entry entry;
	struct route route;
	int poll_count = 0;

	if (!is_link("shm") && !is_link("udp"))
		cr_skip_test(
			"a packet must have arrived when its send returns");
	open_siblings(SIBLING_COUNT);
	last = siblings[SIBLING_COUNT - 1];
	route = make_route(remote, last);
	recv_tagged(last, SMALL, 1);
	for (double end = get_time_s() + 0.3; get_time_s() < end;)
		poll_endpoints();
	for (size_t i = 0; i < SIBLING_COUNT - 1; i++)
		test_ep_close_fid(siblings[i]);
	fi_cq_read(last->cq, &entry, 1);
	inject_tagged(route, 1);
	while (fi_cq_read(last->cq, &entry, 1) != 1)
		cr_assert_lt(++poll_count, 20000);
}
