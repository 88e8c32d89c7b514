/* Completion queues, read without blocking. */
#include "support/fixture.h"

#include <string.h>

SUITE(cq);

/* Each format is a prefix of the next. */
static void check_format(enum fi_cq_format format, size_t entry_size)
{
	struct op *entries = make_op(2 * entry_size), *recvs[2];
	struct test_ep *endpoint = OPEN_ENDPOINT(.cq.format = format);
	struct route route = make_route(sender, endpoint);

	endpoint->skip_polling = true;
	for (uint64_t tag = 0; tag < 2; tag++) {
		recvs[tag] = recv_tagged(endpoint, MEDIUM, tag);
		expect_success(
			post_send(route, make_pattern_op(SMALL, tag), tag,
				  FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE));
	}
	assert_returns(fi_cq_read(endpoint->cq, entries->buf, 2), 2);
	op_check_unwritten(entries, entries->size);
	for (uint64_t tag = 0; tag < 2; tag++) {
		struct fi_cq_tagged_entry
			expected =
				{
					.op_context = recvs[tag],
					.flags = FI_TAGGED | FI_RECV |
						 FI_REMOTE_CQ_DATA,
					.len = SMALL,
					.data = ~tag,
					.tag = tag,
				},
			entry = expected;

		memcpy(&entry, entries->buf + tag * entry_size, entry_size);
		entry.buf = NULL; /* defined only for FI_MULTI_RECV */
		cr_assert_arr_eq(&entry, &expected, sizeof(entry),
				 "wrong entry in format %d", format);
	}
}

Test(cq, every_format)
{
	sender = OPEN_ENDPOINT(0);
	check_format(FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry));
	check_format(FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry));
	check_format(FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry));
	check_format(FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry));
}

Test(cq, the_format_may_be_unspecified_but_not_unknown)
{
	struct fid_domain *domain = OPEN_ENDPOINT(0)->domain;
	struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_UNSPEC};
	struct fid_cq *cq;

	MUST(fi_cq_open(domain, &attr, &cq, NULL));
	MUST(fi_close(&cq->fid));
	attr.format = FI_CQ_FORMAT_TAGGED + 100;
	cr_assert_lt(fi_cq_open(domain, &attr, &cq, NULL), 0);
}

Test(cq, an_empty_queue_returns_eagain)
{
	struct test_ep *endpoint = OPEN_ENDPOINT(0);
	struct fi_cq_err_entry entry = {};

	assert_returns(fi_cq_read(endpoint->cq, &entry, 1), -FI_EAGAIN);
	assert_returns(fi_cq_readerr(endpoint->cq, &entry, 0), -FI_EAGAIN);
}

Test(cq, read_returns_eavail_until_the_error_is_read)
{
	struct test_ep *endpoint = OPEN_ENDPOINT(0);
	struct op *recv = recv_tagged(endpoint, SMALL, 1);
	struct fi_cq_err_entry error = {};
	struct fi_cq_tagged_entry entry;
	char text[128];

	endpoint->skip_polling = true;
	MUST(fi_cancel(&endpoint->ep->fid, recv));
	WAIT_UNTIL(fi_cq_read(endpoint->cq, &entry, 1) == -FI_EAVAIL);
	assert_returns(fi_cq_read(endpoint->cq, &entry, 1), -FI_EAVAIL);
	assert_returns(fi_cq_readerr(endpoint->cq, &error, 0), 1);
	cr_assert_eq(error.op_context, recv);
	/* Open MPI reuses this structure without resetting it. */
	assert_returns(error.err_data_size, 0);
	cr_assert_str_not_empty(fi_cq_strerror(endpoint->cq, error.prov_errno,
					       error.err_data, text,
					       sizeof(text)));
	assert_returns(fi_cq_read(endpoint->cq, &entry, 1), -FI_EAGAIN);
}

/* Open MPI requests 100 entries, however many operations it posts. */
Test(cq, a_small_queue_loses_no_completion)
{
	static struct op *sends[3000], *recvs[ARRAY_SIZE(sends)];
	size_t last = ARRAY_SIZE(sends) - 1;

	OPEN_PAIR(.cq.size = 100);
	sender->skip_polling = receiver->skip_polling = true;
	for (size_t i = 0; i <= last; i++) {
		recvs[i] = recv_tagged(receiver, SMALL, i);
		sends[i] = send_tagged(forward, SMALL, i);
	}
	sender->skip_polling = false;
	expect_success(post_send(forward, make_op(0), 0, FI_DELIVERY_COMPLETE));
	receiver->skip_polling = false;
	for (size_t i = 0; i <= last; i++) {
		expect_success(sends[i]);
		expect_message(recvs[i], SMALL, i);
	}
}

Test(cq, sends_and_receives_can_use_separate_queues)
{
	struct test_ep *endpoint = OPEN_ENDPOINT(0);
	struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED};
	struct fi_cq_tagged_entry entry;
	struct fid_cq *rx_cq;
	struct op *recv;

	test_ep_close_fid(endpoint);
	MUST(fi_cq_open(endpoint->domain, &attr, &rx_cq, NULL));
	MUST(fi_endpoint(endpoint->domain, endpoint->info, &endpoint->ep,
			 NULL));
	MUST(fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0));
	MUST(fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT));
	MUST(fi_ep_bind(endpoint->ep, &rx_cq->fid, FI_RECV));
	test_ep_enable(endpoint);

	recv = recv_tagged(endpoint, LARGE, 1);
	expect_success(send_tagged(make_route(endpoint, endpoint), LARGE, 1));
	WAIT_UNTIL(fi_cq_read(rx_cq, &entry, 1) == 1);
	cr_assert_eq(entry.op_context, recv);
	test_ep_close_fid(endpoint);
	MUST(fi_close(&rx_cq->fid));
}
