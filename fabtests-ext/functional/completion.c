/* When an operation completes, and whether that is reported. */
#include "support/fixture.h"

#include <string.h>

SUITE(completion);

Test(completion, at_every_level_the_buffer_is_then_reusable)
{
	static const uint64_t levels[] = {
		0, FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
		FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE};

	OPEN_PAIR(0);
	for (size_t i = 0; i < ARRAY_SIZE(levels); i++)
		FOR_EACH_PROTOCOL(size) {
			struct op *recv = recv_tagged(receiver, size, 1);
			struct op *send = make_pattern_op(size, i);

			expect_success(post_send(forward, send, 1, levels[i]));
			memset(send->buf, 0, size);
			expect_message(recv, size, i);
		}
}

Test(completion, delivery_means_the_data_is_in_the_posted_buffer)
{
	OPEN_PAIR(.op_flags = FI_DELIVERY_COMPLETE);
	receiver->skip_polling = true;
	FOR_EACH_PROTOCOL(size) {
		struct op *recv = recv_tagged(receiver, size, size);
		struct fi_cq_tagged_entry entry;

		expect_success(send_tagged(forward, size, size));
		assert_returns(fi_cq_read(receiver->cq, &entry, 1), 1);
		pattern_check(recv->buf, size, size);
	}
}

/* MPICH sets FI_DELIVERY_COMPLETE, and still expects eager sends. */
Test(completion, delivery_of_a_small_message_needs_no_receive)
{
	OPEN_PAIR(.op_flags = FI_DELIVERY_COMPLETE);
	expect_success(send_tagged(forward, SMALL, 1));
	expect_message(recv_tagged(receiver, SMALL, 1), SMALL, 1);
}

Test(completion, match_waits_for_the_receive)
{
	OPEN_PAIR(0);
	FOR_EACH_PROTOCOL(size) {
		struct op *send = post_send(forward, make_pattern_op(size, 1),
					    1, FI_MATCH_COMPLETE);

		flush_route(forward);
		flush_route(reverse);
		cr_assert(!send->done);
		expect_message(recv_tagged(receiver, size, 1), size, 1);
		expect_success(send);
	}
}

Test(completion, selective_reports_only_operations_with_fi_completion)
{
	OPEN_PAIR(.cq_bind_flags = FI_SELECTIVE_COMPLETION);
	FOR_EACH_PROTOCOL(size) {
		struct op *unreported_recv = recv_tagged(receiver, size, 1);
		struct op *unreported_send = send_tagged(forward, size, 1);
		struct op *recv = post_recv(receiver, make_op(size), ANY_SOURCE,
					    2, 0, FI_COMPLETION);

		expect_success(post_send(forward, make_pattern_op(size, 2), 2,
					 FI_COMPLETION | FI_FENCE |
						 FI_DELIVERY_COMPLETE));
		expect_message(recv, size, 2);
		pattern_check(unreported_recv->buf, size, 1);
		cr_assert(!unreported_send->done && !unreported_recv->done);
	}
}

Test(completion, selective_honours_the_default_flags)
{
	struct op *unreported;

	OPEN_PAIR(.cq_bind_flags = FI_SELECTIVE_COMPLETION,
		  .op_flags = FI_COMPLETION);
	unreported = post_send(forward, make_pattern_op(SMALL, 1), 1, 0);
	transfer_and_verify(forward, LARGE, 2);
	cr_assert(!unreported->done,
		  "explicit flags did not replace the default");
}

Test(completion, selective_still_reports_errors)
{
	struct op *recv;

	OPEN_PAIR(.cq_bind_flags = FI_SELECTIVE_COMPLETION);
	recv = recv_tagged(receiver, 1, 1);
	inject_tagged(forward, 1);
	expect_error(recv, FI_ETRUNC);
}

Test(completion, the_default_flags_can_be_changed)
{
	uint64_t flags = FI_TRANSMIT | FI_COMPLETION;

	OPEN_PAIR(.cq_bind_flags = FI_SELECTIVE_COMPLETION);
	MUST(fi_control(&sender->ep->fid, FI_SETOPSFLAG, &flags));
	flags = FI_TRANSMIT;
	MUST(fi_control(&sender->ep->fid, FI_GETOPSFLAG, &flags));
	cr_assert(flags & FI_COMPLETION);
	expect_success(send_tagged(forward, SMALL, 1));
}
