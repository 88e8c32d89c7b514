/* A message that cannot be delivered gives an error entry. */
#include "support/fixture.h"

#include <stdlib.h>

SUITE(undelivered);

static struct fid_cntr *send_counter;

/* The receiver is never enabled, so it never answers. */
static void open_pair_with_disabled_receiver(uint64_t op_flags, bool is_counted)
{
	setenv("FI_IBRES_PEER_TIMEOUT", "1", 1);
	receiver = OPEN_ENDPOINT(.disabled = true);
	receiver->name_size = sizeof(receiver->name);
	MUST(fi_getname(&receiver->ep->fid, receiver->name,
			&receiver->name_size));
	sender = OPEN_ENDPOINT(.op_flags = op_flags);
	forward = make_route(sender, receiver);
	if (!is_counted)
		return;
	MUST(fi_cntr_open(sender->domain, &(struct fi_cntr_attr){},
			  &send_counter, NULL));
	test_ep_adopt(sender, &send_counter->fid);
	MUST(fi_ep_bind(sender->ep, &send_counter->fid, FI_SEND));
}

static void expect_error_without_context(void)
{
	struct op *error = sender->null_context_op = make_op(0);

	expect_error(error, FI_ETIMEDOUT);
	assert_returns(error->result.flags, FI_SEND | FI_TAGGED);
}

static void expect_only_an_error_counted(void)
{
	assert_returns(fi_cntr_read(send_counter), 0);
	assert_returns(fi_cntr_readerr(send_counter), 1);
}

Test(undelivered, an_inject)
{
	open_pair_with_disabled_receiver(0, false);
	inject_tagged(forward, 1);
	expect_error_without_context();
}

Test(undelivered, a_send_that_completed_when_its_buffer_was_copied)
{
	open_pair_with_disabled_receiver(0, false);
	send_tagged(forward, SMALL, 1);
	expect_error_without_context();
}

Test(undelivered, a_counted_send_increments_only_the_error_count)
{
	open_pair_with_disabled_receiver(0, true);
	expect_error(send_tagged(forward, SMALL, 1), FI_ETIMEDOUT);
	expect_only_an_error_counted();
}

Test(undelivered, an_inject_with_delivery_completion_counts_as_an_error)
{
	open_pair_with_disabled_receiver(FI_DELIVERY_COMPLETE, true);
	inject_tagged(forward, 1);
	expect_error_without_context();
	expect_only_an_error_counted();
}
