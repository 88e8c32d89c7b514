/* Memory regions, which are optional for messages. */
#include "support/fixture.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

SUITE_WITH_PAIR(mr);

static int register_op(struct test_ep *endpoint, struct op *op, uint64_t key,
		       struct fid_mr **mr)
{
	return fi_mr_reg(endpoint->domain, op->buf, op->size,
			 FI_SEND | FI_RECV | FI_REMOTE_READ, 0, key, 0, mr, op);
}

Test(mr, descriptors_are_accepted_in_transfers)
{
	struct op *send = make_pattern_op(LARGE, 1), *recv = make_op(LARGE);
	struct fid_mr *send_mr, *recv_mr;

	MUST(register_op(sender, send, 1, &send_mr));
	MUST(register_op(receiver, recv, 1, &recv_mr));
	POST(fi_recv(receiver->ep, recv->buf, LARGE, fi_mr_desc(recv_mr),
		     ANY_SOURCE, recv));
	POST(fi_send(sender->ep, send->buf, LARGE, fi_mr_desc(send_mr),
		     forward.dest, send));
	expect_message(recv, LARGE, 1);
	expect_success(send);
	MUST(fi_close(&send_mr->fid));
	MUST(fi_close(&recv_mr->fid));
}

Test(mr, a_requested_key_is_used_and_must_be_unique)
{
	const uint64_t key = 0x8000000000000007;
	struct op *op = make_op(KiB);
	struct fid_mr *mr, *duplicate;

	MUST(register_op(sender, op, key, &mr));
	assert_returns(fi_mr_key(mr), key);
	cr_assert_eq(mr->fid.context, op);
	assert_returns(register_op(sender, op, key, &duplicate), -FI_ENOKEY);
	MUST(fi_close(&mr->fid));
	assert_returns(register_op(sender, op, key, &duplicate), 0);
	MUST(fi_close(&duplicate->fid));
}

Test(mr, a_vector_is_registered_up_to_the_stated_limit)
{
	size_t limit = sender->info->domain_attr->mr_iov_limit;
	struct iovec iov[64];
	struct fi_mr_attr attr = {
		.mr_iov = iov,
		.iov_count = limit,
		.access = FI_SEND,
	};
	struct fid_mr *mr;

	cr_assert(limit >= 1 && limit < ARRAY_SIZE(iov));
	for (size_t i = 0; i <= limit; i++)
		iov[i] = (struct iovec){make_op(KiB)->buf, KiB};
	MUST(fi_mr_regattr(sender->domain, &attr, 0, &mr));
	MUST(fi_close(&mr->fid));
	assert_returns(fi_mr_regv(sender->domain, iov, limit + 1, FI_SEND, 0, 1,
				  0, &mr, NULL),
		       -FI_EINVAL);
}

Test(mr, reserved_and_malformed_attributes_are_refused)
{
	struct op *op = make_op(KiB);
	const struct fi_mr_attr valid = {.mr_iov =
						 &(struct iovec){op->buf, KiB},
					 .iov_count = 1,
					 .access = FI_SEND};
	struct fi_mr_attr attr = valid;
	struct fid_mr *mr;

	attr.offset = 1;
	assert_returns(fi_mr_regattr(sender->domain, &attr, 0, &mr),
		       -FI_EINVAL);
	attr = valid;
	attr.auth_key_size = 8;
	assert_returns(fi_mr_regattr(sender->domain, &attr, 0, &mr),
		       -FI_EINVAL);
	assert_returns(fi_mr_regattr(sender->domain, &valid, FI_RMA_PMEM, &mr),
		       -FI_EBADFLAGS);
	MUST(fi_mr_regattr(sender->domain, &valid, 0, &mr));
	assert_returns(fi_mr_bind(mr, &receiver->ep->fid, 0), -FI_EDOMAIN);
	assert_returns(fi_mr_bind(mr, &sender->ep->fid, 0), 0);
	MUST(fi_close(&mr->fid));
}

