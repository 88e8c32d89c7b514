/* Invalid calls return an error and leave the endpoint usable. */
#include "support/fixture.h"

SUITE_WITH_PAIR(arguments);

static char buf[KiB];

Test(arguments, a_destination_outside_the_av)
{
	static const fi_addr_t unknown[] = {1, 1'000'000, FI_ADDR_NOTAVAIL};

	for (size_t i = 0; i < ARRAY_SIZE(unknown); i++) {
		assert_returns(fi_send(sender->ep, buf, 1, NULL, unknown[i],
				       make_op(0)),
			       -FI_EINVAL);
		assert_returns(fi_tinject(sender->ep, buf, 1, unknown[i], 0),
			       -FI_EINVAL);
	}
	transfer_and_verify(forward, SMALL, 1);
}

Test(arguments, a_source_outside_the_av)
{
	assert_returns(
		fi_trecv(receiver->ep, buf, 1, NULL, 1000, 1, 0, make_op(0)),
		-FI_EINVAL);
	transfer_and_verify(forward, SMALL, 1);
}

Test(arguments, too_many_iovecs)
{
	struct iovec iov[257];
	size_t count = ARRAY_SIZE(iov);
	struct op *op = make_op(0);

	for (size_t i = 0; i < count; i++)
		iov[i] = (struct iovec){buf + i, 1};
	assert_returns(fi_sendv(sender->ep, iov, NULL, count, forward.dest, op),
		       -FI_EINVAL);
	assert_returns(
		fi_tsendv(sender->ep, iov, NULL, count, forward.dest, 1, op),
		-FI_EINVAL);
	count = receiver->info->rx_attr->iov_limit + 1;
	assert_returns(fi_recvv(receiver->ep, iov, NULL, count, ANY_SOURCE, op),
		       -FI_EINVAL);
	assert_returns(
		fi_trecvv(receiver->ep, iov, NULL, count, ANY_SOURCE, 1, 0, op),
		-FI_EINVAL);
	transfer_and_verify(forward, SMALL, 1);
}

Test(arguments, an_inject_over_the_limit)
{
	struct iovec iov = {buf, sender->info->tx_attr->inject_size + 1};
	struct fi_msg msg = {
		.msg_iov = &iov, .iov_count = 1, .addr = forward.dest};

	assert_returns(fi_inject(sender->ep, buf, iov.iov_len, forward.dest),
		       -FI_EMSGSIZE);
	assert_returns(
		fi_tinject(sender->ep, buf, iov.iov_len, forward.dest, 1),
		-FI_EMSGSIZE);
	assert_returns(fi_sendmsg(sender->ep, &msg, FI_INJECT), -FI_EMSGSIZE);
	transfer_and_verify(forward, SMALL, 1);
}

Test(arguments, a_transfer_before_enable)
{
	struct test_ep *endpoint = OPEN_ENDPOINT(.disabled = true);
	fi_addr_t dest = test_ep_insert_name(endpoint, receiver->name);

	assert_returns(
		fi_tsend(endpoint->ep, buf, 1, NULL, dest, 1, make_op(0)),
		-FI_EOPBADSTATE);
	assert_returns(fi_inject(endpoint->ep, buf, 1, dest), -FI_EOPBADSTATE);
}

Test(arguments, enable_with_a_binding_missing)
{
	struct fid_ep *ep;

	MUST(fi_endpoint(sender->domain, sender->info, &ep, NULL));
	MUST(fi_ep_bind(ep, &sender->av->fid, 0));
	assert_returns(fi_enable(ep), -FI_ENOCQ);
	MUST(fi_close(&ep->fid));

	MUST(fi_endpoint(sender->domain, sender->info, &ep, NULL));
	MUST(fi_ep_bind(ep, &sender->cq->fid, FI_TRANSMIT | FI_RECV));
	assert_returns(fi_enable(ep), -FI_ENOAV);
	MUST(fi_close(&ep->fid));
}

Test(arguments, a_second_binding_of_one_kind)
{
	struct test_ep *endpoint = OPEN_ENDPOINT(.disabled = true);

	assert_returns(fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0),
		       -FI_EINVAL);
	assert_returns(fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_RECV),
		       -FI_EINVAL);
}

Test(arguments, closing_an_object_in_use)
{
	assert_returns(fi_close(&sender->cq->fid), -FI_EBUSY);
	assert_returns(fi_close(&sender->av->fid), -FI_EBUSY);
	assert_returns(fi_close(&sender->domain->fid), -FI_EBUSY);
	assert_returns(fi_close(&sender->fabric->fid), -FI_EBUSY);
	transfer_and_verify(forward, SMALL, 1);
}

