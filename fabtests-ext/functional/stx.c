/* Shared transmit contexts. */
#include "support/fixture.h"

SUITE_WITH_PAIR(stx);

static struct route open_on(struct fid_stx *stx)
{
	struct test_ep *endpoint =
		OPEN_ENDPOINT(.sibling = sender, .shared_tx = true,
			      .disabled = true);

	MUST(fi_ep_bind(endpoint->ep, &stx->fid, 0));
	test_ep_enable(endpoint);
	return (struct route){endpoint, receiver, forward.dest};
}

Test(stx, is_busy_until_its_last_endpoint_closes)
{
	struct route routes[2];
	struct fid_stx *stx;

	cr_assert_gt(sender->info->domain_attr->max_ep_stx_ctx, 0);
	MUST(fi_stx_context(sender->domain, sender->info->tx_attr, &stx, NULL));
	for (size_t i = 0; i < ARRAY_SIZE(routes); i++)
		routes[i] = open_on(stx);
	for (size_t i = 0; i < ARRAY_SIZE(routes); i++) {
		FOR_EACH_PROTOCOL(size)
			transfer_and_verify(routes[i], size, i);
		assert_returns(fi_close(&stx->fid), -FI_EBUSY);
		test_ep_close(routes[i].sender);
	}
	assert_returns(fi_close(&stx->fid), 0);
}