/* The fields that API 2.0 appends to the fi_mr_attr of 1.17. */
struct mr_attr_tail {
	void *hmem_data;
	size_t page_size;
	struct fid_mr *base_mr;
	size_t sub_mr_cnt;
};

static int register_sub_mr(struct fid_mr *base, void *start, size_t length,
			   struct fid_mr **mr)
{
	struct mr_attr_tail tail = {.base_mr = base};
	union {
		struct fi_mr_attr attr;
		char bytes[sizeof(struct fi_mr_attr) + sizeof(tail)];
	} full = {.attr = {.mr_iov = &(struct iovec){start, length},
			   .iov_count = 1,
			   .access = FI_REMOTE_WRITE,
			   .requested_key = 2}};

	memcpy(full.bytes + offsetof(struct fi_mr_attr, device) +
		       sizeof(full.attr.device),
	       &tail, sizeof(tail));
	return fi_mr_regattr(sender->domain, &full.attr, 0, mr);
}

Test(mr, a_sub_mr_lies_within_its_base_and_keeps_it_open)
{
	struct op *op = make_op(KiB);
	struct fid_mr *base, *mr;

	MUST(register_op(sender, op, 1, &base));
	/* Under API 1.17 these bytes are not part of the attributes. */
	MUST(register_sub_mr(base, op->buf, KiB + 1, &mr));
	MUST(fi_close(&mr->fid));

	/* As fi_fabric() sets it on a 2.x runtime. */
	sender->fabric->api_version = FI_VERSION(2, 0);
	assert_returns(register_sub_mr(base, op->buf + 1, KiB, &mr),
		       -FI_EINVAL);
	MUST(register_sub_mr(base, op->buf + 1, KiB - 1, &mr));
	assert_returns(fi_close(&base->fid), -FI_EBUSY);
	MUST(fi_close(&mr->fid));
	MUST(fi_close(&base->fid));
}

Test(mr, a_raw_key_maps_to_the_key)
{
	const uint64_t expected_key = 0x8000000000000107;
	uint64_t base_address = 1, key;
	size_t key_size = 0;
	uint8_t raw_key[16];
	struct fid_mr *mr;

	MUST(register_op(receiver, make_op(KiB), expected_key, &mr));
	assert_returns(fi_mr_raw_attr(mr, &base_address, NULL, &key_size, 0),
		       -FI_ETOOSMALL);
	assert_returns(key_size, receiver->info->domain_attr->mr_key_size);
	MUST(fi_mr_raw_attr(mr, &base_address, raw_key, &key_size, 0));
	assert_returns(base_address, 0);
	assert_returns(fi_mr_map_raw(sender->domain, 0, raw_key, key_size - 1,
				     &key, 0),
		       -FI_EINVAL);
	MUST(fi_mr_map_raw(sender->domain, 0, raw_key, key_size, &key, 0));
	assert_returns(key, expected_key);
	MUST(fi_mr_unmap_key(sender->domain, key));
	MUST(fi_close(&mr->fid));
}

#define REGIONS_PER_THREAD 20000

static void *open_and_close_regions(void *first_key)
{
	struct fid_mr **mrs = must_allocate(REGIONS_PER_THREAD, sizeof(*mrs));

	for (size_t i = 0; i < REGIONS_PER_THREAD; i++)
		MUST(fi_mr_reg(sender->domain, mrs, 1, FI_REMOTE_READ, 0,
			       *(uint64_t *) first_key + i, 0, &mrs[i], NULL));
	for (size_t i = 0; i < REGIONS_PER_THREAD; i++)
		MUST(fi_close(&mrs[i]->fid));
	free(mrs);
	return NULL;
}

Test(mr, threads_may_register_concurrently_under_fi_thread_domain)
{
	uint64_t first_keys[] = {0, REGIONS_PER_THREAD};
	pthread_t threads[ARRAY_SIZE(first_keys)];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		MUST(-pthread_create(&threads[i], NULL, open_and_close_regions,
				     &first_keys[i]));
	transfer_and_verify(forward, LARGE, 1);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		MUST(-pthread_join(threads[i], NULL));
}
