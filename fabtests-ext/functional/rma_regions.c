/* The memory that a key refers to, and the key's lifetime. */
#include "access.h"

#include <string.h>
#include <sys/mman.h>

RMA_SUITE(rma_regions);

static void access_across_iovecs(size_t size)
{
	struct op *read = make_op(8 * size - 2), *joined = make_op(8 * size);
	struct op *buffers[8];
	struct iovec iov[8];
	struct fid_mr *mr;

	for (size_t i = 0; i < 8; i++) {
		buffers[i] = make_op(size);
		iov[i] = (struct iovec){buffers[i]->buf, size};
	}
	MUST(fi_mr_regv(receiver->domain, iov, 8, READ_WRITE, 0, KEY, 0, &mr,
			NULL));
	expect_success(
		WRITE(make_pattern_op(read->size, 1), .key = KEY, .offset = 1));
	expect_success(READ(read, .key = KEY, .offset = 1));
	pattern_check(read->buf, read->size, 1);
	for (size_t i = 0; i < 8; i++) {
		memcpy(joined->buf + i * size, buffers[i]->buf, size);
		op_check_unwritten(buffers[i], size);
	}
	pattern_check(joined->buf + 1, read->size, 1);
	op_check_unwritten(joined, joined->size - 1);
	MUST(fi_close(&mr->fid));
}

static void write_to_two_regions(size_t size)
{
	struct op *write = make_pattern_op(2 * size, 1);
	struct op *first = make_op(size), *second = make_op(size);
	struct fid_mr *mrs[] = {open_region(first->buf, size, 0, READ_WRITE),
				open_region(second->buf, size, 1, READ_WRITE)};
	struct fi_rma_iov remote[] = {{0, size, 1}, {0, size, 0}};
	struct fi_msg_rma msg = {
		.msg_iov = &(struct iovec){write->buf, write->size},
		.iov_count = 1,
		.addr = forward.dest,
		.rma_iov = remote,
		.rma_iov_count = 2,
		.context = write,
	};

	POST(fi_writemsg(sender->ep, &msg, 0));
	expect_success(write);
	cr_assert_arr_eq(second->buf, write->buf, size);
	cr_assert_arr_eq(first->buf, write->buf + size, size);
	MUST(fi_close(&mrs[0]->fid));
	MUST(fi_close(&mrs[1]->fid));
}

Test(rma_regions, an_access_may_span_iovecs_and_regions)
{
	FOR_EACH_PROTOCOL(size) {
		access_across_iovecs(size);
		write_to_two_regions(size);
	}
}

static void *map_at(void *address, int protection)
{
	address = mmap(address, LARGE, protection,
		       MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0),
		       -1, 0);
	REQUIRE(address != MAP_FAILED);
	return address;
}

static void check_access_at(void *address, size_t size, int write_error,
			    int read_error)
{
	struct rma_attr access = {.offset = (uintptr_t) address};

	expect_error(post_atomic_add(make_pattern_op(8, 1), make_op(8), access),
		     write_error);
	expect_error(post_rma(FI_WRITE, make_pattern_op(size, size), access),
		     write_error);
	expect_error(post_rma(FI_READ, make_op(size), access), read_error);
	if (!write_error)
		pattern_check(address, size, size);
}

Test(rma_regions, a_whole_address_space_region_tracks_the_mappings)
{
	void *never_mapped = (void *) 64, *pages = map_at(NULL, PROT_NONE);

	test_ep_register_memory(receiver, NULL, UINTPTR_MAX, READ_WRITE, 0);
	warm_up(0, (uintptr_t) make_op(LARGE)->buf);
	FOR_EACH_PROTOCOL(size) {
		check_access_at(make_op(size)->buf, size, 0, 0);
		check_access_at(map_at(pages, PROT_READ | PROT_WRITE), size, 0,
				0);
		check_access_at(map_at(pages, PROT_READ | PROT_WRITE), size, 0,
				0);
		check_access_at(map_at(pages, PROT_READ), size, FI_EFAULT, 0);
		check_access_at(map_at(pages, PROT_NONE), size, FI_EFAULT,
				FI_EFAULT);
		check_access_at(never_mapped, size, FI_EFAULT, FI_EFAULT);
	}
	munmap(pages, LARGE);
}

/*
 * Both buffers and all writes hold one pattern, so that a read's result is the
 * same from either. Any write to old after its region closes is an error.
 */
static void replace_under_traffic(size_t polls_before)
{
	struct op *old = make_pattern_op(LARGE, 1),
		  *new = make_pattern_op(LARGE, 1);
	struct fid_mr *mr = open_region(old->buf, LARGE, KEY, READ_WRITE);
	struct op *unwritten = make_op(LARGE), *ops[10];

	warm_up(KEY, 0);
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
		ops[i] = i % 2 ? READ(make_op(get_mixed_size(i)), .key = KEY) :
				 WRITE(make_pattern_op(get_mixed_size(i), 1),
				       .key = KEY);
	for (size_t i = 0; i < polls_before; i++)
		poll_endpoints();
	MUST(fi_close(&mr->fid));
	memcpy(old->buf, unwritten->buf, LARGE);
	mr = open_region(new->buf, LARGE, KEY, READ_WRITE);
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++) {
		WAIT_UNTIL(ops[i]->done);
		if (ops[i]->result.err)
			expect_error(ops[i], FI_EACCES);
		else
			pattern_check(ops[i]->buf, ops[i]->size, 1);
	}
	expect_success(WRITE(make_pattern_op(LARGE, 2), .key = KEY));
	pattern_check(new->buf, LARGE, 2);
	MUST(fi_close(&mr->fid));
	expect_error(WRITE(make_pattern_op(LARGE, 3), .key = KEY), FI_EACCES);
	pattern_check(new->buf, LARGE, 2);
	op_check_unwritten(old, 0);
}

Test(rma_regions, a_reused_key_never_reaches_the_old_memory)
{
	for (size_t polls = 0; polls < 4; polls++)
		replace_under_traffic(polls);
}
