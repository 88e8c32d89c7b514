/*
 * An RDMA write's data is in memory when a completion reports it. These tests
 * can fail only on verbs under the strict wrapper, which withholds that data.
 */
#include "access.h"

#include <stdlib.h>

/* Enough for a connection and a lease to be established. */
#define ROUND_COUNT 6

SUITE(visibility);

Test(visibility, rendezvous_by_write)
{
	setenv("FI_IBRES_RENDEZVOUS", "write", 1);
	OPEN_PAIR(0);
	for (uint64_t tag = 0; tag < ROUND_COUNT; tag++)
		transfer_and_verify(forward, LARGE, tag);
}

Test(visibility, read_served_by_the_target)
{
	set_up_rma_pair();
	for (uint64_t key = 0; key < ROUND_COUNT; key++) {
		struct op *read = make_op(LARGE);

		expose_memory(make_pattern_op(LARGE, key), key, FI_REMOTE_READ);
		expect_success(READ(read, .key = key));
		pattern_check(read->buf, LARGE, key);
	}
}

Test(visibility, leased_write_to_a_write_only_region)
{
	struct op *region;

	set_up_rma_pair();
	region = expose_memory(make_op(LARGE), KEY, FI_REMOTE_WRITE);
	for (uint64_t seed = 0; seed < ROUND_COUNT; seed++) {
		expect_success(WRITE(make_pattern_op(LARGE, seed), .key = KEY,
				     .flags = FI_DELIVERY_COMPLETE));
		pattern_check(region->buf, LARGE, seed);
	}
}
