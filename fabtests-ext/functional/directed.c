/* Which receives match on src_addr: by capability, and on a shared context. */
#include "support/fixture.h"

/* In libfabric 2. */
#define TAGGED_DIRECTED_RECV (1ULL << 45)
#define EXACT_DIRECTED_RECV (1ULL << 48)

#define TAG 1

SUITE(directed);

static struct op *post_directed(struct fid_ep *ep, uint64_t kind,
				fi_addr_t source)
{
	struct op *op = make_op(SMALL);

	POST(kind == FI_TAGGED ?
		     fi_trecv(ep, op->buf, SMALL, NULL, source, TAG, 0, op) :
		     fi_recv(ep, op->buf, SMALL, NULL, source, op));
	return op;
}

static void send_and_wait(struct route route, uint64_t kind, uint64_t seed)
{
	struct op *op = make_pattern_op(SMALL, seed);
	struct iovec iov = {op->buf, SMALL};

	if (kind == FI_TAGGED)
		post_send(route, op, TAG, FI_DELIVERY_COMPLETE);
	else
		POST(fi_sendmsg(
			route.sender->ep,
			&(struct fi_msg){&iov, NULL, 1, route.dest, op, 0},
			FI_DELIVERY_COMPLETE));
	expect_success(op);
}

/* Posts on ep, the receiver's rx context. A second sender sends first. */
static void check_matching(struct fid_ep *ep, uint64_t kind, bool is_directed)
{
	struct route other = make_route(OPEN_ENDPOINT(0), receiver);
	fi_addr_t other_source =
		test_ep_insert_name(receiver, other.sender->name);

	/* The second round takes the fast path, where there is one. */
	for (int round = 0; round < 2; round++) {
		struct op *recv = post_directed(ep, kind, reverse.dest);

		send_and_wait(other, kind, 1);
		send_and_wait(forward, kind, 2);
		expect_message(recv, SMALL, is_directed ? 2 : 1);
		expect_message(post_directed(ep, kind, other_source), SMALL,
			       is_directed ? 1 : 2);
	}
}

Test(directed, only_tagged_receives)
{
	set_pair(OPEN_ENDPOINT(0),
		 OPEN_ENDPOINT(.caps = TAGGED_DIRECTED_RECV,
			       .omitted_caps = FI_DIRECTED_RECV));
	check_matching(receiver->ep, FI_TAGGED, true);
	check_matching(receiver->ep, FI_MSG, false);
}

Test(directed, exact_receives_refuse_any_source)
{
	char byte;

	if (fi_version() < FI_VERSION(2, 0))
		cr_skip_test("needs the libfabric 2 runtime");
	set_pair(OPEN_ENDPOINT(0),
		 OPEN_ENDPOINT(.caps = EXACT_DIRECTED_RECV,
			       .omitted_caps = FI_DIRECTED_RECV,
			       .api_version = FI_VERSION(2, 0)));
	check_matching(receiver->ep, FI_TAGGED, true);
	check_matching(receiver->ep, FI_MSG, true);
	assert_returns(fi_recv(receiver->ep, &byte, 1, NULL, ANY_SOURCE, NULL),
		       -FI_EINVAL);
	assert_returns(fi_trecv(receiver->ep, &byte, 1, NULL, ANY_SOURCE, TAG,
				0, NULL),
		       -FI_EINVAL);
}

static struct test_ep *open_on_srx(struct test_ep *owner, struct fid_ep *srx)
{
	struct test_ep *endpoint =
		OPEN_ENDPOINT(.sibling = owner, .disabled = true);

	MUST(fi_ep_bind(endpoint->ep, &srx->fid, 0));
	test_ep_enable(endpoint);
	return endpoint;
}

static struct fid_ep *open_srx(struct test_ep *owner)
{
	struct fid_ep *srx;

	MUST(fi_srx_context(owner->domain, owner->info->rx_attr, &srx, NULL));
	test_ep_adopt(owner, &srx->fid);
	return srx;
}

Test(directed, a_shared_context)
{
	struct test_ep *owner = OPEN_ENDPOINT(0);
	struct fid_ep *srx = open_srx(owner);

	assert_returns(fi_recv(srx, NULL, 0, NULL, 0, NULL), -FI_EOPBADSTATE);
	set_pair(OPEN_ENDPOINT(0), open_on_srx(owner, srx));
	check_matching(srx, FI_TAGGED, true);
	check_matching(srx, FI_MSG, true);
}

Test(directed, a_shared_context_whose_endpoints_open_and_close)
{
	struct test_ep *owner = OPEN_ENDPOINT(0), *newest;
	struct fid_ep *srx = open_srx(owner);
	struct op *recv;

	set_pair(OPEN_ENDPOINT(0), open_on_srx(owner, srx));
	newest = open_on_srx(owner, srx);
	check_matching(srx, FI_TAGGED, true);
	recv = post_directed(srx, FI_TAGGED, reverse.dest);
	test_ep_close(newest);
	send_and_wait(forward, FI_TAGGED, 3);
	expect_message(recv, SMALL, 3);
	check_matching(srx, FI_TAGGED, true);
}

Test(directed, a_shared_context_with_several_avs_requires_any_source)
{
	struct test_ep *owner = OPEN_ENDPOINT(0), other_owner = *owner, *other;
	struct fid_ep *srx = open_srx(owner);
	struct op *recv;

	MUST(fi_av_open(owner->domain, &(struct fi_av_attr){}, &other_owner.av,
			NULL));
	test_ep_adopt(owner, &other_owner.av->fid);
	set_pair(OPEN_ENDPOINT(0), open_on_srx(owner, srx));
	other = open_on_srx(&other_owner, srx);
	recv = post_directed(srx, FI_TAGGED, ANY_SOURCE);
	send_and_wait(make_route(sender, other), FI_TAGGED, 3);
	expect_message(recv, SMALL, 3);
	assert_returns(fi_recv(srx, NULL, 0, NULL, reverse.dest, NULL),
		       -FI_EOPBADSTATE);
	test_ep_close(other);
	check_matching(srx, FI_TAGGED, true);
}

static void check_cancel(struct fid_ep *srx)
{
	struct op *recv = post_directed(srx, FI_TAGGED, ANY_SOURCE);

	MUST(fi_cancel(&srx->fid, recv));
	poll_endpoints();
	assert_returns(recv->result.err, FI_ECANCELED);
}

Test(directed, a_shared_context_reports_while_an_endpoint_is_enabled)
{
	struct test_ep *owner = OPEN_ENDPOINT(0);
	struct fid_ep *srx = open_srx(owner), *without_cq;
	struct test_ep *first = open_on_srx(owner, srx);
	struct test_ep *second =
		OPEN_ENDPOINT(.sibling = owner, .disabled = true);

	MUST(fi_ep_bind(second->ep, &srx->fid, 0));
	test_ep_close(first);
	test_ep_enable(second);
	check_cancel(srx);
	MUST(fi_endpoint(owner->domain, owner->info, &without_cq, NULL));
	test_ep_adopt(owner, &without_cq->fid);
	MUST(fi_ep_bind(without_cq, &srx->fid, 0));
	check_cancel(srx);
}
