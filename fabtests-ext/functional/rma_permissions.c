/* Capabilities and authorization keys restrict accesses. */
#include "access.h"

#include <string.h>

SUITE(rma_permissions);

#define AS_ORIGIN (FI_READ | FI_WRITE)

static void expect_access_error(uint64_t direction, size_t size, int error)
{
	expect_error(post_rma(direction, make_pattern_op(size, 1),
			      (struct rma_attr){.key = KEY}),
		     error);
}

/* Every operand is 0, so the target's memory does not change. */
static void expect_atomic_error(bool fetches, int error)
{
	struct op *zeros = make_op(SMALL);

	memset(zeros->buf, 0, SMALL);
	expect_error(post_atomic_add(zeros, fetches ? make_op(SMALL) : NULL,
				     (struct rma_attr){.key = KEY}),
		     error);
}

static int get_expected_error(uint64_t caps, uint64_t required_caps)
{
	return required_caps & ~caps ? FI_EACCES : 0;
}

static void check_target_caps(uint64_t caps)
{
	int write_error = get_expected_error(caps, FI_RMA | FI_REMOTE_WRITE);
	int read_error = get_expected_error(caps, FI_RMA | FI_REMOTE_READ);
	struct op *memory = make_op(LARGE);

	set_pair(OPEN_ENDPOINT(.caps = ONE_SIDED), OPEN_ENDPOINT(.caps = caps));
	expose_memory(memory, KEY, READ_WRITE);
	/* The later rounds run under a lease, if the link has them. */
	for (int round = 0; round < 3; round++) {
		FOR_EACH_PROTOCOL(size) {
			expect_access_error(FI_WRITE, size, write_error);
			expect_access_error(FI_READ, size, read_error);
		}
	}
	expect_atomic_error(
		false, get_expected_error(caps, FI_ATOMIC | FI_REMOTE_WRITE));
	expect_atomic_error(true,
			    get_expected_error(caps, FI_ATOMIC | READ_WRITE));
	if (write_error)
		op_check_unwritten(memory, 0);
	close_all_endpoints();
}

Test(rma_permissions, a_target_serves_only_what_its_caps_allow)
{
	check_target_caps(0);
	check_target_caps(FI_RMA | FI_ATOMIC | AS_ORIGIN);
	check_target_caps(FI_RMA | FI_ATOMIC | FI_REMOTE_READ);
	check_target_caps(FI_RMA | FI_REMOTE_WRITE);
	check_target_caps(FI_ATOMIC | READ_WRITE);
}

static void check_origin_caps(uint64_t caps)
{
	int write_result = caps & FI_WRITE ? 0 : -FI_EOPNOTSUPP;
	int read_result = caps & FI_READ ? 0 : -FI_EOPNOTSUPP;
	struct op *read = make_op(1), *fetch = make_op(1);
	uint8_t operand = 0;

	set_pair(OPEN_ENDPOINT(.caps = FI_RMA | FI_ATOMIC | caps),
		 OPEN_ENDPOINT(.caps = ONE_SIDED));
	expose_memory(make_op(SMALL), KEY, READ_WRITE);
	assert_returns(
		fi_inject_write(sender->ep, &operand, 1, forward.dest, 0, KEY),
		write_result);
	assert_returns(fi_inject_atomic(sender->ep, &operand, 1, forward.dest,
					0, KEY, FI_UINT8, FI_SUM),
		       write_result);
	assert_returns(fi_read(sender->ep, read->buf, 1, NULL, forward.dest, 0,
			       KEY, read),
		       read_result);
	assert_returns(fi_fetch_atomic(sender->ep, NULL, 1, NULL, fetch->buf,
				       NULL, forward.dest, 0, KEY, FI_UINT8,
				       FI_ATOMIC_READ, fetch),
		       read_result);
	assert_returns(fi_fetch_atomic(sender->ep, &operand, 1, NULL,
				       fetch->buf, NULL, forward.dest, 0, KEY,
				       FI_UINT8, FI_SUM, fetch),
		       -FI_EOPNOTSUPP);
	if (!read_result) {
		expect_success(read);
		expect_success(fetch);
	}
	close_all_endpoints();
}

Test(rma_permissions, an_origin_posts_only_what_its_caps_allow)
{
	check_origin_caps(FI_READ);
	check_origin_caps(FI_WRITE);
}

static void check_auth_key(const char *endpoint_key, const char *region_key,
			   int error)
{
	struct op *memory = make_op(LARGE);
	struct fi_mr_attr attr = {
		.mr_iov = &(struct iovec){memory->buf, LARGE},
		.iov_count = 1,
		.access = READ_WRITE,
		.requested_key = KEY,
		.auth_key_size = region_key ? strlen(region_key) : 0,
		.auth_key = (uint8_t *) region_key,
	};
	struct fid_mr *mr;

	OPEN_PAIR(.caps = ONE_SIDED, .auth_key = endpoint_key);
	MUST(fi_mr_regattr(receiver->domain, &attr, 0, &mr));
	test_ep_adopt(receiver, &mr->fid);
	FOR_EACH_PROTOCOL(size) {
		expect_access_error(FI_WRITE, size, error);
		expect_access_error(FI_READ, size, error);
	}
	expect_atomic_error(true, error);
	if (error)
		op_check_unwritten(memory, 0);
	close_all_endpoints();
}

Test(rma_permissions, a_region_with_an_auth_key_rejects_peers_without_it)
{
	check_auth_key(NULL, "first", FI_EACCES);
	check_auth_key("second", "first", FI_EACCES);
	check_auth_key("first", "first", 0);
	check_auth_key("first", NULL, 0);
}

Test(rma_permissions, a_region_without_an_auth_key_inherits_the_domains)
{
	struct test_ep *owner = OPEN_ENDPOINT(.caps = ONE_SIDED);
	struct fi_domain_attr *attr = owner->info->domain_attr;
	struct test_ep keyed = {.fabric = owner->fabric};
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
	const char *endpoint_keys[] = {"domain", "other"};

	attr->auth_key = (uint8_t *) strdup(endpoint_keys[0]);
	attr->auth_key_size = strlen(endpoint_keys[0]);
	MUST(fi_domain(keyed.fabric, owner->info, &keyed.domain, NULL));
	test_ep_adopt(owner, &keyed.domain->fid);
	MUST(fi_av_open(keyed.domain, &av_attr, &keyed.av, NULL));
	test_ep_adopt(owner, &keyed.av->fid);
	for (size_t i = 0; i < ARRAY_SIZE(endpoint_keys); i++) {
		OPEN_PAIR(.caps = ONE_SIDED, .auth_key = endpoint_keys[i],
			  .sibling = &keyed);
		expose_memory(make_op(SMALL), KEY, READ_WRITE);
		expect_access_error(FI_WRITE, SMALL, i ? FI_EACCES : 0);
		test_ep_close(sender);
		test_ep_close(receiver);
	}
}
