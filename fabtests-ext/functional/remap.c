/* A transfer from part of a mapping does not change what mremap() can do. */
#include "access.h"

#include <sys/mman.h>

#define MAPPING_SIZE (4 * MiB)

RMA_SUITE(remap);

static uint8_t *map_anonymous(int protection)
{
	void *mapping = mmap(NULL, MAPPING_SIZE, protection,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(mapping != MAP_FAILED);
	return mapping;
}

/* Sends from offset 1 MiB to offset 2 MiB, until RDMA has been used. */
static void transfer_within(uint8_t *mapping, uint64_t first_seed)
{
	for (uint64_t seed = first_seed; seed < first_seed + 3; seed++) {
		struct op *send = make_op(0), *recv = make_op(0);

		pattern_fill(mapping + MiB, LARGE, seed);
		POST(fi_recv(receiver->ep, mapping + 2 * MiB, LARGE, NULL,
			     ANY_SOURCE, recv));
		POST(fi_send(sender->ep, mapping + MiB, LARGE, NULL,
			     forward.dest, send));
		expect_success(recv);
		expect_success(send);
		pattern_check(mapping + 2 * MiB, LARGE, seed);
	}
}

static uint8_t *resize_mapping(uint8_t *mapping, size_t old_size,
			       size_t new_size)
{
	mapping = mremap(mapping, old_size, new_size, MREMAP_MAYMOVE);
	REQUIRE(mapping != MAP_FAILED);
	return mapping;
}

Test(remap, growing_shrinking_and_moving_after_messages)
{
	uint8_t *mapping = map_anonymous(PROT_READ | PROT_WRITE);
	uint8_t *destination = map_anonymous(PROT_NONE);

	transfer_within(mapping, 0);
	mapping = resize_mapping(mapping, MAPPING_SIZE, 4 * MAPPING_SIZE);
	transfer_within(mapping, 10);
	mapping = resize_mapping(mapping, 4 * MAPPING_SIZE, MAPPING_SIZE);
	transfer_within(mapping, 20);
	REQUIRE(mremap(mapping, MAPPING_SIZE, MAPPING_SIZE,
		       MREMAP_MAYMOVE | MREMAP_FIXED,
		       destination) == destination);
	transfer_within(destination, 30);
}

Test(remap, after_mprotect_commits_the_rest_of_a_reservation)
{
	uint8_t *mapping = map_anonymous(PROT_NONE);

	REQUIRE(!mprotect(mapping, 3 * MiB, PROT_READ | PROT_WRITE));
	transfer_within(mapping, 0);
	REQUIRE(!mprotect(mapping, MAPPING_SIZE, PROT_READ | PROT_WRITE));
	transfer_within(resize_mapping(mapping, MAPPING_SIZE, 2 * MAPPING_SIZE),
			10);
}

Test(remap, after_a_region_in_the_mapping_was_leased)
{
	uint8_t *mapping = map_anonymous(PROT_READ | PROT_WRITE);
	struct fid_mr *mr = open_region(mapping + MiB, MiB, KEY, READ_WRITE);

	warm_up(KEY, 0);
	MUST(fi_close(&mr->fid));
	resize_mapping(mapping, MAPPING_SIZE, 2 * MAPPING_SIZE);
}