Test(arguments, a_name_buffer_that_is_too_small)
{
	size_t size = 0;

	assert_returns(fi_getname(&sender->ep->fid, NULL, &size),
		       -FI_ETOOSMALL);
	cr_assert_eq(size, sender->name_size);
	size = 4;
	assert_returns(fi_getname(&sender->ep->fid, buf, &size), -FI_ETOOSMALL);
	cr_assert_arr_eq(buf, sender->name, 4);
}

/* A NULL entry in an ops table would crash. */
Test(arguments, unsupported_calls)
{
	struct fid_pep *pep;
	struct fid_ep *sep;
	size_t size = sizeof(buf);

	assert_returns(fi_passive_ep(sender->fabric, sender->info, &pep, NULL),
		       -FI_ENOSYS);
	assert_returns(fi_scalable_ep(sender->domain, sender->info, &sep, NULL),
		       -FI_ENOSYS);
	assert_returns(fi_connect(sender->ep, receiver->name, NULL, 0),
		       -FI_ENOSYS);
	assert_returns(fi_shutdown(sender->ep, 0), -FI_ENOSYS);
	assert_returns(fi_getopt(&sender->ep->fid, FI_OPT_ENDPOINT,
				 FI_OPT_CM_DATA_SIZE, buf, &size),
		       -FI_ENOPROTOOPT);
}

/* Calls the entries after known_size, as a newer libfabric header might. */
static void assert_future_calls_fail(const void *table, size_t known_size)
{
	ssize_t (*const *calls)(void) =
		(const void *) ((const char *) table + known_size);

	for (size_t i = 0; i < 16; i++)
		assert_returns(calls[i](), -FI_ENOSYS);
}

#define ASSERT_FUTURE_CALLS_FAIL(table)                                        \
	assert_future_calls_fail(table, sizeof(*(table)))

Test(arguments, calls_from_future_headers)
{
	void *const *future_tables = (void *const *) (sender->ep + 1);
	struct fid_cntr *counter;

	MUST(fi_cntr_open(sender->domain, &(struct fi_cntr_attr){}, &counter,
			  NULL));
	test_ep_adopt(sender, &counter->fid);
	ASSERT_FUTURE_CALLS_FAIL(counter->ops);
	ASSERT_FUTURE_CALLS_FAIL(sender->fabric->ops);
	ASSERT_FUTURE_CALLS_FAIL(sender->domain->ops);
	/* Its 11 words end with fi_av_set_user_id(). */
	assert_future_calls_fail(sender->av->ops, 11 * sizeof(void *));
	ASSERT_FUTURE_CALLS_FAIL(sender->cq->ops);
	ASSERT_FUTURE_CALLS_FAIL(sender->cq->fid.ops);
	ASSERT_FUTURE_CALLS_FAIL(sender->ep->fid.ops);
	ASSERT_FUTURE_CALLS_FAIL(sender->ep->ops);
	ASSERT_FUTURE_CALLS_FAIL(sender->ep->cm);
	ASSERT_FUTURE_CALLS_FAIL(sender->ep->msg);
	ASSERT_FUTURE_CALLS_FAIL(sender->ep->tagged);
	for (size_t i = 0; i < 8; i++)
		assert_future_calls_fail(future_tables[i], sizeof(size_t));
}

Test(arguments, unknown_flags_and_options)
{
	const int firewall_addr = 20; /* FI_OPT_FIREWALL_ADDR, in libfabric 2 */
	struct fi_cq_attr cq_attr = {.wait_obj = FI_WAIT_FD, .wait_cond = 7};
	size_t size = 1;
	struct fid_ep *ep;
	struct fid_cq *cq;

	MUST(fi_endpoint(sender->domain, sender->info, &ep, NULL));
	test_ep_adopt(sender, &ep->fid);
	assert_returns(fi_ep_bind(ep, &sender->av->fid, FI_PEEK),
		       -FI_EBADFLAGS);
	assert_returns(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, firewall_addr,
				 &size, sizeof(size)),
		       -FI_ENOPROTOOPT);
	assert_returns(fi_cq_open(sender->domain, &cq_attr, &cq, NULL),
		       -FI_EINVAL);
	assert_returns(
		fi_cq_readerr(sender->cq, &(struct fi_cq_err_entry){}, FI_MORE),
		-FI_EBADFLAGS);
}

Test(arguments, a_direction_that_the_context_lacks)
{
	struct fid_ep *ep;

	sender->info->tx_attr->caps = FI_RMA;
	MUST(fi_endpoint(sender->domain, sender->info, &ep, NULL));
	test_ep_adopt(sender, &ep->fid);
	MUST(fi_ep_bind(ep, &sender->av->fid, 0));
	MUST(fi_ep_bind(ep, &sender->cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_enable(ep));
	assert_returns(fi_tinject(ep, buf, 1, forward.dest, 1), -FI_EOPNOTSUPP);
}
